"""Features as the first layer sees them: conditioned and rounded once, not in every epoch."""

import gc
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import torch
from scipy import sparse

from hwnas.core.interpreter import dense, trace
from hwnas.core.model import Model
from hwnas.core.opgraph import Op, OpGraph
from hwnas.core.primitives import Identity, Input
from hwnas.core.stages import freeze
from hwnas.data.dataset import Dataset
from hwnas.runtime.graph import SPARSE_BELOW_DENSITY, GraphData
from hwnas.training.feeds import Feed, make_feed
from hwnas.training.sampling import SampledNodes
from hwnas.training.start import is_given
from hwnas.training.views import Source

_feeds: WeakKeyDictionary[Dataset, dict[tuple[object, ...], Feed]] = WeakKeyDictionary()


def input_finishes(graph: OpGraph) -> list[Op]:
    """The ops that alone read an input, and do nothing to it that training changes."""
    readers = graph.readers()
    return [
        op
        for op in graph.ops
        if isinstance(op.primitive, Identity)
        and isinstance(graph[op.inputs[0]].primitive, Input)
        and readers[op.inputs[0]] == 1
        and not (op.skip or op.norm)
        and all(is_given(name) for name in (op.scale, op.bias) if name)
    ]


def forget_feeds() -> None:
    """Free what earlier trainings left for later ones."""
    _feeds.clear()
    gc.collect()


def feed_for(model: Model, data: Dataset, device: torch.device, sampled_hops: int | None = None) -> Feed:
    """The dataset after the model's input finishes. Models with the same ones share a full-batch feed."""
    finishes = [replace(op, dropout=0.0) for op in input_finishes(model.graph)]
    finishes = [op for op in finishes if op.grid or not op.only_drops_out]
    is_sparse = data.graph.density < SPARSE_BELOW_DENSITY
    finished = partial(_finished, model=model, finishes=finishes, is_sparse=is_sparse)
    if sampled_hops is not None:
        return SampledNodes(data, sampled_hops, finished, device)
    key = (device, *(_identity(op, model) for op in finishes))
    feeds = _feeds.setdefault(data, {})
    if key not in feeds:
        # A copy, as a feed that held the dataset itself would keep it alive for ever.
        feeds[key] = make_feed(replace(data), Source(finished(data.graph), device))
    return feeds[key]


def _identity(op: Op, model: Model) -> tuple[object, ...]:
    names = (op.scale, op.bias, f"{op.name}.step")
    return (
        replace(op, name="", bits=None),
        *(model.weights[name].tobytes() for name in names if name in model.weights),
    )


def _finished(graph: GraphData, model: Model, finishes: list[Op], is_sparse: bool) -> GraphData:
    x = sparse.csr_array(graph.x) if is_sparse else dense(graph.x)
    graph = replace(graph, x=x)
    for op in finishes:
        stages = freeze(OpGraph((model.graph[op.inputs[0]], op)), model.weights)
        value = trace(stages, graph)[stages[-1].name]
        graph = replace(graph, x=value) if op.rows == "node" else replace(graph, edge_attr=value)
    return graph
