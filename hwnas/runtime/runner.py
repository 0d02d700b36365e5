"""What every runtime offers: prepare a graph once, then run the model on it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from .errors import InputError
from .graph import GraphData

MAX_THREADS = 1024


@dataclass(frozen=True)
class Reads:
    """What a model needs a graph to have."""

    features: int
    edge_features: int = 0
    pairs: bool = False

    def check(self, graph: GraphData) -> None:
        for rows, needed, given in (
            ("node", self.features, graph.x),
            ("edge", self.edge_features, graph.edge_attr),
        ):
            width = 0 if given is None else given.shape[1]
            if needed and width != needed:
                raise InputError(f"the model reads {needed} {rows} features, but the graph has {width}")
        if self.pairs and graph.pairs is None:
            raise InputError("the model scores links, so it needs the pairs of nodes to score")


@dataclass(frozen=True)
class Setup:
    reads: Reads
    device: str = "cpu"  # or "cuda"
    threads: int = 1

    def __post_init__(self) -> None:
        check_threads(self.threads)


def check_threads(threads: int) -> None:
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")


class Runner(ABC):
    """``runner(runner.prepare(x, edge_index))`` is the model's output, a new float32 array."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @classmethod
    @abstractmethod
    def open(cls, folder: Path, settings: dict[str, Any], setup: Setup) -> Self:
        """Load what the back end wrote. Refuse with `InputError` what this machine cannot run."""

    def prepare(self, x: Any, edge_index: Any = None, **more: Any) -> Any:
        """The inputs for a `GraphData`, or for the arguments of `GraphData.of`."""
        graph = x if isinstance(x, GraphData) else GraphData.of(x, edge_index, **more)
        self.check(graph)
        return self.upload(self.convert(graph))

    def check(self, graph: GraphData) -> None:
        self.setup.reads.check(graph)

    def __call__(self, inputs: Any) -> np.ndarray:
        return self.download(self.forward(inputs))

    @abstractmethod
    def convert(self, graph: GraphData) -> Any:
        """Format conversion and graph preparation. It reads no weights and computes nothing on features."""

    def with_features(self, converted: Any, graph: GraphData) -> Any:
        """What `convert` gives, for a graph that differs only in its features from the one converted."""
        return self.convert(graph)

    def upload(self, converted: Any) -> Any:
        """Copy to the device, and wait for the copy."""
        return converted

    @abstractmethod
    def forward(self, inputs: Any) -> Any:
        """One pass, which is what latency times. It waits for the device, and leaves the result there."""

    def download(self, result: Any) -> np.ndarray:
        return np.asarray(result)

    @abstractmethod
    def breakdown(self, inputs: Any, repeats: int) -> dict[str, float]:
        """Each stage's typical milliseconds in one pass, by the stage's name."""

    @property
    @abstractmethod
    def runtime(self) -> str:
        """Its name and version, such as ``onnxruntime 1.24.2``."""
