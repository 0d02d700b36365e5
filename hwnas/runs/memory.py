"""Sharing a cap on memory among a search's processes, and knowing beforehand whether a candidate fits."""

from hwnas.core.model import Model
from hwnas.core.primitives import OverAdjacency
from hwnas.core.work import live_values
from hwnas.data.dataset import Dataset
from hwnas.deploy.station import is_timed_in_place
from hwnas.deploy.targets import parse_target
from hwnas.runtime.errors import InputError
from hwnas.runtime.graph import GraphData
from hwnas.training.planning import Plan, feature_bytes, machine_bytes, plan

_TORCH_BYTES, _RUNTIME_BYTES = 0.9e9, 0.2e9  # a process with its libraries loaded
_TIMED_ENTRY_BYTES = 24
_TIMED_VALUE_BYTES = 6  # runners keep a buffer of each width


class NoRoomError(Exception):
    """A candidate would pass the cap."""


class Memory:
    """`trainers` counts the worker processes that share this machine; with none, this process trains."""

    def __init__(
        self,
        cap_bytes: float | None,
        data: Dataset,
        timed: GraphData,
        targets: tuple[str, ...],
        trainers: int,
    ) -> None:
        self._cap, self._data, self._timed = cap_bytes or machine_bytes(), data, timed
        self._runtimes = [each.runtime for each in map(parse_target, targets) if each.kind == "measured"]
        stations = [] if is_timed_in_place(timed) else self._runtimes
        own = _TORCH_BYTES + _graph_bytes(data.graph)
        held = (1 + trainers) * own + sum(
            _graph_bytes(timed) + (_TORCH_BYTES if runtime == "torch" else _RUNTIME_BYTES)
            for runtime in stations
        )
        if cap_bytes and held >= cap_bytes:
            raise InputError(
                f"the data and the libraries alone take about {_gigabytes(held)} in "
                f"{1 + trainers + len(stations)} processes, and --memory is {_gigabytes(cap_bytes)}"
            )
        # With no cap from the user, even a machine that seems full gets to try small models.
        spare = cap_bytes - held if cap_bytes else max(self._cap - held, self._cap / 10)
        self._room = spare / (max(trainers, 1) + bool(stations))
        self.for_each_trainer = own + self._room

    def plan(self, model: Model) -> Plan:
        chosen = plan(model, self._data, self._room, quickest=True)
        needs = {f"training it ({chosen.way})": chosen.memory_bytes}
        needs |= {f"timing it on {runtime}": self._timing_bytes(model, runtime) for runtime in self._runtimes}
        for work, needed in needs.items():
            if needed > self._room:
                raise NoRoomError(
                    f"{work} needs about {_gigabytes(needed)} of memory, and the cap of "
                    f"{_gigabytes(self._cap)} leaves it {_gigabytes(self._room)}"
                )
        return chosen

    def _timing_bytes(self, model: Model, runtime: str) -> float:
        over = {
            stage: stage.primitive for stage in model.stages if isinstance(stage.primitive, OverAdjacency)
        }
        per_entry = _TIMED_ENTRY_BYTES * len({primitive.adjacency for primitive in over.values()})
        if runtime == "torch":
            per_entry = per_entry * 2 // 3
        elif runtime == "onnx":  # it gathers a row for each edge, a part at a time
            per_entry += max((stage.width for stage in over), default=0)
        entries = self._timed.edges + self._timed.nodes
        return (
            per_entry * entries
            + _TIMED_VALUE_BYTES * live_values(model.stages, self._timed)
            + feature_bytes(self._timed)
        )


def _graph_bytes(graph: GraphData) -> int:
    """With its edges sorted by target."""
    per_edge = sum(values.nbytes for values in (graph.edge_weight, graph.edge_attr) if values is not None)
    return feature_bytes(graph) + 12 * graph.edges + per_edge


def _gigabytes(count: float) -> str:
    return f"{count / 1e9:.3g} GB"
