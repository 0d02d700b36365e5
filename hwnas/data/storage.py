"""A dataset as one safetensors file, and a hash of its content."""

import hashlib
import json
import os
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy import sparse

from hwnas.data.dataset import Dataset, Split
from hwnas.runtime.encoding import Encoding
from hwnas.runtime.errors import InputError
from hwnas.runtime.graph import GraphData
from hwnas.runtime.task import Task
from hwnas.runtime.writing import written_whole

FORMAT_VERSION = 1
_GRAPH_FIELDS = ("x", "edge_index", "edge_weight", "edge_attr", "graph_ptr", "pairs")
_CSR_PARTS = ("data", "indices", "indptr")


def save_dataset(dataset: Dataset, path: str | PathLike[str]) -> None:
    about = {"name": dataset.name, "notes": dataset.notes, "columns": dataset.columns, "ids": dataset.ids}
    save_values(_content(dataset) | about, Path(path))


def read_dataset(path: str | PathLike[str]) -> Dataset:
    stored = read_values(Path(path))
    try:
        return Dataset(
            stored["name"],
            GraphData(*(stored[field] for field in _GRAPH_FIELDS)),
            Task(**stored["task"] | {"names": tuple(stored["task"]["names"])}),
            stored["labels"],
            Split(stored["train"], stored["val"], stored["test"]),
            Encoding.from_json(stored["encoding"]),
            tuple(stored["notes"]),
            stored["ids"],
            tuple(map(tuple, stored["columns"])),
            stored.get("taught"),
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not a stored dataset: {error}") from error


def fingerprint(dataset: Dataset) -> str:
    """Equal for equal graphs, labels, splits, tasks and encodings, whatever their name or path."""
    content = _content(dataset)
    # Fields at their defaults stay out, so that a field added later leaves old fingerprints as they were.
    content["encoding"] = {key: value for key, value in content["encoding"].items() if value}
    return _digest(_as_tensors(content))[:32]


def save_values(values: dict[str, Any], path: Path) -> None:
    """Store arrays, CSR matrices and JSON values with a checksum. The file appears whole or not at all."""
    tensors = _as_tensors(values | {"format": FORMAT_VERSION})
    tensors["sha256"] = np.frombuffer(_digest(tensors).encode(), np.uint8)
    try:
        with written_whole(path) as partial:
            # Made first, as safetensors would give the file a private mode.
            partial.touch(exist_ok=False)
            mode = partial.stat().st_mode
            save_file(tensors, partial)
            partial.chmod(mode)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
    except SafetensorError as error:
        raise OSError(f"cannot write {path}: {error}") from error


def read_values(path: Path) -> dict[str, Any]:
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
    if "sha256" not in tensors or tensors.pop("sha256").tobytes() != _digest(tensors).encode():
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    layout = json.loads(tensors.pop("json").tobytes())
    values = layout["plain"] | {key: np.array(items, object) for key, items in layout["text"].items()}
    if values["format"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {values['format']}, from a newer hwnas; upgrade to read it")
    for key, shape in layout["csr"].items():
        values[key] = sparse.csr_array(
            tuple(tensors.pop(f"{key}.{part}") for part in _CSR_PARTS), tuple(shape)
        )
    return values | tensors


def _content(dataset: Dataset) -> dict[str, Any]:
    return {
        **{field: getattr(dataset.graph, field) for field in _GRAPH_FIELDS},
        **vars(dataset.split),
        "labels": dataset.labels,
        "task": asdict(dataset.task),
        "encoding": dataset.encoding.to_json(),
    } | ({} if dataset.taught is None else {"taught": dataset.taught})


def _as_tensors(values: dict[str, Any]) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    layout: dict[str, dict[str, Any]] = {"plain": {}, "text": {}, "csr": {}}
    for key, value in values.items():
        if sparse.issparse(value):
            layout["csr"][key] = [int(size) for size in value.shape]
            tensors |= {f"{key}.{part}": np.ascontiguousarray(getattr(value, part)) for part in _CSR_PARTS}
        elif not isinstance(value, np.ndarray):
            layout["plain"][key] = value
        elif value.dtype.kind in "biuf":
            tensors[key] = np.ascontiguousarray(value)
        else:
            layout["text"][key] = value.tolist()
    return tensors | {"json": np.frombuffer(json.dumps(layout, sort_keys=True).encode(), np.uint8)}


def _digest(tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for key, array in sorted(tensors.items()):
        digest.update(f"{key} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
