"""Dividing labelled items into training, validation and test parts."""

import numpy as np

from hwnas.data.dataset import Split
from hwnas.data.labels import Labels
from hwnas.runtime.errors import InputError
from hwnas.runtime.task import Level

PARTS = ("train", "val", "test")
HELD_OUT = {"node": 0.2, "graph": 0.1}  # the share for validation, and again for test
TARGET_BANDS = 10


def choose_split(labels: Labels, given: dict[str, np.ndarray], level: Level, seed: int) -> tuple[Split, str]:
    """The data's own parts where it has them; the rest are drawn, stratified. Also returns a description."""
    known = labels.known
    parts = {part: _mask(given[part], len(known), part, level) & known for part in given}
    _refuse_overlap(parts, level)
    if "train" in parts and not parts["train"].any():
        raise InputError(f"the data's own split has no labelled {level}s for training")
    own = [part for part in PARTS if part in parts and parts[part].any()]
    free = known & ~np.logical_or.reduce([parts[part] for part in own], initial=False)
    drawn = [part for part in PARTS[1:] if part not in own]
    train = np.flatnonzero(parts["train"] if "train" in own else free)
    chosen = {part: np.flatnonzero(parts[part]) for part in own}
    if drawn:
        place = _stratified_parts(_strata(labels, train), len(drawn), HELD_OUT[level], seed)
        chosen |= {part: train[place == number] for number, part in enumerate(drawn, 1)}
        train = train[place == 0]
    split = Split(train, chosen["val"], chosen["test"])
    sizes = [len(split.train), len(split.val), len(split.test)]
    if min(sizes) == 0:
        raise InputError(
            f"{known.sum()} labelled {level}s are too few for training, validation and test; "
            "label at least three of each class"
        )
    how = "the data's own" if own else f"stratified, seed {seed}"
    if own and drawn:
        how += f", with {' and '.join(drawn)} drawn from the training {level}s"
    return split, "Split: {}; {:,} train, {:,} validation, {:,} test.".format(how, *sizes)


def in_strata(labels: Labels, items: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shuffled, and then sorted by stratum, so that every k-th of them make a stratified sample."""
    shuffled = generator.permutation(items)
    return shuffled[np.argsort(_strata(labels, shuffled), kind="stable")]


def _mask(value: np.ndarray, items: int, part: str, level: Level) -> np.ndarray:
    if value.ndim == 2:  # several splits, side by side or one below the other
        value = value[:, 0] if len(value) == items else value[0]
    if value.shape == (items,) and np.isin(value, (0, 1)).all():
        return value.astype(bool)
    if value.ndim != 1 or value.dtype.kind not in "iu" or ((value < 0) | (value >= items)).any():
        raise InputError(
            f"the {part} part of the split is neither a mask nor indices of the {items:,} {level}s"
        )
    mask = np.zeros(items, bool)
    mask[value] = True
    return mask


def _refuse_overlap(parts: dict[str, np.ndarray], level: Level) -> None:
    shared = np.flatnonzero(np.sum(list(parts.values()), axis=0) > 1)
    if len(shared):
        both = " and ".join(part for part, mask in parts.items() if mask[shared[0]])
        raise InputError(
            f"{len(shared):,} {level}s are in two parts of the split: {level} {shared[0]} is in {both}"
        )


def _strata(labels: Labels, items: np.ndarray) -> np.ndarray:
    values = labels.values[items]
    if labels.kind == "classes" or len(items) == 0:
        return values.reshape(len(items))
    if labels.kind == "multilabel":  # by each item's rarest label
        positive = values == 1
        rarest = np.where(positive, positive.sum(axis=0), len(items) + 1).argmin(axis=1)
        return np.where(positive.any(axis=1), rarest + 1, 0)
    rank = np.argsort(np.argsort(values[:, 0], kind="stable"))
    return rank * min(TARGET_BANDS, len(items) // 10 + 1) // len(items)


def _stratified_parts(strata: np.ndarray, held_parts: int, share: float, seed: int) -> np.ndarray:
    """0 for training, else the number of a held-out part. Every stratum keeps an item for training."""
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled].astype(np.int16), kind="stable")]
    sizes = np.bincount(strata)
    held = np.where(sizes > held_parts, np.maximum(1, np.round(sizes * share)), 0).astype(int)
    counts = np.column_stack([sizes - held * held_parts, *[held] * held_parts])
    place = np.empty(len(strata), np.int8)
    place[order] = np.repeat(np.tile(np.arange(held_parts + 1), len(sizes)), counts.ravel())
    return place
