"""Choosing an ensemble on the validation items, and making it one model."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from hwnas.automl.blends import BLENDS, Blend
from hwnas.core.joining import Joined
from hwnas.core.model import Model
from hwnas.core.primitives import RELU, Activation
from hwnas.core.records import signed
from hwnas.data.dataset import Dataset
from hwnas.runtime.errors import InputError
from hwnas.runtime.predictions import scores
from hwnas.runtime.task import Task
from hwnas.training.metrics import outputs_for, score

MOST_CANDIDATES, PARTS = 24, 5
FEWEST_ITEMS_TO_CHOOSE = 100  # with fewer, whatever beats a vote does so by luck


@dataclass(frozen=True)
class Ensemble:
    model: Model
    method: str
    shares: dict[str, float]  # by the members' ids
    held_out: dict[str, float]  # each method's score on validation items that it was not fitted on


def build_ensemble(
    candidates: Iterable[tuple[str, Model]], data: Dataset, method: str, deadline: float
) -> Ensemble | None:
    """From as many of the candidates, best first, as there is time for. None if that is fewer than two."""
    started, targets = time.monotonic(), data.targets(data.split.val)
    found: list[tuple[str, Model, np.ndarray]] = []
    for name, model in candidates:
        found.append((name, model, scores(outputs_for(model, data, data.split.val), data.task)))
        # Confirming the ensemble runs its members again.
        if len(found) == MOST_CANDIDATES or (found[1:] and time.monotonic() > (2 * started + deadline) / 3):
            break
    if len(found) < 2:
        return None
    found.sort(key=lambda each: (signed(data.task.metric, each[1].val), np.nansum((each[2] - targets) ** 2)))
    names, models, believed = zip(*found, strict=True)
    beliefs, held_out = np.stack(believed), dict[str, float]()
    if method == "auto":
        method, held_out = _best_method(beliefs, data, (started + 2 * deadline) / 3)
    blend = BLENDS[method](beliefs, targets)
    blended = blend(beliefs)
    gain, shift = _as_logits(blended, targets, data.task)
    val = score(data.task, gain * blended + shift, data.labels[data.split.val])
    model = _as_model([models[at] for at in blend.members], blend, gain, shift)
    shares = {
        names[at]: round(float(share), 4) for at, share in zip(blend.members, blend.shares, strict=True)
    }
    return Ensemble(replace(model, val=val), method, shares, held_out)


def _best_method(beliefs: np.ndarray, data: Dataset, deadline: float) -> tuple[str, dict[str, float]]:
    """The vote, unless another beats it on held-out parts by more than a standard error."""
    targets, labels, task = data.targets(data.split.val), data.labels[data.split.val], data.task
    if len(labels) < FEWEST_ITEMS_TO_CHOOSE:
        return "vote", {}
    parts = np.random.default_rng(0).permutation(len(labels)) % PARTS
    centre = 0.5 * (task.kind == "multilabel")
    results: dict[str, np.ndarray] = {}
    for method, fit in BLENDS.items():
        if results and time.monotonic() > deadline:
            break
        try:
            results[method] = np.array(
                [
                    score(
                        task, fit(beliefs[:, ~held], targets[~held])(beliefs[:, held]) - centre, labels[held]
                    )
                    for held in (parts == part for part in range(PARTS))
                ]
            )
        except InputError:  # a part lacks a class, so the metric is undefined
            return "vote", {}

    def sure_gain(method: str) -> float:
        gains = signed(task.metric, 1) * (results["vote"] - results[method])
        return float(gains.mean() - gains.std(ddof=1) / np.sqrt(PARTS))

    return max(results, key=sure_gain), {method: float(each.mean()) for method, each in results.items()}


def _as_logits(blended: np.ndarray, targets: np.ndarray, task: Task) -> tuple[float, float]:
    """The gain and shift that make a blend's probabilities the likeliest logits. They change no answer."""
    if task.kind == "regression":
        return 1.0, 0.0
    centre = 0.5 * (task.kind == "multilabel")

    def loss(gain: float) -> float:
        logits = gain * (blended - centre)
        if task.kind == "classes":
            return float(-(special.log_softmax(logits, axis=1) * targets).sum())
        return float(np.nansum(np.logaddexp(0, logits) - logits * targets))

    gain = float(optimize.minimize_scalar(loss, bounds=(1, 30)).x)
    return gain, -gain * centre


def _as_model(members: list[Model], blend: Blend, gain: float, shift: float) -> Model:
    joined = Joined(members)
    x = joined.side_by_side(joined.beliefs)
    output = joined.linear(x, gain * blend.weight, gain * blend.bias + shift)
    if trees := blend.trees:
        reached = joined.linear(joined.linear(x, *trees.splits, Activation("sigmoid")), *trees.paths, RELU)
        output = joined.linear(reached, gain * trees.leaves, np.zeros(output.width), skip=output)
    return joined.model(output)
