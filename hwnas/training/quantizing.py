"""Quantizing a model that is already trained."""

from dataclasses import replace
from typing import Any

from hwnas.core.design import Training
from hwnas.core.model import Model
from hwnas.core.opgraph import Op, OpGraph
from hwnas.core.passes import place_grids
from hwnas.core.primitives import Identity, Input, Linear, RowNorm, Select
from hwnas.data.dataset import Dataset
from hwnas.data.engineering import with_steps
from hwnas.data.loading import load
from hwnas.runtime.errors import InputError
from hwnas.spaces.lowering import input_grid
from hwnas.training.inputs import input_finishes
from hwnas.training.metrics import evaluate
from hwnas.training.start import describe_inputs, first_weights, is_given
from hwnas.training.trainer import Schedule, fit

FINE_TUNING = Training(learning_rate=0.002, weight_decay=0)


def quantize(
    model: Model,
    data: Any,
    *,
    weight_bits: int | None = 8,
    activation_bits: int | None = 8,
    epochs: int = 0,
    seed: int = 0,
    device: str = "cpu",
) -> Model:
    """The model at these bits (None for float), calibrated on the training items.

    With `epochs` it is then fine-tuned, and the best on validation is kept, the calibrated one included.
    """
    for name, bits in (("weight_bits", weight_bits), ("activation_bits", activation_bits)):
        if bits is not None and bits not in range(2, 9):
            raise InputError(f"{name} must be from 2 to 8, or None for float, not {bits!r}")
    if epochs < 0:
        raise InputError(f"epochs cannot be {epochs}")
    data = load(data)
    model.check(data.graph)
    if model.graph.ops[-1].width != data.task.outputs:
        raise InputError(
            f"the model has {model.graph.ops[-1].width} outputs, but the data needs {data.task.outputs}"
        )
    if model.task.level != data.task.level or (model.task.kind == "regression") > (
        data.task.kind == "regression"
    ):
        raise InputError(
            f"the model's task is {model.task.level} {model.task.kind}, but the data's is "
            f"{data.task.level} {data.task.kind}; if it came from PyG, give the data to from_pyg too"
        )
    read = with_steps(data, model.encoding.feature_steps)
    graph = _with_bits(_with_input_finishes(model.graph), read, weight_bits, activation_bits)
    kept = {name: value for name, value in model.weights.items() if not name.endswith(".step")}
    design = model.design
    if design:
        bits_of = {"weight_bits": weight_bits, "activation_bits": activation_bits, "message_bits": None}
        design = design.model_copy(
            update={"layers": tuple(layer.model_copy(update=bits_of) for layer in design.layers)}
        )
    start = Model(graph, first_weights(graph, read, seed) | kept, data.task, read.encoding, design)
    return evaluate(fit(start, data, FINE_TUNING, Schedule(epochs, scores_start=True), seed, device), data)


def _with_input_finishes(graph: OpGraph) -> OpGraph:
    """The graph with an op after each input that can hold its grid."""
    finished = {op.inputs[0] for op in input_finishes(graph)}
    renamed: dict[str | None, str] = {}
    ops = []
    for op in graph.ops:
        inputs = tuple(renamed.get(name, name) for name in op.inputs)
        ops.append(replace(op, inputs=inputs, skip=renamed.get(op.skip, op.skip)))
        if isinstance(op.primitive, Input) and op.name not in finished:
            renamed[op.name] = f"{op.name}.rounded"
            ops.append(Op(renamed[op.name], Identity(), (op.name,), op.width, op.rows))
    return OpGraph(tuple(ops))


def _with_bits(
    graph: OpGraph, data: Dataset, weight_bits: int | None, activation_bits: int | None
) -> OpGraph:
    if activation_bits and any(isinstance(op.primitive, Select) for op in graph.ops):
        raise InputError("the activations of a model with pooling cannot be quantized after training")
    finishes = {op.name for op in input_finishes(graph)}
    ops = []
    for op in graph.ops:
        converts_output = is_given(op.scale or "") or (
            isinstance(op.primitive, RowNorm) and op is graph.ops[-1]
        )
        bits = None if isinstance(op.primitive, Input) or converts_output else activation_bits
        grid = (
            input_grid(describe_inputs(data)[op.inputs[0]].shape)
            if op.name in finishes and activation_bits
            else None
        )
        ops.append(
            replace(
                op,
                weight_bits=weight_bits if isinstance(op.primitive, Linear) else None,
                bits=bits,
                message_bits=None,
                grid=grid,
            )
        )
    return place_grids(OpGraph(tuple(ops)))
