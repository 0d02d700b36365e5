"""From a model's raw outputs to the user's class names, probabilities and units."""

import csv
import re
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from .errors import InputError
from .inputs import Inputs
from .task import Task
from .writing import written_whole

_OUR_COLUMNS = re.compile(r"(score|value)_.*|source|target", re.DOTALL)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_CELLS_AT_ONCE = 2**20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def scores(outputs: np.ndarray, task: Task) -> np.ndarray:
    """Probabilities, or values in the user's units: [items, outputs]."""
    values = np.asarray(outputs, np.float64).reshape(-1, task.outputs)
    if task.kind == "classes":
        values = np.exp(values - values.max(axis=1, keepdims=True))
        return values / values.sum(axis=1, keepdims=True)
    return np.exp(-np.logaddexp(0, -values)) if task.kind == "multilabel" else values


def decide(outputs: np.ndarray, task: Task) -> np.ndarray:
    """For each item its class, its labels joined by ``|``, 0 or 1 for a link, or the first target's value."""
    values = np.asarray(outputs).reshape(-1, task.outputs)
    names = np.array(task.names, object)
    if task.kind == "classes":
        return names[values.argmax(axis=1)]
    if task.kind == "regression":
        return values[:, 0]
    if task.level == "link":
        return (values[:, 0] > 0).astype(int)
    return np.array(["|".join(names[row]) for row in values > 0], object)


def check_replaceable(path: str | PathLike[str]) -> None:
    """Refuse a path that holds anything but earlier predictions."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file for the predictions")
    if path.is_file() and path.stat().st_size:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            start = file.read(100_000)
        if not start.startswith("id,prediction") or not is_predictions_header(
            next(csv.reader(start.splitlines(True)))
        ):
            raise InputError(f"{path} exists and is not a predictions file; name another, or remove it")


def is_predictions_header(names: list[str]) -> bool:
    return names[:2] == ["id", "prediction"] and all(_OUR_COLUMNS.fullmatch(name) for name in names[2:])


def write_predictions(path: str | PathLike[str], inputs: Inputs, outputs: np.ndarray, task: Task) -> None:
    """Write ``id, prediction, scores...`` as CSV. The file appears whole or not at all."""
    path = Path(path)
    try:
        check_replaceable(path)
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("w", encoding="utf-8", newline="") as file:
                _write(file, inputs, outputs, task)
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as partial, partial.open("x", encoding="utf-8", newline="") as file:
            _write(file, inputs, outputs, task)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _columns(inputs: Inputs, outputs: np.ndarray, task: Task, rows: slice) -> dict[str, np.ndarray]:
    columns = {"id": inputs.ids[rows], "prediction": decide(outputs[rows], task)}
    if task.kind != "regression" or task.outputs > 1:
        prefix = "value" if task.kind == "regression" else "score"
        for name, values in zip(task.names, scores(outputs[rows], task).T, strict=True):
            columns[f"{prefix}_{name}"] = values
    if task.level == "link":
        assert inputs.graph.pairs is not None
        source, target = inputs.ids[inputs.graph.pairs[:, rows]]
        columns["id"] = np.array([f"{a}->{b}" for a, b in zip(source, target, strict=True)], object)
        columns |= {"source": source, "target": target}
    return columns


def _write(file: TextIO, inputs: Inputs, outputs: np.ndarray, task: Task) -> None:
    """Some rows at a time. Arrow spells numbers many times faster than Python does."""
    import pyarrow.compute as pc

    step = max(1, _CELLS_AT_ONCE // task.outputs)
    for start in range(0, max(len(outputs), 1), step):
        columns = _columns(inputs, outputs, task, slice(start, start + step))
        if not start:
            csv.writer(file).writerow(columns)
        lines = pc.binary_join_element_wise(*map(_cells, columns.values()), ",")
        file.writelines(f"{line}\r\n" for line in lines.to_pylist())


def _cells(values: np.ndarray) -> Any:
    import pyarrow as pa

    if values.dtype.kind in "fiu":
        return pa.array(values.astype(np.float32) if values.dtype.kind == "f" else values).cast(pa.string())
    texts = map(as_text, values)
    return pa.array(
        ['"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text for text in texts],
        pa.string(),
    )


def as_text(value: Any) -> str:
    """An apostrophe stops a spreadsheet from running text as a formula."""
    text = str(value)
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
