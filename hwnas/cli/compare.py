"""``hwnas compare``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hwnas.cli.front import table_console
from hwnas.cli.options import AsJson


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Searches of the same data.")],
    objective: Annotated[
        list[str] | None, Option(help="A cost that all runs have. Default: the first run's. Repeatable.")
    ] = None,
    fronts: Annotated[bool, Option("--fronts", help="List each run's front too.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw them to a new PNG, PDF or SVG.")] = None,
    as_json: AsJson = False,
) -> None:
    """Put runs side by side: their fronts, hypervolume on one scale, and progress against time."""
    from rich.text import Text

    from hwnas.report import comparison, tables
    from hwnas.runs import comparing

    if plot:
        from hwnas.report import plots

        plots.check_picture_path(plot)
    compared = comparing.compare(runs, objective)
    if plot:
        plots.comparison_picture(compared).savefig(plot)
    if as_json:
        print(json.dumps(compared, indent=2))
        return
    console = table_console()
    for run in compared["runs"] if fronts else ():
        console.print(
            Text(run["run"], "bold"), tables.records_table(run["front"], compared["objectives"]), ""
        )
    console.print(comparison.summary_table(compared))
    print("\nA volume is a front's hypervolume, as a share of all these fronts' together.")
