"""``hwnas export``."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from hwnas.cli.options import Pick, RunPath


def export(
    run: RunPath,
    out: Annotated[Path, Option(metavar="BUNDLE", help="The folder to write.")],
    pick: Pick = None,
    within: Annotated[
        float | None, Option(help="Keep only points this near the best validation score.")
    ] = None,
    target: Annotated[str | None, Option(help="By default the run's first.")] = None,
) -> None:
    """Write one point of a run as a bundle that runs without hwnas. By default the knee, or a fit's best."""
    from hwnas.deploy import bundle
    from hwnas.deploy.targets import parse_target
    from hwnas.report.tables import describe
    from hwnas.runs.run import open_run
    from hwnas.runtime.errors import InputError

    opened = open_run(run)
    if opened.targets == ("table",):
        raise InputError(f"{run} looked its scores up in a table, so it has no model to export")
    chosen = parse_target(target or next(iter(opened.targets), "onnx")).name
    model = opened.pick(pick, within=within, target=chosen)
    folder = bundle.export(model, target=chosen, out=out)
    record = model.record
    figures = [
        f"{part} {record['metric']} {record[part]:.4g}"
        for part in ("val", "test")
        if record[part] is not None
    ]
    if cost := record["costs"].get(chosen):
        figures.append(f"{cost['latency_ms']:.3g} ms {cost['source']}")
    print(f"Exported {record['id']} for {chosen} to {folder}: {describe(record['design'])}")
    print(", ".join(figures))
    print(f"Predict with:\n  hwnas predict {shlex.quote(str(folder))} DATA --out predictions.csv")
