"""``hwnas fit``."""

import time
from typing import Annotated

from typer import Argument, Option

from hwnas.cli.front import print_records
from hwnas.cli.options import (
    Device,
    Directed,
    FixedGraph,
    Id,
    Label,
    Memory,
    MetricName,
    NewRun,
    Ray,
    TaskName,
    WorkerCount,
)
from hwnas.cli.search import EXIT_S, watching

_STAGES = "Stages"


def fit(
    data: Annotated[str, Argument(metavar="DATA", help="A dataset's name, a file or a folder.")],
    budget: Annotated[str, Option(help="Time for the whole command, such as 90s or 1h.")] = "5m",
    folds: Annotated[int | None, Option(min=2, help="Cross-validate the whole pipeline.")] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the search, training and the folds.")] = 0,
    out: NewRun = None,
    limit: Annotated[
        list[str] | None,
        Option(help="Distil into a quantized model within it, such as 'size_bytes<=20000'. Repeatable."),
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="Distil into a quantized model for it. Repeatable.")
    ] = None,
    stage: Annotated[
        list[str] | None,
        Option(help="Run only these: features, architecture, tuning, ensemble.", rich_help_panel=_STAGES),
    ] = None,
    feature_step: Annotated[
        list[str] | None,
        Option(help="Try only these, such as pagerank. Repeatable.", rich_help_panel=_STAGES),
    ] = None,
    fixed_graph: FixedGraph = False,
    tuner: Annotated[str, Option(help="tpe, cmaes or random.", rich_help_panel=_STAGES)] = "tpe",
    transfer: Annotated[
        bool, Option("--transfer", help="Tune on subgraphs first.", rich_help_panel=_STAGES)
    ] = False,
    ensemble: Annotated[
        str, Option(help="auto, vote, greedy, linear or boosting.", rich_help_panel=_STAGES)
    ] = "auto",
    device: Device = None,
    workers: WorkerCount = None,
    ray: Ray = None,
    memory: Memory = None,
    label: Label = None,
    id: Id = None,
    task: TaskName = None,
    metric: MetricName = None,
    directed: Directed = None,
) -> None:
    """Find the most accurate model that a time budget allows. The same command resumes a run."""
    started = time.monotonic()
    from hwnas.automl import fitting

    with watching() as show:
        run = fitting.fit(
            data, budget=budget, folds=folds, seed=seed, limits=limit or (), targets=target or (),
            stages=stage or None, feature_steps=feature_step or None, fixed_graph=fixed_graph, tuner=tuner,
            transfer=transfer, ensemble=ensemble, device=device, workers=workers, ray=ray, memory=memory,
            out=out, progress=show, spent_s=time.monotonic() - started + EXIT_S,
            label=label, id=id, task=task, metric=metric, directed=directed,
        )  # fmt: skip
    print(f"\nThe best model of {run.path}, and smaller ones:\n")
    print_records(run)
    if mattered := list(run.importance().items())[:5]:
        print("\nWhat mattered most:", ", ".join(f"{name} {share:.0%}" for name, share in mattered))
