"""A graph as the tensors and sparse matrices that a model's steps read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hwnas.core.primitives import Aggregate, Input, Messages, OverAdjacency, PairProduct
from hwnas.deploy.steps import Step
from hwnas.runtime.adjacency import Matrix
from hwnas.runtime.graph import Features, GraphData
from hwnas.runtime.incoming import is_taken_in_blocks
from hwnas_kernels import Graph


class Sparse(NamedTuple):
    """A matrix: its pattern, with float weights or else integer coefficients if its step reads any."""

    graph: Graph
    coefficients: Tensor | None = None
    exponents: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Prepared:
    form: str
    feeds: list[Any]  # what each step reads of the graph
    sizes: tuple[int, ...]

    def to(self, device: str) -> Prepared:
        moved: dict[int, Any] = {}

        def move(feed: Any) -> Any:
            if isinstance(feed, Sparse):
                return Sparse(*map(move, feed))
            if isinstance(feed, Tensor | Graph) and id(feed) not in moved:
                moved[id(feed)] = feed.to(device)
            return moved.get(id(feed), feed)

        return Prepared(self.form, [move(feed) for feed in self.feeds], self.sizes)


def prepare(
    graph: GraphData, form: str, x: Features, steps: Sequence[Step], earlier: list[Any] | None
) -> Prepared:
    """`earlier` has the feeds of a graph with the same edges."""
    matrix_of = cache(lambda adjacency: adjacency.matrix(graph))

    @cache
    def features() -> Graph:
        assert not isinstance(x, np.ndarray)
        return Graph.from_csr(x.indptr, x.indices, x.data, num_sources=x.shape[1])

    @cache
    def sparse(matrix: Matrix, values: str | None, per_edge: bool) -> Sparse:
        if per_edge:
            pattern = Graph.from_edge_index(graph.edge_index, graph.nodes)
        else:
            pattern = Graph.from_csr(matrix.indptr, matrix.indices, num_sources=matrix.columns)
        if values == "integer":
            return Sparse(pattern, *map(torch.from_numpy, matrix.fixed_point))
        return Sparse(pattern.frozen(torch.from_numpy(matrix.values)) if values else pattern)

    def feed(step: Step) -> Any:
        primitive = step.stage.primitive
        if step.stored:
            return features().weight if step.kind == "input" else Sparse(features())
        if isinstance(primitive, Input):
            values = x if primitive.field == "x" else graph.edge_attr
            # No step writes to an input, and a large graph has no room for a copy.
            return (
                torch.from_dlpack(values) if is_taken_in_blocks(graph) else torch.tensor(values, device="cpu")
            )
        if isinstance(primitive, OverAdjacency):
            per_edge = isinstance(primitive, Messages)
            sums = per_edge or (isinstance(primitive, Aggregate) and primitive.reduce == "sum")
            values = "integer" if step.stage.is_integer else "float"
            return sparse(matrix_of(primitive.adjacency), values if sums else None, per_edge)
        return (
            torch.tensor(graph.pairs, device="cpu") if isinstance(primitive, PairProduct) else graph.graph_ptr
        )

    pairs = 0 if graph.pairs is None else graph.pairs.shape[1]
    sizes = (graph.nodes, graph.edges, graph.graphs, pairs, x.size)
    feeds = [
        earlier[at] if earlier and isinstance(step.stage.primitive, OverAdjacency) else feed(step)
        for at, step in enumerate(steps)
    ]
    return Prepared(form, feeds, sizes)
