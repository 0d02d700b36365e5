"""The arrays that a model reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .errors import InputError

MAX_INDEX = 2**31 - 1
SPARSE_BELOW_DENSITY = 0.4

type Features = np.ndarray | sparse.csr_array


@dataclass(frozen=True, eq=False)
class GraphData:
    """One graph, or a set of graphs laid end to end. Build it with `GraphData.of`, which checks it."""

    x: Features  # float32 [nodes, features]
    edge_index: np.ndarray  # int32 [2, edges]; messages flow from row 0 to row 1
    edge_weight: np.ndarray | None = None  # float32 [edges], not negative
    edge_attr: np.ndarray | None = None  # float32 [edges, edge features]
    graph_ptr: np.ndarray | None = None  # int32 [graphs + 1]; graph g has the nodes ptr[g]:ptr[g + 1]
    pairs: np.ndarray | None = None  # int32 [2, pairs], the links to score

    @classmethod
    def of(
        cls,
        x: Any,
        edge_index: Any,
        edge_weight: Any = None,
        edge_attr: Any = None,
        batch: Any = None,
        pairs: Any = None,
    ) -> Self:
        """Check and convert arrays, SciPy matrices or torch tensors. `batch` is each node's graph, sorted."""
        features = _features(x)
        nodes = features.shape[0]
        edges = _node_pairs(edge_index, nodes, "edge")
        count = edges.shape[1]
        return cls(
            features,
            edges,
            None if edge_weight is None else _edge_weight(edge_weight, count),
            None if edge_attr is None else _per_edge(edge_attr, count, "edge features"),
            None if batch is None else _graph_ptr(batch, edges, nodes),
            None if pairs is None else _node_pairs(pairs, nodes, "pair"),
        )

    @property
    def nodes(self) -> int:
        return int(self.x.shape[0])

    @property
    def edges(self) -> int:
        return int(self.edge_index.shape[1])

    @property
    def graphs(self) -> int:
        return 1 if self.graph_ptr is None else len(self.graph_ptr) - 1

    @cached_property
    def density(self) -> float:
        """The share of feature values that are not zero."""
        stored = np.count_nonzero(self.x) if isinstance(self.x, np.ndarray) else self.x.nnz
        return float(stored / max(1, self.x.shape[0] * self.x.shape[1]))

    def take_graphs(self, chosen: np.ndarray) -> GraphData:
        """The chosen graphs of a set, in the order given. No graph may be chosen twice."""
        assert self.graph_ptr is not None
        nodes, graph_ptr = ranges(self.graph_ptr, chosen)
        position = np.full(self.nodes, -1, np.int32)
        position[nodes] = np.arange(len(nodes))
        kept = np.flatnonzero(position[self.edge_index[1]] >= 0)
        return GraphData(
            self.x[nodes],
            position[self.edge_index[:, kept]],
            None if self.edge_weight is None else self.edge_weight[kept],
            None if self.edge_attr is None else self.edge_attr[kept],
            graph_ptr,
        )


