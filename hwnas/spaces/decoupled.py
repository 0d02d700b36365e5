"""Propagation apart from transformation, as in PaSca (Zhang et al., 2022)."""

import numpy as np

from hwnas.core.design import Design
from hwnas.core.opgraph import Op
from hwnas.core.primitives import Activation
from hwnas.spaces.rule import NORMALISED, Site

AGGREGATORS = ("mean", "last", "weighted", "concat", "max", "gated")
_DECAY = 0.7


def ppr(at: Site, steps: int, alpha: float) -> Op:
    """Personalised PageRank: ``H <- (1 - alpha) Â H + alpha X``, from H = X (Gasteiger et al., 2019)."""
    hidden = at.x
    for _ in range(steps):
        hidden = at.build.add(at.build.aggregate(hidden, NORMALISED), at.x, 1 - alpha, alpha)
    return hidden


def hops(at: Site, steps: int, aggregator: str) -> Op:
    """``aggregator_k(Â^k X) W + b`` for k from 0 to `steps`.

    W goes first, which keeps sparse features sparse. That changes nothing for the linear aggregators;
    max and gated then act on the transformed messages.
    """
    build = at.build
    if aggregator == "concat":
        total = build.linear(at.x, at.width, f"hop{steps}.weight")
        for k in reversed(range(steps)):
            total = build.add(
                build.aggregate(total, NORMALISED), build.linear(at.x, at.width, f"hop{k}.weight")
            )
        return build.bias(total, "linear.bias")
    x = build.linear(at.x, at.width, "linear.weight")
    total = (
        _hop_by_hop(at, x, steps, aggregator)
        if aggregator in ("max", "gated")
        else _sum(at, x, steps, aggregator)
    )
    return build.bias(total, "linear.bias")


def is_decoupled(design: Design) -> bool:
    """Whether all its propagation can be done on the features, before any weight."""
    first, *others = design.layers
    return (
        first.kind == "hops"
        and first.options["aggregator"] not in ("max", "gated")
        and not first.skip
        and all(layer.kind == "linear" for layer in others)
        and not any(
            layer.reads or layer.weight_bits or layer.activation_bits or layer.message_bits
            for layer in design.layers
        )
    )


def hop_shares(steps: int, aggregator: str) -> np.ndarray:
    """What `_sum` multiplies each power of the adjacency by."""
    hops = np.arange(steps + 1)
    shares = hops == steps if aggregator == "last" else (_DECAY if aggregator == "weighted" else 1) ** hops
    return (shares / shares.sum()).astype(np.float32)


def _sum(at: Site, x: Op, steps: int, aggregator: str) -> Op:
    """Horner's scheme, scaled so that each partial sum is a mean and so fits the same grid."""
    total, held = x, 1.0
    for _ in range(steps):
        total = at.build.aggregate(total, NORMALISED)
        if aggregator != "last":
            held = held * (_DECAY if aggregator == "weighted" else 1) + 1
            total = at.build.add(total, x, 1 - 1 / held, 1 / held)
    return total


def _hop_by_hop(at: Site, x: Op, steps: int, aggregator: str) -> Op:
    build, messages = at.build, [x]
    for _ in range(steps):
        messages.append(build.aggregate(messages[-1], NORMALISED))
    if aggregator == "max":
        return build.combine(messages, "max")
    gates = (build.activate(build.linear(each, 1, "gate.weight"), Activation("sigmoid")) for each in messages)
    total, *rest = map(build.scale_rows, messages, gates, strict=True)
    for gated in rest:
        total = build.add(gated, total)
    return total
