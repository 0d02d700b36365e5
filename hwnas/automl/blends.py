"""Ways to combine models' beliefs: their probabilities or values, as [members, items, outputs]."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

MOST_VOTERS, GREEDY_ROUNDS = 12, 20
MOST_TREES, TREE_DEPTH, MOST_BOOSTED_ITEMS = 120, 2, 4000
LEARNING_RATE = 0.1
# A split is a sigmoid of this many times the distance from its threshold, in standard deviations. A true
# step would let a runtime's rounding change an answer.
STEEPNESS = 100.0


@dataclass(frozen=True)
class Trees:
    """Boosted trees as three layers: which way each split goes, which leaves are reached, and their sum."""

    splits: tuple[np.ndarray, np.ndarray]  # a weight and a bias, before a sigmoid
    paths: tuple[np.ndarray, np.ndarray]  # before a ReLU
    leaves: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        turns = special.expit(x @ self.splits[0] + self.splits[1])
        return np.maximum(turns @ self.paths[0] + self.paths[1], 0) @ self.leaves


@dataclass(frozen=True)
class Blend:
    """A linear map of some members' beliefs, laid side by side, plus any trees on them."""

    members: np.ndarray
    weight: np.ndarray  # [members * outputs, outputs]
    bias: np.ndarray
    trees: Trees | None = None

    def __call__(self, beliefs: np.ndarray) -> np.ndarray:
        x = np.hstack(list(beliefs[self.members]))
        return x @ self.weight + self.bias + (self.trees(x) if self.trees else 0)

    @property
    def shares(self) -> np.ndarray:
        """How much each member counts: the mean weight from one of its outputs to the same output."""
        outputs = len(self.bias)
        return np.einsum("moo->m", self.weight.reshape(-1, outputs, outputs)) / outputs


def vote(beliefs: np.ndarray, targets: np.ndarray) -> Blend:
    """The mean of the best members, which come first."""
    return _weighted(np.arange(len(beliefs)) < MOST_VOTERS, beliefs.shape[2])


def greedy(beliefs: np.ndarray, targets: np.ndarray) -> Blend:
    """Each round adds the member that most lowers the squared error, even again (Caruana et al., 2004)."""
    errors = np.nan_to_num(beliefs - targets).reshape(len(beliefs), -1)
    products, counts = errors @ errors.T, np.zeros(len(beliefs))
    for _ in range(GREEDY_ROUNDS):
        counts[np.argmin(2 * products @ counts + products.diagonal())] += 1
    return _weighted(counts, beliefs.shape[2])


def linear(beliefs: np.ndarray, targets: np.ndarray) -> Blend:
    """Stacking: a ridge regression on what the vote leaves unexplained."""
    from sklearn.linear_model import RidgeCV

    base, x, left = _after_voting(beliefs, targets)
    ridge = RidgeCV(alphas=len(x) * max(x.var(), 1e-12) * np.logspace(-2, 3, 6)).fit(x, left)
    return replace(
        base, weight=base.weight + ridge.coef_.reshape(-1, x.shape[1]).T, bias=base.bias + ridge.intercept_
    )


def boosting(beliefs: np.ndarray, targets: np.ndarray) -> Blend:
    """Stacking: gradient boosting on what the vote leaves unexplained."""
    from sklearn.ensemble import GradientBoostingRegressor

    base, x, left = _after_voting(beliefs[:, :MOST_BOOSTED_ITEMS], targets[:MOST_BOOSTED_ITEMS])
    rounds = int(np.clip(MOST_TREES // left.shape[1], 1, 40))
    booster = GradientBoostingRegressor(
        n_estimators=rounds, learning_rate=LEARNING_RATE, max_depth=TREE_DEPTH, init="zero",
        min_samples_leaf=5, max_features="sqrt", random_state=0,
    )  # fmt: skip
    grown = [
        (output, tree.tree_)
        for output, wanted in enumerate(left.T)
        for tree in booster.fit(x, wanted).estimators_[:, 0]
    ]
    return replace(base, trees=_as_layers(grown, np.maximum(x.std(axis=0), 1e-6), left.shape[1]))


def _as_layers(grown: list[tuple[int, Any]], spreads: np.ndarray, outputs: int) -> Trees | None:
    splits: list[tuple[int, float]] = []
    leaves: list[tuple[dict[int, int], int, float]] = []

    def walk(tree: Any, node: int, turns: dict[int, int], output: int) -> None:
        left, right, feature, threshold, value = (
            getattr(tree, name)[node]
            for name in ("children_left", "children_right", "feature", "threshold", "value")
        )
        if left == right:
            leaves.append((turns, output, LEARNING_RATE * value.item()))
            return
        at = len(splits)
        splits.append((feature, threshold))
        walk(tree, left, turns | {at: -1}, output)
        walk(tree, right, turns | {at: 1}, output)

    for output, tree in grown:
        walk(tree, 0, {}, output)
    if not splits:
        return None
    features, thresholds = map(np.array, zip(*splits, strict=True))
    slopes = STEEPNESS / spreads[features]
    paths, values = np.zeros((len(splits), len(leaves))), np.zeros((len(leaves), outputs))
    for leaf, (turns, output, value) in enumerate(leaves):
        paths[list(turns), leaf], values[leaf, output] = list(turns.values()), value
    tests = np.eye(len(spreads))[:, features] * slopes
    return Trees((tests, -thresholds * slopes), (paths, 1 - (paths > 0).sum(axis=0)), values)


def _after_voting(beliefs: np.ndarray, targets: np.ndarray) -> tuple[Blend, np.ndarray, np.ndarray]:
    base = vote(beliefs, targets)
    return base, np.hstack(list(beliefs[base.members])), np.nan_to_num(targets - base(beliefs))


def _weighted(counts: np.ndarray, outputs: int) -> Blend:
    members = np.flatnonzero(counts)
    return Blend(
        members, np.kron((counts[members] / counts.sum())[:, None], np.eye(outputs)), np.zeros(outputs)
    )


BLENDS: dict[str, Callable[[np.ndarray, np.ndarray], Blend]] = {
    "vote": vote,
    "greedy": greedy,
    "linear": linear,
    "boosting": boosting,
}
