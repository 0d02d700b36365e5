"""Models on several targets, timed side by side."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from hwnas.core.model import Model
from hwnas.data.dataset import Dataset
from hwnas.data.prediction import load_inputs
from hwnas.deploy.breakdown import operators
from hwnas.deploy.bundle import checked
from hwnas.deploy.contracts import Figures, Goals
from hwnas.deploy.station import InPlace, figures, patience_s, plain, start_station
from hwnas.deploy.targets import Target, cost_model, parse_target, typical_batch
from hwnas.runtime.bundle import Bundle
from hwnas.runtime.errors import InputError, UnsupportedError
from hwnas.runtime.graph import GraphData
from hwnas_latency.isolation import Isolated
from hwnas_latency.timing import compare

_SECONDS_EACH = 1.0
_TOLERANCE = 0.003


@dataclass(frozen=True)
class Subject:
    """A model to profile. On its bundle's own target, the bundle's files are what is timed."""

    model: Model
    record: dict[str, Any] | None = None
    bundle: Bundle | None = None


def profile(
    model: Model,
    data: Any,
    targets: Sequence[str] | str = ("onnx",),
    *,
    threads: int = 1,
    batch: int = 1,
    pins: Mapping[str, Any] | None = None,
) -> dict[str, Figures]:
    """Each target's figures for one forward pass, by target.

    A target that cannot run the model, or crashes on it, has a `status` other than "ok", and a `reason`.

    Args:
        data: Anything that `hwnas.load` takes, or its result. It needs no labels.
        batch: For a set of graphs, how many are timed at once.
        pins: Fixed values for some of an accelerator's genes.
    """
    subject = Subject(checked(model), getattr(model, "record", None))
    names = [targets] if isinstance(targets, str) else targets
    return profile_all({"": subject}, timed_graph(model, data, batch), names, threads, pins or {})[""]


def read_graph(model: Model, data: Any, id: str | None = None) -> GraphData:
    """The graph in `data`, as the model reads it."""
    graph = data.graph if isinstance(data, Dataset) else data
    if not isinstance(graph, GraphData):
        graph = load_inputs(data, model.encoding, model.task, id=id).graph
    model.check(graph)
    return graph


def timed_graph(model: Model, data: Any, batch: int, id: str | None = None) -> GraphData:
    return typical_batch(read_graph(model, data, id), batch)


def profile_all(
    subjects: Mapping[str, Subject],
    graph: GraphData,
    targets: Sequence[str],
    threads: int,
    pins: Mapping[str, Any],
) -> dict[str, dict[str, Figures]]:
    """The figures of each subject on each target."""
    parsed = list(dict.fromkeys(map(parse_target, targets)))
    if not parsed:
        raise InputError("name at least one target to profile")
    if pins and not any(target.kind == "fpga" for target in parsed):
        raise InputError("pins fix an accelerator's genes, so they need a target such as fpga:kv260")
    built = {subject.bundle.target for subject in subjects.values() if subject.bundle}
    found: dict[tuple[str, Target], Figures] = {}
    with ExitStack() as stack:
        stations = {
            target: stack.enter_context(
                closing(start_station(target, graph, threads, builds=target.name not in built))
            )
            for target in parsed
            if target.kind == "measured"
        }
        for target in parsed:
            if target not in stations:
                found |= {
                    (name, target): _estimate(subject, graph, target, threads, pins)
                    for name, subject in subjects.items()
                }
        waiting = [(name, target) for name in subjects for target in stations]
        while waiting := [job for job in waiting if job not in found]:
            _measure_some(waiting, subjects, stations, graph, found)
    return {
        name: {
            target.name: {"status": "ok", "size_bytes": subject.model.size_bytes} | found[name, target]
            for target in parsed
        }
        for name, subject in subjects.items()
    }


def _estimate(
    subject: Subject, graph: GraphData, target: Target, threads: int, pins: Mapping[str, Any]
) -> Figures:
    """On an FPGA, with the accelerator that the subject came with, if any."""
    genes = (subject.record or {}).get("accelerators", {}).get(target.name, {})
    if subject.bundle and subject.bundle.target == target.name:
        genes = subject.bundle.manifest["settings"]["accelerator"]
    try:
        with closing(cost_model(target.name, graph, threads=threads, pinned={**genes, **pins})) as costs:
            point = costs.costs(subject.model, Goals())[0]
            found = costs.confirm([(subject.model, point)], 0)[0].figures
    except UnsupportedError as error:
        return _outcome(error)
    return found | ({"accelerator": point.accelerator} if point.accelerator else {})


def _measure_some(
    waiting: list[tuple[str, Target]],
    subjects: Mapping[str, Subject],
    stations: Mapping[Target, Isolated | InPlace],
    graph: GraphData,
    found: dict[tuple[str, Target], Figures],
) -> None:
    """Add to `found` as many as memory allows at once. After a failure, add only that."""
    patience = max(patience_s(subject.model, graph) for subject in subjects.values())
    current = waiting[0]

    def call(method: str, job: tuple[str, Target], *arguments: Any) -> Any:
        nonlocal current
        current = job
        return stations[job[1]].call(method, job[0], *arguments, timeout_s=patience)

    conditions: dict[tuple[str, Target], Figures] = {}
    try:
        for job in waiting:
            name, target = job
            if name not in {loaded for loaded, _ in conditions} | {waiting[0][0]} and not _has_room(stations):
                break
            bundle = subjects[name].bundle
            own = bundle.folder if bundle and bundle.target == target.name else plain(subjects[name].model)
            conditions[job] = call("load_for_profile", job, own)
        samplers = {job: partial(call, "burst", job) for job in conditions}
        scale = stations[current[1]].call("reference_ms", timeout_s=patience)
        timings = compare(samplers, _SECONDS_EACH * len(samplers), tolerance=_TOLERANCE, reference_ms=scale)
        for job, timing in timings.items():
            details = call("details", job)
            parts = operators(subjects[job[0]].model, details.pop("stages_ms"), timing.latency_ms)
            found[job] = figures(timing, conditions[job]) | details | {"operators": parts}
    except (RuntimeError, UnsupportedError) as error:
        found[current] = _outcome(error)
    if len(found.keys() & set(waiting)) < len(waiting):
        for station in stations.values():
            station.restart()


def _has_room(stations: Mapping[Target, Isolated | InPlace]) -> bool:
    return all(station.call("has_room", timeout_s=60) for station in stations.values())


def _outcome(error: Exception) -> Figures:
    return {
        "status": "unsupported" if isinstance(error, UnsupportedError) else "failed",
        "reason": str(error),
    }
