"""Graph preparation: the sparse matrices that a model aggregates over."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from .graph import GraphData
from .incoming import Incoming, by_row, incoming_of, inverted, is_taken_in_blocks

MAX_COEFFICIENT = 255
MAX_EXPONENT = 30
# Messages stay below 2**9, so a row whose coefficients sum to this fits a 32-bit accumulator.
MAX_ROW_SUM = 2**22


@dataclass(frozen=True)
class Adjacency:
    """A recipe for a matrix with a column for each node, and a row for each node or each graph."""

    over: Literal["edges", "graphs"] = "edges"
    norm: Literal["none", "mean", "sym", "sym_out"] = "none"  # sym_out takes degrees from outgoing edges
    self_loops: bool = False  # exactly one loop a node, before normalising; a given loop keeps its weight
    identity: float = 0.0  # this multiple of the identity, not negative, is added after normalising
    weighted: bool = True  # whether edge weights count, where the graph has them
    drop_loops: bool = False  # the graph's own loops are left out

    def matrix(self, graph: GraphData) -> Matrix:
        if self.over == "graphs":
            sizes = graph.nodes if graph.graph_ptr is None else np.diff(graph.graph_ptr)
            owners = np.repeat(np.arange(graph.graphs, dtype=np.int32), sizes)
            nodes = np.arange(graph.nodes, dtype=np.int32)
            return self.of_edges(nodes, owners, None, slice(0, graph.graphs), graph.nodes)
        if is_taken_in_blocks(graph):
            return self._in_blocks(incoming_of(graph))
        source, target = graph.edge_index
        return self.of_edges(source, target, graph.edge_weight, slice(0, graph.nodes), graph.nodes)

    def of_edges(
        self,
        source: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray | None,
        rows: slice,
        columns: int,
        inverse_degrees: np.ndarray | None = None,
        boost: np.ndarray | None = None,
    ) -> Matrix:
        """Some rows, from the edges that end in them. Degrees are these edges', unless they are given.

        Where the edges are a sample, `boost` says for each row how many edges one stands for.
        """
        source, target, weight = self.looped(source, target, weight, rows)
        if boost is not None:
            weight = weight * np.where(source == target, 1, boost[target])
        if self.norm != "none":
            inverse = inverse_degrees
            if inverse is None:
                inverse = inverted(self.degrees(source, target, weight, rows.stop))
            root = np.sqrt(inverse)
            weight = weight * (inverse[target] if self.norm == "mean" else root[source] * root[target])
        count = rows.stop - rows.start
        if self.identity:
            source, target, weight = _with_loops(source, target, weight, np.full(count, self.identity), rows)
        by_target = by_row(source, target - np.int32(rows.start), count)
        order = by_target.indices
        return Matrix(by_target.indptr, by_target.data, weight[order].astype(np.float32), columns, order)

    def looped(
        self, source: np.ndarray, target: np.ndarray, weight: np.ndarray | None, rows: slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges and weights that are normalised."""
        weight = weight if self.weighted and weight is not None else np.ones(len(source), np.float32)
        if not (self.drop_loops or self.self_loops):
            return source, target, weight
        loop, loop_weight = source == target, np.ones(rows.stop - rows.start, np.float32)
        if loop.any():
            if not self.drop_loops:
                loop_weight[source[loop] - rows.start] = weight[loop]
            source, target, weight = source[~loop], target[~loop], weight[~loop]
        if self.self_loops:
            return _with_loops(source, target, weight, loop_weight, rows)
        return source, target, weight

    def degrees(self, source: np.ndarray, target: np.ndarray, weight: np.ndarray, nodes: int) -> np.ndarray:
        return np.bincount(source if self.norm == "sym_out" else target, weight, nodes).astype(np.float64)

    def _in_blocks(self, incoming: Incoming) -> Matrix:
        """It takes little more memory than the result."""
        most = len(incoming.sources) + 2 * incoming.nodes
        indptr = np.zeros(incoming.nodes + 1, np.int32)
        indices, values = np.empty(most, np.int32), np.empty(most, np.float32)
        for rows in incoming.blocks():
            block, first = incoming.matrix(self, rows), indptr[rows.start]
            indptr[rows.start : rows.stop + 1] = first + block.indptr
            entries = slice(first, indptr[rows.stop])
            indices[entries], values[entries] = block.indices, block.values
        return Matrix(indptr, indices[: indptr[-1]], values[: indptr[-1]], incoming.nodes, incoming.edges)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A CSR matrix. Repeated edges stay apart, and a row keeps the order in which its edges were given."""

    indptr: np.ndarray  # int32 [rows + 1]
    indices: np.ndarray  # int32 [entries]
    values: np.ndarray  # float32 [entries]
    columns: int
    edges: np.ndarray  # int32 [entries]: each entry's edge, where the recipe leaves loops as they are

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def fixed_point(self) -> tuple[np.ndarray, np.ndarray]:
        """uint8 coefficients [entries] and exponents [rows]: a value is coefficient / 2**exponent.

        Each row takes the largest exponent that fits, so a hub's small values keep their precision.
        Values above 255 saturate.
        """
        values = self.values.astype(np.float64)
        # Rounding at most doubles a coefficient, hence half of the row sum.
        largest = self.reduce_rows(np.maximum, values) / MAX_COEFFICIENT
        total = self.reduce_rows(np.add, values) / (MAX_ROW_SUM / 2)
        exponents = np.clip(-np.frexp(np.maximum(largest, total))[1], 0, MAX_EXPONENT)
        scaled = np.floor(np.ldexp(values, self.spread(exponents)) + 0.5)
        return np.minimum(scaled, MAX_COEFFICIENT).astype(np.uint8), exponents.astype(np.uint8)

    def rounded(self) -> Matrix:
        """This matrix with the values that its fixed-point form stands for."""
        coefficients, exponents = self.fixed_point
        values = np.ldexp(coefficients.astype(np.float32), -self.spread(exponents.astype(np.int32)))
        return replace(self, values=values)

    def spread(self, per_row: np.ndarray) -> np.ndarray:
        """Each row's value, for each of its entries."""
        return np.repeat(per_row, self.degrees, axis=0)

    def reduce_rows(self, operation: np.ufunc, per_entry: np.ndarray) -> np.ndarray:
        """Each row's entries reduced to one; zero for an empty row."""
        filled = self.degrees > 0
        reduced = np.zeros((self.rows, *per_entry.shape[1:]), per_entry.dtype)
        reduced[filled] = operation.reduceat(per_entry, self.indptr[:-1][filled], axis=0)
        return reduced

    def to_scipy(self, values: np.ndarray | None = None) -> sparse.csr_array:
        stored = self.values if values is None else values
        return sparse.csr_array((stored, self.indices, self.indptr), (self.rows, self.columns))


def _with_loops(
    source: np.ndarray, target: np.ndarray, weight: np.ndarray, loop_weight: np.ndarray, rows: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes = np.arange(rows.start, rows.stop, dtype=np.int32)
    return (
        np.concatenate([source, nodes]),
        np.concatenate([target, nodes]),
        np.concatenate([weight, loop_weight]),
    )
