"""``hwnas report``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="One run, or several to overlay.")],
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write a page of the front, each point, the progress and the genes that mattered. It works offline."""
    from hwnas.runs.run import Run

    first, *others = map(Run, runs)
    print(f"Wrote {first.report(out, overlay=others)}")
