"""Scores of a model's raw outputs. In NumPy, because one is taken every epoch."""

from dataclasses import replace

import numpy as np
from scipy import special

from hwnas.core.interpreter import interpret
from hwnas.core.model import Model
from hwnas.data.dataset import Dataset
from hwnas.data.engineering import with_steps
from hwnas.runtime.errors import InputError
from hwnas.runtime.task import Task


def score(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    """Two classes are scored on the second; more classes, or labels, by the mean of those that can be."""
    if task.kind == "regression":
        errors = (outputs.astype(np.float64) - labels)[~np.isnan(labels)]
        return float(np.sqrt(np.square(errors).mean()) if task.metric == "rmse" else np.abs(errors).mean())
    if task.kind == "multilabel":
        known, truth, chosen, ranks = ~np.isnan(labels), labels == 1, outputs > 0, outputs
        if task.metric == "accuracy":
            return float((truth == chosen)[known].mean())
    else:
        predicted = outputs.argmax(axis=1)
        if task.metric == "accuracy":
            return float((predicted == labels).mean())
        classes = np.arange(task.outputs == 2, task.outputs)
        truth, chosen = labels[:, None] == classes, predicted[:, None] == classes
        known = np.ones_like(truth)
        ranks = (
            np.diff(outputs) if task.outputs == 2 else special.log_softmax(outputs.astype(np.float64), axis=1)
        )
    measure, guesses = (_f1, chosen) if task.metric == "f1" else (_RANKED[task.metric], ranks)
    columns = (
        measure(real[kept], guess[kept])
        for real, guess, kept in zip(truth.T, guesses.T, known.T, strict=True)
    )
    defined = [value for value in columns if value is not None]
    if not defined:
        raise InputError(f"{task.metric} needs both positive and negative examples in each part of the split")
    return float(np.mean(defined))


def score_items(model: Model, data: Dataset, items: np.ndarray) -> float:
    """The score of the model's reference output on some nodes, graphs or pairs."""
    return score(data.task, outputs_for(model, data, items), data.labels[items])


def outputs_for(model: Model, data: Dataset, items: np.ndarray) -> np.ndarray:
    """The features that its steps made for training are used again."""
    graph = with_steps(data, model.encoding.feature_steps).graph
    model.reads.check(graph)
    if data.task.level == "graph":
        return interpret(model.stages, graph.take_graphs(items))
    return interpret(model.stages, graph)[items]


def standard_error(val: float, data: Dataset) -> float:
    """Of a validation score, roughly."""
    items = len(data.split.val)
    share = (val * items + 1) / (items + 2)
    return float((val if data.task.kind == "regression" else np.sqrt(share * (1 - share))) / np.sqrt(items))


def evaluate(model: Model, data: Dataset) -> Model:
    """The model with its validation and test scores."""
    outputs = model(data.graph)
    val, test = (
        score(data.task, outputs[items], data.labels[items]) for items in (data.split.val, data.split.test)
    )
    return replace(model, val=val, test=test)


def _f1(truth: np.ndarray, chosen: np.ndarray) -> float | None:
    total = truth.sum() + chosen.sum()
    return 2 * (truth & chosen).sum() / total if total else None


def _hits_by_threshold(truth: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives at each distinct rank, from the top."""
    order = np.argsort(-ranks)
    last_of_tie = np.append(np.flatnonzero(np.diff(ranks[order])), len(ranks) - 1)
    true = np.cumsum(truth[order])[last_of_tie]
    return true, last_of_tie + 1 - true


def _roc_auc(truth: np.ndarray, ranks: np.ndarray) -> float | None:
    if truth.all() or not truth.any():
        return None
    true, false = _hits_by_threshold(truth, ranks)
    return float(np.trapezoid(np.append(0, true), np.append(0, false)) / (true[-1] * false[-1]))


def _average_precision(truth: np.ndarray, ranks: np.ndarray) -> float | None:
    if not truth.any():
        return None
    true, false = _hits_by_threshold(truth, ranks)
    return float((np.diff(true, prepend=0) * true / (true + false)).sum() / true[-1])


_RANKED = {"roc_auc": _roc_auc, "average_precision": _average_precision}
