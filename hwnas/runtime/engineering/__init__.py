"""Feature steps, replayed on any graph. `hwnas.data.engineering` fits them."""

import base64
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ..encoding import Encoding, FeatureStep
from ..errors import InputError, known
from ..graph import Features, GraphData
from ..runner import Reads
from .generators import GENERATORS, Structure, composed, one_hot

SELECTORS = ("constant", "importance")
TIED_TO_ONE_GRAPH = ("id", "spectral")
# In the order in which they run.
FEATURE_STEPS = ("normalise", "degree", *GENERATORS, "deepgl", *TIED_TO_ONE_GRAPH, *SELECTORS)
_MOST_DEVIATIONS = 5


def in_order(names: Collection[str]) -> tuple[str, ...]:
    checked = {known("feature step", name, FEATURE_STEPS) for name in names}
    return tuple(name for name in FEATURE_STEPS if name in checked)


def engineered(graph: GraphData, encoding: Encoding) -> GraphData:
    """The graph with the features that the model's first layer reads."""
    if not encoding.feature_steps:
        return graph
    return joined(graph, encoding.feature_steps, generated(graph, encoding))


def reads_features(steps: Sequence[FeatureStep]) -> bool:
    return any(step.name in ("normalise", *SELECTORS) for step in steps)


def generated(graph: GraphData, encoding: Encoding) -> list[Features]:
    """The new columns. They depend on the edges alone, so making them is part of preparing a graph."""
    Reads(encoding.features).check(graph)
    structure = Structure(graph)
    return [columns(step, structure) for step in encoding.feature_steps if not reads_features([step])]


def joined(graph: GraphData, steps: Sequence[FeatureStep], blocks: list[Features]) -> GraphData:
    x = _unit_rows(graph.x) if steps and steps[0].name == "normalise" else graph.x
    if blocks and (sparse.issparse(x) or any(step.name == "id" for step in steps)):
        x = sparse.hstack([sparse.csr_array(block) for block in (x, *blocks)], format="csr")
    elif blocks:
        x = np.hstack([x, *(block if isinstance(block, np.ndarray) else block.toarray() for block in blocks)])
    for step in steps:
        if step.name in SELECTORS:
            x = x.take(step.kept, axis=1) if isinstance(x, np.ndarray) else x[:, np.array(step.kept)]
    if not isinstance(x, np.ndarray):
        x.indices, x.indptr = x.indices.astype(np.int32, copy=False), x.indptr.astype(np.int32, copy=False)
    return replace(graph, x=x)


def columns(step: FeatureStep, structure: Structure) -> Features:
    if step.name in TIED_TO_ONE_GRAPH and step.graph != signature(structure):
        raise InputError(
            f"the model's {step.name} features belong to the one graph that it was fitted on, and this is "
            "another, or has its nodes in another order"
        )
    match step.name:
        case "degree":
            return one_hot(np.minimum(structure.degrees.astype(np.int32), step.width - 1), step.width)
        case "id":
            return one_hot(np.arange(structure.nodes, dtype=np.int32), structure.nodes)
        case "spectral":
            values = np.frombuffer(base64.b64decode(step.table), "<f2")
            return values.reshape(structure.nodes, -1).astype(np.float32)
    raw = composed(structure, step.paths) if step.name == "deepgl" else structure.generated(step.name)
    standard = (raw - np.array(step.shift)) / np.array(step.scale)
    return standard.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).astype(np.float32)


def signature(structure: Structure) -> int:
    return zlib.crc32(structure.degrees.astype("<i4").tobytes())


def _unit_rows(x: Features) -> Features:
    if isinstance(x, np.ndarray):
        return x / np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x)), np.float32(1e-12))[:, None]
    lengths = np.maximum(np.sqrt((x * x).sum(axis=1)), np.float32(1e-12))
    return sparse.csr_array((x.data / np.repeat(lengths, np.diff(x.indptr)), x.indices, x.indptr), x.shape)
