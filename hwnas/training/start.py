"""A model before training: its op graph for a dataset, and its first weights. It needs no torch."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from hwnas.core.design import Design, Training
from hwnas.core.integer import Codes
from hwnas.core.model import Model
from hwnas.core.opgraph import Op, OpGraph
from hwnas.core.passes import is_sparse
from hwnas.core.primitives import AttendPairs, Linear, PairProduct
from hwnas.data.dataset import Dataset
from hwnas.data.engineering import fit_steps, with_steps
from hwnas.runtime.graph import SPARSE_BELOW_DENSITY, Features
from hwnas.spaces.canonical import canonical
from hwnas.spaces.lowering import InputShape, Wiring, lower

# Adam and an 8-bit grid both cope with columns whose typical size lies in this range.
WELL_SCALED = (0.005, 8.0)


def untrained(design: Design, data: Dataset, seed: int = 0) -> Model:
    """It costs what the trained model will, but for what depends on the values of its weights."""
    data = with_steps(data, fit_steps(data, design.feature_steps))
    design = design.model_copy(update={"training": design.training or usual_training(data)})
    graph = lower_for(design, data)
    return Model(
        graph, first_weights(graph, data, seed), data.task, data.encoding, canonical(design, data.task)
    )


def lower_for(design: Design, data: Dataset, wiring: Wiring | None = None) -> OpGraph:
    shapes = {field: described.shape for field, described in describe_inputs(data).items()}
    return lower(design, data.task, shapes["x"], shapes.get("edge_attr"), wiring)


def usual_training(data: Dataset) -> Training:
    """Settings for a design that names none, from the task, the features and the number of labels."""
    shape = describe_inputs(data)["x"].shape
    # Only a wide sparse row, such as a bag of words, says the same with half of it dropped.
    redundant = (
        shape.density < SPARSE_BELOW_DENSITY and shape.width * shape.density >= 4 and shape.width >= 100
    )
    input_dropout = 0.5 if redundant else 0.0
    if data.task.level == "graph":
        return Training(learning_rate=0.005, weight_decay=0, dropout=0, input_dropout=0)
    if data.task.level == "link":
        return Training(weight_decay=0, dropout=0, input_dropout=input_dropout)
    labels = len(data.training_items)
    if not redundant:
        return Training(
            weight_decay=5e-4 if labels < 1000 else 0, dropout=0.5 if labels < 1000 else 0.1, input_dropout=0
        )
    # Decay is a prior: it counts for more with few labels, and must grow with rows that are not normalised.
    row_energy = min(float((data.graph.x**2).sum()) / data.graph.nodes, 30)
    decay = np.clip(0.08 * row_energy / labels, 5e-4, 2e-2)
    return Training(weight_decay=float(f"{decay:.0e}"), input_dropout=input_dropout)


def first_weights(graph: OpGraph, data: Dataset, seed: int) -> dict[str, np.ndarray]:
    inputs, given = describe_inputs(data), _units(data)
    for field, described in inputs.items():
        given |= {f"{field}.scale": described.scale, f"{field}.bias": described.bias}
    generator = np.random.default_rng(seed)
    weights: dict[str, np.ndarray] = {}
    for op in graph.ops:
        weights |= _op_weights(op, graph, generator)
        if op.grid and op.grid.step is None and op.inputs[0] in inputs:
            described = inputs[op.inputs[0]]
            largest = described.largest_conditioned if op.scale else described.largest
            weights[f"{op.name}.step"] = np.array([(largest or 1.0) / op.grid.codes.high])
    return {name: given.get(name, value).astype(np.float32) for name, value in weights.items()}


def is_given(weight: str) -> bool:
    """Whether a weight comes from the data's statistics, and so is not trained."""
    return weight.startswith(("x.", "edge_attr.", "units."))


