"""The part of a graph that one forward pass reads, in the form that the kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hwnas.runtime.adjacency import Adjacency, Matrix
from hwnas.runtime.graph import GraphData, ranges
from hwnas_kernels import Graph

# Past this share of all reachable nodes, a smaller matrix saves less than keeping it costs.
NEARLY_ALL = 0.9


class Source:
    """A whole graph. Its matrices are normalised once, so that every part of it sees the true degrees."""

    def __init__(self, graph: GraphData, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self._matrices: dict[tuple[Adjacency, bool], Matrix] = {}

    def matrix(self, adjacency: Adjacency, rounded: bool) -> Matrix:
        if (adjacency, rounded) not in self._matrices:
            made = self.matrix(adjacency, False).rounded() if rounded else self.whole_matrix(adjacency)
            self._matrices[adjacency, rounded] = made
        return self._matrices[adjacency, rounded]

    def whole_matrix(self, adjacency: Adjacency) -> Matrix:
        return adjacency.matrix(self.graph)

    def whole(self) -> View:
        return View(self, None, [self.graph.nodes], np.arange(self.graph.graphs))

    def of_graphs(self, graphs: np.ndarray) -> View:
        assert self.graph.graph_ptr is not None
        nodes, _ = ranges(self.graph.graph_ptr, graphs)
        return View(self, nodes, [len(nodes)], graphs)

    def reaching(self, targets: np.ndarray) -> View:
        """The nodes that can reach the targets, nearest first: each layer then needs a prefix of them."""
        matrix = self.matrix(Adjacency(), False)
        seen = np.zeros(self.graph.nodes, bool)
        seen[targets] = True
        rings = [targets]
        while len(rings[-1]):
            neighbours = matrix.indices[ranges(matrix.indptr, rings[-1])[0]]
            rings.append(np.unique(neighbours[~seen[neighbours]]))
            seen[rings[-1]] = True
        within = np.cumsum([len(ring) for ring in rings])
        within[1:][within[1:] > NEARLY_ALL * within[-1]] = within[-1]
        return View(self, np.concatenate(rings), within.tolist(), np.arange(0))


@dataclass(frozen=True)
class SparseRows:
    """The first rows of the sparse features, with a dropout that their reader applies."""

    view: View
    rows: int
    dropout: float = 0.0


class View:
    """Some nodes with all their neighbours, renumbered. It keeps whatever it has made, for the next trial."""

    def __init__(
        self, source: Source, nodes: np.ndarray | None, within: Sequence[int], graphs: np.ndarray
    ) -> None:
        """With no `nodes`, it has all of them in their order."""
        self.source, self.graphs, self._is_whole = source, graphs, nodes is None
        self.nodes = np.arange(source.graph.nodes) if nodes is None else nodes
        self._within = within
        self._made: dict[tuple[object, ...], Graph] = {}
        self._renumbered: dict[tuple[Adjacency, bool], tuple[np.ndarray, np.ndarray, np.ndarray | None]] = {}

    def rows_within(self, hops: int) -> int:
        """How many nodes are at most that far from the ones to predict."""
        return self._within[min(hops, len(self._within) - 1)]

    def adjacency(
        self, adjacency: Adjacency, rows: int, columns: int, *, rounded: bool, pattern: bool
    ) -> Graph:
        """The first rows of a matrix; with `pattern`, without its values."""
        key = (adjacency, rows, columns, rounded, pattern)
        if key not in self._made:
            indptr, indices, values = self._renumber(adjacency, rounded)
            self._made[key] = self._first_rows(indptr, indices, None if pattern else values, rows, columns)
        return self._made[key]

    def features(self, rows: int) -> torch.Tensor | SparseRows:
        return (
            self.dense_features[:rows]
            if isinstance(self.source.graph.x, np.ndarray)
            else SparseRows(self, rows)
        )

    def sparse_features(self, rows: int) -> Graph:
        if (rows,) not in self._made:
            x = self.source.graph.x[self.nodes[:rows]]
            assert not isinstance(x, np.ndarray)
            self._made[rows,] = self._first_rows(x.indptr, x.indices, _unless_ones(x.data), rows, x.shape[1])
        return self._made[rows,]

    @cached_property
    def dense_features(self) -> torch.Tensor:
        x = self.source.graph.x if self._is_whole else self.source.graph.x[self.nodes]
        x = np.require(x, requirements="W") if isinstance(x, np.ndarray) else x
        return torch.as_tensor(x if isinstance(x, np.ndarray) else x.toarray(), device=self.source.device)

    @cached_property
    def edge_features(self) -> torch.Tensor:
        """In the order of the matrices' entries."""
        assert self.source.graph.edge_attr is not None
        matrix = self.source.matrix(Adjacency(), False)
        edges = matrix.edges[ranges(matrix.indptr, self.nodes)[0]]
        return torch.as_tensor(self.source.graph.edge_attr[edges], device=self.source.device)

    @cached_property
    def graph_ptr(self) -> np.ndarray | None:
        whole = self.source.graph.graph_ptr
        return None if whole is None else ranges(whole, self.graphs)[1]

    @cached_property
    def degree_ranks(self) -> torch.Tensor:
        """[nodes, 1]: the share of all nodes with at most as many incoming edges."""
        degrees = self.source.matrix(Adjacency(), False).degrees
        ranks = np.cumsum(np.bincount(degrees))[degrees[self.nodes]] / len(degrees)
        return torch.as_tensor(ranks[:, None], dtype=torch.float32, device=self.source.device)

    def _renumber(
        self, adjacency: Adjacency, rounded: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        if (adjacency, rounded) not in self._renumbered:
            matrix = self.source.matrix(adjacency, rounded)
            if self._is_whole:
                return matrix.indptr, matrix.indices, _unless_ones(matrix.values)
            entries, indptr = ranges(matrix.indptr, self.graphs if adjacency.over == "graphs" else self.nodes)
            position = np.empty(matrix.columns, np.int32)
            position[self.nodes] = np.arange(len(self.nodes))
            values = _unless_ones(matrix.values[entries])
            self._renumbered[adjacency, rounded] = indptr, position[matrix.indices[entries]], values
        return self._renumbered[adjacency, rounded]

    def _first_rows(
        self, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray | None, rows: int, columns: int
    ) -> Graph:
        end = indptr[rows]
        weight = None if values is None else values[:end]
        return Graph.from_csr(indptr[: rows + 1], indices[:end], weight, num_sources=columns).to(
            self.source.device
        )


def _unless_ones(values: np.ndarray) -> np.ndarray | None:
    return None if (values == 1).all() else values
