"""Choosing feature steps on the validation score."""

import statistics
from collections.abc import Callable, Sequence

from hwnas.automl.options import Options
from hwnas.core.design import Design
from hwnas.core.records import Record, error
from hwnas.data.dataset import Dataset
from hwnas.data.engineering import has_constant_columns, obstacle, suits
from hwnas.runtime.engineering import FEATURE_STEPS, TIED_TO_ONE_GRAPH, in_order
from hwnas.training.metrics import standard_error

JUDGES = 2
# The likeliest to help come first, as time may run out.
_ORDER = ("statistics", "normalise", "ldp", "graphlets", "spectral", "netlsd", "pagerank", "degree")
_OF_STRUCTURE = ("degree", "ldp", "graphlets", "statistics")

# A design's record, or None unless it can start training before the given time, and ends well.
Train = Callable[[Design, float], Record | None]


def steps_to_try(data: Dataset, options: Options) -> tuple[list[str], list[str]]:
    """The feature steps, and a note for each that is skipped because of the data's size."""
    if "features" not in options.stages:
        return [], []
    allowed = [name for name in FEATURE_STEPS if options.fixed_graph or name not in TIED_TO_ONE_GRAPH]
    asked = allowed if options.feature_steps is None else options.feature_steps
    names = [name for name in dict.fromkeys([*_ORDER, *FEATURE_STEPS]) if name in asked]
    reasons = {name: obstacle(name, data) for name in names if suits(name, data.task)}
    notes = [f"Skipping the feature step {name}: {reason}." for name, reason in reasons.items() if reason]
    return [name for name, reason in reasons.items() if not reason], notes


def choose_steps(
    candidates: list[str],
    baselines: Sequence[Record],
    data: Dataset,
    train: Train,
    until: float,
    latest: float,
) -> tuple[str, ...]:
    """A step stays if it helps the best baselines by more than chance would."""
    is_set = data.task.level == "graph"
    judged = sorted(baselines, key=error)[: None if is_set else JUDGES]
    margin = standard_error(judged[0]["val"], data) / 2
    # Sets are small, so no one step shows its worth alone; and together these seldom do harm.
    if is_set and (together := [name for name in _OF_STRUCTURE if name in candidates]):
        judged = _judge(together, judged, 0, train, latest)
    for name in candidates:
        if name not in steps_of(judged[0]) and (name != "constant" or has_constant_columns(data)):
            judged = _judge([name], judged, margin, train, until)
    return steps_of(judged[0])


def steps_of(record: Record) -> tuple[str, ...]:
    return tuple(record["design"].get("feature_steps", ()))


def _judge(names: list[str], before: list[Record], margin: float, train: Train, until: float) -> list[Record]:
    """The judges' records with the further steps, if those are kept; else the ones given."""
    steps, after = in_order([*steps_of(before[0]), *names]), []
    for earlier in before:
        found = train(Design.model_validate(earlier["design"] | {"feature_steps": steps}), until)
        # Where a margin is asked for, each judge must gain too.
        if found is None or (margin and error(found) >= error(earlier)):
            return before
        after.append(found)
    gain = statistics.fmean(map(error, before)) - statistics.fmean(map(error, after))
    return after if gain > margin else before
