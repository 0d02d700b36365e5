"""A trained model: an op graph, its weights and the encoding of its features."""

import json
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import TypeAdapter

from hwnas.core.design import Design
from hwnas.core.integer import FLOAT_BITS, IntegerFinish
from hwnas.core.interpreter import interpret
from hwnas.core.opgraph import OpGraph
from hwnas.core.primitives import Input, Linear
from hwnas.core.stages import Stage, freeze
from hwnas.runtime.encoding import Encoding
from hwnas.runtime.engineering import engineered
from hwnas.runtime.errors import InputError
from hwnas.runtime.graph import GraphData
from hwnas.runtime.runner import Reads
from hwnas.runtime.task import Task

FORMAT = 2


@dataclass(frozen=True, eq=False)
class Model:
    graph: OpGraph = field(repr=False)
    weights: dict[str, np.ndarray] = field(repr=False)
    task: Task
    encoding: Encoding = field(repr=False)
    design: Design | None = None
    val: float | None = None
    test: float | None = None

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return freeze(self.graph, self.weights)

    def __call__(self, x: Any, edge_index: Any = None, **more: Any) -> np.ndarray:
        """The reference output for a `GraphData`, or for the arguments of `GraphData.of`."""
        graph = x if isinstance(x, GraphData) else GraphData.of(x, edge_index, **more)
        graph = engineered(graph, self.encoding)
        self.reads.check(graph)
        return interpret(self.stages, graph)

    @cached_property
    def reads(self) -> Reads:
        """After the feature steps."""
        ops = self.graph.ops
        widths = {op.primitive.field: op.width for op in ops if isinstance(op.primitive, Input)}
        return Reads(widths["x"], widths.get("edge_attr", 0), any(op.rows == "pair" for op in ops))

    @property
    def needs(self) -> Reads:
        """Before the feature steps."""
        return (
            replace(self.reads, features=self.encoding.features)
            if self.encoding.feature_steps
            else self.reads
        )

    def check(self, graph: GraphData) -> None:
        """Refuse a graph that lacks something that the model reads."""
        self.needs.check(graph)

    @property
    def weight_bits(self) -> int:
        """The widest of its matrices' weights."""
        matrices = (op for op in self.graph.ops if isinstance(op.primitive, Linear))
        return max((op.weight_bits or FLOAT_BITS for op in matrices), default=FLOAT_BITS)

    @property
    def activation_bits(self) -> int:
        """The widest hidden activation or message. Inputs, attention scores and outputs are wider."""
        computed = (op for op in self.graph.ops if op.primitive.kind not in ("input", "identity", "row_norm"))
        return max((op.bits or FLOAT_BITS for op in computed), default=FLOAT_BITS)

    @property
    def size_bytes(self) -> int:
        """The weights packed at their bit-widths, with the scales and biases that go with them."""
        return sum(_size_bytes(stage) for stage in self.stages)

    def to_bytes(self) -> bytes:
        header = {
            "format": FORMAT,
            "graph": _adapter(OpGraph).dump_python(self.graph, mode="json"),
            "task": _adapter(Task).dump_python(self.task, mode="json"),
            "encoding": self.encoding.to_json(),
            "design": self.design and self.design.to_json(),
            "val": self.val,
            "test": self.test,
        }
        weights = {name: np.ascontiguousarray(value) for name, value in self.weights.items()}
        return safetensors.numpy.save(weights, {"hwnas": json.dumps(header)})

    @classmethod
    def read(cls, path: Path) -> Model:
        try:
            with safetensors.safe_open(path, "numpy") as stored:
                header = json.loads(stored.metadata()["hwnas"])
                weights = {name: stored.get_tensor(name) for name in list(stored.keys())}
            if header["format"] > FORMAT:
                raise ValueError(f"its format is {header['format']}, from a later hwnas")
            return cls(
                _adapter(OpGraph).validate_python(header["graph"]),
                weights,
                _adapter(Task).validate_python(header["task"]),
                Encoding.from_json(header["encoding"]),
                header["design"] and Design.model_validate(header["design"]),
                header["val"],
                header["test"],
            )
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"the model {path} is missing or damaged: {error}") from error


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _size_bytes(stage: Stage) -> int:
    finish = stage.finish
    vectors = (
        (finish.multiplier, finish.skip_multiplier, finish.offset)
        if isinstance(finish, IntegerFinish)
        else (finish.scale, finish.skip_scale, finish.bias)
    )
    size = sum(4 * stage.width for vector in vectors if vector is not None)
    if stage.weight is not None:
        blocks = stage.primitive.blocks if isinstance(stage.primitive, Linear) else 1
        size += -(-stage.weight.size // blocks * stage.weight_bits // 8)
    return size
