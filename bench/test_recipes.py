"""The published methods beside the default at an equal budget, and what a supernet's estimates are worth."""

import time
import tomllib
from contextlib import suppress

import numpy as np
import pytest
from scipy.stats import kendalltau

import hwnas
from hwnas.runs.attempts import TrainingJob, start
from hwnas.runs.request import RECIPES
from hwnas.runs.workers import Place
from hwnas.spaces.genome import Genome
from hwnas.spaces.space import make_space
from hwnas.training.start import usual_training
from hwnas.training.supernet import Supernet
from hwnas.training.trainer import DivergedError

pytestmark = pytest.mark.usefixtures("data_root")
CO_DESIGN = ("g-cos", "fgnas", "lpgnas", "algnn", "pasca")
SCORED, TRAINED_ALONE = 400, 40


@pytest.mark.parametrize(
    ("name", "target", "recipes"),
    [
        pytest.param("cora", "onnx", RECIPES, id="all"),
        *(pytest.param(name, "fpga:kv260", CO_DESIGN, id=name) for name in ("cora", "citeseer", "pubmed")),
    ],
)
def test_beside_the_default(benchmark, report, search, name, target, recipes):
    """Every method gets the same target and objective, in place of its own."""
    data, same = hwnas.load(name), {"targets": [target], "objectives": [f"{target}.latency_ms"]}
    runs = benchmark.pedantic(lambda: [search(data, 5, config=recipe, **same) for recipe in (None, *recipes)])
    for recipe, run in zip(("default", *recipes), hwnas.compare(runs)["runs"], strict=True):
        best, fastest = run["front"][0], run["front"][-1]
        scores = {
            "val": best["val"],
            "test": best["test"],
            "least_ms": fastest["costs"][target]["latency_ms"],
        }
        report(recipe=recipe, hypervolume=run["hypervolume"], models=run["models"], **scores)


def test_supernet_on_computers(benchmark, report):
    """G-CoS's space, up to width 64 and with mixed bits. The time alone is scaled up from the 40 designs."""
    data, generator = hwnas.load("computers"), np.random.default_rng(0)
    space = tomllib.loads(RECIPES["g-cos"].read_text())["space"] | dict(usual_training(data))
    space |= {"width": [8, 16, 32, 64], "weight_bits": [2, 4, 8], "activation_bits": [4, 8]}
    genome = Genome(make_space(space), data.task, edge_features=False)

    def draw():
        return genome.decode(genome.sample(generator))

    designs = list(dict.fromkeys(draw() for _ in range(2 * SCORED)))[:SCORED]

    def estimates():
        supernet = Supernet(data, "cpu", seed=0)
        supernet.train(draw)
        return [supernet.estimate(design) or 0 for design in designs]

    def alone(design, seed):
        with suppress(DivergedError):
            return TrainingJob(*start(design, data, seed))(Place(data)).model.val
        return 0

    started = time.process_time()
    estimated = benchmark.pedantic(estimates)[:TRAINED_ALONE]
    shared_s = time.process_time() - started
    first, second = ([alone(design, seed) for design in designs[:TRAINED_ALONE]] for seed in (0, 1))
    alone_s = (time.process_time() - started - shared_s) * SCORED / (2 * TRAINED_ALONE)
    taus = {"tau": kendalltau(estimated, first)[0], "tau_second_seed": kendalltau(estimated, second)[0]}
    report(supernet_s=shared_s, share=shared_s / alone_s, **taus, ceiling=kendalltau(first, second)[0])
    benchmark.extra_info["scores"] = estimated, first, second
