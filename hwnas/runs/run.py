"""A search's results: its records, its front, and the model picked from it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import astuple
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwnas.core.design import Design
from hwnas.core.records import Record, error, figure, front, is_ensemble, knee, split_name
from hwnas.runs.limits import Limit, explain, violations
from hwnas.runs.store import Store
from hwnas.runtime.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from hwnas.data.dataset import Dataset
    from hwnas.report.content import RunContent
    from hwnas.runs.picked import PickedModel

SHORTEST_ID = 4


def open_run(path: str | PathLike[str]) -> Run:
    """Open a run, finished or not. It may be read while a search writes to it."""
    run = Run(Path(path))
    run._points()
    return run


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._store = Store(path)
        self.settings = self._store.settings()
        self._version: tuple[int, int] | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def targets(self) -> tuple[str, ...]:
        return self.settings.targets

    @property
    def usual_pick(self) -> str:
        return "best" if self.settings.fit else "knee"

    @cached_property
    def data(self) -> Dataset:
        """The dataset as it was searched."""
        from hwnas.data.storage import read_dataset

        return read_dataset(self._store.data_path)

    def records(self, all: bool = False) -> list[Record]:
        """The front, best validation score first; or every point in the order found."""
        records, best = self._points()
        if not all:
            return deepcopy(best)
        self._version = None  # they are now the caller's to change
        on_front = {record["id"] for record in best}
        return [record | ({} if record["id"] in on_front else {"test": None}) for record in records]

    def pick(
        self, which: str | None = None, *, within: float | None = None, target: str | None = None
    ) -> PickedModel:
        """The model of the point that `pick_record` chooses."""
        from hwnas.runs.picked import picked_model

        record = self.pick_record(which, within=within, target=target)
        self._store.model_path(record)  # refuses a point that was never trained
        return picked_model(record, self._store, self.data, self.settings.batch)

    def predict(self, data: Any = None, *, pick: str = "best", pairs: Any = None) -> np.ndarray:
        """A class, label set or value for each node, graph or pair: of `data`, or else of the run's own."""
        from hwnas.runtime.predictions import decide

        model = self.pick(pick)
        return decide(self._outputs(model, data, pairs), model.task)

    def predict_proba(self, data: Any = None, *, pick: str = "best", pairs: Any = None) -> np.ndarray:
        """[items, outputs], in the order of ``run.data.task.names``. For regression, the values."""
        from hwnas.runtime.predictions import scores

        model = self.pick(pick)
        return scores(self._outputs(model, data, pairs), model.task)

    def leaderboard(self, top: int | None = 20) -> DataFrame:
        """The best model, and then all others by their validation score."""
        best = self.records()[:1]
        good = (record for record in self.records(all=True) if record["status"] == "ok" and [record] != best)
        return _frame([*best, *sorted(good, key=error)][:top])

    def to_dataframe(self, all: bool = False) -> DataFrame:
        """The rows of `records`, with a column for each number."""
        return _frame(self.records(all=all))

    def importance(self) -> dict[str, float]:
        """Which genes and training settings mattered to the score: their shares, largest first."""
        from hwnas.report.importance import importance

        return importance(self._points()[0])

    def plot(
        self,
        path: str | PathLike[str] | None = None,
        *,
        cost: str | None = None,
        panels: Sequence[str] = ("front", "progress", "genes"),
    ) -> Figure:
        """The report's figures, with `cost` across the front. A `path` is of a new PNG, PDF or SVG file."""
        from hwnas.report.plots import check_picture_path, run_picture

        picture = run_picture(self._content(), cost, [panels] if isinstance(panels, str) else panels)
        if path is not None:
            check_picture_path(Path(path))
            picture.savefig(path)
        return picture

    def report(self, path: str | PathLike[str] = "report.html", *, overlay: Sequence[Run] = ()) -> Path:
        """Write the HTML report, perhaps with other runs in it."""
        from hwnas.report.page import write_page

        return write_page([run._content() for run in (self, *overlay)], Path(path))

    def retrain(self, which: str | None = "best", *, seeds: int = 10, device: str = "cpu") -> dict[str, Any]:
        """A point's `val` and `test` over fresh seeds: each a `mean`, a `std` and the `scores`."""
        from hwnas.runs.retraining import retrain

        record = self.pick_record(which)
        self._store.model_path(record)  # refuses a point that was never trained
        if is_ensemble(record):
            raise InputError(
                f"{record['id']} is an ensemble, with no design to train; pick one of its members"
            )
        design = Design.model_validate(record["design"])
        return {key: record[key] for key in ("id", "design", "metric")} | retrain(
            design, self.data, seeds, device
        )

    def pick_record(
        self, which: str | None = None, *, within: float | None = None, target: str | None = None
    ) -> Record:
        """`knee`, `best` or `fastest` on the front of a target (the run's first), or any point by its id.

        `within` keeps only the points that near the best validation score.
        """
        which = which or self.usual_pick
        if within is not None and not within >= 0:
            raise InputError(f"within must be zero or more, not {within}")
        if which not in ("knee", "best", "fastest"):
            return self._by_id(which)
        # A target that was not searched has no front of its own.
        target = target if target in self.targets else next(iter(self.targets), None)
        latency = [f"{target}.latency_ms"] if target else list(self.settings.objectives)
        objectives = [
            name for name in self.settings.objectives if split_name(name)[0] in (None, target)
        ] or latency
        points = front(self.records(), objectives)
        if not points:
            raise InputError(self.why_empty())
        if within is not None:
            points = [point for point in points if error(point) - error(points[0]) <= within + 1e-9]
        if which == "fastest":
            return min(points, key=lambda point: figure(point, latency[0]))
        return points[0] if which == "best" else knee(points, objectives)

    def why_empty(self) -> str:
        """Why the run has no front."""
        records = self._points()[0]
        limits = [Limit.parse(text) for text in self.settings.limits]
        outside = [(record, broken) for record in records if (broken := violations(record, limits))]
        if outside:
            closest, broken = min(outside, key=lambda pair: sum(pair[1].values()))
            tried = len({record["model_id"] for record in records})
            return f"no design met the limits, of {tried} tried. In the closest, {explain(closest, broken)}."
        if records:
            return f"no design could be used. The last was {records[-1]['status']}: {records[-1]['reason']}"
        return f"the run {self.path} has no finished trial yet"

    def _points(self) -> tuple[list[Record], list[Record]]:
        """All records and their front. They are read again only once the run has changed."""
        if self._version != (version := self._store.version()):
            records = self._store.records()
            self._version, self._read = version, (records, front(records, self.settings.objectives))
        return self._read

    def _content(self) -> RunContent:
        from hwnas.report.content import RunContent

        settings, picked = self.settings, self.pick_record()["id"]
        limits = [astuple(Limit.parse(text)) for text in settings.limits]
        strategy = "fit" if settings.fit else settings.strategy
        best = self.records()
        records = self.records(all=True), best
        return RunContent(
            str(self.path), settings.data, strategy, settings.objectives, limits, *records, picked
        )

    def _outputs(self, model: PickedModel, data: Any, pairs: Any) -> np.ndarray:
        from hwnas.data.prediction import load_inputs

        return model(
            load_inputs(self.data if data is None else data, model.encoding, model.task, pairs=pairs).graph
        )

    def _by_id(self, prefix: str) -> Record:
        records = [record for record in self.records(all=True) if len(prefix) >= SHORTEST_ID]
        found = [record for record in records if record["id"].startswith(prefix)]
        found = found or [record for record in records if record["model_id"] == prefix][:1]
        if len(found) != 1:
            count = "several points" if found else "no point"
            raise InputError(
                f"{prefix!r} names {count} of {self.path}: pick knee, best, fastest or an id of `hwnas front`"
            )
        return found[0]


def _frame(records: list[Record]) -> DataFrame:
    from pandas import DataFrame

    from hwnas.report.tables import flat

    return DataFrame(list(map(flat, records)))
