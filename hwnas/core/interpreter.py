"""The reference that every back end answers to: exactly for integer stages, and closely for float ones."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np
from scipy import sparse, special

from hwnas.core.integer import IntegerFinish, attention_coefficients
from hwnas.core.primitives import (
    Activation,
    Aggregate,
    Attend,
    AttendPairs,
    Combine,
    Identity,
    Input,
    Linear,
    Messages,
    OverAdjacency,
    PairProduct,
    RowNorm,
    ScaleRows,
    Select,
)
from hwnas.core.stages import FloatFinish, Stage
from hwnas.runtime.adjacency import Adjacency, Matrix
from hwnas.runtime.graph import Features, GraphData, select
from hwnas.runtime.incoming import incoming_of, is_taken_in_blocks

Matrices = Callable[[Adjacency], Matrix]


def interpret(stages: Sequence[Stage], graph: GraphData) -> np.ndarray:
    """The output: float32 [nodes, graphs or pairs; width]. A result is dropped after its last use."""
    last_reader = {name: stage.name for stage in stages for name in stage.reads}
    values: dict[str, Features] = {}
    for stage in _run(stages, graph, values):
        for name in stage.reads:
            if last_reader[name] == stage.name:
                values.pop(name, None)
    return dense(values[stages[-1].name])


def trace(stages: Sequence[Stage], graph: GraphData) -> dict[str, Features]:
    """Every stage's result, by name. A sparse input stays sparse while it is only scaled or rounded."""
    values: dict[str, Features] = {}
    deque(_run(stages, graph, values), maxlen=0)
    return values


def _run(stages: Sequence[Stage], graph: GraphData, values: dict[str, Features]) -> Iterator[Stage]:
    """Add each stage's result to `values`, and yield the stage."""
    matrices = cache(lambda adjacency: adjacency.matrix(graph))
    for stage in stages:
        whole = (
            stage.rows != "node"
            or isinstance(stage.primitive, Input | Select)
            or not is_taken_in_blocks(graph)
        )
        run = partial(_result, matrices=matrices) if whole else _result_in_blocks
        skip = dense(values[stage.skip]) if stage.skip else None
        values[stage.name] = run(stage, [values[name] for name in stage.inputs], skip, graph)
        yield stage


def _result(
    stage: Stage, inputs: list[Features], skip: np.ndarray | None, graph: GraphData, matrices: Matrices
) -> Features:
    acc, exponent = _accumulate(stage, inputs, graph, matrices)
    if isinstance(stage.finish, IntegerFinish):
        return stage.finish.apply(dense(acc).astype(np.int64, copy=False), exponent, skip)
    return _finish(stage.finish, acc, skip)


def _result_in_blocks(
    stage: Stage, inputs: list[Features], skip: np.ndarray | None, graph: GraphData
) -> Features:
    """Some rows at a time, so that nothing is held for all edges, and nothing wide for all nodes."""
    incoming = incoming_of(graph)
    # The first two inputs of an aggregation are read by source or by edge, and any third by row.
    gathered = 2 if isinstance(stage.primitive, OverAdjacency) else 0
    whole = [dense(value).astype(_number(stage), copy=False) for value in inputs[:gathered]]

    def block(rows: slice) -> Features:
        own = [*whole, *(value[rows] for value in inputs[gathered:])]
        return _result(
            stage, own, None if skip is None else skip[rows], graph, partial(incoming.matrix, rows=rows)
        )

    first, *others = incoming.blocks()
    start = block(first)
    if not isinstance(start, np.ndarray):
        return sparse.vstack([start, *map(block, others)], format="csr")
    result = np.empty((graph.nodes, stage.width), start.dtype)
    result[first] = start
    for rows in others:
        result[rows] = block(rows)
    return result


def _number(stage: Stage) -> type:
    # Sums of integers are exact in float64, which has BLAS.
    return np.float64 if stage.is_integer else np.float32


def dense(value: Features) -> np.ndarray:
    return value if isinstance(value, np.ndarray) else value.toarray()


