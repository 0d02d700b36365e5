"""The report: one HTML file that needs no network."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from jinja2 import Environment, PackageLoader

from hwnas.report.content import RunContent
from hwnas.runtime.errors import InputError
from hwnas.runtime.writing import written_whole

_START = '<!doctype html>\n<html lang="en" data-generator="hwnas">'


def write_page(runs: Sequence[RunContent], path: Path) -> Path:
    """An earlier report there is replaced, and any other file is refused."""
    if other := next((run for run in runs if run.metric != runs[0].metric), None):
        raise InputError(f"{runs[0].name} is scored by {runs[0].metric} and {other.name} by {other.metric}")
    page = Environment(loader=PackageLoader(__name__, "."), autoescape=True).get_template("page.html")
    text = page.render(
        title=", ".join(run.name for run in runs),
        other_data=len({run.data for run in runs}) > 1,
        runs=[run.to_json() for run in runs],
        plotly=(resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
    )
    try:
        if path.exists() and path.stat().st_size:
            with path.open("rb") as earlier:
                if earlier.read(len(_START)) != _START.encode():
                    raise InputError(f"{path} exists and is not a report; name another, or remove it")
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as partial:
            partial.write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return path
