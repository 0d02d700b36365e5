"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_DATA, _WHERE = "Data", "Where to train"

RunPath = Annotated[Path, Argument(metavar="RUN", help="A search's folder.")]
Pick = Annotated[str | None, Option(help="knee, best, fastest or a point's id.")]
NewRun = Annotated[Path | None, Option(metavar="RUN", help="The run's folder. Default: one under runs/.")]
Device = Annotated[str | None, Option(help="cpu (default) or cuda.", rich_help_panel=_WHERE)]
WorkerCount = Annotated[int | None, Option(min=1, help="Train this many at once.", rich_help_panel=_WHERE)]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster.", rich_help_panel=_WHERE)
]
Memory = Annotated[str | None, Option(help="A cap, such as 8GB.", rich_help_panel=_WHERE)]
FixedGraph = Annotated[
    bool,
    Option(
        "--fixed-graph",
        help="The model will run on this graph only, so features may be tied to it.",
        rich_help_panel=_DATA,
    ),
]
Label = Annotated[str | None, Option(help="The column to predict.", rich_help_panel=_DATA)]
Id = Annotated[str | None, Option("--id", help="The column that names each node.", rich_help_panel=_DATA)]
TaskName = Annotated[
    str | None,
    Option("--task", help="Such as node-classification, graph-regression or link.", rich_help_panel=_DATA),
]
MetricName = Annotated[
    str | None,
    Option("--metric", help="accuracy, roc_auc, average_precision, f1, rmse or mae.", rich_help_panel=_DATA),
]
Directed = Annotated[
    bool | None,
    Option(
        "--directed/--undirected", help="Keep edges one-way, or make them symmetric.", rich_help_panel=_DATA
    ),
]
Threads = Annotated[int, Option(min=1, max=1024, help="Threads of the deployment.")]
Batch = Annotated[int, Option(min=1, help="Graphs in one timed batch, for a set of graphs.")]
AsJson = Annotated[bool, Option("--json", help="Put only JSON on standard output.")]
Pins = Annotated[list[str] | None, Option(metavar="GENE=VALUE", help="Fix an accelerator gene. Repeatable.")]


def parse_pins(texts: list[str] | None) -> dict[str, Any]:
    from hwnas.runtime.errors import InputError

    pins, flags = {}, {"true": True, "false": False}
    for text in texts or ():
        gene, equals, value = (part.strip() for part in text.partition("="))
        if not (gene and equals and value):
            raise InputError(f"cannot read the pin {text!r}: write GENE=VALUE, such as lanes=16")
        pins[gene] = int(value) if value.isdecimal() else flags.get(value.lower(), value)
    return pins
