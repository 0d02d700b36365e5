"""A dataset with a teacher's answers in place of its labels (Hinton et al., 2015)."""

from dataclasses import replace

import numpy as np

from hwnas.core.model import Model
from hwnas.data.dataset import Dataset
from hwnas.runtime.predictions import scores


def taught_by(teacher: Model, data: Dataset) -> Dataset:
    """A student sees the teacher's answers for all nodes but the validation ones, or for the training graphs.

    Links are drawn afresh in each epoch, so they are learned from the labels.
    """
    if data.task.level == "link":
        return data
    answers = scores(teacher(data.graph), data.task).astype(np.float32)
    labels = data.targets(data.split.train)
    answers[data.split.train] = np.where(
        np.isnan(labels), answers[data.split.train], (answers[data.split.train] + labels) / 2
    )
    hidden = data.split.val if data.task.level == "node" else np.union1d(data.split.val, data.split.test)
    answers[hidden] = np.nan
    return replace(data, taught=answers)
