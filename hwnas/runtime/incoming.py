"""A graph's edges by their target, for work that takes some rows of a matrix at a time."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from .graph import GraphData

if TYPE_CHECKING:
    from .adjacency import Adjacency, Matrix

BLOCK_EDGES, BLOCK_ROWS = 2**21, 2**16
IN_BLOCKS_ABOVE = 2**22  # edges and nodes; a smaller graph is quicker to take whole

_kept: WeakKeyDictionary[GraphData, Incoming] = WeakKeyDictionary()


def is_taken_in_blocks(graph: GraphData) -> bool:
    return graph.edges + graph.nodes > IN_BLOCKS_ABOVE


def incoming_of(graph: GraphData) -> Incoming:
    if graph not in _kept:
        _kept[graph] = Incoming(graph)
    return _kept[graph]


def part_of(graph: GraphData, nodes: np.ndarray, edge_index: np.ndarray, entries: np.ndarray) -> GraphData:
    """Those nodes, with edges in their own numbers. `entries` says where each edge is in `Incoming`."""
    per_edge = (
        None if values is None else values[incoming_of(graph).edges[entries]]
        for values in (graph.edge_weight, graph.edge_attr)
    )
    return GraphData(graph.x[nodes], edge_index, *per_edge)


def by_row(values: np.ndarray, row_of_each: np.ndarray, rows: int) -> sparse.csr_array:
    """`data` holds the values sorted by row, stably, and `indices` where each was."""
    # Transposing one entry a column is a counting sort, and keeps repeated edges.
    columns = np.arange(len(values) + 1, dtype=np.int32)
    return sparse.csc_array((values, row_of_each, columns), (rows, len(values))).tocsr()


class Incoming:
    """Node i receives from ``sources[indptr[i]:indptr[i + 1]]``.

    `edges` says which edge each entry is, if edges have weights or features; else it is empty.
    """

    def __init__(self, graph: GraphData) -> None:
        self.nodes, self.weight = graph.nodes, graph.edge_weight
        pieces = [slice(start, start + 2 * BLOCK_EDGES) for start in range(0, graph.edges, 2 * BLOCK_EDGES)]
        source, target = graph.edge_index
        self.counts = np.zeros(graph.nodes, np.int32)
        for piece in pieces:
            self.counts += np.bincount(target[piece], minlength=graph.nodes)
        self.indptr = np.concatenate([[0], self.counts.cumsum()]).astype(np.int32)
        self.sources = np.empty(graph.edges, np.int32)
        is_plain = graph.edge_weight is None and graph.edge_attr is None
        self.edges = np.empty(0 if is_plain else graph.edges, np.int32)
        filled = self.indptr[:-1].copy()
        for piece in pieces:
            part = by_row(source[piece], target[piece], graph.nodes)
            counts = np.diff(part.indptr)
            places = np.repeat(filled - part.indptr[:-1], counts) + np.arange(len(part.data), dtype=np.int32)
            self.sources[places] = part.data
            if not is_plain:
                self.edges[places] = part.indices + piece.start
            filled += counts
        self.inverse_degrees = cache(self._inverse_degrees)

    def blocks(self) -> list[slice]:
        """Ranges of rows with few enough edges to work on at once."""
        by_edges = np.searchsorted(self.indptr, np.arange(BLOCK_EDGES, len(self.sources), BLOCK_EDGES))
        starts = np.union1d(np.append(by_edges, self.nodes), np.arange(0, self.nodes, BLOCK_ROWS)).tolist()
        return [slice(*ends) for ends in pairwise(starts)]

    def matrix(self, adjacency: Adjacency, rows: slice) -> Matrix:
        """Those rows of the whole graph's matrix."""
        inverse = None if adjacency.norm == "none" else self.inverse_degrees(adjacency)
        block = adjacency.of_edges(*self._edges(rows), rows, self.nodes, inverse)
        return replace(block, edges=self.edges[self.indptr[rows.start] : self.indptr[rows.stop]])

    def _edges(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        entries = slice(self.indptr[rows.start], self.indptr[rows.stop])
        targets = np.repeat(np.arange(rows.start, rows.stop, dtype=np.int32), self.counts[rows])
        return (
            self.sources[entries],
            targets,
            None if self.weight is None else self.weight[self.edges[entries]],
        )

    def _inverse_degrees(self, adjacency: Adjacency) -> np.ndarray:
        degrees = np.zeros(self.nodes)
        for rows in self.blocks():
            degrees += adjacency.degrees(*adjacency.looped(*self._edges(rows), rows), self.nodes)
        return inverted(degrees)


def inverted(degrees: np.ndarray) -> np.ndarray:
    return np.divide(1, degrees, out=np.zeros(len(degrees)), where=degrees > 0)
