"""What the page and the plots show of a run, as plain data."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hwnas.core.records import Record, error, figure
from hwnas.report.importance import importance
from hwnas.report.tables import describe

_BASELINES = {
    "gcn": "GCN",
    "sage": "GraphSAGE",
    "gat": "GAT",
    "gin": "GIN",
    "linear": "MLP",
    "linear ppr": "APPNP",
}
_CONDITIONS = ("spread", "repeats", "reference_ms", "threads", "clock_mhz")
_FIRST_TRIALS = 30  # the presets are among them


@dataclass(frozen=True)
class RunContent:
    name: str  # the run's path
    data: str  # its fingerprint
    strategy: str
    objectives: Sequence[str]
    limits: Sequence[tuple[str, str, float]]  # a name, a relation and a value
    records: Sequence[Record]
    front: Sequence[Record]
    picked: str  # the id of the point that `export` takes by default

    @property
    def metric(self) -> str:
        return str(self.front[0]["metric"])

    @cached_property
    def scored(self) -> list[Record]:
        return [
            record for record in self.records if record["val"] is not None and record["status"] != "failed"
        ]

    @cached_property
    def baselines(self) -> dict[str, str]:
        """By id, the first plain stack of each well-known layer."""
        first: dict[str, Record] = {}
        for record in self.scored[:_FIRST_TRIALS]:
            layers = record["design"].get("layers", [])
            kinds = " ".join(dict.fromkeys(layer["kind"] for layer in layers))
            if kinds in _BASELINES and layers[1:] and "feature_steps" not in record["design"]:
                first.setdefault(_BASELINES[kinds], record)
        return {record["id"]: name for name, record in first.items()}

    @cached_property
    def progress(self) -> list[tuple[float, float]]:
        """The seconds at which the best validation score so far rose, and that score; then the run's end."""
        steps: list[Record] = []
        for record in sorted(self.scored, key=lambda each: each["elapsed_s"]):
            if record["status"] == "ok" and (not steps or error(record) < error(steps[-1])):
                steps.append(record)
        end = max(record["elapsed_s"] for record in self.records)
        return [*((record["elapsed_s"], record["val"]) for record in steps), (end, steps[-1]["val"])]

    @cached_property
    def importance(self) -> dict[str, float]:
        return importance(self.records)

    def axes(self) -> list[str]:
        """The numbers of its points, the objectives first."""
        best = self.front[0]
        of_targets = (
            f"{target}.{name}"
            for target, figures in best["costs"].items()
            for name in figures
            if name not in _CONDITIONS
        )
        names = dict.fromkeys(
            [
                *self.objectives,
                "val",
                "test",
                "size_bytes",
                "multiplies",
                "weight_bits",
                "activation_bits",
                *of_targets,
                "elapsed_s",
            ]
        )
        return [name for name in names if type(figure(best, name)) in (int, float)]

    def to_json(self) -> dict[str, Any]:
        on_front, axes = {record["id"] for record in self.front}, self.axes()
        statuses = [record["status"] for record in self.records]
        return {
            **{
                name: getattr(self, name)
                for name in ("name", "metric", "strategy", "objectives", "limits", "picked", "progress")
            },
            "axes": axes,
            "models": len({record["model_id"] for record in self.records if record["trained"]}),
            "outcomes": {status: statuses.count(status) for status in dict.fromkeys(statuses)},
            "importance": list(self.importance.items()),
            "boards": _boards(self.front[0]),
            "points": [self._point(record, axes, record["id"] in on_front) for record in self.scored],
        }

    def _point(self, record: Record, axes: list[str], on_front: bool) -> dict[str, Any]:
        shown = ("id", "status", "reason", "design", "costs", "accelerators")
        export = f"hwnas export {shlex.quote(self.name)} --pick {record['id']}"
        targets = [target for target in record["costs"] if target != "own"]
        commands = [f"{export} --target {shlex.quote(target)} --out deploy/" for target in targets] or [
            f"{export} --out deploy/"
        ]
        return {name: record[name] for name in shown} | {
            "values": {name: figure(record, name) for name in axes},
            "model": record["model_id"],
            "summary": describe(record["design"]),
            "front": on_front,
            "baseline": self.baselines.get(record["id"]),
            "seeds": record["training"] and len(record["training"]["scores"]),
            "folds": record.get("folds"),
            "commands": commands if record["training"] else [],
        }


def _boards(record: Record) -> dict[str, dict[str, int]]:
    """The resources of each FPGA target's board, unless its file is gone."""
    boards = {}
    for target in record["accelerators"]:
        from hwnas_accelerators.boards import load_board

        with suppress(ValueError, OSError):
            boards[target] = load_board(target.removeprefix("fpga:")).resources.model_dump()
    return boards
