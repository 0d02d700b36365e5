"""Training and deploying on a real GPU, against the CPU and the interpreter."""

import numpy as np
import pytest
import torch
from samples import FLOATS, LEVELS, assert_agrees, design_from_space, drawn, random_dataset, random_model

import hwnas
from hwnas.deploy.targets import open_runner, parse_target
from hwnas.runtime.bundle import Bundle
from hwnas.training.inputs import feed_for
from hwnas.training.network import Network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SEEDS = range(18)


@pytest.fixture(params=["onnx:cuda", "tvm:cuda", "torch:cuda"])
def target(request):
    if reason := parse_target(request.param).unavailable():
        pytest.skip(reason)
    return request.param


@pytest.mark.parametrize("in_integers", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_bundles_of_the_widest_space_match(target, seed, in_integers, tmp_path):
    model, graph = drawn(seed, in_integers)
    runner = open_runner(Bundle.open(hwnas.export(model, target, tmp_path / "bundle")))
    for _ in range(2):  # the second pass reuses buffers and compiled programs
        assert_agrees(runner, model, graph)


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_match_the_cpus(seed):
    data = random_dataset(seed, level=LEVELS[seed % 3], form=("dense", "sparse")[seed % 2])
    model = random_model(design_from_space(seed, data, **FLOATS), data, seed)

    def gradient(device):
        network = Network(model, device)
        outputs = network(feed_for(model, data, device).validation[0], "evaluate")
        return network.gradient(outputs.square().mean()).cpu().numpy()

    expected = gradient(torch.device("cpu"))
    np.testing.assert_allclose(gradient(torch.device("cuda")), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("seed", SEEDS)
def test_designs_of_the_widest_space_train(seed):
    data = random_dataset(seed, level=LEVELS[seed % 3], form=("dense", "sparse")[seed % 2])
    design = design_from_space(seed, data, in_integers=seed % 4 < 2)
    model = hwnas.train(design, data, epochs=3, device="cuda")
    assert np.isfinite(model(data.graph)).all() and 0 <= model.val <= 1


@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "appnp"])
def test_presets_learn_digits(name, bits):
    design = hwnas.preset(name, width=32, weight_bits=bits, activation_bits=bits)
    assert hwnas.train(design, "digits", epochs=60, device="cuda").test > 0.85


def test_a_search_trains_and_measures_on_the_gpu(tmp_path):
    run = hwnas.search("digits", targets=["torch:cuda"], trials=4, device="cuda", out=tmp_path / "run")
    assert {record["status"] for record in run.records(all=True)} == {"ok"}
    assert run.pick("best").test > 0.85
