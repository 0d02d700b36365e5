"""Fitting feature steps to a dataset. Only `importance` reads labels, and only the training items'."""

import base64
import itertools
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from hwnas.data.dataset import Dataset
from hwnas.data.variants import variant
from hwnas.runtime import engineering
from hwnas.runtime.adjacency import Adjacency
from hwnas.runtime.encoding import FeatureStep
from hwnas.runtime.engineering import SELECTORS, TIED_TO_ONE_GRAPH, generators, in_order
from hwnas.runtime.engineering.generators import Structure
from hwnas.runtime.errors import InputError, UnsupportedError
from hwnas.runtime.graph import Features, GraphData
from hwnas.runtime.task import Task

MOST_EDGES, MOST_TRIANGLE_WORK, MOST_SPECTRUM_WORK = 20_000_000, 150_000_000, 1e11
MOST_TIED_NODES = 250_000
MOST_DEGREES, EIGENVECTORS, COMPOSITION_DEPTH = 64, 16, 2
ALIKE_ABOVE = 0.95  # the correlation at which a composed feature adds nothing
KEPT_IMPORTANCE, MOST_BOOSTED_ITEMS, MOST_BOOSTED_TREES = 0.99, 4000, 400
_LEVELS = {
    "importance": ("node", "graph"),
    **dict.fromkeys(("netlsd", "statistics"), ("graph",)),
    **dict.fromkeys(TIED_TO_ONE_GRAPH, ("node",)),
}

_structures: WeakKeyDictionary[GraphData, Structure] = WeakKeyDictionary()
_fitted: WeakKeyDictionary[Dataset, dict[tuple[str, ...], FeatureStep]] = WeakKeyDictionary()


def suits(name: str, task: Task) -> bool:
    return task.level in _LEVELS.get(name, (task.level,))


def obstacle(name: str, data: Dataset) -> str | None:
    """Why a step cannot be used on the data, found out before any of its work."""
    graph = data.graph
    if not suits(name, data.task):
        return f"it is only for predictions about {' or '.join(f'{level}s' for level in _LEVELS[name])}"
    if name in TIED_TO_ONE_GRAPH and not EIGENVECTORS * 5 < graph.nodes <= MOST_TIED_NODES:
        return f"it takes from {EIGENVECTORS * 5 + 1} to {MOST_TIED_NODES:,} nodes, not {graph.nodes:,}"
    if graph.edges > MOST_EDGES:
        return f"feature steps take up to {MOST_EDGES:,} edges, not {graph.edges:,}"
    if name in ("graphlets", "deepgl", "statistics"):
        upward = _structure(graph).upward
        leaving = np.diff(upward.indptr).astype(np.float64)
        if (work := max(leaving @ leaving, leaving @ upward.sum(axis=0))) > MOST_TRIANGLE_WORK:
            return (
                f"counting triangles would take {work:,.0f} products, and the limit is {MOST_TRIANGLE_WORK:,}"
            )
    if name == "netlsd":
        sizes = _structure(graph).sizes.astype(np.float64)
        if sizes.max() > generators.MOST_NODES_FOR_A_SPECTRUM or (sizes**3 + 1e6).sum() > MOST_SPECTRUM_WORK:
            return (
                f"the spectra of {len(sizes):,} graphs of up to {sizes.max():,.0f} nodes would take too long"
            )
    return None


def fit_steps(data: Dataset, names: Collection[str]) -> tuple[FeatureStep, ...]:
    fitted, steps = _fitted.setdefault(data, {}), list[FeatureStep]()
    for name in in_order(names):
        # Only a selector depends on the steps before it.
        key = (*(step.name for step in steps if name in SELECTORS), name)
        if key not in fitted:
            if reason := obstacle(name, data):
                raise UnsupportedError(f"the feature step {name} cannot be used: {reason}")
            fitted[key] = _fit(name, with_steps(data, tuple(steps)) if name in SELECTORS else data)
        steps.append(fitted[key])
    return tuple(steps)


def with_steps(data: Dataset, steps: tuple[FeatureStep, ...]) -> Dataset:
    """The dataset as the first layer of a model with these steps reads it."""
    if steps == data.encoding.feature_steps:
        return data

    def make() -> Dataset:
        generating = [step for step in steps if not engineering.reads_features([step])]
        blocks = [engineering.columns(step, _structure(data.graph)) for step in generating]
        graph = engineering.joined(data.graph, steps, blocks)
        return replace(data, graph=graph, encoding=replace(data.encoding, feature_steps=steps))

    return variant(data, steps, make)


def check_steps(names: Sequence[str], data: Dataset, *, fixed_graph: bool) -> tuple[str, ...]:
    """The steps that the user named, in order; or an error that says why one cannot be used."""
    for name in in_order(names):
        if name in TIED_TO_ONE_GRAPH and not fixed_graph:
            raise InputError(
                f"the feature step {name} ties a model to this one graph; give --fixed-graph if that is fine"
            )
        if reason := obstacle(name, data):
            raise InputError(f"the feature step {name} cannot be used: {reason}")
    return in_order(names)


