"""A front as a small plot in plain text."""

from collections.abc import Sequence

import numpy as np

from hwnas.core.records import Record, figure
from hwnas.report.tables import number

COLUMNS, ROWS = 60, 10


def text_plot(front: Sequence[Record], cost: str, marked_id: str) -> str:
    costs, scores = (np.array([figure(record, name) for record in front], float) for name in (cost, "val"))
    across, up = _cells(np.log(costs + (costs.min() <= 0)), COLUMNS), _cells(scores, ROWS)
    grid = np.full((ROWS, COLUMNS), " ")
    grid[up, across] = "o"
    marked = [record["id"] for record in front].index(marked_id)
    grid[up[marked], across[marked]] = "*"
    labels = {0: number(scores.min(), 4), ROWS - 1: number(scores.max(), 4)}
    lines = [f"{labels.get(row, ''):>9} |{''.join(grid[row])}".rstrip() for row in reversed(range(ROWS))]
    low, high = number(costs.min(), 3), number(costs.max(), 3)
    legend = f"{low}{f'{cost}, log scale':^{COLUMNS - len(low) - len(high)}}{high}"
    return "\n".join([*lines, f"{'':9} +{'-' * COLUMNS}", f"{'':11}{legend}"])


def _cells(values: np.ndarray, count: int) -> np.ndarray:
    return np.rint((values - values.min()) / (np.ptp(values) or 1) * (count - 1)).astype(int)
