"""Every target that this machine can run, against the interpreter."""

from dataclasses import replace

import numpy as np
import pytest
from samples import design_from_space, random_dataset, random_design, random_graph, random_model
from scipy import sparse

import hwnas
from hwnas.core.builder import Builder
from hwnas.core.model import Model
from hwnas.core.opgraph import Op, OpGraph
from hwnas.core.primitives import Activation, AttendPairs, Combine, Input, Linear, RowNorm, ScaleRows, Select
from hwnas.deploy.targets import MEASURED_TARGETS, open_runner, parse_target
from hwnas.runtime.adjacency import Adjacency
from hwnas.runtime.bundle import Bundle
from hwnas.runtime.graph import GraphData

LEVELS = ("node", "graph", "link")
FORMS = ("dense", "sparse", "binary")
INTEGER = {"bits": (2, 4, 8), "activations": ("relu",)}
FEATURES = 40


@pytest.fixture(params=MEASURED_TARGETS)
def target(request):
    if reason := parse_target(request.param).unavailable():
        pytest.skip(reason)
    return request.param


def seeds(everyday, in_all):
    return [*range(everyday), *(pytest.param(s, marks=pytest.mark.slow) for s in range(everyday, in_all))]


def problem(seed):
    options = {"level": LEVELS[seed % 3], "form": FORMS[(seed + seed // 3) % 3], "features": FEATURES}
    return random_dataset(seed, weighted=seed % 2 == 1, **options), options


def case(seed, **design_options):
    data, options = problem(seed)
    return random_model(random_design(seed, data.task.level, **design_options), data, seed), options


def case_from_space(seed, **genes):
    data, options = problem(seed)
    return random_model(design_from_space(seed, data, **genes), data, seed), options


def with_density(model, density):
    ops = [replace(op, primitive=Input("x", density)) if op.name == "x" else op for op in model.graph.ops]
    return replace(model, graph=replace(model.graph, ops=tuple(ops)))


def star(graph):
    """Every edge ends at node 0, and all nodes are in one graph."""
    edge_index = graph.edge_index * np.array([[1], [0]], np.int32)
    whole = None if graph.graph_ptr is None else np.array([0, graph.nodes], np.int32)
    return replace(graph, edge_index=edge_index, graph_ptr=whole)


def awkward_graphs(**options):
    usual = random_graph(1, nodes=300, edges=1500, weighted=True, **options)
    other_format = sparse.csr_array(usual.x) if isinstance(usual.x, np.ndarray) else usual.x.toarray()
    return {
        "usual": usual,
        "other format": replace(usual, x=other_format),
        "no edges": random_graph(2, nodes=9, edges=0, **options),
        "one node": random_graph(3, nodes=1, edges=0, **options),
        "many repeated edges": random_graph(4, nodes=6, edges=3000, **options),
        "one hub": star(random_graph(5, nodes=700, edges=2000, **options)),
        "features times 100": replace(usual, x=usual.x * np.float32(100)),
    }


def outputs(runner, graph):
    result = np.asarray(runner(runner.prepare(graph)))
    assert result.dtype == np.float32
    return result


def assert_close(found, expected, name=""):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), err_msg=name)


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_float_models_match(target, seed):
    model, options = case(seed, bits=(None,))
    runner = hwnas.compile(model, target, threads=1 + seed % 2)
    for name, graph in awkward_graphs(**options).items():
        assert_close(outputs(runner, graph), model(graph), name)


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_integer_models_match_bit_for_bit(target, seed):
    model, options = case(seed, **INTEGER)
    runner = hwnas.compile(model, target, threads=1 + seed % 2)
    for name, graph in awkward_graphs(**options).items():
        np.testing.assert_array_equal(outputs(runner, graph), model(graph), err_msg=name)


def test_a_float_layer_on_sparse_features_takes_a_quantized_skip(target):
    data = random_dataset(form="binary", features=FEATURES)
    model = random_model(hwnas.preset("mlp", layers=1, skip=True, activation_bits=4), data)
    assert_close(outputs(hwnas.compile(model, target), data.graph), model(data.graph))


@pytest.mark.parametrize("seed", seeds(1, 9))
@pytest.mark.parametrize("draw", [case, case_from_space])
def test_models_of_mixed_precision_predict_alike(target, draw, seed):
    model, options = draw(seed)
    graph = random_graph(seed, nodes=3000, edges=9000, **options)
    found, expected = outputs(hwnas.compile(model, target), graph), model(graph)
    # Float sums in another order can round a value to the next code.
    near = np.abs(found - expected).max(axis=1) <= 1e-3 * np.abs(expected).max()
    assert near.mean() >= 0.98
    assert (found.argmax(axis=1) == expected.argmax(axis=1)).mean() >= 0.995


@pytest.mark.parametrize("seed", seeds(3, 15))
def test_float_designs_from_the_whole_space_match(target, seed):
    model, options = case_from_space(seed, weight_bits=None, activation_bits=None, message_bits=None)
    runner = hwnas.compile(model, target, threads=1 + seed % 2)
    for name, graph in awkward_graphs(**options).items():
        assert_close(outputs(runner, graph), model(graph), f"{name}: {model.design.to_json()}")


@pytest.mark.parametrize("seed", seeds(2, 9))
def test_integer_designs_from_the_whole_space_match_bit_for_bit(target, seed):
    model, options = case_from_space(seed, in_integers=True)
    runner = hwnas.compile(model, target, threads=1 + seed % 2)
    for name, graph in awkward_graphs(**options).items():
        np.testing.assert_array_equal(
            outputs(runner, graph), model(graph), f"{name}: {model.design.to_json()}"
        )


@pytest.mark.parametrize(
    ("density", "width", "scaled"), [(0.01, 40, 1), (None, 40, 1), (0.01, 8, 1), (0.01, 8, 100)]
)
@pytest.mark.parametrize("bits", [None, 8])
def test_a_model_of_sparse_or_unknown_features_reads_any(target, bits, density, width, scaled):
    data = random_dataset(form="sparse", features=700)
    data = replace(data, graph=replace(data.graph, x=data.graph.x * np.float32(scaled)))
    design = hwnas.preset("sage", width=width, weight_bits=bits, activation_bits=bits)
    model = with_density(random_model(design, data), density)
    runner = hwnas.compile(model, target)
    rng = np.random.default_rng(0)
    for share in (0.0, 0.01, 1.0):
        x = rng.uniform(1, 4, data.graph.x.shape) * (rng.random(data.graph.x.shape) < share)
        for features in (x, sparse.csr_array(x), (x > 0) * 3):
            graph = GraphData.of(features, data.graph.edge_index)
            (np.testing.assert_array_equal if bits else assert_close)(outputs(runner, graph), model(graph))


@pytest.mark.parametrize("kind", ["gin", "gat"])
def test_integer_sums_past_float32_stay_exact(target, kind):
    data = random_dataset(nodes=40, edges=60_000, weighted=True)
    data = replace(data, graph=replace(star(data.graph), x=np.abs(data.graph.x)))
    model = random_model(hwnas.preset(kind, width=16, weight_bits=8, activation_bits=8), data)
    np.testing.assert_array_equal(outputs(hwnas.compile(model, target), data.graph), model(data.graph))


def test_primitives_that_no_layer_rule_uses(target):
    data = random_dataset()
    build = Builder()
    x = build.input("x", data.graph.x.shape[1])
    ends = [build.aggregate(x, Adjacency(), reduce) for reduce in ("max", "min")]
    parts = [*ends, build.combine(ends, "max")]
    parts.append(build.aggregate(x, Adjacency(norm="sym", drop_loops=True)))
    parts += [build.row_norm(x, RowNorm(how)) for how in ("layer", "l2", "softmax", "log_softmax")]
    parts += [build.activate(x, Activation(name, 0.5)) for name in ("elu", "sigmoid", "gelu", "silu")]
    scores = [build.linear(x, 2, name) for name in ("source", "target")]
    parts += [build.attend(x, scores, Adjacency(), slope) for slope in (0.0, -0.5)]
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=(x.width, 2)).astype(np.float32) for name in ("source", "target")}
    model = Model(build.finish(build.combine(parts, "concat")), weights, data.task, data.encoding)
    assert_parts_match(target, model, parts)


