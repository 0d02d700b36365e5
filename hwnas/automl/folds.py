"""Cross-validation's splits."""

from dataclasses import replace

import numpy as np

from hwnas.data.dataset import Dataset, Split
from hwnas.data.labels import Labels
from hwnas.data.splits import in_strata
from hwnas.runtime.errors import InputError

VALIDATION_EVERY = 6  # of the items outside the test fold


def fold_datasets(data: Dataset, folds: int, seed: int) -> list[Dataset]:
    """Each labelled item is in one test fold. Folds are stratified, and so are their validation parts."""
    if data.task.level == "link":
        raise InputError("--folds is for predictions about nodes or graphs; links have one held-out split")
    labels = Labels(data.task.kind, data.task.names, data.labels, data.name)
    generator = np.random.default_rng(seed)
    items = in_strata(labels, np.flatnonzero(labels.known), generator)
    if len(items) < max(folds, 2 * VALIDATION_EVERY):
        raise InputError(f"{len(items)} labelled {data.task.level}s are too few for {folds} folds")
    datasets = []
    for fold in range(folds):
        test = items[fold::folds]
        others = in_strata(labels, np.setdiff1d(items, test), generator)
        val = others[VALIDATION_EVERY // 2 :: VALIDATION_EVERY]
        datasets.append(replace(data, split=Split(np.setdiff1d(others, val), np.sort(val), np.sort(test))))
    return datasets
