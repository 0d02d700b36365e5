"""``hwnas front``."""

import csv
import json
import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hwnas.cli.options import AsJson, RunPath

if TYPE_CHECKING:
    from rich.console import Console

    from hwnas.runs.run import Run

PIPED_WIDTH = 200


def front(
    run: RunPath,
    every: Annotated[bool, Option("--all", help="Every point, in the order found.")] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Put only CSV on standard output.")] = False,
) -> None:
    """List the points that no other beats in both validation score and cost."""
    from hwnas.runs.run import open_run

    opened = open_run(run)
    if as_json:
        print(json.dumps(opened.records(all=every), indent=2))
    elif as_csv:
        _print_csv(opened.records(all=every))
    else:
        print_records(opened, every=every)


def _print_csv(records: list[dict[str, Any]]) -> None:
    from hwnas.report.tables import flat
    from hwnas.runtime.predictions import as_text

    rows = list(map(flat, records))
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in line] for line in lines)
    csv.writer(sys.stdout, lineterminator="\n").writerows(cells)


def table_console() -> Console:
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else PIPED_WIDTH)


def print_records(run: Run, *, every: bool = False) -> None:
    from hwnas.report.tables import records_table
    from hwnas.report.terminal import text_plot

    best = run.records()
    knee = run.pick_record()["id"] if best else None
    if records := run.records(all=every):
        table_console().print(records_table(records, run.settings.objectives, knee_id=knee))
    if not best:
        print(f"The front is empty: {run.why_empty()}")
        return
    if best[1:] and knee:
        print(f"\n{text_plot(best, run.settings.objectives[0], knee)}")
    if any(record["test"] is None for record in best):
        print("\nThe search has not finished, so some points have no test score yet.")
    command = f"hwnas export {shlex.quote(str(run.path))} --pick {run.usual_pick} --out deploy/"
    if folds := best[0].get("folds"):
        print(
            f"\nThe best's test score is the mean of {len(folds['scores'])} folds, with a "
            f"standard deviation of {folds['std']:.2g} and a standard error of {folds['standard_error']:.2g}."
        )
    print(f"\n* is the {run.usual_pick}." + (f" Export it with:\n  {command}" if best[0]["training"] else ""))
