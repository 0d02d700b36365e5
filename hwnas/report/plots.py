"""Figures for a notebook or a paper."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter, PercentFormatter

from hwnas.core.records import Record, figure, front
from hwnas.report.content import RunContent
from hwnas.runtime.errors import InputError, known

_COLOURS = [*colormaps["tab20"](range(0, 20, 2)), *colormaps["tab20"](range(1, 20, 2))]


class Picture(Figure):
    """A notebook shows it, though pyplot knows nothing of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


def check_picture_path(path: Path) -> None:
    known("kind of picture", path.suffix.lower(), (".png", ".pdf", ".svg"))
    if path.exists():
        raise InputError(f"{path} exists; remove it, or choose another name")


def run_picture(run: RunContent, cost: str | None, panels: Sequence[str]) -> Picture:
    cost = known("axis", cost or run.objectives[0], run.axes())
    drawers = {
        "front": lambda axes: _draw_run(axes, run, cost),
        "progress": lambda axes: _draw_progress(axes, run),
        "genes": lambda axes: _draw_genes(axes, run),
    }
    widths = [1.5 if known("panel", name, drawers) == "front" else 1 for name in panels]
    picture = Picture((4.2 * sum(widths), 4), dpi=130, layout="constrained")
    for name, axes in zip(
        panels, picture.subplots(1, len(panels), width_ratios=widths, squeeze=False)[0], strict=True
    ):
        axes.spines[["top", "right"]].set_visible(False)
        drawers[name](axes)
    return picture


def comparison_picture(comparison: dict[str, Any]) -> Picture:
    """The fronts against the first objective, beside hypervolume against time."""
    picture = Picture((12, 5), layout="constrained")
    fronts, progress = picture.subplots(1, 2)
    cost, runs = comparison["objectives"][0], comparison["runs"]
    for place, run in enumerate(runs):
        colour = _COLOURS[place % len(_COLOURS)]
        _draw_front(fronts, run["front"], cost, colour)
        seconds, _, shares = zip(*run["progress"], strict=True)
        progress.step(seconds, shares, where="post", color=colour)
    progress.set(xlabel="seconds", ylabel="share of the joint front's hypervolume", ylim=(0, 1.02))
    picture.legend(fronts.lines, [_literal(run["run"]) for run in runs], loc="outside right upper")
    return picture


def _draw_front(axes: Axes, records: Sequence[Record], cost: str, colour: Any) -> None:
    axes.step(
        *_places(front(records, [cost])[::-1], cost), "o-", where="post", color=colour, markersize=5, zorder=3
    )
    axes.set(xscale="log", xlabel=_literal(cost), ylabel=f"validation {records[0]['metric']}")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=FormatStrFormatter("%g"),
        minor_formatter=NullFormatter(),
    )


def _draw_run(axes: Axes, run: RunContent, cost: str) -> None:
    _draw_front(axes, run.front, cost, _COLOURS[0])
    baselines = [
        each for each in run.scored if each["id"] in run.baselines and figure(each, cost) is not None
    ]
    baselines.sort(key=lambda record: figure(record, cost))
    axes.plot(*_places(baselines, cost), "D", color="white", markeredgecolor="black", markersize=6)
    for at, record in enumerate(baselines):
        place, offset = (figure(record, cost), record["val"]), (0, 7 if at % 2 else -13)
        axes.annotate(
            run.baselines[record["id"]], place, offset, textcoords="offset points", ha="center", size=8
        )
    for name, _, value in run.limits:
        if name in (cost, "val"):
            (axes.axhline if name == "val" else axes.axvline)(
                value, color="tab:red", linestyle="--", linewidth=1
            )
    # The other points do not widen the view, as the worst would squeeze the front into a corner.
    axes.margins(0.12)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.plot(*_places(run.scored, cost), ".", color=_COLOURS[0], alpha=0.25, zorder=1)


def _draw_progress(axes: Axes, run: RunContent) -> None:
    axes.step(*zip(*run.progress, strict=True), where="post")
    axes.set(xlabel="seconds", ylabel=f"best validation {run.metric}")


def _draw_genes(axes: Axes, run: RunContent) -> None:
    top = list(run.importance.items())[:8][::-1]
    axes.barh([_literal(name) for name, _ in top], [share for _, share in top])
    axes.set_xlabel(
        "share of what explains the score" if top else "too few models to say which genes mattered"
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))


def _places(records: Sequence[Record], cost: str) -> tuple[list[float], list[float]]:
    return [figure(record, cost) for record in records], [record["val"] for record in records]


def _literal(text: str) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return text.replace("$", r"\$")
