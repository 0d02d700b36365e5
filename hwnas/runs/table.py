"""NAS-Bench-Graph's tables in place of training."""

from collections.abc import Sequence
from functools import cache

from hwnas.core.design import Design
from hwnas.core.integer import FLOAT_BITS
from hwnas.core.records import Record
from hwnas.runs.evaluator import Evaluator, Trial, Trying, blank_record, verdict
from hwnas.runs.limits import Limit
from hwnas.runs.request import Request
from hwnas.runs.store import Settings, Store
from hwnas.runs.subjects import Subject
from hwnas.runtime.errors import InputError, known
from hwnas.runtime.task import Metric, Task
from hwnas.spaces import cell
from hwnas.spaces.genome import Genome
from hwnas.spaces.space import make_space

PREFIX, TARGET = "nasbench:", "table"
# The linear layers before and after the cell, and the width, that each table's parameter counts imply.
SHAPES = {
    "cora": (0, 1, 256),
    "citeseer": (0, 1, 256),
    "pubmed": (0, 0, 128),
    "cs": (1, 0, 128),
    "physics": (1, 0, 256),
    "photo": (0, 0, 128),
    "computers": (1, 1, 64),
    "arxiv": (0, 1, 128),
    "proteins": (1, 1, 256),
}
# Scores that differ only in their floating-point rounding are ties, which the lower latency wins.
_DIGITS = 6


@cache
def read_table(name: str) -> dict[int, dict[str, float]]:
    """By key: `valid_perf`, `perf` (the test score), `latency` in seconds, and `para` in millions."""
    return dict(cell.package().light_read(known("table", name, SHAPES)))


class TableSubject(Subject):
    def __init__(self, name: str, asked: Request) -> None:
        table = name.lower().removeprefix(PREFIX)
        self._rows = read_table(table)
        if (
            asked.targets not in (None, (TARGET,))
            or asked.space not in (None, "nas-bench-graph")
            or asked.pins
        ):
            raise InputError(f"{name} has its own space and the one target {TARGET}; name no others")
        if asked.estimator != "full":
            raise InputError(f"{name} has only final scores, so its estimator is full, not {asked.estimator}")
        self.name = self.fingerprint = PREFIX + table
        self.targets, self.figure_names = (TARGET,), ["size_bytes", f"{TARGET}.latency_ms"]
        self._metric: Metric = "roc_auc" if table == "proteins" else "accuracy"
        ops = [
            op
            for at, op in enumerate(cell.OPS)
            if any(key % 10 == at or key // 1000 % 10 == at for key in self._rows)
        ]
        shape = dict(zip(("pre", "post", "hidden"), SHAPES[table], strict=True))
        options = {"cell": dict.fromkeys(cell.SLOTS, ops) | shape}
        fixed = {"learning_rate": 0.01, "weight_decay": 5e-4, "dropout": 0.5, "input_dropout": 0.5}
        self.space = make_space({"base": "nas-bench-graph", "options": options, **fixed})

    def genome(self, limits: Sequence[Limit]) -> Genome:
        return Genome(self.space, Task("node", "classes", self._metric, ("class",)), edge_features=False)

    def evaluator(self, settings: Settings, store: Store) -> Evaluator:
        return _Lookup(self._rows, self._metric, settings.limits)


class _Lookup(Evaluator):
    def __init__(self, rows: dict[int, dict[str, float]], metric: str, limits: Sequence[str]) -> None:
        super().__init__(limits)
        self._rows, self._metric = rows, metric

    def trial(self, design: Design, deadline: float, bar: float | None) -> Trying:
        yield from ()
        key = cell.key_in(design.layers[0].options)
        record = blank_record(design, self._metric) | {"key": key}
        if key not in self._rows:
            return Trial([record | {"status": "unsupported", "reason": f"the table has no key {key}"}])
        row = self._rows[key]
        record |= {
            "val": round(float(row["valid_perf"]), _DIGITS),
            "size_bytes": 4 * round(row["para"] * 1e6),
            **dict.fromkeys(("weight_bits", "activation_bits"), FLOAT_BITS),
            "costs": {TARGET: {"latency_ms": 1e3 * float(row["latency"]), "source": "table"}},
            "trained": True,
        }
        return Trial([record | verdict(record, self.limits)])

    def confirm(self, points: Sequence[Record], seconds: float) -> list[Record]:
        return [point | {"test": round(float(self._rows[point["key"]]["perf"]), _DIGITS)} for point in points]
