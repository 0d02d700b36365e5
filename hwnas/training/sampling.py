"""Training on a few nodes at a time, each with a sample of its neighbourhood."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from hwnas.data.dataset import Dataset
from hwnas.runtime.adjacency import Adjacency, Matrix
from hwnas.runtime.graph import GraphData
from hwnas.runtime.incoming import Incoming, incoming_of, part_of
from hwnas.training.feeds import Batch, Feed, training_batch
from hwnas.training.planning import NODES_PER_STEP
from hwnas.training.views import Source, View
from hwnas_kernels.sampling import Sample, sample_neighbours

MOST_STEPS, MOST_VALIDATED, FEWEST_OF_A_CLASS = 16, 3072, 8
FANOUTS = {1: (20,), 2: (10, 5), 3: (8, 4, 2)}  # by the model's hops; further hops follow one edge


class SampledNodes(Feed):
    """An epoch is a few steps, and is scored on a fixed sample of the validation nodes."""

    def __init__(
        self, data: Dataset, hops: int, finished: Callable[[GraphData], GraphData], device: torch.device
    ) -> None:
        self._data, self._finished, self._device = data, finished, device
        self._fanouts = (*FANOUTS.get(min(hops, 3), ()), *[1] * (hops - 3))
        self._incoming, self._items = incoming_of(data.graph), data.training_items
        self._per_step = NODES_PER_STEP * (1 if hops else 4)
        self.steps = min(MOST_STEPS, -(-len(self._items) // self._per_step))
        generator = np.random.default_rng(0)
        self.validated = _validation_sample(data, MOST_VALIDATED * (1 if hops else 16), generator)
        parts = np.array_split(self.validated, -(-len(self.validated) // self._per_step))
        self.validation = [Batch(self._view(part, generator), torch.empty(0)) for part in parts]

    def epoch(self, generator: np.random.Generator) -> Iterator[Batch]:
        count = min(len(self._items), self.steps * self._per_step)
        for part in np.array_split(generator.choice(self._items, count, replace=False), self.steps):
            yield training_batch(self._data, self._view(part, generator), part)

    def _view(self, seeds: np.ndarray, generator: np.random.Generator) -> View:
        graph, incoming = self._data.graph, self._incoming
        sample = sample_neighbours(
            incoming.indptr,
            incoming.sources,
            seeds.astype(np.int32),
            self._fanouts,
            generator.integers(2**62),
        )
        part = part_of(graph, sample.nodes, np.stack([sample.sources, sample.targets]), sample.entries)
        source = _SampledSource(self._finished(part), self._device, sample, incoming)
        return View(source, None, sample.within.tolist(), np.arange(0))


def _validation_sample(data: Dataset, count: int, generator: np.random.Generator) -> np.ndarray:
    """With some of every class, without which a ranking has no score."""
    shuffled = generator.permutation(data.split.val)
    rare = (shuffled[column == 1][:FEWEST_OF_A_CLASS] for column in data.targets(shuffled).T)
    return np.unique(np.concatenate([shuffled[:count], *(rare if data.task.kind != "regression" else ())]))


class _SampledSource(Source):
    """Degrees are the whole graph's, and a kept edge stands for those left out, so sums are unbiased."""

    def __init__(self, graph: GraphData, device: torch.device, sample: Sample, incoming: Incoming) -> None:
        super().__init__(graph, device)
        self._nodes, self._incoming = sample.nodes, incoming
        kept = np.bincount(sample.targets, minlength=graph.nodes)
        self._boost = incoming.counts[sample.nodes] / np.maximum(kept, 1)

    def whole_matrix(self, adjacency: Adjacency) -> Matrix:
        graph = self.graph
        inverse = None if adjacency.norm == "none" else self._incoming.inverse_degrees(adjacency)[self._nodes]
        (source, target), rows = graph.edge_index, slice(0, graph.nodes)
        return adjacency.of_edges(source, target, graph.edge_weight, rows, graph.nodes, inverse, self._boost)
