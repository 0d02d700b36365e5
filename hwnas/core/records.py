"""Records, the plain data that describes a point, and the fronts that they form."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from hwnas.runtime.task import higher_is_better

Record = dict[str, Any]
MODEL_FIGURES = ("size_bytes", "weight_bits", "activation_bits", "multiplies")


@cache
def split_name(name: str) -> tuple[str | None, str]:
    """The target, if any, and the figure in a name such as ``fpga:kv260.dsp`` or ``size_bytes``."""
    target, _, key = name.rpartition(".")
    return target or None, key


def figure(record: Mapping[str, Any], name: str) -> Any:
    """A named number of a record, or None if it was never found out."""
    target, key = split_name(name)
    return (record["costs"].get(target, {}) if target else record).get(key)


def is_ensemble(record: Record) -> bool:
    """It then has no `Design`."""
    return "layers" not in record["design"]


def error(record: Record) -> float:
    """The validation score, signed so that less is better."""
    return signed(record["metric"], record["val"])


def signed(metric: str, score: Any) -> float:
    return float(-score if higher_is_better(metric) else score)


def objective_values(record: Record, objectives: Sequence[str]) -> tuple[float, ...]:
    return (error(record), *(figure(record, name) for name in objectives))


def front(records: Sequence[Record], objectives: Sequence[str]) -> list[Record]:
    """The good records that no other matches or beats in all of score and objectives, best score first.

    The answer of a `fit` heads its front: a single model that seems to score better is the luckiest of many.
    """
    good = [record for record in records if record["status"] == "ok"]
    answers = [record for record in good if record.get("answer")][:1]
    good = [record for record in good if not answers or error(record) > error(answers[0])] + answers
    values = np.array([objective_values(record, objectives) for record in good], float)
    left, kept = np.lexsort(values.T[::-1]) if good else np.arange(0), []
    while len(left):
        kept.append(good[left[0]])
        left = left[1:][(values[left[1:]] < values[left[0]]).any(axis=1)]
    return kept


def knee(records: Sequence[Record], objectives: Sequence[str]) -> Record:
    """The record nearest the ideal corner, with the score and the log of each cost scaled over them all."""
    values = np.array([objective_values(record, objectives) for record in records], float)
    costs = values[:, 1:]
    # A count can be zero, which has no logarithm.
    values[:, 1:] = np.log(costs + (costs.min(axis=0) <= 0))
    scaled = (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-12)
    return records[int(np.linalg.norm(scaled, axis=1).argmin())]
