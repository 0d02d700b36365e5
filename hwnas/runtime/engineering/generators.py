"""Numbers that describe a node's place in its graph, or the graph as a whole.

They take edges as undirected, without weights, loops or repeats. Stored models depend on every constant here.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from ..errors import InputError
from ..graph import GraphData

DAMPING = 0.85
HEAT_TIMES = np.logspace(-2, 2, 12)
MOST_NODES_FOR_A_SPECTRUM = 3000
NEIGHBOUR_OPERATORS = ("sum", "mean", "max")
COMPOSITION_BASES = ("degree", "triangles", "pagerank")


class Structure:
    """A graph's shape, with the work that several generators share."""

    def __init__(self, graph: GraphData) -> None:
        self.nodes, self._edge_index = graph.nodes, graph.edge_index
        self.bounds = np.array([0, graph.nodes]) if graph.graph_ptr is None else graph.graph_ptr
        self.sizes = np.diff(self.bounds)
        self.generated = cache(lambda name: GENERATORS[name](self))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        ends = self._edge_index[:, self._edge_index[0] != self._edge_index[1]]
        one_way = sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), (self.nodes, self.nodes))
        return (one_way + one_way.T).astype(np.float64)

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.matrix.indptr).astype(np.float64)

    @cached_property
    def upward(self) -> sparse.csr_array:
        """Each edge once, towards the higher degree. Even a hub then has few edges of its own."""
        rank = np.argsort(np.argsort(self.degrees, kind="stable"))
        entries = self.matrix.tocoo()
        kept = rank[entries.row] < rank[entries.col]
        return sparse.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), entries.shape)

    @cached_property
    def triangles(self) -> np.ndarray:
        lowest_highest = (self.upward @ self.upward) * self.upward
        middle_highest = (self.upward.T @ self.upward) * self.upward
        return lowest_highest.sum(axis=1) + lowest_highest.sum(axis=0) + middle_highest.sum(axis=1)

    @cached_property
    def normalised(self) -> sparse.csr_array:
        root = sparse.diags_array(_ratio(1, np.sqrt(self.degrees)))
        return (root @ self.matrix @ root).tocsr()

    def over_neighbours(self, operator: str, values: np.ndarray) -> np.ndarray:
        """The sum, mean, max or min of each node's neighbours' values; zero if it has none."""
        if operator in ("sum", "mean"):
            return _ratio(self.matrix @ values, self.degrees if operator == "mean" else np.ones(1))
        filled, reduced = self.degrees > 0, np.zeros(self.nodes)
        extreme = np.maximum if operator == "max" else np.minimum
        reduced[filled] = extreme.reduceat(values[self.matrix.indices], self.matrix.indptr[:-1][filled])
        return reduced

    def per_graph(self, values: np.ndarray) -> np.ndarray:
        """The sum over each graph's nodes."""
        return np.bincount(self.spread(np.arange(len(self.sizes))), values, len(self.sizes))

    def spread(self, per_graph: np.ndarray) -> np.ndarray:
        return np.repeat(per_graph, self.sizes, axis=0)


def one_hot(places: np.ndarray, width: int) -> sparse.csr_array:
    pointer = np.arange(len(places) + 1, dtype=np.int32)
    return sparse.csr_array((np.ones(len(places), np.float32), places, pointer), (len(places), width))


def degree_profile(structure: Structure) -> np.ndarray:
    """The degree, and the min, max, mean and deviation of the neighbours' (Cai and Wang, 2018), as logs."""
    degrees = structure.degrees
    low, high, mean = (structure.over_neighbours(operator, degrees) for operator in ("min", "max", "mean"))
    variance = np.maximum(structure.over_neighbours("mean", degrees**2) - mean**2, 0)
    return np.log1p(np.column_stack([degrees, low, high, mean, np.sqrt(variance)]))


def pagerank(structure: Structure) -> np.ndarray:
    """The log of each node's rank, as a multiple of the mean in its graph."""
    ranks, share = np.ones(structure.nodes), _ratio(DAMPING, structure.degrees)
    for _ in range(64):
        ranks = 1 - DAMPING + structure.matrix @ (ranks * share)
    return np.log(ranks / structure.spread(_ratio(structure.per_graph(ranks), structure.sizes)))[:, None]


