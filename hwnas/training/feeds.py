"""What each task trains and validates on, one step at a time. No feed reads a test label."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch

from hwnas.data.dataset import Dataset
from hwnas.runtime.errors import InputError
from hwnas.training.views import Source, View
from hwnas_kernels import Graph

MAX_LINKS_PER_STEP = 100_000
NODES_PER_VALIDATION_BATCH = 8_000  # so that a layer's values stay in the cache
NODES_IN_KEPT_SHUFFLES = 2_000_000


@dataclass(frozen=True)
class Batch:
    view: View
    labels: torch.Tensor
    pair_ends: tuple[Graph, Graph] | None = None  # each picks one end of every pair


class Feed(ABC):
    validation: list[Batch]  # the validation items, in order
    steps = 1  # in an epoch
    validated: np.ndarray | None = None  # the validation items, if it has only some of them

    @abstractmethod
    def epoch(self, generator: np.random.Generator) -> Iterator[Batch]: ...

    @property
    def on_every_node(self) -> Feed:
        """A feed whose passes predict the training nodes, then the validation nodes, then all others."""
        raise InputError("consistency regularisation is for classifying nodes")


def make_feed(data: Dataset, source: Source) -> Feed:
    if data.task.level == "node":
        return _Nodes(data, source)
    return _Graphs(data, source) if data.task.level == "graph" else _Links(data, source)


def _batch(data: Dataset, view: View, items: np.ndarray) -> Batch:
    return Batch(view, torch.as_tensor(data.labels[items], device=view.source.device))


def training_batch(data: Dataset, view: View, items: np.ndarray) -> Batch:
    wanted = data.labels if data.taught is None else data.taught
    return Batch(view, torch.as_tensor(wanted[items], device=view.source.device))


class _Nodes(Feed):
    def __init__(self, data: Dataset, source: Source, whole: View | None = None) -> None:
        self._data, self._source = data, source
        self._training = training_batch(
            data, whole or source.reaching(data.training_items), data.training_items
        )
        self.validation = [_batch(data, whole or source.reaching(data.split.val), data.split.val)]

    def epoch(self, generator: np.random.Generator) -> Iterator[Batch]:
        yield self._training

    @cached_property
    def on_every_node(self) -> Feed:
        labelled = np.concatenate([self._data.split.train, self._data.split.val])
        nodes = np.concatenate([labelled, np.setdiff1d(np.arange(self._data.graph.nodes), labelled)])
        return _Nodes(self._data, self._source, self._source.reaching(nodes))


class _Graphs(Feed):
    """Batching costs as much as a step, so a few shuffles are kept, and each epoch draws one."""

    def __init__(self, data: Dataset, source: Source) -> None:
        self._data, self._source = data, source
        self._shuffles = int(np.clip(NODES_IN_KEPT_SHUFFLES // data.graph.nodes, 2, 16))
        self.steps = steps_per_epoch(data)
        self._shuffle = cache(self._make_shuffle)
        typical_nodes = data.graph.nodes / data.graph.graphs
        size = max(1, int(NODES_PER_VALIDATION_BATCH / typical_nodes))
        self.validation = self._batches(data.split.val, size, _batch)

    def epoch(self, generator: np.random.Generator) -> Iterator[Batch]:
        batches = self._shuffle(int(generator.integers(self._shuffles)))
        return (batches[index] for index in generator.permutation(len(batches)))

    def _make_shuffle(self, number: int) -> list[Batch]:
        graphs = np.random.default_rng(number).permutation(self._data.training_items)
        return self._batches(graphs, batch_size(len(graphs)), training_batch)

    def _batches(self, graphs: np.ndarray, size: int, make: Callable[..., Batch]) -> list[Batch]:
        parts = np.array_split(graphs, -(-len(graphs) // size))
        return [make(self._data, self._source.of_graphs(part), part) for part in parts]


def steps_per_epoch(data: Dataset) -> int:
    items = len(data.split.train)
    return -(-items // batch_size(items)) if data.task.level == "graph" else 1


def batch_size(training_graphs: int) -> int:
    return int(np.clip(training_graphs // 24, 32, 256))


class _Links(Feed):
    def __init__(self, data: Dataset, source: Source) -> None:
        assert data.graph.pairs is not None
        self._view = source.whole()
        self._links = data.graph.pairs[:, data.split.train]
        self.validation = [self._batch(data.graph.pairs[:, data.split.val], data.labels[data.split.val])]

    def epoch(self, generator: np.random.Generator) -> Iterator[Batch]:
        links = self._links
        if links.shape[1] > MAX_LINKS_PER_STEP:
            links = links[:, generator.integers(links.shape[1], size=MAX_LINKS_PER_STEP)]
        drawn = generator.integers(len(self._view.nodes), size=links.shape, dtype=np.int32)
        yield self._batch(
            np.hstack([links, drawn]), np.repeat(np.array([1, 0], np.float32), links.shape[1])[:, None]
        )

    def _batch(self, pairs: np.ndarray, labels: np.ndarray) -> Batch:
        device, one_each = self._view.source.device, np.arange(pairs.shape[1] + 1, dtype=np.int32)
        first, second = (
            Graph.from_csr(one_each, np.ascontiguousarray(end), num_sources=len(self._view.nodes)).to(device)
            for end in pairs
        )
        return Batch(self._view, torch.as_tensor(labels, device=device), (first, second))
