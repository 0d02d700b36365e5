"""`fit`: the pipeline, perhaps distilled into a small model, and perhaps cross-validated."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from hwnas.automl.distilling import taught_by
from hwnas.automl.folds import fold_datasets
from hwnas.automl.options import Options
from hwnas.core.design import Design
from hwnas.core.model import Model
from hwnas.core.records import split_name
from hwnas.data.dataset import Dataset
from hwnas.data.engineering import check_steps
from hwnas.data.loading import load
from hwnas.data.storage import fingerprint
from hwnas.report.progress import Progress
from hwnas.runs.limits import Limit, parse_budget
from hwnas.runs.loop import Loop
from hwnas.runs.request import Request
from hwnas.runs.run import Run
from hwnas.runs.searching import check_request, conduct, default_folder
from hwnas.runs.store import TEACHER, Store
from hwnas.runtime.errors import InputError
from hwnas.spaces.genome import Genome
from hwnas.spaces.space import make_space
from hwnas.training.planning import is_large

TEACHER_SHARE = 0.6
_IN_FLOATS = {"weight_bits": (None,), "activation_bits": (None,)}


def fit(
    data: Any = None,
    *,
    budget: str | float = "5m",
    folds: int | None = None,
    seed: int = 0,
    limits: Sequence[str] = (),
    targets: Sequence[str] = (),
    stages: Sequence[str] | None = None,
    feature_steps: Sequence[str] | None = None,
    fixed_graph: bool = False,
    tuner: str = "tpe",
    transfer: bool = False,
    ensemble: str = "auto",
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    memory: str | float | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Progress], None] = lambda progress: None,
    spent_s: float = 0.0,
    **loading: Any,
) -> Run:
    """Find the most accurate model that the budget allows, or resume the run at `out`.

    The keywords follow the command's flags. With `limits` or `targets`, the answer is a small quantized model
    that the ensemble taught. With `folds`, its `test` is the mean over that many runs of the whole pipeline.
    `data` and further keywords go to `load`.
    """
    started = time.monotonic() - spent_s
    ends = started + parse_budget(budget)
    options = Options.of(
        stages=stages, feature_steps=feature_steps, fixed_graph=fixed_graph, tuner=tuner, transfer=transfer,
        ensemble=ensemble, folds=folds,
    )  # fmt: skip
    asked = Request.of(
        None,
        seed=seed,
        limits=limits,
        targets=targets,
        device=device,
        workers=workers,
        ray=ray,
        memory=memory,
    )
    limited = (split_name(Limit.parse(text).name)[0] for text in asked.limits)
    asked = asked.model_copy(
        update={"targets": tuple(dict.fromkeys([*(asked.targets or ()), *filter(None, limited)]))}
    )
    dataset = load(data, **loading)
    check_steps(options.feature_steps or (), dataset, fixed_graph=fixed_graph)
    if transfer and dataset.task.level != "node":
        raise InputError("--transfer tunes on subgraphs, so it is for predictions about nodes")
    parts = fold_datasets(dataset, options.folds, seed) if options.folds else []
    settled = {"data": fingerprint(dataset), "seed": seed, "limits": asked.limits, "targets": asked.targets}
    folder = (
        default_folder(f"{dataset.name}-fit", options.model_dump() | settled) if out is None else Path(out)
    )
    return _Fit(asked, options, progress).whole(dataset, parts, folder, ends)


@dataclass(frozen=True)
class _Fit:
    asked: Request
    options: Options
    progress: Callable[[Progress], None]

    def whole(self, data: Dataset, parts: list[Dataset], folder: Path, ends: float) -> Run:
        """The run's own models come from the data's own split. A resumed run does what is unfinished."""
        folders = [folder, *(folder / "folds" / str(number + 1) for number in range(len(parts)))]
        jobs = list(zip([data, *parts], folders, strict=True))
        waiting = [job for job in jobs if not _is_finished(job[1])] or jobs
        if waiting[0][1] != folder:
            self._one(data, folder, ends, "", only_opens=True)  # which refuses other settings
        for done, (dataset, place) in enumerate(waiting):
            label = f"fold {place.name} of {len(parts)}, " * (place != folder)
            self._one(dataset, place, _share_until(ends, 1 / (len(waiting) - done)), label)
        if parts:
            _record_folds(Run(folder), [Run(place).records()[0]["test"] for place in folders[1:]])
        return Run(folder)

    def _one(self, data: Dataset, folder: Path, ends: float, label: str, *, only_opens: bool = False) -> Run:
        def explore(loop: Loop, genome: Genome, presets: list[Design]) -> None:
            from hwnas.automl.pipeline import Pipeline

            Pipeline(data, self.options, self.asked.seed, loop, genome, presets).run()

        def show(progress: Progress) -> None:
            self.progress(replace(progress, phase=label + progress.phase))

        space = make_space("scalable" if is_large(data) else "default")
        distils = self.asked.limits or self.asked.targets
        space = space.in_integers() if distils else space.model_copy(update=_IN_FLOATS)
        objectives = () if self.asked.targets else ("size_bytes",)
        asked = self.asked.model_copy(update={"objectives": objectives, "space": space.model_dump()})
        if distils:
            check_request(data, asked)
            data = taught_by(self._teacher(data, folder, _share_until(ends, TEACHER_SHARE), label), data)
        now = time.monotonic()
        asked = asked.model_copy(update={"budget": max(ends - now, 1e-3)})
        instead = (lambda *_: None) if only_opens else None if distils else explore
        return conduct(
            data, {}, asked, folder, now, show, {}, fit=self.options.model_dump(mode="json"), explore=instead
        )

    def _teacher(self, data: Dataset, folder: Path, ends: float, label: str) -> Model:
        """It is settled once its student's run exists."""
        store, place = Store(folder), folder / TEACHER
        if not store.exists():
            store.refuse_other_files()
            unlimited = replace(self, asked=self.asked.model_copy(update={"limits": (), "targets": ()}))
            unlimited._one(data, place, ends, f"{label}teacher, ")
        elif not place.exists() or Run(place).settings.data != fingerprint(data):
            raise InputError(
                f"the run {folder} has other data or no limits. Choose another --out for a new fit."
            )
        return Run(place).pick("best")


def _share_until(ends: float, share: float) -> float:
    return time.monotonic() + share * (ends - time.monotonic())


def _is_finished(folder: Path) -> bool:
    with suppress(InputError):
        return {record["test"] is None for record in Run(folder).records()} == {False}
    return False


def _record_folds(run: Run, tests: list[float]) -> None:
    """The best record's test score becomes the folds' mean, and an earlier best gets its own back."""
    with (store := Store(run.path)).writing(run.settings):
        earlier = [record for record in store.records() if record.get("folds")]
        store.add(
            [
                record | {"test": record["test"] and record["folds"]["own_split"], "folds": None}
                for record in earlier
            ]
        )
        best, spread = run.records()[0], statistics.stdev(tests)
        folds = {
            "scores": tests,
            "std": spread,
            "standard_error": spread / math.sqrt(len(tests)),
            "own_split": best["test"],
        }
        store.add([best | {"test": statistics.fmean(tests), "folds": folds}])