def _accumulate(
    stage: Stage, inputs: list[Features], graph: GraphData, matrices: Matrices
) -> tuple[Features, np.ndarray | int]:
    """The primitive's result, and for integers the exponent of each row's coefficients."""
    primitive = stage.primitive
    if isinstance(primitive, Input):
        return getattr(graph, primitive.field), 0
    number = _number(stage)
    x, *others = (value.astype(number, copy=False) for value in inputs)
    match primitive:
        case Identity():
            return x, 0
        case Linear():
            assert stage.weight is not None
            return x @ stage.weight.astype(number, copy=False), 0
        case Aggregate(reduce="max" | "min"):
            return _extreme(matrices(primitive.adjacency), dense(x), primitive.reduce), 0
        case Aggregate() | Messages():
            matrix = matrices(primitive.adjacency)
            values, exponents = (
                matrix.fixed_point if stage.is_integer else (matrix.values, np.zeros(1, np.uint8))
            )
            if isinstance(primitive, Aggregate):
                return matrix.to_scipy(values.astype(number)) @ dense(x), exponents[:, None]
            messages = np.maximum(dense(x)[matrix.indices] + others[0][matrix.edges], 0)
            return matrix.reduce_rows(np.add, messages * values[:, None]), exponents[:, None]
        case Attend():
            return _attend(primitive, matrices(primitive.adjacency), dense(x), others, stage.is_integer)
        case AttendPairs():
            assert stage.weight is not None
            return _attend_pairs(primitive, matrices(primitive.adjacency), dense(x), others, stage.weight), 0
        case Select():
            live = others[0][:, 0].astype(bool) if others else np.ones(graph.nodes, bool)
            return select(x[:, 0], live, graph.graph_ptr, primitive.ratio)[:, None].astype(np.float32), 0
        case ScaleRows():
            factors = np.asarray(others[0], number)
            return dense(x) * np.power(
                factors, primitive.power, where=factors != 0, out=np.zeros_like(factors)
            ), 0
        case PairProduct():
            assert graph.pairs is not None
            return dense(x[graph.pairs[0]]) * dense(x[graph.pairs[1]]), 0
        case Combine():
            parts = [dense(value) for value in (x, *others)]
            return np.hstack(parts) if primitive.how == "concat" else np.maximum.reduce(parts), 0
        case RowNorm():
            return _row_norm(primitive, dense(x)), 0


def _extreme(matrix: Matrix, x: np.ndarray, reduce: str) -> np.ndarray:
    operation = np.maximum if reduce == "max" else np.minimum
    # A column at a time, so that no value for each edge and column is ever held.
    return np.column_stack([matrix.reduce_rows(operation, column[matrix.indices]) for column in x.T])


def _attend(
    attend: Attend, matrix: Matrix, x: np.ndarray, scores: list[np.ndarray], integer: bool
) -> tuple[np.ndarray, np.ndarray]:
    sums, exponents = [], np.zeros((matrix.rows, attend.heads), np.int64)
    for head, columns in enumerate(np.hsplit(x, attend.heads)):
        score = scores[0][:, head][matrix.indices]
        if len(scores) > 1:
            score += matrix.spread(scores[1][:, head])
        if integer:
            share, exponents[:, head] = attention_coefficients(
                matrix, score.astype(np.int64), attend.negative_slope
            )
        else:
            share = _softmax(matrix, _activate(Activation("leaky_relu", attend.negative_slope), score))
        sums.append(matrix.to_scipy(share.astype(x.dtype)) @ columns)
    return np.hstack(sums), np.repeat(exponents, x.shape[1] // attend.heads, axis=1)


def _attend_pairs(
    attend: AttendPairs, matrix: Matrix, x: np.ndarray, ends: list[np.ndarray], weight: np.ndarray
) -> np.ndarray:
    sums = []
    for vector, columns, left, right in zip(
        weight, *(np.hsplit(value, attend.heads) for value in (x, *ends)), strict=True
    ):
        left, right = left[matrix.indices], matrix.spread(right)
        if attend.score == "product":
            terms = left * right
        else:
            terms = _activate(Activation(attend.score, attend.negative_slope), left + right)
        sums.append(matrix.to_scipy(_softmax(matrix, terms @ vector)) @ columns)
    return np.hstack(sums)


def _softmax(matrix: Matrix, scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores - matrix.spread(matrix.reduce_rows(np.maximum, scores)))
    return powers / matrix.spread(matrix.reduce_rows(np.add, powers))


def _row_norm(norm: RowNorm, x: np.ndarray) -> np.ndarray:
    if norm.how == "layer":
        return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + norm.eps)
    if norm.how == "l2":
        return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), norm.eps)
    return special.softmax(x, axis=1) if norm.how == "softmax" else special.log_softmax(x, axis=1)


def _finish(finish: FloatFinish, acc: Features, skip: np.ndarray | None) -> Features:
    if sparse.issparse(acc) and skip is None and finish.bias is None and finish.activation is None:
        assert not isinstance(acc, np.ndarray)
        stored = acc.data if finish.scale is None else acc.data * finish.scale[acc.indices]
        return sparse.csr_array((_round(finish, stored), acc.indices, acc.indptr), acc.shape)
    y = dense(acc) if finish.scale is None else dense(acc) * finish.scale
    if skip is not None:
        y = y + (skip.astype(np.float32) if finish.skip_scale is None else skip * finish.skip_scale)
    if finish.bias is not None:
        y = y + finish.bias
    return _round(finish, y if finish.activation is None else _activate(finish.activation, y))


def _round(finish: FloatFinish, y: np.ndarray) -> np.ndarray:
    return y if finish.codes is None else finish.codes.round(y * np.float32(finish.inverse_step))


def _activate(activation: Activation, y: np.ndarray) -> np.ndarray:
    match activation.name:
        case "relu":
            return np.maximum(y, 0)
        case "leaky_relu":
            return np.where(y > 0, y, y * activation.slope)
        case "elu":
            return np.maximum(y, 0) + activation.slope * np.expm1(np.minimum(y, 0))
        case "tanh":
            return np.tanh(y)
        case "sigmoid":
            return special.expit(y)
        case "gelu":
            return y * special.ndtr(y)
        case "silu":
            return y * special.expit(y)