def has_constant_columns(data: Dataset) -> bool:
    """Whether it has enough of them to matter."""
    return bool(len(_varying(data.graph.x)) < 0.95 * data.graph.x.shape[1])


def _structure(graph: GraphData) -> Structure:
    if graph not in _structures:
        _structures[graph] = Structure(graph)
    return _structures[graph]


def _fit(name: str, data: Dataset) -> FeatureStep:
    if name == "normalise":
        return FeatureStep(name)
    if name in SELECTORS:
        kept = _varying(data.graph.x) if name == "constant" else _important(data)
        return FeatureStep(name, kept=tuple(kept.tolist()) or (0,))
    structure = _structure(data.graph)
    if name == "degree":
        return FeatureStep(name, width=min(int(structure.degrees.max()) + 1, MOST_DEGREES))
    if name in TIED_TO_ONE_GRAPH:
        table = _eigenvectors(structure).astype("<f2").tobytes() if name == "spectral" else b""
        return FeatureStep(
            name, graph=engineering.signature(structure), table=base64.b64encode(table).decode()
        )
    paths = _distinct_paths(structure) if name == "deepgl" else ()
    raw = generators.composed(structure, paths) if paths else structure.generated(name)
    spread = np.where(raw.std(axis=0) > 1e-6, raw.std(axis=0), 1)
    return FeatureStep(
        name, shift=tuple(raw.mean(axis=0).tolist()), scale=tuple(spread.tolist()), paths=paths
    )


def _eigenvectors(structure: Structure) -> np.ndarray:
    """The leading ones of the adjacency, with degrees raised by their mean (Qin and Rohe, 2013).

    Without that, each small component would take one for itself.
    """
    from scipy.sparse.linalg import lobpcg

    root = sparse.diags_array((structure.degrees + structure.degrees.mean() + 1e-9) ** -0.5)
    start = np.random.default_rng(0).standard_normal((structure.nodes, EIGENVECTORS))
    with warnings.catch_warnings(action="ignore"):  # rough vectors serve as well
        vectors = lobpcg(root @ structure.matrix @ root, start, tol=1e-4, maxiter=60)[1]
    return vectors / np.maximum(np.sqrt(np.mean(vectors**2, axis=1, keepdims=True)), 1e-4 * vectors.std())


def _distinct_paths(structure: Structure) -> tuple[str, ...]:
    """Each round composes the last one's features, and keeps those unlike all others (Rossi et al., 2018)."""

    @cache
    def unit(path: str) -> np.ndarray:
        column = generators.composed(structure, [path])[:, 0]
        return (column - column.mean()) / max(column.std() * np.sqrt(len(column)), 1e-9)

    kept: list[str] = []
    offered = list(generators.COMPOSITION_BASES)
    for _ in range(COMPOSITION_DEPTH + 1):
        earlier = len(kept)
        for path in offered:
            if unit(path).any() and all(abs(unit(path) @ unit(other)) < ALIKE_ABOVE for other in kept):
                kept.append(path)
        offered = list(map(" ".join, itertools.product(kept[earlier:], generators.NEIGHBOUR_OPERATORS)))
    return tuple(kept) or generators.COMPOSITION_BASES[:1]


def _varying(x: Features) -> np.ndarray:
    spans = x.max(axis=0) - x.min(axis=0)
    return np.flatnonzero(spans if isinstance(spans, np.ndarray) else spans.toarray())


def _important(data: Dataset) -> np.ndarray:
    """The fewest columns that hold nearly all of the importance in boosted trees, one set for each output."""
    from sklearn.ensemble import GradientBoostingRegressor

    items = np.sort(np.random.default_rng(0).permutation(data.split.train)[:MOST_BOOSTED_ITEMS])
    x = data.graph.x
    if data.task.level == "graph":
        x = Adjacency("graphs", "mean").matrix(data.graph).to_scipy() @ x
    x, importance = x[items], np.zeros(x.shape[1])
    if not isinstance(x, np.ndarray):
        x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    rounds = int(np.clip(MOST_BOOSTED_TREES // data.task.outputs, 5, 60))
    for target in data.targets(items).T[:MOST_BOOSTED_TREES]:
        if len(labelled := np.flatnonzero(~np.isnan(target))) > 1:
            trees = GradientBoostingRegressor(n_estimators=rounds, max_features="sqrt", random_state=0)
            importance += trees.fit(x[labelled], target[labelled]).feature_importances_
    order = np.argsort(-importance, kind="stable")
    return np.sort(
        order[: np.searchsorted(importance[order].cumsum(), KEPT_IMPORTANCE * importance.sum()) + 1]
    )
