"""Seeded graphs, and models with random weights, for tests of every part."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from hwnas.core.design import Design, Layer
from hwnas.core.interpreter import dense, trace
from hwnas.core.opgraph import OpGraph
from hwnas.core.stages import freeze
from hwnas.data.dataset import Dataset, Split
from hwnas.runtime.encoding import Encoding
from hwnas.runtime.engineering import engineered
from hwnas.runtime.errors import UnsupportedError
from hwnas.runtime.graph import GraphData
from hwnas.runtime.task import Task
from hwnas.spaces.catalogue import RULES
from hwnas.spaces.genome import Genome
from hwnas.spaces.space import make_space
from hwnas.training.start import is_given, untrained

CLASSES = ("a", "b", "c")
LEVELS = ("graph", "node", "link")
FLOATS = {"weight_bits": (None,), "activation_bits": (None,)}
METRICS = {"classes": "accuracy", "multilabel": "roc_auc", "regression": "rmse"}


def random_graph(seed=0, *, nodes=60, edges=240, features=12, level="node", form="dense", weighted=False):
    """Directed, with repeated edges, loops and isolated nodes. `form` is dense, sparse or binary."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(nodes, features)).astype(np.float32)
    if form != "dense":
        x = sparse.csr_array((rng.random(x.shape) < 0.15) * (np.abs(x) if form == "sparse" else 1.0))
    edge_index = rng.integers(max(1, nodes - 3), size=(2, edges))
    batch = edge_attr = None
    if level == "graph":
        batch = np.arange(nodes) // 6
        edge_index[1] = np.minimum(edge_index[0] // 6 * 6 + edge_index[1] % 6, nodes - 1)
        edge_attr = rng.normal(size=(edges, 3))
    pairs = rng.integers(nodes, size=(2, 50)) if level == "link" else None
    weight = rng.uniform(0.2, 3, edges) if weighted else None
    return GraphData.of(x, edge_index, weight, edge_attr, batch, pairs)


def random_dataset(seed=0, *, level="node", kind="classes", **graph_options):
    graph = random_graph(seed, level=level, **graph_options)
    rng = np.random.default_rng(seed)
    kind, names = ("multilabel", ("link",)) if level == "link" else (kind, CLASSES)
    items = {"node": graph.nodes, "graph": graph.graphs, "link": 50}[level]
    values = rng.normal(size=(items, len(names))).astype(np.float32)
    labels = {"classes": values.argmax(1), "multilabel": (values > 0) * np.float32(1), "regression": values}
    split = Split(*(np.sort(part) for part in np.array_split(rng.permutation(items), 3)))
    encoding = Encoding(features=graph.x.shape[1], edge_features=3 if level == "graph" else 0)
    return Dataset("random", graph, Task(level, kind, METRICS[kind], names), labels[kind], split, encoding)


def learnable_dataset(seed=0, *, nodes=300, noise=1.5):
    """Three classes of nodes that mostly link to their own, with features that hint at the class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(nodes) % 3
    source, target = rng.integers(nodes - 3, size=(2, 4 * nodes))
    target += (rng.random(len(source)) < 0.8) * (source % 3 - target % 3)
    x = np.eye(3, 8)[labels] + noise * rng.normal(size=(nodes, 8))
    graph = GraphData.of(x, np.hstack([[source, target], [target, source]]))
    split = Split(*(np.sort(part) for part in np.array_split(rng.permutation(nodes), 3)))
    return Dataset("planted", graph, Task("node", "classes", "accuracy", CLASSES), labels, split, Encoding(8))


KINDS = ("gcn", "sage", "gin", "gine", "gat", "linear", "ppr")


def random_design(
    seed,
    level="node",
    *,
    bits=(2, 4, 8, None),
    activations=("relu", "elu", "leaky_relu", "tanh"),
    kinds=KINDS,
):
    """With bits=(2, 4, 8) and activations=("relu",), all between input and output runs in integers."""
    rng = np.random.default_rng(seed)

    def pick(values):
        return values[rng.integers(len(values))]

    kinds = [kind for kind in kinds if level == "graph" or not RULES[kind].reads_edge_features]
    layers = []
    for index in range(rng.integers(1, 4)):
        kind = pick([kind for kind in kinds if index or not RULES[kind].keeps_width])
        layer = Layer(
            kind=kind,
            width=pick((8, 12, 16, 40)),
            activation=pick(activations),
            skip=pick((False, True)),
            norm=pick((None, None, "batch")),
            weight_bits=pick(bits),
            activation_bits=pick(bits),
            options={name: pick(values) for name, values in RULES[kind].options.items()},
        )
        layers.append(layer)
    return Design(layers=tuple(layers), readout=pick(("sum", "mean", "max", "attention")))


def design_from_space(seed, data, *, in_integers=False, **genes):
    """A draw from the widest space, at small sizes: any layer, connection, norm and bits."""
    space = make_space({"base": "all", "depth": (1, 2, 3, 4), "width": (8, 12, 16, 40), **genes})
    genome = Genome(
        space.in_integers() if in_integers else space,
        data.task,
        edge_features=data.graph.edge_attr is not None,
    )
    generator = np.random.default_rng(seed)
    while True:
        design = genome.decode(genome.sample(generator))
        with suppress(UnsupportedError):
            return untrained(design, data).design


def random_model(design, data, seed=0):
    """Random weights, biases and norms, with steps that suit the data. It needs no training."""
    model = untrained(design, data, seed)
    rng = np.random.default_rng(seed)
    weights = dict(model.weights)
    for name, value in model.weights.items():
        if value.ndim == 1 and not name.endswith(".step") and not is_given(name):
            weights[name] = (value + rng.uniform(-0.3, 0.3, value.shape)).astype(np.float32)
    unrounded = OpGraph(tuple(replace(op, grid=None) for op in model.graph.ops))
    graph = engineered(data.graph, model.encoding)
    values = trace(freeze(unrounded, weights), graph)
    for op in model.graph.ops:
        if f"{op.name}.step" in weights and op.name in values:
            clip = np.quantile(np.abs(dense(values[op.name])), 1 if op.grid.codes.bits >= 8 else 0.95)
            weights[f"{op.name}.step"] = np.float32([max(clip, 1e-3) / op.grid.codes.high])
    return replace(model, weights=weights)


def drawn(seed, in_integers):
    """A model from the widest space, and a graph other than the one that it was made for."""
    options = {
        "level": LEVELS[seed % 3],
        "form": ("dense", "sparse")[seed % 2],
        "features": 40,
        "weighted": True,
    }
    data = random_dataset(seed, **options)
    design = design_from_space(seed, data, in_integers=in_integers, **({} if in_integers else FLOATS))
    return random_model(design, data, seed), random_graph(seed + 1, nodes=200, edges=900, **options)


def assert_agrees(runner, model, graph):
    expected = model(graph)
    tolerance = 0 if model.activation_bits <= 8 else 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(runner(runner.prepare(graph)), expected, rtol=0, atol=tolerance)
