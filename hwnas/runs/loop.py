"""The search loop: ask, try, store and tell until the time or the trials run out; then confirm the front."""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from hwnas.core.design import Design
from hwnas.core.records import Record, error, is_ensemble, objective_values
from hwnas.report.progress import Progress
from hwnas.runs.evaluator import Evaluator, Trial, Trying, verdict
from hwnas.runs.ledger import Ledger
from hwnas.runs.limits import violations
from hwnas.runs.workers import Workers
from hwnas.strategies.base import Outcome, Proposer

MOST_REJECTED_IN_A_ROW = 200
LONGEST_TRIAL_SHARE = 0.25
SHORTEST_FIRST_TRIAL_S = 1.0
CONFIRMING_SHARE, MOST_CONFIRMING_SHARE = 0.06, 0.35
CONFIRMING_S_PER_POINT = 0.25
# The leader is retrained from this trial on, while that has taken less than this share of the other work.
TRIALS_BEFORE_RETRAINING, RETRAINING_SHARE = 40, 0.2
# In the last part of a budget, it is retrained whatever that takes.
CLOSING_SHARE = 0.1
_TICK_S = 0.1


@dataclass(frozen=True)
class _Running:
    trying: Trying
    finish: Callable[[Trial], None]
    is_new: bool


@dataclass
class Loop:
    """Whenever a worker is free it gets the next design, so a slow one holds up no other."""

    ledger: Ledger
    evaluator: Evaluator
    workers: Workers
    started: float  # on `time.monotonic`
    budget_s: float
    show: Callable[[Progress], None]
    notes: tuple[str, ...]
    trials: int | None = None
    retrains: bool = True
    reserved_s: float = 0.0  # of the budget, for what the caller does after the last trial

    def __post_init__(self) -> None:
        self._running: dict[Future[Any], _Running] = {}
        self.remarks: Record = {}  # further keys for new records
        self._retrained: set[str] = set()
        self._trained = self._rejected = self._rejected_in_a_row = self._first_work = self._further_work = 0
        self._rival = math.inf  # the least error of a retrained design
        self._earlier_s = max((points[0]["elapsed_s"] for points in self.ledger.points.values()), default=0.0)
        for first, *_ in self.ledger.points.values():
            self._count(first)
            self._count_seeds(first)

    def brief(self, strategy: Proposer) -> None:
        """Tell it of every trial so far."""
        for points in self.ledger.points.values():
            if not is_ensemble(points[0]):
                self._tell(strategy, points)

    def explore(self, strategy: Proposer, phase: str = "searching", until: float = math.inf) -> None:
        """Try what the strategy proposes. No trial starts after `until`, once there is a front."""
        self._rejected_in_a_row = 0
        self._work(partial(self._start_next, strategy, until), phase)
        self._work(
            lambda: self._further_work <= self._first_work / 2 and self._retrain_leader(strategy),
            "retraining the leader",
        )

    def confirm(self) -> None:
        """Nothing trains from here on."""
        self.workers.close()
        # New figures can let in a point that seemed beaten, which then needs confirming too.
        while unconfirmed := [point for point in self.ledger.front if point["test"] is None]:
            self.report("confirming the front")
            left = self.started + self.budget_s - time.monotonic()
            seconds = min(self._confirming_s(len(unconfirmed)), max(left, 0) / 2)
            self.ledger.change(self.evaluator.confirm(unconfirmed, seconds))

    def last_moment(self) -> float:
        """When training must stop, to leave time for confirming."""
        points = len(self.ledger.front)
        slow = min((points + 1) * self.evaluator.finishing_s, MOST_CONFIRMING_SHARE * self.budget_s)
        return self.started + self.budget_s - self.reserved_s - max(self._confirming_s(points), slow)

    def elapsed_s(self) -> float:
        return round(self._earlier_s + time.monotonic() - self.started, 3)

    def report(self, phase: str) -> None:
        ends = self.started + self.budget_s if math.isfinite(self.budget_s) else None
        counts = self._trained, self.trials, self._rejected
        self.show(
            Progress(
                phase, self.started, ends, *counts, self.ledger.front, self.ledger.objectives, self.notes
            )
        )

    def _work(self, start: Callable[[], bool], phase: str) -> None:
        changed = True
        while True:
            while changed and len(self._running) < self.workers.capacity:
                self.report(phase)
                if not start():
                    break
            if not self._running:
                return
            done = wait(self._running, _TICK_S, FIRST_COMPLETED).done
            changed = bool(done) or len(self._running) < self.workers.capacity
            for future in [future for future in self._running if future in done]:
                self._advance(self._running.pop(future), future)
            if self.ledger.front and time.monotonic() > self.last_moment():
                # A resumed search can still give these designs a fair trial. Further seeds end by themselves.
                self._running = {future: each for future, each in self._running.items() if not each.is_new}

    def _advance(self, running: _Running, done: Future[Any] | None = None) -> None:
        """Give a trial its job's result. It then asks for another job, or ends."""
        try:
            if done is not None and (failure := done.exception()):
                job = running.trying.throw(failure)
            else:
                job = running.trying.send(done and done.result())
        except StopIteration as end:
            running.finish(end.value)
        else:
            self._running[self.workers.submit(job)] = running

    def _start_next(self, strategy: Proposer, until: float) -> bool:
        now, has_front = time.monotonic(), bool(self.ledger.front)
        pending = sum(each.is_new for each in self._running.values())
        if self.trials is not None and self._trained + pending >= self.trials:
            return False
        is_late = now >= self.last_moment() or (has_front and now >= until)
        if (is_late and (self.ledger.points or pending)) or self._rejected_in_a_row >= MOST_REJECTED_IN_A_ROW:
            return False
        if self._retraining_is_due() and self._retrain_leader(strategy):
            return True
        if (design := strategy.ask()) is None:
            return False
        now = time.monotonic()
        deadline = min(self.last_moment(), now + LONGEST_TRIAL_SHARE * self.budget_s)
        is_last = deadline >= self.last_moment()
        deadline = max(deadline, now + SHORTEST_FIRST_TRIAL_S * (not has_front))

        def finish(trial: Trial) -> None:
            cut_short = is_last and trial.model and self.ledger.front and time.monotonic() > deadline
            if not cut_short:
                self._add(strategy, design, trial)

        self._advance(_Running(self.evaluator.trial(design, deadline, strategy.bar(design)), finish, True))
        return True

    def _add(self, strategy: Proposer, design: Design, trial: Trial) -> None:
        further = self.remarks | strategy.remarks(design) | {"elapsed_s": self.elapsed_s()}
        points = [point | further for point in trial.points]
        self.ledger.add(points, trial.model)
        self._count(points[0])
        self._rejected_in_a_row = 0 if points[0]["trained"] else self._rejected_in_a_row + 1
        self.ledger.drop_outclassed_weights()
        self._tell(strategy, points)

    def _retraining_is_due(self) -> bool:
        if self.last_moment() - time.monotonic() < CLOSING_SHARE * self.budget_s:
            return True
        affordable = self._further_work <= RETRAINING_SHARE * self._first_work
        return affordable and self._trained >= TRIALS_BEFORE_RETRAINING

    def _retrain_leader(self, strategy: Proposer) -> bool:
        """Try more seeds of the best-scoring design, if it has had only one and there is time for two."""
        leader = self.ledger.front[0] if self.retrains and self.ledger.front else None
        if (
            leader is None
            or not (training := leader["training"])
            or training["scores"][1:]
            or leader["model_id"] in self._retrained
            or time.monotonic() + 2 * training["seconds"] > self.last_moment()
        ):
            return False
        self._retrained.add(leader["model_id"])

        def finish(trial: Trial) -> None:
            if trial.points[0]["training"]["scores"][1:]:
                changes = {key: trial.points[0][key] for key in ("val", "test", "training")}
                points = [point | changes for point in self.ledger.points[leader["model_id"]]]
                points = [point | verdict(point, self.evaluator.limits) for point in points]
                self.ledger.change(points, trial.model)
                self._count_seeds(points[0])
                self._tell(strategy, points)

        self._advance(
            _Running(self.evaluator.retrain(leader, self.last_moment(), self._rival), finish, False)
        )
        return True

    def _confirming_s(self, points: int) -> float:
        return min(CONFIRMING_S_PER_POINT * points, CONFIRMING_SHARE * self.budget_s)

    def _count(self, record: Record) -> None:
        self._trained += record["trained"]
        self._rejected += not record["trained"]
        self._first_work += record["training"]["work"] if record["training"] else 0
        self.evaluator.remember(record)

    def _count_seeds(self, record: Record) -> None:
        if (training := record["training"]) and training["scores"][1:]:
            self._further_work += training["work"] * len(training["scores"][1:])
            self._rival = min(self._rival, error(record))

    def _tell(self, strategy: Proposer, points: list[Record]) -> None:
        first, objectives = points[0], self.ledger.objectives
        if good := [objective_values(point, objectives) for point in points if point["status"] == "ok"]:
            outcome = Outcome(min(good), work=first["training"]["work"] if first["training"] else 1)
        else:
            nearest = min(sum(violations(point, self.evaluator.limits).values()) for point in points)
            # One that is too large for the memory breaks no limit of the user's.
            outcome = Outcome(None, (nearest or 1.0) if first["status"] == "infeasible" else None)
        strategy.tell(Design.model_validate(first["design"]), outcome)
