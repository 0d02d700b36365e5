"""``hwnas search``."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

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
    Pins,
    Ray,
    TaskName,
    WorkerCount,
    parse_pins,
)

EXIT_S = 0.5  # printing the front and unloading torch


@contextmanager
def watching() -> Iterator[Callable[[Any], None]]:
    """A function that shows a run's progress."""
    from rich.console import Console

    from hwnas.report.progress import display

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    try:
        with display(console) as show:
            yield show
    except KeyboardInterrupt:
        console.print("Interrupted. Every finished trial is kept, and the same command resumes the run.")
        raise Exit(1) from None


def search(
    data: Annotated[
        str | None,
        Argument(metavar="[DATA]", help="A name, file, folder or nasbench:NAME. Default: a built-in graph."),
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(help="onnx (default), fpga:kv260 and others: see `hwnas targets`. Repeatable."),
    ] = None,
    budget: Annotated[
        str | None, Option(help="Time for the whole command, such as 90s or 1h. Default: 2m.")
    ] = None,
    trials: Annotated[
        int | None, Option(min=1, help="Stop once the run holds this many trained models.")
    ] = None,
    limit: Annotated[list[str] | None, Option(help="Such as 'onnx.latency_ms<=0.5'. Repeatable.")] = None,
    objective: Annotated[
        list[str] | None,
        Option(help="A cost to minimise in place of latency, such as size_bytes. Repeatable."),
    ] = None,
    pin: Pins = None,
    space: Annotated[
        str | None,
        Option(
            help="default, float, integer, micro, macro, decoupled, scalable, pooling, precision, all "
            "or nas-bench-graph."
        ),
    ] = None,
    strategy: Annotated[
        str | None,
        Option(
            help="surrogate (default), nsga2, nsga3, random, rl, rl-conservative, evolution, genetic, mopso, "
            "tpe, darts or darts-gumbel."
        ),
    ] = None,
    estimator: Annotated[
        str | None, Option(help="full (default), halving, inherit, subgraph or supernet.")
    ] = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE|RECIPE", help="A TOML file of these settings, or a method such as g-cos."),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, help="Seeds the strategy and training, but not the split.")
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, max=1024, help="Threads of the deployment. Default: 1.")
    ] = None,
    batch: Annotated[int | None, Option(min=1, help="Graphs in one timed batch. Default: 1.")] = None,
    feature_step: Annotated[
        list[str] | None, Option(help="Let designs use it, such as pagerank. Repeatable.")
    ] = None,
    fixed_graph: FixedGraph = False,
    out: NewRun = None,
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
    """Search for the best trade-offs of score and cost. The same command resumes a run."""
    started = time.monotonic()
    from hwnas.runs import searching

    with watching() as show:
        run = searching.search(
            data, targets=target or None, budget=budget, trials=trials, limits=limit or None,
            objectives=objective or None, pins=parse_pins(pin) or None, space=space, strategy=strategy,
            estimator=estimator, config=config, seed=seed, threads=threads, batch=batch,
            feature_steps=feature_step or None, fixed_graph=fixed_graph or None, device=device,
            workers=workers, ray=ray, memory=memory, out=out, progress=show,
            spent_s=time.monotonic() - started + EXIT_S,
            label=label, id=id, task=task, metric=metric, directed=directed,
        )  # fmt: skip
    verb = "looked up" if run.targets == ("table",) else "trained"
    trained = len({record["model_id"] for record in run.records(all=True) if record["trained"]})
    print(f"\n{trained} models {verb}. The front of {run.path}:\n")
    print_records(run)
