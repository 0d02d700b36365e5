"""Where models are run and timed: one target and one graph, in a process of its own."""

import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import psutil

from hwnas.core.model import Model
from hwnas.deploy.targets import Target, setup_for
from hwnas.runtime.bundle import MODEL_FILE, Bundle
from hwnas.runtime.engineering.runner import with_feature_steps
from hwnas.runtime.errors import InputError
from hwnas.runtime.graph import GraphData
from hwnas.runtime.runner import Runner, check_threads
from hwnas_latency.device import gpu, processor, unhindered_reference_ms
from hwnas_latency.isolation import Isolated
from hwnas_latency.timing import Burst, Sampler, Timing, compare

LEAST_PATIENCE_S = 60
_BREAKDOWN_S = 0.3
_MOST_COPIED_VALUES = 30_000_000


def start_station(
    target: Target, graph: GraphData, threads: int, *, builds: bool = True
) -> Isolated | InPlace:
    """One that only opens bundles needs no compiler."""
    if builds or target.device == "cuda":
        target.backend()
    check_threads(threads)
    if is_timed_in_place(graph):
        return InPlace(Station(target, graph, threads))
    return Isolated(f"{__name__}:Station", target, graph, threads, passed_on=(InputError,))


def is_timed_in_place(graph: GraphData) -> bool:
    """Whether a second copy of the graph would cost more than a process of its own is worth."""
    return graph.edges + graph.x.size > _MOST_COPIED_VALUES


class InPlace:
    """A station in this process."""

    def __init__(self, station: Station) -> None:
        self._station = station

    def call(self, method: str, *arguments: Any, timeout_s: float) -> Any:
        return getattr(self._station, method)(*arguments)

    def restart(self) -> None:
        self._station.unload()

    close = restart


def plain(model: Model) -> Model:
    """Without what a subclass or a cache adds, which a station need not be sent."""
    return Model(model.graph, model.weights, model.task, model.encoding)


def patience_s(model: Model, graph: GraphData) -> float:
    """How long a station may take over one model before it counts as hung."""
    weights = sum(weight.size for weight in model.weights.values())
    columns = sum(op.width for op in model.graph.ops if op.inputs and op.inputs[0] != "x")
    return LEAST_PATIENCE_S + 1e-9 * weights * graph.nodes + 1e-7 * columns * (graph.nodes + graph.edges)


@dataclass(frozen=True, eq=False)
class _Loaded:
    runner: Runner
    inputs: Any
    sampler: Sampler


