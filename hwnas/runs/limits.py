"""Limits on the numbers of a record, and budgets of time and memory."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwnas.core.records import Record, figure
from hwnas.runtime.errors import InputError

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Limit:
    name: str
    relation: str
    value: float

    @classmethod
    def parse(cls, text: str) -> Limit:
        match = re.fullmatch(rf"\s*([^<>=]+?)\s*(<=|>=|<|>)\s*({_NUMBER})\s*", text)
        if match is None or not math.isfinite(float(match[3])):
            raise InputError(
                f"cannot read the limit {text!r}: write a name, one of <=, <, >= and >, and a number, "
                "in quotes, such as 'onnx.latency_ms<=0.5'"
            )
        return cls(match[1], match[2], float(match[3]))

    def __str__(self) -> str:
        return f"{self.name}{self.relation}{self.value:.12g}"

    @property
    def is_upper(self) -> bool:
        return self.relation.startswith("<")

    def violation(self, actual: Any) -> Any:
        """How far outside the limit, relative to its size; 0 inside it. It takes arrays too."""
        excess = (actual - self.value if self.is_upper else self.value - actual) / (abs(self.value) or 1)
        inside = excess <= 0 if self.relation.endswith("=") else excess < 0
        return np.where(inside, 0.0, np.maximum(excess, 1e-9))


def violations(record: Record, limits: Sequence[Limit]) -> dict[Limit, float]:
    """The limits that the record's known numbers break."""
    known_numbers = {limit: value for limit in limits if (value := figure(record, limit.name)) is not None}
    return {
        limit: amount for limit, value in known_numbers.items() if (amount := float(limit.violation(value)))
    }


def explain(record: Record, limits: Collection[Limit]) -> str:
    return "; ".join(f"{limit.name} is {figure(record, limit.name):.6g}, outside {limit}" for limit in limits)


def parse_budget(budget: str | float) -> float:
    """Seconds, from a number of them or from text such as ``90s``, ``2m`` or ``1h30m``."""
    text = (budget if isinstance(budget, str) else f"{budget:f}").lower().replace(" ", "")
    part = rf"(\d+\.?\d*|\.\d+)({'|'.join(sorted(_SECONDS, reverse=True))}|$)"
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
    seconds = sum(float(number) * _SECONDS[unit or "s"] for number, unit in parts)
    if seconds <= 0:
        raise InputError(
            f"cannot read the budget {budget!r}: give a time above zero, such as 90s, 2m or 1h30m"
        )
    return seconds


def parse_memory(memory: str | float) -> float:
    """Bytes, from a number of them or from text such as ``8GB`` or ``512 MiB``."""
    text = memory if isinstance(memory, str) else f"{memory:f}"
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)(?:([kmgt])(i?))?b?", text.lower().replace(" ", ""))
    size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ") if match else 0
    if size < 1e6:
        raise InputError(
            f"cannot read the memory {memory!r}: give a size with its unit, such as 8GB or 512MiB"
        )
    return size
