"""Which genes mattered to a run's scores."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from hwnas.core.records import Record, error, is_ensemble

FEWEST_MODELS, MOST_MODELS, MOST_LEVELS = 12, 2000, 5
_RIDGE = 2.0


def importance(records: Sequence[Record]) -> dict[str, float]:
    """Each gene's share of what can be explained of the scores' ranks, largest first.

    An additive model of all genes is fitted, and a gene counts for how much worse the model predicts unseen
    designs without it. So, as in e-AutoGR (Wang et al., 2021), no gene gets credit for one that it went with.
    """
    models = {each["model_id"]: each for each in records if each["val"] is not None and not is_ensemble(each)}
    scored = list(models.values())[:: -(-len(models) // MOST_MODELS) or 1]
    if len(scored) < FEWEST_MODELS:
        return {}
    found = [genes(record["design"]) for record in scored]
    names = dict.fromkeys(name for each in found for name in each)
    blocks = {
        name: block for name in names if (block := _levels([each.get(name) for each in found])).shape[1] > 1
    }
    errors = np.array([error(record) for record in scored])
    ranks = np.searchsorted(np.sort(errors), errors) / len(errors)
    if not blocks or not ranks.any():
        return {}
    x = np.hstack(list(blocks.values()))
    owners = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
    whole = _left_out_error(x, ranks)
    losses = {name: _left_out_error(x[:, owners != name], ranks) - whole for name in blocks}
    useful = {name: loss for name, loss in sorted(losses.items(), key=lambda pair: -pair[1]) if loss > 0}
    return {name: round(loss / sum(useful.values()), 4) for name, loss in useful.items()}


def genes(design: dict[str, Any]) -> dict[str, Any]:
    """A design's choices under names that mean the same at any depth."""
    layers = design["layers"]
    found: dict[str, Any] = defaultdict(int, design.get("training", {}))
    found |= {"depth": len(layers), "readout": design.get("readout"), "norm": layers[0].get("norm")}
    found |= {
        "first layer": layers[0]["kind"],
        "last layer": layers[-1]["kind"],
        "activation": layers[0].get("activation"),
    }
    found["width"] = max(layer.get("width", 0) for layer in layers)
    found["skips"] = sum(layer.get("skip", False) for layer in layers)
    found |= {
        name: min(layer.get(name, 32) for layer in layers) for name in ("weight_bits", "activation_bits")
    }
    found |= {f"with {name}": 1 for name in design.get("feature_steps", ())}
    for layer in layers:
        found |= {f"{layer['kind']} {name}": value for name, value in layer.get("options", {}).items()}
    return found


def _levels(values: list[Any]) -> np.ndarray:
    """One column for each word; or, for numbers, one that steps up at each of a few quantiles."""
    if any(isinstance(value, str) for value in values):
        words, places = np.unique([str(value) for value in values], return_inverse=True)
        return np.eye(len(words))[places]
    numbers = np.array([value or 0 for value in values], float)
    steps = np.unique(np.quantile(numbers, np.linspace(0, 1, MOST_LEVELS + 1), method="nearest"))
    return (numbers[:, None] >= steps).astype(float)


def _left_out_error(x: np.ndarray, y: np.ndarray) -> float:
    """Of a ridge regression, on each row when it is left out."""
    x, y = x - x.mean(axis=0), y - y.mean()
    solved = np.linalg.inv(x.T @ x + _RIDGE * np.eye(x.shape[1])) @ x.T
    leverage = np.einsum("ij,ji->i", x, solved) + 1 / len(y)
    return float(np.mean(((y - x @ (solved @ y)) / (1 - leverage)) ** 2))
