"""`search`: check what was asked, open the run and drive the loop."""

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from hwnas.core.design import Design, short_id
from hwnas.core.model import Model
from hwnas.report.progress import Progress
from hwnas.runs import table
from hwnas.runs.estimators import ESTIMATORS
from hwnas.runs.ledger import Ledger
from hwnas.runs.limits import Limit, parse_budget
from hwnas.runs.loop import Loop
from hwnas.runs.own_costs import CostFunction
from hwnas.runs.request import Request
from hwnas.runs.run import Run
from hwnas.runs.store import Settings, Store
from hwnas.runs.subjects import DataSubject, Subject, design_of
from hwnas.runtime.errors import InputError, known
from hwnas.spaces.genome import Genome
from hwnas.strategies.base import Context, Strategy
from hwnas.strategies.catalogue import strategy_type

DEFAULT_BUDGET, DEMO_BUDGET = "2m", "1m"
TABLE_TRIALS = 200
PHASE_SHARE = 0.35  # of the time left, for one piece of a strategy's own work


def search(
    data: Any = None,
    *,
    targets: Sequence[str] | None = None,
    budget: str | float | None = None,
    trials: int | None = None,
    limits: Sequence[str] | None = None,
    objectives: Sequence[str] | None = None,
    pins: dict[str, Any] | None = None,
    space: str | dict[str, Any] | None = None,
    strategy: str | type[Strategy] | None = None,
    estimator: str | None = None,
    cost_weight: float | None = None,
    presets: bool | None = None,
    tunes_training: bool | None = None,
    seed: int | None = None,
    threads: int | None = None,
    batch: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    memory: str | float | None = None,
    feature_steps: Sequence[str] | None = None,
    fixed_graph: bool | None = None,
    config: str | PathLike[str] | None = None,
    costs: Mapping[str, CostFunction] | None = None,
    start_from: Sequence[Design | Model] | Design | Model = (),
    out: str | PathLike[str] | None = None,
    progress: Callable[[Progress], None] = lambda progress: None,
    spent_s: float = 0.0,
    **loading: Any,
) -> Run:
    """Search for the front of validation score against each target's latency, or resume the run at `out`.

    The keywords follow the command's flags. One left out takes its value from `config`, else its default.
    It ends when `budget` is spent, less `spent_s` seconds, or the run holds `trials` models.
    `data` and further keywords go to `load`. If no design meets the limits, an `InputError` says why.
    """
    started = time.monotonic() - spent_s
    asked = Request.of(
        config, targets=targets, budget=budget, trials=trials, limits=limits, objectives=objectives,
        pins=pins, space=space, strategy=strategy, seed=seed, threads=threads, batch=batch, device=device,
        estimator=estimator, cost_weight=cost_weight, presets=presets, tunes_training=tunes_training,
        workers=workers, ray=ray, memory=memory, feature_steps=feature_steps, fixed_graph=fixed_graph,
    )  # fmt: skip
    given = [start_from] if isinstance(start_from, Design | Model) else start_from
    return conduct(data, loading, asked, out, started, progress, costs or {}, given)


