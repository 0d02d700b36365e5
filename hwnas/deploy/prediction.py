"""A device that is somewhere else: its file, and the costs that the file predicts."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from hwnas.core.model import Model
from hwnas.deploy.contracts import Cost, Figures, Goals
from hwnas.deploy.measured import like_trained
from hwnas.deploy.targets import MEASURED_TARGETS
from hwnas.deploy.workload import Workload
from hwnas.runtime.errors import InputError, UnsupportedError, known
from hwnas.runtime.graph import GraphData
from hwnas.runtime.writing import written_whole
from hwnas_latency.predictor import Predictor

FORMAT = 1
_MAX_BYTES = 20_000_000  # a hundred times a real one


@dataclass(frozen=True)
class Device:
    target: str
    device: str
    runtime: str
    threads: int
    designs: int
    largest: dict[str, int]  # the most nodes and edges of a graph that was timed
    accuracy: dict[str, float]  # on designs that the predictor had not seen
    repeatability: dict[str, float]  # the same figures, for a second measurement in its place
    predictor: Predictor

    def write(self, path: Path) -> None:
        stored = {"hwnas_device": FORMAT, **vars(self), "predictor": self.predictor.to_json()}
        check_replaceable(path)
        with written_whole(path.resolve()) as partial:
            partial.write_text(json.dumps(stored) + "\n")


def read_device(path: Path) -> Device:
    if not path.is_file():
        raise InputError(f"there is no device file {path}; `hwnas calibrate` writes one")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is too large")
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or "hwnas_device" not in stored:
            raise ValueError("`hwnas calibrate` did not write it")
        if stored["hwnas_device"] > FORMAT:
            raise ValueError(f"its format is {stored['hwnas_device']}, from a later hwnas")
        known("target", stored["target"], MEASURED_TARGETS)
        stored["largest"] = {key: int(stored["largest"][key]) for key in ("nodes", "edges")}
        stored["predictor"] = Predictor.from_json(stored["predictor"])
        return Device(**{field.name: stored[field.name] for field in fields(Device)})
    except (OSError, LookupError, TypeError, ValueError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a usable device file: {cause}") from error


def check_replaceable(path: Path) -> None:
    """Refuse a path that could not be a target, cannot be written, or holds anything but a device file."""
    if path.suffix.lower() != ".json":
        raise InputError(f"a device file's name must end in .json, unlike {path}")
    if path.exists():
        try:
            read_device(path)
        except InputError as error:
            raise InputError(f"{path} exists and is not a device file; name another, or remove it") from error
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


class PredictedCosts:
    figure_names: tuple[str, ...] = ("latency_ms",)
    integer_only = False

    def __init__(self, path: Path, graph: GraphData, threads: int) -> None:
        self._path, self._device, self._workload = path, read_device(path), Workload(graph)
        if threads != self._device.threads:
            raise InputError(
                f"{path} was calibrated with --threads {self._device.threads}, not {threads}; give the same"
            )
        largest = self._device.largest
        self._extrapolated = graph.nodes > largest["nodes"] or graph.edges > largest["edges"]

    def bound(self, untrained: Model, goals: Goals) -> Figures:
        return self.costs(untrained, goals)[0].figures

    def costs(self, model: Model, goals: Goals) -> list[Cost]:
        device = self._device
        if model.encoding.feature_steps:
            raise UnsupportedError(f"{self._path} cannot predict the time of a model with feature steps")
        try:
            # The same figure before training and after it.
            latency = device.predictor.predict(self._workload.kernels(like_trained(model).stages))
        except (LookupError, ValueError) as error:
            remedy = "calibrate for longer, or with --data for this graph"
            raise UnsupportedError(f"{self._path} cannot predict this model: {error}; {remedy}") from error
        figures: dict[str, Any] = {"latency_ms": float(f"{latency:.4g}"), "source": "predicted"}
        figures |= {name: getattr(device, name) for name in ("target", "device", "runtime", "threads")}
        return [Cost(figures | {"extrapolated": self._extrapolated})]

    def confirm(self, points: Sequence[tuple[Model, Cost]], seconds: float) -> list[Cost]:
        return [cost for _, cost in points]

    def outputs(self, model: Model, graph: GraphData) -> np.ndarray:
        return model(graph)

    def close(self) -> None:
        pass
