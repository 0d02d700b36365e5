"""A design's one spelling: defaults filled in, and genes without effect cleared."""

import math
from typing import Any

from hwnas.core.design import Design, Layer, Training
from hwnas.core.integer import FLOAT_BITS
from hwnas.runtime.engineering import in_order
from hwnas.runtime.errors import InputError
from hwnas.runtime.task import Task
from hwnas.spaces.catalogue import checked_option, rule_of

DEFAULT_WIDTH = 64
_NOT_ITS_OWN = {"width": None, "activation": None, "skip": False, "norm": None, "weight_bits": None}


def canonical(design: Design, task: Task) -> Design:
    transforms = [at for at, layer in enumerate(design.layers) if not rule_of(layer.kind).keeps_width]
    if not transforms:
        raise InputError("a design needs at least one layer with weights")
    reads = _reads(design.layers, transforms[-1])
    layers = tuple(
        _layer(layer, reads[at], at == transforms[-1], task) for at, layer in enumerate(design.layers)
    )
    pooling = (design.readout or "sum") if task.level == "graph" else None
    training, steps = _training(design, len(transforms), task), in_order(design.feature_steps)
    return Design(layers=layers, readout=pooling, training=training, feature_steps=steps)


def with_fitting_heads(options: dict[str, Any], width: int) -> dict[str, Any]:
    return options | {"heads": math.gcd(options["heads"], width)} if "heads" in options else options


def _reads(layers: tuple[Layer, ...], last: int) -> list[tuple[int, ...]]:
    """What each layer reads. The last with weights also takes in every layer that nothing reads."""
    reads = []
    for at, layer in enumerate(layers):
        if not all(0 <= source <= at for source in layer.reads):
            raise InputError(
                f"layer {at + 1} reads {list(layer.reads)}, but can only read 0 (the features) to {at}"
            )
        reads.append({at} if rule_of(layer.kind).keeps_width else set(layer.reads or [at]))
    reads[last] |= set(range(1, last + 1)).difference(*reads)
    return [() if sources == {at} else tuple(sorted(sources)) for at, sources in enumerate(reads)]


def _layer(layer: Layer, reads: tuple[int, ...], is_last: bool, task: Task) -> Layer:
    rule = rule_of(layer.kind)
    if rule.drops_nodes and task.level != "graph":
        raise InputError(
            f"a {layer.kind} layer drops nodes, so it is only for predictions about whole graphs"
        )
    options = {name: values[0] for name, values in rule.options.items()}
    options |= {name: checked_option(layer.kind, name, value) for name, value in layer.options.items()}
    width = layer.width or DEFAULT_WIDTH
    changes: dict[str, Any] = {"width": width, "reads": reads, "merge": layer.merge if reads[1:] else "sum"}
    if rule.keeps_width:
        changes |= _NOT_ITS_OWN
    elif is_last and task.level != "graph":
        changes |= {"activation": None, "norm": None}
        if task.level == "node":
            changes["width"], width = None, task.outputs
    narrower = (layer.message_bits or FLOAT_BITS) < (layer.activation_bits or FLOAT_BITS)
    if not narrower or layer.kind == "linear" or rule.drops_nodes:
        changes["message_bits"] = None
    return layer.model_copy(update=changes | {"options": rule.settle(with_fitting_heads(options, width))})


def _training(design: Design, transforms: int, task: Task) -> Training:
    kinds = {layer.kind for layer in design.layers}
    cleared: dict[str, Any] = {}
    if transforms == 1 and task.level != "graph" and "cell" not in kinds:
        cleared["dropout"] = 0.0
    if kinds == {"linear"}:
        cleared["edge_dropout"] = 0.0
    if not task.classifies_nodes:
        cleared["consistency"] = 0.0
    if not any(layer.activation_bits or layer.message_bits for layer in design.layers):
        cleared |= {"step_sizes": "fitted", "protection": 0.0}
    return (design.training or Training()).model_copy(update=cleared)
