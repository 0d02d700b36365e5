"""What the search loop asks of whatever scores designs: real training, or a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from typing import Any

from hwnas.core.design import Design, short_id
from hwnas.core.model import Model
from hwnas.core.records import MODEL_FIGURES, Record
from hwnas.runs.limits import Limit, explain, violations
from hwnas.runs.workers import Job
from hwnas.strategies.base import Workbench


@dataclass(frozen=True)
class Trial:
    points: list[Record]
    model: Model | None = None  # if there is a new one to store


# It yields each job that it needs run, and is sent the result or thrown the failure.
Trying = Generator[Job, Any, Trial]


class Evaluator(ABC):
    finishing_s = 0.0  # what one model takes after its training, where that is long

    def __init__(self, limits: Sequence[str]) -> None:
        self.limits = [Limit.parse(text) for text in limits]

    @abstractmethod
    def trial(self, design: Design, deadline: float, bar: float | None) -> Trying:
        """Training stops at `deadline`, on `time.monotonic`, or once an error of `bar` is out of reach."""

    @abstractmethod
    def confirm(self, points: Sequence[Record], seconds: float) -> list[Record]:
        """The records with their final figures and their first test scores."""

    def workbench(self, deadline: Callable[[], float]) -> Workbench | None:
        """None if there is no data to train on."""
        return None

    def remember(self, record: Record) -> None:  # noqa: B027
        """Called once for each trial of the run, those before a resume included."""

    def retrain(self, record: Record, deadline: float, rival: float) -> Trying:
        """The design over more seeds, where scores depend on one. `rival` is an error to beat."""
        yield from ()
        return Trial([record])

    def needed_models(self) -> Collection[str]:
        """The ids of those whose weights later trials may read."""
        return ()


def blank_record(design: Design, metric: str) -> Record:
    return {
        "id": short_id([design.id, {}]),
        "model_id": design.id,
        "status": "ok",
        "reason": None,
        "design": design.to_json(),
        "metric": metric,
        "val": None,
        "test": None,
        **dict.fromkeys(MODEL_FIGURES),
        "costs": {},
        "accelerators": {},
        "trained": False,
        "training": None,
    }


def verdict(record: Record, limits: Sequence[Limit]) -> dict[str, Any]:
    broken = violations(record, limits)
    return {"status": "infeasible" if broken else "ok", "reason": explain(record, broken) or None}