def ranges(pointer: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges ``pointer[i]:pointer[i + 1]`` of each chosen i, end to end, and the pointer into them."""
    starts = pointer[chosen]
    sizes = pointer[chosen + 1] - starts
    joined = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    return np.repeat(starts - joined[:-1], sizes) + np.arange(joined[-1], dtype=np.int32), joined


def select(score: np.ndarray, live: np.ndarray, graph_ptr: np.ndarray | None, ratio: float) -> np.ndarray:
    """Which nodes are among the best ``ceil(ratio * n)`` of their graph's n live ones."""
    ptr = np.array([0, len(score)]) if graph_ptr is None else graph_ptr
    owner = np.repeat(np.arange(len(ptr) - 1), np.diff(ptr))
    order = np.lexsort((-score, ~live, owner))
    quota = np.ceil(np.float32(ratio) * np.bincount(owner, live).astype(np.float32))
    chosen = np.empty(len(score), bool)
    chosen[order] = np.arange(len(score)) - ptr[owner] < quota[owner]
    return chosen


def _array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _floats(value: Any, what: str) -> np.ndarray:
    array = _array(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be numbers, not {array.dtype}")
    with np.errstate(over="ignore"):
        return np.asarray(array, np.float32, order="C")


def _features(x: Any) -> Features:
    if getattr(x, "is_sparse", False) or getattr(x, "is_sparse_csr", False):
        entries = x.detach().to_sparse_coo().coalesce()
        x = sparse.coo_array((_array(entries.values()), tuple(_array(entries.indices()))), tuple(x.shape))
    matrix = x if sparse.issparse(x) else _floats(x, "node features")
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"node features must have the shape [nodes, features], not {list(matrix.shape)}")
    if max(*matrix.shape, getattr(matrix, "nnz", 0)) > MAX_INDEX:
        raise InputError(f"node features of shape {list(matrix.shape)} pass the index limit of {MAX_INDEX:,}")
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix, dtype=np.float32, copy=True)
        try:
            matrix.check_format()
        except ValueError as error:
            raise InputError(f"the sparse node features are damaged: {error}") from error
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        entries = sparse.coo_array(matrix)
        bad = np.flatnonzero(~np.isfinite(entries.data))
        raise InputError(
            f"node features hold {len(bad):,} NaN or infinite values, "
            f"the first at node {entries.row[bad[0]]}, feature {entries.col[bad[0]]}"
        )
    return matrix


def _node_pairs(value: Any, nodes: int, what: str) -> np.ndarray:
    pairs = _array(value)
    if pairs.size == 0:
        return np.zeros((2, 0), np.int32)
    if pairs.ndim != 2 or pairs.shape[0] != 2 or pairs.dtype.kind not in "iu":
        raise InputError(
            f"{what}s must be integers of shape [2, {what}s], not {pairs.dtype} of shape {list(pairs.shape)}"
        )
    if pairs.shape[1] + nodes > MAX_INDEX:
        raise InputError(f"{pairs.shape[1]:,} {what}s pass the index limit of {MAX_INDEX:,}")
    if pairs.min() < 0 or pairs.max() >= nodes:
        first = np.flatnonzero(((pairs < 0) | (pairs >= nodes)).any(axis=0))[0]
        raise InputError(
            f"{what} {first} joins nodes {pairs[0, first]} and {pairs[1, first]}, "
            f"but the graph's {nodes} nodes are numbered 0 to {nodes - 1}"
        )
    return np.ascontiguousarray(pairs, np.int32)


def _per_edge(value: Any, edges: int, what: str) -> np.ndarray:
    array = _floats(value, what)
    if array.ndim not in (1, 2) or len(array) != edges:
        raise InputError(f"{what} have the shape {list(array.shape)}, but there are {edges} edges")
    if not np.isfinite(array).all():
        raise InputError(f"{what} hold NaN or infinite values")
    return array if array.ndim == 2 else array[:, None]


def _edge_weight(value: Any, edges: int) -> np.ndarray:
    weight = _per_edge(value, edges, "edge weights")
    if weight.shape[1] != 1:
        raise InputError(f"edge weights must be one number for each edge, not {weight.shape[1]}")
    if (weight < 0).any():
        raise InputError(f"edge {np.argmin(weight)} has the negative weight {weight.min():g}")
    return weight[:, 0]


def _graph_ptr(value: Any, edges: np.ndarray, nodes: int) -> np.ndarray:
    batch = _array(value)
    if (
        batch.shape != (nodes,)
        or batch.dtype.kind not in "iu"
        or batch[0] < 0
        or (batch[1:] < batch[:-1]).any()
    ):
        raise InputError(f"batch must give the graph number of each of the {nodes} nodes, in rising order")
    crossing = np.flatnonzero(batch[edges[0]] != batch[edges[1]])
    if len(crossing):
        raise InputError(f"edge {crossing[0]} joins two different graphs")
    return np.concatenate([[0], np.cumsum(np.bincount(batch))]).astype(np.int32)