def graphlets(structure: Structure) -> np.ndarray:
    """How often a node has each place in a graphlet, as logs; then its clustering coefficient.

    The places are those of an edge, a wedge and a triangle, and of a four-node star and tailed triangle.
    Graphlets of four nodes count even where further edges join them.
    """
    degrees, triangles, around = structure.degrees, structure.triangles, structure.matrix
    pairs = degrees * (degrees - 1) / 2
    counts = [
        degrees,
        around @ (degrees - 1) - 2 * triangles,
        pairs - triangles,
        triangles,
        around @ ((degrees - 1) * (degrees - 2) / 2),
        pairs * (degrees - 2) / 3,
        around @ triangles - 2 * triangles,
        triangles * (degrees - 2),
    ]
    return np.column_stack([*np.log1p(counts), _ratio(triangles, pairs)])


def netlsd(structure: Structure) -> np.ndarray:
    """The heat trace of the normalised Laplacian, over the number of nodes (Tsitsulin et al., 2018)."""
    if (largest := structure.sizes.max()) > MOST_NODES_FOR_A_SPECTRUM:
        raise InputError(f"netlsd takes graphs of up to {MOST_NODES_FOR_A_SPECTRUM:,} nodes, not {largest:,}")
    laplacian = (sparse.diags_array(np.sign(structure.degrees)) - structure.normalised).tocsr()
    traces = np.zeros((len(structure.sizes), len(HEAT_TIMES)))
    for trace, first, end in zip(traces, structure.bounds, structure.bounds[1:], strict=False):
        spectrum = np.linalg.eigvalsh(laplacian[first:end, first:end].toarray())
        trace[:] = np.exp(-np.outer(HEAT_TIMES, spectrum)).sum(axis=1) / max(end - first, 1)
    return structure.spread(traces)


def statistics(structure: Structure) -> np.ndarray:
    """Logs of a graph's nodes, edges, components and triangles; then its density, mean clustering,
    transitivity and degree assortativity, as NetworkX defines them but with zero for undefined."""
    from scipy.sparse.csgraph import connected_components

    total, degrees, nodes = structure.per_graph, structure.degrees, structure.sizes
    ends, pairs, triangles = total(degrees), degrees * (degrees - 1) / 2, structure.triangles
    components = connected_components(structure.matrix, directed=False)[1]
    counts = [nodes, ends / 2, total(1 / np.bincount(components)[components]), total(triangles) / 3]
    mean = _ratio(total(degrees**2), ends)
    covariance = _ratio(total(degrees * (structure.matrix @ degrees)), ends) - mean**2
    shares = [
        _ratio(ends, nodes * (nodes - 1.0)),
        _ratio(total(_ratio(triangles, pairs)), nodes),
        _ratio(total(triangles), total(pairs)),
        _ratio(covariance, (_ratio(total(degrees**3), ends) - mean**2).round(9)),
    ]
    return structure.spread(np.column_stack([*np.log1p(counts), *shares]))


def composed(structure: Structure, paths: Sequence[str]) -> np.ndarray:
    """For a path such as ``degree mean max``, the log of the max over neighbours of their mean of degrees."""

    @cache
    def value(path: str) -> np.ndarray:
        earlier, _, last = path.rpartition(" ")
        if earlier:
            return structure.over_neighbours(last, value(earlier))
        if last == "pagerank":
            return np.exp(structure.generated("pagerank")[:, 0])
        return structure.degrees if last == "degree" else structure.triangles

    return np.log1p(np.column_stack([value(path) for path in paths]))


def _ratio(top: np.ndarray | float, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)


GENERATORS: dict[str, Callable[[Structure], np.ndarray]] = {
    "ldp": degree_profile,
    "pagerank": pagerank,
    "graphlets": graphlets,
    "netlsd": netlsd,
    "statistics": statistics,
}