def side_by_side(parts, weights, data):
    """A model whose output is each of the ops' results, all of the input's width."""
    x = Op("x", Input(), (), data.graph.x.shape[1], "node")
    shown = tuple(part.name for part in parts if part.width == x.width)
    joined = Op("joined", Combine("concat"), shown, len(shown) * x.width, "node")
    return Model(OpGraph((x, *parts, joined)), weights, data.task, data.encoding)


def assert_parts_match(target, model, parts, **options):
    runner = hwnas.compile(model, target)
    for name, graph in awkward_graphs(**options).items():
        found, expected = (np.hsplit(y, len(parts)) for y in (outputs(runner, graph), model(graph)))
        for part, pair in zip(parts, zip(found, expected, strict=True), strict=True):
            assert_close(*pair, f"{name}: {part.primitive} {part.activation}")


def test_attention_over_pairs(target):
    data, rng = random_dataset(features=24), np.random.default_rng(0)
    ends = [Op(end, Linear(), ("x",), 6, "node", weight=end) for end in ("left", "right")]
    weights = {end.name: rng.normal(size=(24, 6)).astype(np.float32) / 50 for end in ends}
    cases = [
        ("product", 1, Adjacency()),
        ("leaky_relu", 3, Adjacency(self_loops=True)),
        ("tanh", 2, Adjacency(drop_loops=True)),
    ]
    parts = []
    for score, heads, adjacency in cases:
        weights[score] = rng.normal(size=(heads, 6 // heads)).astype(np.float32)
        parts.append(
            Op(score, AttendPairs(adjacency, heads, score), ("x", "left", "right"), 24, "node", weight=score)
        )
    assert_parts_match(target, side_by_side([*ends, *parts], weights, data), parts, features=24)


@pytest.mark.parametrize("level", ["node", "graph"])
def test_selection_with_ties_and_scaled_rows(target, level):
    data = random_dataset(form="binary")
    # Counts of binary features tie often, and are exact in any order of summing.
    weights = {"first": np.ones((12, 1), np.float32), "second": np.float32(np.arange(12) % 3 - 1)[:, None]}
    columns = [Op(name, Linear(), ("x",), 1, "node", weight=name) for name in weights]
    columns.append(Op("kept", Select(0.6), ("first",), 1, "node"))
    columns.append(Op("kept_again", Select(0.5), ("second", "kept"), 1, "node"))
    factors = [("kept", 1), ("kept_again", 1), ("first", -1), ("first", -0.5)]
    parts = [Op(f"{name}{power}", ScaleRows(power), ("x", name), 12, "node") for name, power in factors]
    model = side_by_side([*columns, *parts], weights, data)
    assert_parts_match(target, model, parts, level=level, form="binary")


@pytest.mark.parametrize("bits", [1, 3, 5, 6, 7])
def test_weights_of_any_width_match_bit_for_bit(target, bits):
    data = random_dataset(form=FORMS[bits % 3], features=FEATURES)
    model = random_model(hwnas.preset("sage", width=16, weight_bits=max(bits, 2), activation_bits=8), data)
    ops = tuple(replace(op, weight_bits=op.weight_bits and bits) for op in model.graph.ops)
    model = replace(model, graph=OpGraph(ops))
    np.testing.assert_array_equal(outputs(hwnas.compile(model, target), data.graph), model(data.graph))


@pytest.mark.parametrize("kind", ["gcn", pytest.param("gat", marks=pytest.mark.slow)])
def test_a_hub_on_two_threads_gives_one_answer_a_thousand_times(target, kind):
    data = random_dataset(nodes=500, edges=4000)
    model, graph = random_model(hwnas.preset(kind, width=16), data), star(data.graph)
    runner = hwnas.compile(model, target, threads=2)
    inputs = runner.prepare(graph)
    first = np.array(runner(inputs))
    assert_close(first, model(graph))
    assert all(np.array_equal(runner(inputs), first) for _ in range(1000))


def test_a_bundle_runs_as_the_compiled_model_does(target, tmp_path):
    model, options = case(1, **INTEGER)
    graph = random_graph(7, **options)
    runner = open_runner(Bundle.open(hwnas.export(model, target, tmp_path / "bundle")))
    np.testing.assert_array_equal(outputs(runner, graph), model(graph))
    stages = runner.breakdown(runner.prepare(graph), 3)
    assert stages.keys() <= {stage.name for stage in model.stages} | {"other"}
    assert sum(stages.values()) > 0


def test_a_result_outlives_the_next_call(target):
    model, options = case(0, bits=(None,))
    runner = hwnas.compile(model, target)
    first, second = (random_graph(seed, **options) for seed in (1, 2))
    kept = runner(runner.prepare(first))
    runner(runner.prepare(second))
    assert_close(np.asarray(kept), model(first))


def test_a_graph_that_does_not_fit_is_refused(target):
    model, _ = case(0, bits=(None,))
    runner = hwnas.compile(model, target)
    with pytest.raises(hwnas.InputError, match="reads 40 node features, but the graph has 5"):
        runner.prepare(np.ones((3, 5)), [[0], [1]])
    with pytest.raises(hwnas.InputError, match="joins nodes 0 and 3"):
        runner.prepare(np.ones((3, FEATURES)), [[0], [3]])
