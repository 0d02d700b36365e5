"""Records as tables for a terminal."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from hwnas.core.records import MODEL_FIGURES, Record, figure, split_name

_BITS = ("weight_bits", "activation_bits", "message_bits")
_HEADINGS = {"latency_ms": "ms", "size_bytes": "bytes"}


def records_table(
    records: Sequence[Record], objectives: Sequence[str], *, knee_id: str | None = None
) -> Table:
    scores = ["val", "test"] if any(record["test"] is not None for record in records) else ["val"]
    costs = list(dict.fromkeys([*objectives, "size_bytes"]))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("id", no_wrap=True)
    for name in scores:
        table.add_column(f"{name}\n{records[0]['metric']}", justify="right", no_wrap=True)
    for name in costs:
        target, key = split_name(name)
        heading = "\n".join(filter(None, [target, _HEADINGS.get(key, key), _source(records, target)]))
        table.add_column(Text(heading), justify="right", no_wrap=True)
    table.add_column("design", overflow="fold")
    for record in records:
        design = describe(record["design"])
        if record["status"] != "ok":
            design += f" ({record['status']}: {record['reason']})"
        cells = [
            *(number(record[name], 4) for name in scores),
            *(number(figure(record, name), 3) for name in costs),
        ]
        is_knee = record["id"] == knee_id
        table.add_row(record["id"] + "*" * is_knee, *cells, Text(design), style="bold" if is_knee else None)
    return table


def flat(record: Record) -> dict[str, Any]:
    """A record as one row, whose columns are named as limits name them."""
    row = {name: record[name] for name in ("id", "model_id", "status", "reason", "metric", "val", "test")}
    row |= {"design": describe(record["design"])} | {name: record[name] for name in MODEL_FIGURES}
    for target, figures in record["costs"].items():
        named = figures | record["accelerators"].get(target, {})
        row |= {
            f"{target}.{name}": value for name, value in named.items() if not isinstance(value, list | dict)
        }
    row |= record["design"].get("training", {})
    return row | {name: record[name] for name in ("stage", "elapsed_s") if name in record}


def describe(design: dict[str, Any]) -> str:
    """Such as ``2x gcn64+ w4a8 > gat(4)<1,2``: width, (options), + for a skip, <what it reads, and bits."""
    if ensemble := design.get("ensemble"):
        return f"{ensemble['method']} ensemble of {len(ensemble['members'])} models"
    runs = [(text, len(list(equal))) for text, equal in groupby(map(_layer, design["layers"]))]
    parts = [text if count == 1 else f"{count}x {text}" for text, count in runs]
    return " > ".join(
        filter(None, ["+".join(design.get("feature_steps", ())), *parts, design.get("readout")])
    )


def _layer(layer: dict[str, Any]) -> str:
    options = ",".join(str(value) for value in layer.get("options", {}).values())
    text = f"{layer['kind']}{layer.get('width', '')}{f'({options})' if options else ''}"
    text += "+" * layer.get("skip", False)
    if reads := layer.get("reads"):
        text += f"<{','.join(map(str, reads))}"
    bits = "".join(f"{name[0]}{layer[name]}" for name in _BITS if name in layer)
    return f"{text} {bits}".strip()


def _source(records: Sequence[Record], target: str | None) -> str | None:
    return next((record["costs"][target]["source"] for record in records if target in record["costs"]), None)


def number(value: float | None, digits: int) -> str:
    if value is None:
        return "-"
    return (
        f"{value:,.0f}"
        if isinstance(value, int) or abs(value) >= 10 ** (digits - 1)
        else f"{value:#.{digits}g}"
    )