def block_mask(inputs: int, width: int, blocks: int) -> np.ndarray:
    return np.kron(np.eye(blocks, dtype=np.float32), np.ones((inputs // blocks, width // blocks), np.float32))


def _op_weights(op: Op, graph: OpGraph, generator: np.random.Generator) -> dict[str, np.ndarray]:
    ones, zeros = np.ones(op.width), np.zeros(op.width)
    weights = {}
    if op.weight and isinstance(op.primitive, Linear):
        source, blocks = graph[op.inputs[0]], op.primitive.blocks
        bound = np.sqrt(6 / (source.width + op.width) * blocks)
        weight = (2 * generator.random((source.width, op.width), np.float32) - 1) * bound
        if isinstance(source.primitive, PairProduct):
            # A dot product. Embeddings of dense features start far larger, and would saturate the loss.
            weight[:] = 1 if is_sparse(graph, "x") else 3 / source.width
        weights[op.weight] = weight * block_mask(source.width, op.width, blocks) if blocks > 1 else weight
        if op.weight_bits:
            weights[f"{op.weight}.step"] = np.abs(weight).max(axis=0) / Codes.of_weights(op.weight_bits).high
    elif op.weight and isinstance(op.primitive, AttendPairs):
        terms = graph[op.inputs[1]].width // op.primitive.heads
        weights[op.weight] = generator.uniform(-1, 1, (op.primitive.heads, terms)) * np.sqrt(6 / (terms + 1))
    if op.scale:
        weights[op.scale] = ones
    if op.bias:
        weights[op.bias] = zeros
    if op.norm:
        weights |= {f"{op.norm}.{key}": ones for key in ("weight", "var")}
        weights |= {f"{op.norm}.{key}": zeros for key in ("bias", "mean")}
    if op.grid and op.grid.step is None and op.grid.like is None:
        weights[f"{op.name}.step"] = np.array([1 / op.grid.codes.high])
    return weights


@dataclass(frozen=True)
class Described:
    shape: InputShape
    scale: np.ndarray
    bias: np.ndarray
    largest: float
    largest_conditioned: float


_described: WeakKeyDictionary[Dataset, dict[str, Described]] = WeakKeyDictionary()


def describe_inputs(data: Dataset) -> dict[str, Described]:
    """The statistics of `x` and, if there are any, of `edge_attr`."""
    if data not in _described:
        graph = data.graph
        _described[data] = {"x": _describe(graph.x, graph.density)}
        if graph.edge_attr is not None and graph.edge_attr.size:
            _described[data]["edge_attr"] = _describe(graph.edge_attr, 1.0)
    return _described[data]


def _describe(x: Features, density: float) -> Described:
    width = x.shape[1]
    if isinstance(x, np.ndarray):
        stored, counts, squares = (
            x,
            np.count_nonzero(x, axis=0),
            np.einsum("ij,ij->j", x, x, dtype=np.float64),
        )
        low, high = x.min(axis=0), x.max(axis=0)
    else:
        stored, counts = x.data, np.bincount(x.indices, minlength=width)
        squares = np.bincount(x.indices, np.square(x.data, dtype=np.float64), width)
        low, high = x.min(axis=0).toarray().ravel(), x.max(axis=0).toarray().ravel()
    size = np.sqrt(np.divide(squares, counts, out=np.ones(width), where=counts > 0))
    scaled = bool(size.min() < WELL_SCALED[0] or size.max() > WELL_SCALED[1])
    centred = scaled and density >= SPARSE_BELOW_DENSITY and not sparse.issparse(x)
    scale, bias = (1 / size if scaled else np.ones(width)), np.zeros(width)
    if centred:
        spread = x.std(axis=0, dtype=np.float64)
        scale = np.divide(1, spread, out=scale, where=spread > 0)
        bias = -x.mean(axis=0, dtype=np.float64) * scale
    ends = np.stack([low, high])
    conditioned = ends * scale + bias
    binary = not scaled and bool(((stored == 0) | (stored == 1)).all())
    shape = InputShape(width, density, bool(min(low.min(), conditioned.min()) < 0), binary, scaled, centred)
    return Described(shape, scale, bias, float(np.abs(ends).max()), float(np.abs(conditioned).max()))


def _units(data: Dataset) -> dict[str, np.ndarray]:
    """A regression model works in standard units, and ends by converting to the user's."""
    if data.task.kind != "regression":
        return {}
    known = np.ma.masked_invalid(data.labels[data.split.train].astype(np.float64))
    spread = known.std(axis=0).filled(1)
    return {"units.scale": np.where(spread > 0, spread, 1), "units.bias": known.mean(axis=0).filled(0)}