class Station:
    def __init__(self, target: Target, graph: GraphData, threads: int) -> None:
        self._target, self._graph, self._threads = target, graph, threads
        self._loaded: dict[Hashable, _Loaded] = {}
        target.preload()  # while the caller loads torch and trains its first model

    def reference_ms(self) -> float:
        return unhindered_reference_ms(platformdirs.user_cache_path("hwnas"))

    def measure(
        self, model: Model, seconds: float, tolerance: float, scale: float, graph: GraphData | None = None
    ) -> dict[str, Any]:
        """One model's figures, with the reference workload taken to last `scale` milliseconds."""
        loaded = self._load(self._target.build(model, self._threads), graph, alone=True)
        return self._timed(loaded, seconds, tolerance, scale)

    def _timed(self, loaded: _Loaded, seconds: float, tolerance: float, scale: float) -> dict[str, Any]:
        timing = compare({0: loaded.sampler}, seconds, tolerance=tolerance, reference_ms=scale)[0]
        return figures(timing, self._conditions(loaded.runner))

    def load(self, key: Hashable, model: Model) -> None:
        """The first half of `measure`, for which the machine need not be quiet."""
        self._loaded[key] = self._load(self._target.build(model, self._threads), alone=True)

    def time(self, key: Hashable, seconds: float, tolerance: float, scale: float) -> dict[str, Any]:
        return self._timed(self._loaded.pop(key), seconds, tolerance, scale)

    def load_exported(self, key: Hashable, model: Model) -> dict[str, Any]:
        """Keep the model's exported files ready for `burst`, and return the conditions of its timing."""
        self._loaded[key] = self._load(self._exported(model))
        return self._conditions(self._loaded[key].runner)

    def load_for_profile(self, key: Hashable, source: Model | Path) -> dict[str, Any]:
        """As `load_exported`, from a model or a bundle, with the memory that its first passes took."""
        runner = self._exported(source)
        with _PeakMemory() as peak:
            self._loaded[key] = self._load(runner)
        return self._conditions(runner) | {"peak_memory_bytes": peak.growth}

    def burst(self, key: Hashable) -> Burst:
        return self._loaded[key].sampler()

    def details(self, key: Hashable) -> dict[str, Any]:
        """The times that latency leaves out, and those of its parts."""
        loaded = self._loaded[key]
        runner, inputs = loaded.runner, loaded.inputs
        # A copy, for which nothing is cached.
        found: dict[str, Any] = {"prepare_ms": _median_ms(lambda: runner.convert(replace(self._graph)))}
        if self._target.device == "cuda":
            converted, result = runner.convert(self._graph), runner.forward(inputs)
            found["upload_ms"] = _median_ms(lambda: runner.upload(converted))
            found["download_ms"] = _median_ms(lambda: runner.download(result))
        return found | {"stages_ms": self.stages_ms(key, _BREAKDOWN_S)}

    def stages_ms(self, key: Hashable, seconds: float) -> dict[str, float]:
        loaded = self._loaded[key]
        repeats = int(np.clip(1000 * seconds / loaded.sampler.last_ms, 1, 50))
        return loaded.runner.breakdown(loaded.inputs, repeats)

    def unload(self) -> None:
        self._loaded.clear()

    def has_room(self) -> bool:
        if is_timed_in_place(self._graph):
            return False
        return bool(psutil.Process().memory_info().rss < psutil.virtual_memory().available / 8)

    def outputs(self, source: Model | Path, graph: GraphData | None) -> np.ndarray:
        """What a model's exported files, or a bundle, predict for that graph or for the station's own."""
        runner = self._exported(source)
        return runner(runner.prepare(graph or self._graph))

    def _exported(self, model: Model | Path) -> Runner:
        if isinstance(model, Path):
            return Bundle.open(model).runner(self._target.runner(), self._threads)
        device = self._target.device
        with tempfile.TemporaryDirectory(prefix="hwnas-") as name:
            folder = Path(name)
            (folder / MODEL_FILE).write_bytes(model.to_bytes())
            settings = self._target.backend().write(model, folder, device)
            runner = self._target.runner().open(folder, settings, setup_for(model, device, self._threads))
        return with_feature_steps(runner, model.encoding)

    def _load(self, runner: Runner, graph: GraphData | None = None, *, alone: bool = False) -> _Loaded:
        inputs = runner.prepare(graph or self._graph)
        on_one_core = self._threads == 1 and self._target.device == "cpu"
        sampler = Sampler(lambda: runner.forward(inputs), on_one_core=on_one_core, alone=alone)
        return _Loaded(runner, inputs, sampler)

    def _conditions(self, runner: Runner) -> dict[str, Any]:
        device = processor() if self._target.device == "cpu" else gpu()
        return {"device": device, "runtime": runner.runtime, "threads": self._threads}


def figures(timing: Timing, conditions: dict[str, Any]) -> dict[str, Any]:
    numbers = {name: float(f"{value:.4g}") for name, value in vars(timing).items()}
    return numbers | {"repeats": timing.repeats, "source": "measured"} | conditions


def _median_ms(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 9 and sum(times) < 0.5:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return float(f"{1000 * statistics.median(times):.4g}")


class _PeakMemory:
    """How far the process's resident memory rose inside the block."""

    def __enter__(self) -> _PeakMemory:
        self._process, self._done = psutil.Process(), threading.Event()
        self._before, self.growth = self._process.memory_info().rss, 0
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()

    def _watch(self) -> None:
        finished = False
        while not finished:
            finished = self._done.wait(0.0005)
            self.growth = max(self.growth, self._process.memory_info().rss - self._before)
