"""Several models as one op graph, so that every back end runs an ensemble as it does any other model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hwnas.core.model import Model
from hwnas.core.opgraph import Op, OpGraph
from hwnas.core.passes import drop_unread
from hwnas.core.primitives import Activation, Combine, Identity, Input, Linear, Primitive, RowNorm


class Joined:
    """The members share their inputs, and so must have the same encoding.

    `beliefs` holds each member's probabilities or values. The methods add ops after them.
    """

    def __init__(self, members: Sequence[Model]) -> None:
        self._first = members[0]
        self._ops: dict[str, Op] = {}
        self._weights: dict[str, np.ndarray] = {}
        self.beliefs = [self._belief(self._take(member, f"member{at}.")) for at, member in enumerate(members)]

    def side_by_side(self, values: Sequence[Op]) -> Op:
        if len(values) == 1:
            return values[0]
        return self._add(Combine("concat"), values, width=sum(value.width for value in values))

    def linear(
        self,
        x: Op,
        weight: np.ndarray,
        bias: np.ndarray,
        activation: Activation | None = None,
        skip: Op | None = None,
    ) -> Op:
        name = f"ensemble.map{len(self._ops)}"
        self._weights |= {
            f"{name}.weight": weight.astype(np.float32),
            f"{name}.bias": bias.astype(np.float32),
        }
        parts = {"weight": f"{name}.weight", "bias": f"{name}.bias", "skip": skip and skip.name}
        return self._add(Linear(), [x], width=weight.shape[1], activation=activation, **parts)

    def model(self, output: Op) -> Model:
        ops = list(self._ops.values())
        graph = drop_unread(OpGraph(tuple(ops[: ops.index(output) + 1])))
        return Model(graph, self._weights, self._first.task, self._first.encoding)

    def _take(self, member: Model, scope: str) -> Op:
        shared = {op.name for op in member.graph.ops if isinstance(op.primitive, Input)}

        def scoped(name: Any) -> Any:
            return name if name is None or name in shared else scope + name

        for op in member.graph.ops:
            names = {
                key: scoped(getattr(op, key)) for key in ("name", "weight", "scale", "skip", "bias", "norm")
            }
            grid = op.grid and replace(op.grid, like=scoped(op.grid.like))
            own = replace(op, inputs=tuple(map(scoped, op.inputs)), grid=grid, **names)
            self._ops[own.name] = own
        self._weights |= {scope + name: value for name, value in member.weights.items()}
        return own

    def _belief(self, output: Op) -> Op:
        if self._first.task.kind == "classes":
            return self._add(RowNorm("softmax"), [output])
        if self._first.task.kind == "multilabel":
            return self._add(Identity(), [output], activation=Activation("sigmoid"))
        return output

    def _add(self, primitive: Primitive, inputs: Sequence[Op], **fields: Any) -> Op:
        name = f"ensemble.op{len(self._ops)}"
        fields = {"width": inputs[0].width, "rows": inputs[0].rows} | fields
        self._ops[name] = Op(name, primitive, tuple(value.name for value in inputs), **fields)
        return self._ops[name]
