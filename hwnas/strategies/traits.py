"""A design as named numbers, scaled so that a difference of 1 is a large change."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hwnas.core.design import Design, Layer, Training
from hwnas.core.integer import FLOAT_BITS
from hwnas.spaces.catalogue import RULES

Traits = Mapping[str, float]


def traits(design: Design) -> Traits:
    layers = design.layers
    transforms = [layer for layer in layers if not RULES[layer.kind].keeps_width]
    reach = sum(_reach(layer) for layer in layers)
    found = defaultdict(float, _of_training(design.training or Training()))
    found |= {
        "depth": math.log2(len(transforms)),
        "reach": math.log2(1 + reach),
        "no reach": reach == 0,
        "spread columns": math.log2(1 + _spread_columns(layers)) / 2,
        f"readout {design.readout}": 1,
        f"norm {transforms[0].norm}": 1,
        f"first {transforms[0].kind}": 0.7,
        f"last {layers[-1].kind}": 0.7,
        "first skip": transforms[0].skip * 0.7,
        "first width": math.log2(transforms[0].width or 8) / 2,
        "first weight bits": _coarseness(transforms[0].weight_bits),
        "first activation bits": _coarseness(transforms[0].activation_bits),
        "coarsest weights": max(_coarseness(layer.weight_bits) for layer in transforms),
        "coarsest activations": max(_coarseness(layer.activation_bits) for layer in layers),
        "coarsest messages": max(_coarseness(layer.message_bits) for layer in layers),
    }
    found |= {f"with {name}": 0.7 for name in design.feature_steps}
    widths = [math.log2(layer.width) / 2 for layer in transforms if layer.width] or [1.5]
    found |= {"narrowest": min(widths), "widest": max(widths)}
    for layer in layers:
        found[layer.kind] += 0.7
        found["skips"] += layer.skip * 0.5
        found["floats"] += (layer.activation_bits is None) / len(layers)
        found[f"merge {layer.merge}"] += 0.5 * max(0, len(layer.reads) - 1)
        if layer.activation:
            found[layer.activation] += 0.7 / max(1, len(transforms) - 1)
        for name, value in (RULES[layer.kind].traits or _of_options)(layer.options).items():
            found[f"{layer.kind} {name}"] += value
    return found


def table(rows: Sequence[Traits], names: Iterable[str]) -> np.ndarray:
    """One column for each name. A trait that a design lacks is 0."""
    columns = {name: at for at, name in enumerate(names)}
    values = np.zeros((len(rows), len(columns)))
    for filled, row in zip(values, rows, strict=True):
        known = [name for name in row if name in columns]
        filled[[columns[name] for name in known]] = [row[name] for name in known]
    return values


def _of_training(training: Training) -> dict[str, float]:
    return {
        "learning rate": math.log10(training.learning_rate) * 1.5,
        "weight decay": math.log10(training.weight_decay + 3e-5),
        "dropout": training.dropout * 2,
        "input dropout": training.input_dropout * 2,
        "edge dropout": training.edge_dropout * 2,
        "consistency": math.sqrt(training.consistency) * 1.5,
        "protection": training.protection * 2,
        training.optimizer: 1,
        training.step_sizes: 0.7,
    }


def _of_options(options: Mapping[str, object]) -> Traits:
    return {
        name if isinstance(value, int | float) else f"{name} {value}": (
            math.log1p(abs(value)) * (0.5 if isinstance(value, int) else 4)
            if isinstance(value, int | float)
            else 0.7
        )
        for name, value in options.items()
    }


def _reach(layer: Layer) -> float:
    """About how many hops it spreads information."""
    return (
        0 if layer.kind == "linear" else float(layer.options.get("steps") or layer.options.get("order") or 1)
    )


def _spread_columns(layers: Sequence[Layer]) -> float:
    """Columns times hops, which sets the time of aggregating. A layer with no width has few columns."""
    total, width = 0.0, 0
    for layer in layers:
        width = width if RULES[layer.kind].keeps_width else layer.width or 8
        total += width * _reach(layer)
    return total


def _coarseness(bits: int | None) -> float:
    return 3 / (bits or FLOAT_BITS)
