"""How a model is to be trained, and how much memory that takes. It needs no torch."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import psutil

from hwnas.core.model import Model
from hwnas.core.primitives import Attend, AttendPairs, OverAdjacency
from hwnas.core.work import live_values, values
from hwnas.data.dataset import Dataset
from hwnas.runtime.graph import GraphData
from hwnas.runtime.incoming import BLOCK_EDGES
from hwnas.spaces.decoupled import is_decoupled

Way = Literal["full batch", "propagated", "sampled"]

# From here on, many small steps reach a good score sooner than whole passes do.
LARGE_NODES = 100_000
NODES_PER_STEP, NODES_IN_A_SAMPLE = 512, 80_000
# A value is held before and after its finish, with a gradient. An entry is held in a matrix, its transpose
# and their sorted copies, for the training rows and for the validation rows.
_TRAINED_VALUE_BYTES, _TRAINED_ENTRY_BYTES, _HEAD_BYTES, _WEIGHT_BYTES = 12, 150, 16, 48
_SCORED_VALUE_BYTES, _SCORED_ENTRY_BYTES = 6, 64


@dataclass(frozen=True)
class Plan:
    way: Way
    memory_bytes: float  # at its peak, beside the libraries and the data


def is_large(data: Dataset) -> bool:
    return data.task.level == "node" and data.graph.nodes >= LARGE_NODES


def plan(model: Model, data: Dataset, room_bytes: float, *, quickest: bool = False) -> Plan:
    """Full batch if that fits the room, and is quickest if that is asked; else a way with less memory."""
    graph = data.graph
    weights = _WEIGHT_BYTES * sum(weight.size for weight in model.weights.values())
    whole = Plan("full batch", weights + _full_batch_bytes(model, data))
    if data.task.level != "node" or (whole.memory_bytes <= room_bytes and not (quickest and is_large(data))):
        return whole
    scoring = weights + _SCORED_VALUE_BYTES * live_values(model.stages, graph)
    scoring += _SCORED_ENTRY_BYTES * min(graph.edges + graph.nodes, 2 * BLOCK_EDGES)
    if (
        model.design
        and is_decoupled(model.design)
        and isinstance(graph.x, np.ndarray)
        and "id" not in model.design.feature_steps
    ):
        return Plan("propagated", max(scoring, 10 * graph.nodes * model.reads.features))
    share = min(1, NODES_IN_A_SAMPLE / graph.nodes)
    sampled = share * (_TRAINED_VALUE_BYTES * values(model.stages, graph) + 12 * feature_bytes(graph))
    return Plan("sampled", sampled + scoring)


def machine_bytes() -> float:
    """All of this machine's memory, or its container's limit."""
    total = float(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):
        return min(total, float(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def feature_bytes(graph: GraphData) -> int:
    return graph.x.size * (4 if isinstance(graph.x, np.ndarray) else 8)


def _full_batch_bytes(model: Model, data: Dataset) -> float:
    graph = data.graph
    over = [stage.primitive for stage in model.stages if isinstance(stage.primitive, OverAdjacency)]
    heads = sum(each.heads for each in over if isinstance(each, Attend | AttendPairs))
    # Each depth has matrices of its own, until the rows that can reach a label are nearly all.
    matrices = min(len(over), len({each.adjacency for each in over}) + 2)
    entries = (graph.edges + graph.nodes) * (_TRAINED_ENTRY_BYTES * (matrices + 1) / 2 + _HEAD_BYTES * heads)
    step_share = min(1, 256 / graph.graphs) if data.task.level == "graph" else 1
    held = step_share * _TRAINED_VALUE_BYTES * values(model.stages, graph) + 4 * feature_bytes(graph)
    return entries + held