def conduct(
    data: Any,
    loading: dict[str, Any],
    asked: Request,
    out: str | PathLike[str] | None,
    started: float,
    progress: Callable[[Progress], None],
    costs: Mapping[str, CostFunction],
    given: Sequence[Design | Model] = (),
    fit: dict[str, Any] | None = None,
    explore: Callable[[Loop, Genome, list[Design]], None] | None = None,
) -> Run:
    """A search, or a `fit` with those options. `explore` then takes the strategy's place."""
    is_table = isinstance(data, str) and data.lower().startswith(table.PREFIX)
    budget_s, trials = _allowance(asked, is_demo=data is None, is_table=is_table)
    chooser_type = _chooser_type(asked)
    shares_weights = asked.estimator == "supernet" or strategy_type(asked.strategy).shares_weights
    checked_limits = [Limit.parse(text) for text in asked.limits]
    with ExitStack() as stack:
        subject = (
            table.TableSubject(data, asked)
            if is_table
            else DataSubject(data, loading, asked, costs, stack, shares_weights=shares_weights)
        )
        settings = _settings(asked, subject, checked_limits).model_copy(update={"fit": fit or {}})
        starts = subject.starts([design_of(start) for start in given])
        genome = subject.genome(checked_limits)
        store = Store(
            default_folder(subject.name, settings.model_dump(exclude_defaults=True))
            if out is None
            else Path(out)
        )
        evaluator = subject.evaluator(settings, store)
        context = Context(
            asked.cost_weight, evaluator.workbench(partial(_phase_deadline, started + budget_s))
        )
        chooser = chooser_type(genome, 1 + len(settings.objectives), starts, asked.seed, context)
        stack.enter_context(store.writing(settings))
        subject.save(store)
        ledger = Ledger(store, settings.objectives, evaluator.needed_models)
        subject.check_resumable([points[0] for points in ledger.points.values()])
        loop = Loop(
            ledger,
            evaluator,
            subject.workers,
            started,
            budget_s,
            progress,
            subject.notes,
            trials,
            subject.retrains,
        )
        if explore:
            explore(loop, genome, starts)
        else:
            loop.brief(chooser)
            loop.explore(chooser)
        loop.confirm()
    run = Run(store.folder)
    if not run.records():
        raise InputError(run.why_empty())
    return run


def check_request(data: Any, asked: Request) -> None:
    """Refuse now what `conduct` would later."""
    with ExitStack() as stack:
        alone = asked.model_copy(update={"workers": None, "ray": None})
        subject = DataSubject(data, {}, alone, {}, stack, shares_weights=False)
        _settings(asked, subject, [Limit.parse(text) for text in asked.limits])


def _allowance(asked: Request, *, is_demo: bool, is_table: bool) -> tuple[float, int | None]:
    if asked.budget is not None:
        return parse_budget(asked.budget), asked.trials
    if asked.trials or is_table:
        return math.inf, asked.trials or TABLE_TRIALS
    return parse_budget(DEMO_BUDGET if is_demo else DEFAULT_BUDGET), None


def _chooser_type(asked: Request) -> Callable[..., Strategy]:
    chosen = strategy_type(asked.strategy)
    if known("estimator", asked.estimator, ESTIMATORS) != "supernet":
        return chosen
    if chosen.shares_weights:
        raise InputError(f"{asked.strategy} trains shared weights itself, so it takes no supernet estimator")
    from hwnas.strategies.oneshot import OneShot

    return partial(OneShot, chosen)


def _phase_deadline(ends: float) -> float:
    now = time.monotonic()
    return now + PHASE_SHARE * (ends - now)


def _settings(asked: Request, subject: Subject, limits: Sequence[Limit]) -> Settings:
    for limit in limits:
        known("limit", limit.name, [*subject.figure_names, "val"])
    objectives = [known("objective", name, subject.figure_names) for name in asked.objectives]
    if not (objectives or subject.targets):
        raise InputError("a search needs a target or an objective")
    return Settings(
        data=subject.fingerprint,
        targets=subject.targets,
        objectives=tuple(dict.fromkeys(objectives or (f"{target}.latency_ms" for target in subject.targets))),
        limits=tuple(sorted(map(str, limits))),
        pins=asked.pins,
        space=subject.space.model_dump(mode="json", exclude_defaults=True),
        strategy=asked.strategy if isinstance(asked.strategy, str) else asked.strategy.__name__,
        estimator=asked.estimator,
        cost_weight=asked.cost_weight,
        presets=asked.presets,
        seed=asked.seed,
        threads=asked.threads,
        batch=asked.batch,
    )


def default_folder(name: str, settings: dict[str, Any]) -> Path:
    stem = re.sub(r"[^\w]+", "-", name).strip("-")[:40] or "graph"
    return Path("runs", f"{stem}-{short_id(settings)[:6]}")
