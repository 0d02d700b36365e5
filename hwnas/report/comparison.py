"""Compared runs as a table."""

from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from hwnas.core.records import figure
from hwnas.report.tables import number

_MOMENTS = (0.1, 0.25, 0.5)  # as shares of the longest run


def summary_table(comparison: dict[str, Any]) -> Table:
    runs, objectives = comparison["runs"], comparison["objectives"]
    moments = [share * max(run["seconds"] for run in runs) for share in _MOMENTS]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("run", overflow="fold")
    table.add_column("strategy")
    headings = [
        "models",
        "seconds",
        "front",
        "best\nval",
        "its\ntest",
        *(f"least\n{name}" for name in objectives),
    ]
    for heading in (*headings, *(f"volume\nat {moment:.3g} s" for moment in moments), "volume\nat the end"):
        table.add_column(Text(heading), justify="right", no_wrap=True)
    for run in sorted(runs, key=lambda run: -run["hypervolume"]):
        points = run["front"]
        shares = [
            max((share for seconds, _, share in run["progress"] if seconds <= moment), default=0)
            for moment in moments
        ]
        table.add_row(
            Text(run["run"]),
            Text(run["strategy"] + f" + {run['estimator']}" * (run["estimator"] != "full")),
            *(number(value, 3) for value in (run["models"], run["seconds"], len(points))),
            *(number(points[0][score], 4) for score in ("val", "test")),
            *(number(min(figure(point, name) for point in points), 3) for name in objectives),
            *(f"{share:.3f}" for share in (*shares, run["hypervolume"])),
        )
    return table
