"""A runner with a model's feature steps in front of it."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..encoding import Encoding
from ..graph import Features, GraphData
from ..runner import Runner, Setup
from . import generated, joined, reads_features


def with_feature_steps(runner: Runner, encoding: Encoding) -> Runner:
    return EngineeringRunner(runner, encoding) if encoding.feature_steps else runner


@dataclass(frozen=True, eq=False)
class _Prepared:
    graph: GraphData
    blocks: list[Features]
    inputs: Any  # the inner runner's


class EngineeringRunner(Runner):
    """Steps that read features run in each pass, so their time counts as latency."""

    def __init__(self, inner: Runner, encoding: Encoding) -> None:
        super().__init__(inner.setup)
        self._inner, self._encoding = inner, encoding
        self._in_each_pass = reads_features(encoding.feature_steps)

    @classmethod
    def open(cls, folder: Path, settings: dict[str, Any], setup: Setup) -> Self:
        raise TypeError("open the model's own runner, and give it to with_feature_steps")

    @property
    def runtime(self) -> str:
        return self._inner.runtime

    def check(self, graph: GraphData) -> None:
        """`convert` checks the graph before the steps, and after them."""

    def convert(self, graph: GraphData) -> _Prepared:
        blocks = generated(graph, self._encoding)
        whole = joined(graph, self._encoding.feature_steps, blocks)
        self._inner.check(whole)
        return _Prepared(graph, blocks, self._inner.convert(whole))

    def upload(self, converted: _Prepared) -> _Prepared:
        if self._in_each_pass:
            return converted
        return _Prepared(converted.graph, [], self._inner.upload(converted.inputs))

    def forward(self, inputs: _Prepared) -> Any:
        return self._inner.forward(self._inner_inputs(inputs))

    def download(self, result: Any) -> np.ndarray:
        return self._inner.download(result)

    def breakdown(self, inputs: _Prepared, repeats: int) -> dict[str, float]:
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            ready = self._inner_inputs(inputs)
            times.append(1000 * (time.perf_counter() - started))
        own = {"feature steps": statistics.median(times)} if self._in_each_pass else {}
        return own | self._inner.breakdown(ready, repeats)

    def _inner_inputs(self, prepared: _Prepared) -> Any:
        if not self._in_each_pass:
            return prepared.inputs
        whole = joined(prepared.graph, self._encoding.feature_steps, prepared.blocks)
        return self._inner.upload(self._inner.with_features(prepared.inputs, whole))
