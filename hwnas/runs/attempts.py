"""One training of a design, as a search does it: in this process, or sent to a worker."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import psutil

from hwnas.core.design import Design, short_id
from hwnas.core.model import Model
from hwnas.core.records import signed
from hwnas.core.work import multiplies, values
from hwnas.data.dataset import Dataset
from hwnas.data.engineering import with_steps
from hwnas.data.variants import subgraph
from hwnas.runs.workers import Place
from hwnas.runtime.encoding import FeatureStep
from hwnas.training.feeds import steps_per_epoch
from hwnas.training.inputs import forget_feeds
from hwnas.training.metrics import score_items
from hwnas.training.planning import NODES_IN_A_SAMPLE, Plan
from hwnas.training.sampling import MOST_STEPS
from hwnas.training.start import untrained
from hwnas.training.trainer import Schedule, fit

EPOCHS_AND_PATIENCE = {"node": (600, 60), "graph": (200, 32), "link": (400, 40)}
SAMPLED_EPOCHS_AND_PATIENCE = (100, 8)
CHECKPOINTS = (0.25, 0.5, 1, 2, 4)  # as shares of the patience
WARM_IMPATIENCE = 3  # inherited weights have less far to go
SUBGRAPH_SHARE, SUBGRAPH_NODES = 0.15, (1000, 20_000)
LEAST_PATIENCE_S = 30.0
# In the time of one multiply: writing a value, and calling an op.
_VALUE_WORK, _CALL_WORK = 20, 1_000_000
_SLOWEST_WORK_PER_S = 5e8


@dataclass(frozen=True)
class Attempt:
    model: Model
    curve: list[float]  # the least validation error by each checkpoint
    epochs: int
    given_up: bool
    work: int  # an estimate that, unlike the time, is the same on every run
    seconds: float
    subgraph_error: float | None = None


def start(design: Design, data: Dataset, run_seed: int, number: int = 0) -> tuple[Model, int]:
    """An untrained model and its seed, which do not depend on when the design is tried."""
    seed = int(short_id([run_seed, design.id, number]), 16)
    return untrained(design, data, seed), seed


def small_graph(data: Dataset, seed: int, steps: tuple[FeatureStep, ...]) -> Dataset:
    """A low fidelity for a node task."""
    fewest, most = SUBGRAPH_NODES
    return subgraph(
        with_steps(data, steps), min(max(fewest, round(SUBGRAPH_SHARE * data.graph.nodes)), most), seed
    )


@dataclass(frozen=True)
class TrainingJob:
    model: Model
    seed: int
    plan: Plan = Plan("full batch", 0)  # noqa: RUF009
    seconds: float = math.inf  # clocks differ between machines, so it has no deadline until it starts
    is_hopeless: Callable[[list[float]], bool] | None = None
    warm: bool = False
    epochs: int | None = None  # stop here at the latest
    subgraph_bar: float | None = None  # train on a subgraph first, and go on only if the error is no worse

    def __call__(self, place: Place) -> Attempt:
        deadline = time.monotonic() + self.seconds
        if psutil.Process().memory_info().rss + self.plan.memory_bytes > place.memory_bytes:
            forget_feeds()
        if self.subgraph_bar is None:
            return self._train(place.data, place.device, deadline)
        small = small_graph(place.data, 0, self.model.encoding.feature_steps)
        low = TrainingJob(self.model, self.seed)._train(small, place.device, deadline)
        low_error = signed(low.model.task.metric, low.model.val)
        if low_error <= self.subgraph_bar:
            high = replace(self, model=low.model, warm=True)._train(place.data, place.device, deadline)
            return replace(
                high, work=low.work + high.work, seconds=low.seconds + high.seconds, subgraph_error=low_error
            )
        # The subgraph's model runs on the whole graph too, so its score there is no estimate.
        scored = replace(low.model, val=score_items(low.model, place.data, place.data.split.val))
        return replace(low, model=scored, curve=[], given_up=True, subgraph_error=low_error)

    def patience_s(self, data: Dataset) -> float:
        """How long it may take before it counts as hung."""
        epoch_s, pass_s = (
            work / _SLOWEST_WORK_PER_S for work in (self._epoch_work(data), pass_work(self.model, data))
        )
        return LEAST_PATIENCE_S + min(1.5 * self.seconds, self._schedule(data)[0] * epoch_s) + 4 * pass_s

    def _schedule(self, data: Dataset) -> tuple[int, int]:
        is_whole = self.plan.way == "full batch"
        return EPOCHS_AND_PATIENCE[data.task.level] if is_whole else SAMPLED_EPOCHS_AND_PATIENCE

    def _train(self, data: Dataset, device: str, deadline: float) -> Attempt:
        design = self.model.design
        assert design is not None and design.training is not None
        started = time.monotonic()
        most, patience = self._schedule(data)
        checkpoints = [round(share * patience) for share in CHECKPOINTS]
        curve: list[float] = []
        epochs, given_up = 0, False

        def gives_up(epoch: int, best: float) -> bool:
            nonlocal epochs, given_up
            epochs = epoch
            if epoch in checkpoints:
                curve.append(signed(data.task.metric, best))
                given_up = self.is_hopeless is not None and self.is_hopeless(curve)
            return given_up

        patience = -(-patience // WARM_IMPATIENCE) if self.warm else patience
        schedule = Schedule(self.epochs or most, patience, deadline, gives_up=gives_up, way=self.plan.way)
        trained = fit(self.model, data, design.training, schedule, self.seed, device)
        return Attempt(
            trained, curve, epochs, given_up, epochs * self._epoch_work(data), time.monotonic() - started
        )

    def _epoch_work(self, data: Dataset) -> int:
        calls = _CALL_WORK * len(self.model.stages)
        if self.plan.way == "full batch":
            return pass_work(self.model, data) + calls * steps_per_epoch(data)
        rows = NODES_IN_A_SAMPLE / (2 if self.plan.way == "sampled" else 40)
        return round(MOST_STEPS * (pass_work(self.model, data) * min(1, rows / data.graph.nodes) + calls))


def pass_work(model: Model, data: Dataset) -> int:
    return multiplies(model.stages, data.graph) + _VALUE_WORK * values(model.stages, data.graph)
