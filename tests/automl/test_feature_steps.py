"""Generators against NetworkX and PyG, and steps replayed by every runtime."""

import subprocess
import sys
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from samples import assert_agrees, random_dataset, random_graph, random_model
from torch_geometric.data import Data
from torch_geometric.transforms import LocalDegreeProfile

import hwnas
from hwnas.data import engineering
from hwnas.data.engineering import fit_steps, with_steps
from hwnas.runtime.engineering import FEATURE_STEPS, generators
from hwnas.runtime.engineering.generators import Structure
from hwnas.runtime.graph import GraphData

GRAPHS = [nx.gnp_random_graph(nodes, 0.3, seed=nodes) for nodes in (5, 9, 14, 20)] + [nx.cycle_graph(5)]
UNION = nx.disjoint_union_all(GRAPHS)
EDGES = np.array(UNION.to_directed().edges).T
OWNERS = np.repeat(range(len(GRAPHS)), list(map(len, GRAPHS)))
STRUCTURE = Structure(GraphData.of(np.ones((len(UNION), 1)), EDGES, batch=OWNERS))


def with_feature_steps(steps, **options):
    return hwnas.preset("gcn", width=8, **options).model_copy(update={"feature_steps": tuple(steps)})


def test_degree_profile_is_pygs():
    expected = LocalDegreeProfile()(Data(edge_index=torch.tensor(EDGES), num_nodes=len(UNION))).x
    np.testing.assert_allclose(np.expm1(generators.degree_profile(STRUCTURE)), expected, atol=5e-3)


def test_pagerank_is_networkxs():
    expected = [
        len(each) * rank for each in GRAPHS for rank in nx.pagerank(each, tol=1e-10, max_iter=500).values()
    ]
    np.testing.assert_allclose(np.exp(generators.pagerank(STRUCTURE)[:, 0]), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("column", "edges", "symmetries", "induced"),
    [
        (1, [(0, 1), (1, 2)], 1, True),
        (2, [(0, 1), (0, 2)], 2, True),
        (3, [(0, 1), (1, 2), (0, 2)], 2, True),
        (4, [(0, 1), (1, 2), (1, 3)], 2, False),
        (5, [(0, 1), (0, 2), (0, 3)], 6, False),
        (6, [(0, 1), (1, 2), (1, 3), (2, 3)], 2, False),
        (7, [(0, 1), (0, 2), (0, 3), (2, 3)], 2, False),
    ],
)
def test_graphlets_are_those_that_a_search_finds(column, edges, symmetries, induced):
    matcher = nx.isomorphism.GraphMatcher(UNION, nx.Graph(edges))
    found = matcher.subgraph_isomorphisms_iter() if induced else matcher.subgraph_monomorphisms_iter()
    counts = np.bincount([min(match, key=match.get) for match in found], minlength=len(UNION))
    np.testing.assert_allclose(
        np.expm1(generators.graphlets(STRUCTURE)[:, column]), counts / symmetries, atol=1e-9
    )


@pytest.mark.filterwarnings("ignore:invalid value")
def test_whole_graph_features_are_networkxs():
    firsts = STRUCTURE.bounds[:-1]
    found = zip(generators.statistics(STRUCTURE)[firsts], generators.netlsd(STRUCTURE)[firsts], strict=True)
    for graph, (numbers, trace) in zip(GRAPHS, found, strict=True):
        counts = [
            len(graph),
            graph.size(),
            nx.number_connected_components(graph),
            sum(nx.triangles(graph).values()) / 3,
        ]
        shares = (nx.density, nx.average_clustering, nx.transitivity, nx.degree_assortativity_coefficient)
        np.testing.assert_allclose(
            numbers, [*np.log1p(counts), *np.nan_to_num([f(graph) for f in shares])], atol=1e-7
        )
        heat = np.exp(-np.outer(generators.HEAT_TIMES, nx.normalized_laplacian_spectrum(graph)))
        np.testing.assert_allclose(trace, heat.mean(axis=1), atol=1e-9)


def test_selectors_keep_what_matters_and_read_training_labels_alone():
    data = random_dataset(nodes=600)
    data.graph.x[:, 2] = 1
    data.graph.x[:, 7] = data.labels
    assert fit_steps(data, ["constant"])[0].kept == (0, 1, *range(3, 12))
    labels = np.random.default_rng(0).permutation(data.labels)
    labels[data.split.train] = data.labels[data.split.train]
    (step,) = fit_steps(data, ["importance"])
    assert 7 in step.kept
    assert len(step.kept) < 11
    assert fit_steps(replace(data, labels=labels), ["importance"]) == (step,)


@pytest.mark.parametrize(
    ("level", "form", "target"),
    [
        ("node", "sparse", "onnx"),
        ("graph", "dense", "torch"),
        ("link", "dense", "onnx"),
        ("node", "sparse", "tvm"),
    ],
)
def test_runners_replay_the_steps_on_another_graph(level, form, target):
    options = {"level": level, "form": form, "features": 80}
    data = random_dataset(**options)
    steps = [name for name in FEATURE_STEPS if not engineering.obstacle(name, data)]
    model = random_model(with_feature_steps(steps), data)
    assert len(model.encoding.feature_steps) >= 7
    assert_agrees(hwnas.compile(model, target), model, random_graph(1, nodes=90, **options))


def test_only_steps_that_read_features_are_timed():
    data = random_dataset()
    for step, is_timed in (("normalise", True), ("pagerank", False)):
        runner = hwnas.compile(random_model(with_feature_steps([step]), data))
        assert ("feature steps" in runner.breakdown(runner.prepare(data.graph), 2)) == is_timed


def test_a_bundle_replays_them_without_hwnas(tmp_path):
    data = random_dataset(nodes=100)
    model = hwnas.train(with_feature_steps(["normalise", "graphlets", "spectral", "id"]), data, epochs=3)
    hwnas.export(model, out=tmp_path / "bundle")
    np.savez(tmp_path / "graph.npz", x=data.graph.x, edge_index=data.graph.edge_index)
    script = (
        "import sys, runpy; sys.modules['hwnas'] = None; runpy.run_path('predict.py', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", script, "../graph.npz"], cwd=tmp_path / "bundle", check=True)
    predicted = pd.read_csv(tmp_path / "bundle/predictions.csv")["prediction"]
    assert list(predicted) == [data.task.names[at] for at in model(data.graph).argmax(axis=1)]
    with pytest.raises(hwnas.InputError, match="belong to the one graph"):
        model(random_graph(1, nodes=100))


def test_training_sees_what_a_runner_does():
    data = random_dataset(level="graph", nodes=120)
    model = hwnas.train(with_feature_steps(["statistics"], weight_bits=8, activation_bits=8), data, epochs=2)
    assert with_steps(data, model.encoding.feature_steps).graph.x.shape[1] == 12 + 8
    assert hwnas.quantize(model, data).encoding == model.encoding


@pytest.mark.usefixtures("short_training")
def test_a_search_may_use_steps(tmp_path):
    data = random_dataset(nodes=100)
    run = hwnas.search(data, trials=3, feature_steps=["pagerank"], out=tmp_path / "run")
    assert [each["design"].get("feature_steps") for each in run.records(all=True)] == [
        None,
        ["pagerank"],
        None,
    ]
    for step, message in (("id", "--fixed-graph"), ("netlsd", "about graphs"), ("pagerang", "did you mean")):
        with pytest.raises(hwnas.InputError, match=message):
            hwnas.search(data, feature_steps=[step], out=tmp_path / "other")
