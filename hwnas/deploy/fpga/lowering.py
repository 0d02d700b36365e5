"""From a model's stages to the engine's layers and the host's steps."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hwnas.core.integer import IntegerFinish, slope_multiplier
from hwnas.core.model import Model
from hwnas.core.primitives import Aggregate, Attend, Identity, Input, Linear, Messages, PairProduct
from hwnas.core.stages import FloatFinish, Stage
from hwnas.deploy.fpga.host import EDGES, PAIRS, Host, Step
from hwnas.runtime.adjacency import Adjacency
from hwnas.runtime.errors import UnsupportedError
from hwnas_accelerators.host.workload import Layer, Tensor, Workload

_RUNS = (Input, Identity, Linear, Aggregate, Attend, Messages, PairProduct)


def lower(model: Model) -> tuple[Workload, Host]:
    """Raises `UnsupportedError`, with the reason, if the engine cannot run the model."""
    if model.encoding.feature_steps:
        raise UnsupportedError(
            "the FPGA engine runs no feature steps; distil the model with `hwnas fit --target`"
        )
    stages = list(model.stages)
    for stage in stages:
        if not isinstance(stage.primitive, _RUNS):
            raise UnsupportedError(
                f"{stage.name} is {stage.primitive.kind}, which needs floats; the FPGA engine has none"
            )
    outputs: list[Step] = []
    while len(stages) > 1 and _is_plain(stages[-1]) and stages[-1].inputs == (stages[-2].name,):
        outputs.insert(0, _step(stages.pop()))
    lowering = _Lowering({stage.name: stage for stage in stages})
    for stage in stages:
        lowering.add(stage)
    if not stages[-1].is_integer:
        raise UnsupportedError("the FPGA engine runs integer layers, and this model has none")
    work = Workload(tuple(lowering.inputs), tuple(lowering.layers))
    for layer in work.layers[:-1]:
        if layer.bits > 8:
            raise UnsupportedError(
                f"{layer.name} has {layer.bits} bits, and the FPGA engine's hidden values have at most 8"
            )
    for name, step in lowering.steps.items():
        step["dense"] = any(layer.matrix != name or layer.side == name for layer in work.readers(name))
    return work, Host(lowering.steps, lowering.matrices, outputs)


def _is_plain(stage: Stage) -> bool:
    """Whether it only scales, shifts and rounds its input, in float."""
    finish = stage.finish
    plain = isinstance(finish, FloatFinish) and finish.activation is None and stage.skip is None
    return plain and isinstance(stage.primitive, Identity)


def _step(stage: Stage) -> Step:
    finish = stage.finish
    assert isinstance(finish, FloatFinish)
    return {
        "scale": None if finish.scale is None else finish.scale.tolist(),
        "bias": None if finish.bias is None else finish.bias.tolist(),
        "codes": finish.codes and [finish.codes.low, finish.codes.high],
        "inverse_step": finish.inverse_step,
    }


class _Lowering:
    def __init__(self, stages: dict[str, Stage]) -> None:
        self.stages = stages
        self.inputs: list[Tensor] = []
        self.layers: list[Layer] = []
        self.steps: dict[str, Step] = {}
        self.matrices: dict[str, dict[str, Any]] = {}
        self.sparse: set[str] = set()

    def add(self, stage: Stage) -> None:
        if isinstance(stage.primitive, Input):
            return
        read = self.stages[stage.inputs[0]].primitive
        if isinstance(stage.finish, IntegerFinish):
            self._layer(stage, stage.finish)
        elif isinstance(read, Input) and _is_plain(stage) and stage.codes:
            self.inputs.append(Tensor(**self._shape(stage.name)))
            self.steps[stage.name] = _step(stage) | {"field": read.field, "width": stage.width}
            if read.sparse and read.field == "x" and stage.finish.bias is None:
                self.sparse.add(stage.name)
        else:
            activation = stage.finish.activation
            why = f"uses {activation.name}" if activation and activation.name != "relu" else "is in float"
            raise UnsupportedError(
                f"{stage.name.removesuffix('.float')} {why}, "
                "and the FPGA engine runs only integer layers with ReLU or no activation"
            )

    def _shape(self, name: str) -> dict[str, Any]:
        stage = self.stages[name]
        assert stage.codes is not None
        return {
            "name": name,
            "width": stage.width,
            "rows": stage.rows,
            "low": stage.codes.low,
            "high": stage.codes.high,
        }

    def _layer(self, stage: Stage, finish: IntegerFinish) -> None:
        skips = np.zeros(stage.width, np.int64) if finish.skip_multiplier is None else finish.skip_multiplier
        constants = np.column_stack([finish.multiplier, skips, finish.offset])
        fields: dict[str, Any] = (
            self._shape(stage.name) | {"source": stage.inputs[0], "skip": stage.skip} | self._action(stage)
        )
        self.layers.append(Layer(**fields, finish=constants, shift=finish.shift))

    def _action(self, stage: Stage) -> dict[str, Any]:
        source, *others = stage.inputs
        match stage.primitive:
            case Identity():
                return {"kind": "identity"}
            case Linear():
                fields = {"kind": "linear", "weight": stage.weight, "weight_bits": stage.weight_bits}
                if source in self.sparse:
                    self.matrices[source] = {
                        "use": "features",
                        "end": int(self.steps[source]["codes"] == [0, 1]),
                    }
                return fields | {"matrix": source if source in self.sparse else None}
            case Aggregate(adjacency, "sum"):
                return {"kind": "sum", "matrix": self._matrix("sum", adjacency)}
            case Aggregate(adjacency, "max"):
                return {"kind": "max", "matrix": self._matrix("pattern", adjacency)}
            case Attend(adjacency, heads, slope):
                fields = {"kind": "attend", "heads": heads, "slope": slope_multiplier(slope)}
                return fields | dict(
                    zip(("scores", "targets"), others, strict=False),
                    matrix=self._matrix("pattern", adjacency),
                )
            case Messages(adjacency):
                high = self._shape(source)["high"] + self._shape(others[0])["high"]
                messages = self._pick(
                    f"{stage.name}.messages", source, EDGES, 0, skip=others[0], low=0, high=high
                )
                return {"kind": "sum", "source": messages, "matrix": self._matrix("messages", adjacency)}
            case PairProduct() if stage.skip is None:
                first, second = (self._pick(f"{stage.name}.end{end}", source, PAIRS, end) for end in (0, 1))
                return {"kind": "identity", "source": first, "factor": second}
        raise UnsupportedError(f"the FPGA engine has no instruction for {stage.name}: {stage.primitive}")

    def _matrix(self, use: str, adjacency: Adjacency) -> str:
        name = f"{use} {adjacency}"
        self.matrices[name] = {"use": use, "adjacency": asdict(adjacency)}
        return name

    def _pick(self, name: str, source: str, rows: str, end: int, **changes: Any) -> str:
        """Add a layer that copies to each edge or pair the row of one of its ends."""
        matrix = f"{rows} end {end}"
        self.matrices[matrix] = {"use": rows, "end": end}
        fields: dict[str, Any] = self._shape(source) | {"name": name, "rows": rows} | changes
        finish = np.tile([1, "skip" in changes, 0], (fields["width"], 1))
        self.layers.append(Layer(**fields, kind="sum", source=source, matrix=matrix, finish=finish))
        return name
