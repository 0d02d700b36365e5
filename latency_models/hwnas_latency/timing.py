"""Timing on a machine whose speed drifts.

What is compared is timed in short bursts, in turn. A fixed reference workload runs on both sides of each
burst, and a burst counts as a ratio to it.
"""

import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

_BURST_MS = 1.5
_COLD_CACHES_MATTER_BELOW_MS = 10
_WARM_UP_CALLS = 2  # ONNX Runtime plans its memory on the first and allocates it on the second
_FEWEST_ROUNDS = 3
_ROUNDS_TO_JUDGE = 5
_STANDARD_ERRORS_PER_IQR = 0.93  # of a median, times the root of the count, for normal noise


@dataclass(frozen=True)
class Burst:
    calls_ms: list[float]
    reference_ms: float

    @property
    def ratio(self) -> float:
        return statistics.median(self.calls_ms) / self.reference_ms


@dataclass(frozen=True)
class Timing:
    latency_ms: float  # the median
    p95_ms: float
    spread: float  # the interquartile range of the bursts, as a share of the median
    repeats: int
    reference_ms: float  # the reference workload's time on the machine that these figures are scaled to

    @classmethod
    def of(cls, bursts: Sequence[Burst], reference_ms: float) -> Timing:
        ratios = [burst.ratio for burst in bursts]
        calls = [call / burst.reference_ms for burst in bursts for call in burst.calls_ms]
        median = statistics.median(ratios)
        p95 = max(median, float(np.quantile(calls, 0.95)))
        return cls(median * reference_ms, p95 * reference_ms, _spread(ratios), len(calls), reference_ms)


class Sampler:
    """Calling it times a burst of `call`, which must have finished its work when it returns.

    With `on_one_core`, time in which the process was not running is left out. `alone` says that nothing
    else is timed between its bursts, so that only the reference displaces it from the caches.
    """

    def __init__(self, call: Callable[[], object], *, on_one_core: bool = False, alone: bool = False) -> None:
        self._rewarm_below_ms = _BURST_MS if alone else _COLD_CACHES_MATTER_BELOW_MS
        self._call, self._on_one_core = call, on_one_core
        self.last_ms = min(_time_ms(call, on_one_core) for _ in range(_WARM_UP_CALLS))

    def __call__(self) -> Burst:
        before = time_reference()
        if self.last_ms < self._rewarm_below_ms:
            self._call()
        calls_ms, total_ms = [], 0.0
        while total_ms < _BURST_MS:
            self.last_ms = _time_ms(self._call, self._on_one_core)
            calls_ms.append(self.last_ms)
            total_ms += self.last_ms
        return Burst(calls_ms, (before + time_reference()) / 2)


def compare[Key: Hashable](
    samplers: Mapping[Key, Callable[[], Burst]],
    seconds: float,
    *,
    tolerance: float = 0.01,
    reference_ms: float | None = None,
) -> dict[Key, Timing]:
    """Time them in turn, until each median's standard error is within `tolerance` or the time is up.

    The figures are for a machine that runs the reference in `reference_ms`: by default, its median here.
    """
    bursts: dict[Key, list[Burst]] = {key: [] for key in samplers}
    deadline, rounds = time.monotonic() + seconds, 0
    while rounds < _FEWEST_ROUNDS or time.monotonic() < deadline:
        for key, sampler in samplers.items():
            bursts[key].append(sampler())
        rounds += 1
        if rounds % _ROUNDS_TO_JUDGE == 0 and all(_error(each) <= tolerance for each in bursts.values()):
            break
    if reference_ms is None:
        reference_ms = statistics.median(burst.reference_ms for each in bursts.values() for burst in each)
    return {key: Timing.of(each, reference_ms) for key, each in bursts.items()}


def time_reference() -> float:
    """The milliseconds that the reference workload takes now."""
    return min(_time_ms(_reference(), True) for _ in range(3))


@cache
def _reference() -> Callable[[], None]:
    """Like a small GNN layer, and too small for BLAS to use threads: a gather, products and a ReLU."""
    generator = np.random.default_rng(0)
    x, weight = generator.random((1024, 32), np.float32), generator.random((32, 32), np.float32)
    sources = generator.integers(len(x), size=(32, 64))
    gathered, y = np.empty((2, *sources.shape, 32), np.float32)

    def layer() -> None:
        np.take(x, sources, axis=0, out=gathered, mode="clip")
        np.maximum(np.matmul(gathered, weight, out=y), gathered, out=y)

    return layer


def _time_ms(call: Callable[[], object], on_one_core: bool) -> float:
    running, started = time.process_time(), time.perf_counter()
    call()
    elapsed = time.perf_counter() - started
    return 1000 * (min(elapsed, time.process_time() - running) if on_one_core else elapsed)


def _spread(ratios: Sequence[float]) -> float:
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return (high - low) / median


def _error(bursts: Sequence[Burst]) -> float:
    return float(_STANDARD_ERRORS_PER_IQR * _spread([burst.ratio for burst in bursts]) / len(bursts) ** 0.5)
