"""Writes two made-up graphs of customers as CSV files: customers/, with labels, and next-month/, without."""

from pathlib import Path

import numpy as np
import pandas as pd


def write(folder, count, seed, labelled):
    generator = np.random.default_rng(seed)
    ids, churned = np.array([f"c-{number:03}" for number in range(count)]), generator.random(count) < 0.4
    nodes = pd.DataFrame(
        {
            "id": ids,
            "age": (generator.normal(46, 12, count) - 9 * churned).clip(18).astype(int),
            "city": generator.choice(["Lyon", "Porto", "Graz"], count),
        }
    )
    if labelled:
        nodes["churned"] = np.where(churned, "yes", "no")
    source, target = generator.integers(count, size=(2, 10 * count))
    # People mostly call those who decide as they do.
    calls = (source != target) & (
        generator.random(len(source)) < np.where(churned[source] == churned[target], 0.9, 0.15)
    )
    edges = pd.DataFrame(
        {"source": ids[source], "target": ids[target], "weight": generator.integers(1, 4, len(source))}
    )
    Path(folder).mkdir()
    nodes.to_csv(Path(folder, "nodes.csv"), index=False)
    edges[calls].to_csv(Path(folder, "edges.csv"), index=False)


if __name__ == "__main__":
    write("customers", 600, seed=0, labelled=True)
    write("next-month", 400, seed=1, labelled=False)
