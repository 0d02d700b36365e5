"""Where a measured latency goes."""

from typing import Any

from hwnas.core.model import Model
from hwnas.core.primitives import Aggregate
from hwnas.core.stages import Stage


def operators(model: Model, stages_ms: dict[str, float], latency_ms: float) -> list[dict[str, Any]]:
    """In the model's order. A stage that a back end merged into another is absent."""
    # Timing each stage slows a pass, so the shares are of the latency.
    share = latency_ms / max(sum(stages_ms.values()), latency_ms)
    described = {stage.name: _describe(stage) for stage in model.stages}
    return [
        {"stage": name, "operator": described.get(name, name), "ms": round(share * stages_ms[name], 5)}
        for name in dict.fromkeys([*described, *stages_ms])
        if name in stages_ms
    ]


def _describe(stage: Stage) -> str:
    kind: str = stage.primitive.kind
    if isinstance(stage.primitive, Aggregate):
        kind = f"{'readout' if stage.rows == 'graph' else 'aggregate'} {stage.primitive.reduce}"
    size = stage.width if stage.weight is None else "x".join(map(str, stage.weight.shape))
    return f"{'elementwise' if kind == 'identity' else kind} {size}{' integer' * stage.is_integer}"
