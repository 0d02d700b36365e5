"""A decoupled design trained as an MLP, on features that are propagated once and kept on disk."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import IO
from weakref import WeakKeyDictionary, finalize

import numpy as np
import torch

import hwnas_kernels as kernels
from hwnas.core.model import Model
from hwnas.data.cache import cache_folder
from hwnas.data.dataset import Dataset, Split
from hwnas.runtime.graph import GraphData
from hwnas.runtime.incoming import incoming_of
from hwnas.spaces.decoupled import hop_shares
from hwnas.spaces.lowering import InputShape, lower
from hwnas.spaces.rule import NORMALISED
from hwnas.training.start import describe_inputs

_FIRST_WEIGHT = "layer0.linear.weight"
_hops: WeakKeyDictionary[Dataset, _Hops] = WeakKeyDictionary()


def fit_propagated(model: Model, data: Dataset, fit: Callable[[Model, Dataset], Model]) -> Model:
    """The MLP computes just what the model does, so its weights and its score are the model's."""
    assert model.design is not None
    first, *others = model.design.layers
    steps, aggregator = int(first.options["steps"]), str(first.options["aggregator"])
    if data not in _hops:
        _hops[data] = _Hops(data)
    rows = _hops[data].rows
    x = _combined(_hops[data].up_to(steps, data), aggregator)
    names = [f"layer0.hop{k}.weight" for k in range(steps + 1)] if aggregator == "concat" else [_FIRST_WEIGHT]
    layers = (first.model_copy(update={"kind": "linear", "options": {}}), *others)
    design = model.design.model_copy(update={"layers": layers})
    weights = model.weights | {_FIRST_WEIGHT: np.vstack([model.weights[name] for name in names])}
    weights = {name: value for name, value in weights.items() if name == _FIRST_WEIGHT or name not in names}
    train, val = (np.searchsorted(rows, items) for items in (data.split.train, data.split.val))
    table = replace(
        data,
        graph=GraphData(x, np.zeros((2, 0), np.int32)),
        labels=data.labels[rows],
        split=Split(train, val, val[:0]),
        taught=None if data.taught is None else data.taught[rows],
    )
    mlp = fit(replace(model, graph=lower(design, data.task, InputShape(x.shape[1])), weights=weights), table)
    learned = mlp.weights | dict(zip(names, np.vsplit(mlp.weights[_FIRST_WEIGHT], len(names)), strict=True))
    return replace(model, weights={name: learned[name] for name in model.weights}, val=mlp.val, test=None)


class _Hops:
    """Each power of the adjacency times the conditioned features, for the rows that training reads."""

    def __init__(self, data: Dataset) -> None:
        self.rows = np.union1d(np.union1d(data.training_items, data.split.train), data.split.val)
        self._kept: list[IO[bytes]] = []
        self._latest: IO[bytes] | None = None  # all rows, from which the next power follows

    def up_to(self, steps: int, data: Dataset) -> list[np.ndarray]:
        shape = data.graph.x.shape
        whole = None
        while len(self._kept) <= steps:
            if not self._kept:
                whole = _conditioned(data)
            else:
                whole = _propagated(self._whole(data) if whole is None else whole, data.graph)
                self._latest = self._stored(whole)
            self._kept.append(self._stored(whole[self.rows]))
        return [
            np.memmap(file, np.float32, "r", shape=(len(self.rows), shape[1]))
            for file in self._kept[: steps + 1]
        ]

    def _whole(self, data: Dataset) -> np.ndarray:
        assert self._latest is not None
        return np.memmap(self._latest, np.float32, "c", shape=data.graph.x.shape)

    def _stored(self, values: np.ndarray) -> IO[bytes]:
        file = _scratch_file()
        finalize(self, file.close)
        # Written, not mapped, so that a full disk is an error and not a crash.
        values.tofile(file)
        file.flush()
        return file


def _scratch_file() -> IO[bytes]:
    """In the cache folder, as the place for temporary files may be memory. It has no name to clean up."""
    folder = cache_folder("propagated")
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def _conditioned(data: Dataset) -> np.ndarray:
    described, x = describe_inputs(data)["x"], data.graph.x
    assert isinstance(x, np.ndarray)
    if not described.shape.scaled:
        return x
    scaled = x * described.scale.astype(np.float32)
    scaled += described.bias.astype(np.float32)
    return scaled


def _propagated(x: np.ndarray, graph: GraphData) -> np.ndarray:
    incoming, result = incoming_of(graph), np.empty(x.shape, np.float32)
    for rows in incoming.blocks():
        block = incoming.matrix(NORMALISED, rows)
        matrix = kernels.Graph.from_csr(block.indptr, block.indices, block.values, num_sources=graph.nodes)
        kernels.aggregate(matrix, torch.from_dlpack(x), out=torch.from_numpy(result[rows]))
    return result


def _combined(hops: list[np.ndarray], aggregator: str) -> np.ndarray:
    rows, width = hops[0].shape
    with _scratch_file() as file:
        for start in range(0, rows, 2**14):
            parts = [hop[start : start + 2**14] for hop in hops]
            if aggregator == "concat":
                np.hstack(parts).tofile(file)
            else:
                np.tensordot(hop_shares(len(hops) - 1, aggregator), parts, 1).tofile(file)
        file.flush()
        columns = width * (len(hops) if aggregator == "concat" else 1)
        return np.asarray(np.memmap(file, np.float32, "r", shape=(rows, columns)))
