"""Datasets that are made from others. The latest few are kept, with all that training has cached for them."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from hwnas.data.dataset import Dataset, Split
from hwnas.runtime.graph import ranges
from hwnas.runtime.incoming import incoming_of, part_of

KEPT = 4
_variants: WeakKeyDictionary[Dataset, dict[Hashable, Dataset]] = WeakKeyDictionary()


def variant(data: Dataset, key: Hashable, make: Callable[[], Dataset]) -> Dataset:
    kept = _variants.setdefault(data, {})
    kept[key] = kept.pop(key) if key in kept else make()
    if len(kept) > KEPT:
        del kept[next(iter(kept))]
    return kept[key]


def subgraph(data: Dataset, nodes: int, seed: int) -> Dataset:
    """About that many nodes, found by short random walks from labelled ones, with the edges among them.

    It is for node tasks, and has no test nodes.
    """
    return variant(data, ("subgraph", nodes, seed), lambda: _subgraph(data, nodes, seed))


def _subgraph(data: Dataset, wanted: int, seed: int) -> Dataset:
    generator, graph, incoming = np.random.default_rng(seed), data.graph, incoming_of(data.graph)
    shares = ((data.split.train, wanted // 4), (data.split.val, wanted // 12))
    walkers = np.concatenate([generator.permutation(part)[: max(1, count)] for part, count in shares])
    found = np.zeros(graph.nodes, bool)
    for _ in range(32):
        found[walkers] = True
        walkers = walkers[incoming.counts[walkers] > 0]
        if found.sum() >= wanted or not len(walkers):
            break
        walkers = incoming.sources[incoming.indptr[walkers] + generator.integers(incoming.counts[walkers])]
    nodes, position = np.flatnonzero(found), np.cumsum(found, dtype=np.int32) - 1
    entries, pointer = ranges(incoming.indptr, nodes)
    inside = found[incoming.sources[entries]]
    targets, entries = np.repeat(position[nodes], np.diff(pointer))[inside], entries[inside]
    part = part_of(graph, nodes, np.stack([position[incoming.sources[entries]], targets]), entries)
    train, val = (position[items[found[items]]] for items in (data.split.train, data.split.val))
    return replace(
        data,
        graph=part,
        labels=data.labels[nodes],
        split=Split(train, val, val[:0]),
        ids=None,
        taught=None if data.taught is None else data.taught[nodes],
    )
