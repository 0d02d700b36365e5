"""The ways for large graphs, on small ones, against the full-batch results."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import drawn, learnable_dataset, random_dataset, random_graph, random_model

import hwnas
from hwnas.data.variants import subgraph
from hwnas.runtime import incoming
from hwnas.runtime.adjacency import Adjacency
from hwnas.training import planning, sampling
from hwnas.training.inputs import feed_for
from hwnas.training.metrics import evaluate
from hwnas.training.network import Network
from hwnas.training.start import untrained
from hwnas.training.trainer import Schedule, fit
from hwnas_kernels import sample_neighbours

CPU, DATA = torch.device("cpu"), learnable_dataset(nodes=900)


def take_in_blocks(monkeypatch):
    for name, value in {"IN_BLOCKS_ABOVE": 0, "BLOCK_EDGES": 150, "BLOCK_ROWS": 64}.items():
        monkeypatch.setattr(incoming, name, value)


@pytest.mark.parametrize("seed", range(24))
def test_inference_in_blocks_equals_the_full_batch(seed, monkeypatch):
    model, graph = drawn(seed, in_integers=seed % 4 < 2)
    whole = model(graph)
    take_in_blocks(monkeypatch)
    assert len(incoming.incoming_of(graph).blocks()) > 4
    tolerance = 0 if model.activation_bits <= 8 else 1e-5 * np.abs(whole).max()
    np.testing.assert_allclose(model(graph), whole, rtol=0, atol=tolerance)


@pytest.mark.parametrize("norm", ["none", "mean", "sym", "sym_out"])
@pytest.mark.parametrize("loops", [{}, {"self_loops": True}, {"identity": 2.0, "drop_loops": True}])
def test_a_matrix_made_in_blocks_is_the_same(norm, loops, monkeypatch):
    graph, adjacency = random_graph(nodes=200, edges=900, weighted=True), Adjacency(norm=norm, **loops)
    whole = adjacency.matrix(graph)
    take_in_blocks(monkeypatch)
    for name in ("indptr", "indices", "values"):
        np.testing.assert_allclose(getattr(adjacency.matrix(graph), name), getattr(whole, name), rtol=1e-6)


def test_a_sample_holds_true_edges_each_as_often_as_the_next():
    matrix, seeds = Adjacency().matrix(random_graph(edges=900)), np.array([7, 3], np.int32)
    samples = [sample_neighbours(matrix.indptr, matrix.indices, seeds, [4, 2], seed) for seed in range(2000)]
    nodes, within, sources, targets, entries = samples[0]
    assert list(nodes[:2]) == [7, 3]
    assert len(set(nodes)) == len(nodes) == within[-1]
    assert len(set(entries)) == len(entries)
    np.testing.assert_array_equal(nodes[sources], matrix.indices[entries])
    np.testing.assert_array_equal(nodes[targets], matrix.spread(np.arange(60))[entries])
    np.testing.assert_array_equal(np.bincount(targets), [4, 4] + [2] * (within[1] - 2))
    counts = np.bincount(np.concatenate([each.entries[:4] for each in samples]))[matrix.indptr[7] :]
    np.testing.assert_allclose(counts / 2000, 4 / matrix.degrees[7], atol=0.04)


@pytest.mark.parametrize(
    ("indptr", "indices", "seeds", "fanout"),
    [
        ([0, 1], [5], [0], 1),
        ([0, 9], [0], [0], 1),
        ([0, 1], [0], [1], 1),
        ([0, 1], [0], [0, 0], 1),
        ([0, 1], [0], [0], 0),
    ],
)
def test_the_sampler_refuses_damaged_arrays(indptr, indices, seeds, fanout):
    with pytest.raises(ValueError, match="must"):
        sample_neighbours(*(np.array(each, np.int32) for each in (indptr, indices, seeds)), [fanout])


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "gin"])
def test_a_sample_of_all_neighbours_gives_the_full_batch_result(name, monkeypatch):
    monkeypatch.setattr(sampling, "FANOUTS", {2: (100, 100)})
    data = random_dataset(nodes=400, edges=1200, weighted=True)
    model = random_model(hwnas.preset(name, width=8), data)
    with torch.no_grad():
        found = Network(model, CPU)(feed_for(model, data, CPU, 2).validation[0], "evaluate")
    np.testing.assert_allclose(found, model(data.graph)[data.split.val], rtol=1e-4, atol=1e-4)


def test_sampled_sums_are_unbiased(monkeypatch):
    monkeypatch.setattr(sampling, "FANOUTS", {1: (2,)})
    data = random_dataset(nodes=30, edges=240)
    model, generator = random_model(hwnas.preset("gcn", layers=1), data), np.random.default_rng(0)
    feed, network = feed_for(model, data, CPU, 1), Network(model, CPU)
    batches = (replace(feed.validation[0], view=feed._view(data.split.val, generator)) for _ in range(500))
    with torch.no_grad():
        mean = np.mean([network(batch, "evaluate").numpy() for batch in batches], axis=0)
    np.testing.assert_allclose(mean, model(data.graph)[data.split.val], atol=0.12)


def test_the_validation_sample_has_even_the_rarest_class(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_VALIDATED", 5)
    labels = np.zeros(900, np.int64)
    labels[DATA.split.val[7]] = 2
    data = replace(DATA, labels=labels)
    assert DATA.split.val[7] in feed_for(untrained(hwnas.preset("gcn"), data), data, CPU, 2).validated


def decoupled(aggregator):
    layers = hwnas.Layer(
        kind="hops", width=16, activation="relu", norm="batch", options={"aggregator": aggregator}
    )
    return hwnas.Design(layers=(layers, hwnas.Layer(kind="linear")))


@pytest.mark.parametrize(
    ("design", "way"),
    [
        *((decoupled(aggregator), "propagated") for aggregator in ("mean", "last", "weighted", "concat")),
        (decoupled("max"), "sampled"),
        (hwnas.preset("sage", width=16, weight_bits=8, activation_bits=8), "sampled"),
    ],
)
def test_without_room_it_learns_another_way_and_its_score_is_exact(design, way):
    data = replace(DATA, graph=replace(DATA.graph, x=50 * DATA.graph.x + 9))
    model = untrained(design, data)
    assert (planning.plan(model, data, 1e9).way, planning.plan(model, data, 1e3).way) == ("full batch", way)
    trained = fit(model, data, model.design.training, Schedule(40, way=way), 0, "cpu")
    assert trained.val == evaluate(trained, data).val > 0.48


def test_a_subgraph_has_the_edges_among_its_nodes_and_no_test_node():
    numbered = replace(DATA, graph=replace(DATA.graph, x=np.arange(900, dtype=np.float32)[:, None]))
    small = subgraph(numbered, 200, 0)
    nodes = small.graph.x[:, 0].astype(int)
    expected = DATA.graph.edge_index[:, np.isin(DATA.graph.edge_index, nodes).all(axis=0)]
    assert sorted(nodes[small.graph.edge_index].T.tolist()) == sorted(expected.T.tolist())
    assert set(nodes[small.split.train]) <= set(DATA.split.train)
    assert set(nodes[small.split.val]) <= set(DATA.split.val)
    assert 200 <= len(nodes) < 300


@pytest.mark.usefixtures("short_training")
def test_the_subgraph_estimator_reports_scores_on_the_whole_graph(tmp_path, monkeypatch):
    monkeypatch.setattr("hwnas.runs.attempts.SUBGRAPH_NODES", (200, 200))
    run = hwnas.search(
        DATA, targets=[], objectives="size_bytes", estimator="subgraph", trials=7, out=tmp_path
    )
    records = run.records(all=True)
    assert {record["training"]["given_up"] for record in records} == {False, True}
    assert all(evaluate(run.pick(record["id"]), DATA).val == record["val"] for record in records)


def test_a_large_graph_gets_its_own_ways_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "LARGE_NODES", 500)
    monkeypatch.setattr("hwnas.deploy.station._MOST_COPIED_VALUES", 0)
    take_in_blocks(monkeypatch)
    seen = []
    run = hwnas.search(DATA, targets=["torch"], trials=2, out=tmp_path, progress=seen.append)
    assert [record["training"]["way"] for record in run.records(all=True)] == ["propagated", "sampled"]
    assert "neighbour sampling" in seen[0].notes[-1]
    assert run.records()[0]["test"] > 0.65


@pytest.mark.usefixtures("short_training")
def test_a_candidate_past_the_cap_is_infeasible_before_it_starts(tmp_path):
    options = {"targets": [], "objectives": "size_bytes", "space": {"width": [8, 2048]}, "trials": 1}
    huge, small = (hwnas.preset("gcn", width=width, layers=3) for width in (2048, 8))
    run = hwnas.search(DATA, memory="0.95GB", start_from=[huge, small], out=tmp_path / "a", **options)
    first, second = run.records(all=True)
    assert (first["status"], first["trained"], second["status"]) == ("infeasible", False, "ok")
    assert "the cap of 0.95 GB" in first["reason"]
    for memory, message in (("100MB", "the data and the libraries alone"), ("8", "with its unit")):
        with pytest.raises(hwnas.InputError, match=message):
            hwnas.search(DATA, memory=memory, out=tmp_path / "b", **options)
