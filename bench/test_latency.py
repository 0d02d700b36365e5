"""How far a search's latencies can be trusted, measured or predicted, and what measuring costs.

HWNAS_BENCH_DEVICE names a device file of this machine. Without it the predictor is calibrated first.
"""

import os
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hwnas
from hwnas.deploy.calibration import calibrate, random_model
from hwnas.deploy.contracts import Cost, Goals
from hwnas.deploy.measured import like_trained
from hwnas.deploy.prediction import read_device
from hwnas.deploy.targets import cost_model, open_runner, typical_batch
from hwnas.runtime.bundle import Bundle
from hwnas.runtime.errors import UnsupportedError
from hwnas.spaces.space import Space
from hwnas.training.start import untrained
from hwnas_latency.predictor import accuracy

pytestmark = pytest.mark.usefixtures("data_root")

UNSEEN_DESIGNS = 60
SECONDS_EACH = {"cora": 0.4, "nci1": 0.15}


def unseen_models(data, count):
    """The reference, a two-layer GCN, and then uniform draws from the default space."""
    generator = np.random.default_rng(1000)
    models = [like_trained(untrained(hwnas.preset("gcn"), data))]
    while len(models) <= count:
        try:
            models.append(random_model(Space(), data, generator))
        except UnsupportedError:
            continue
    return models


def plain_ms(calls, rounds=40):
    """Interleaved medians by the clock alone, so that the harness does not check itself."""
    times = np.empty((rounds, len(calls), 3))
    for turn, at, repeat in np.ndindex(times.shape):
        started = time.perf_counter()
        calls[at]()
        times[turn, at, repeat] = time.perf_counter() - started
    return 1000 * np.median(times[:, :, -1], axis=0)


def test_a_front_measured_again_from_its_bundles(benchmark, report, tmp_path):
    data = hwnas.load("cora")
    run = hwnas.search(data, budget="30s", out=tmp_path / "run")
    records = sorted(run.records(), key=lambda record: record["costs"]["onnx"]["latency_ms"])
    bundles = [hwnas.export(run.pick(record["id"]), out=tmp_path / record["id"]) for record in records]
    runners = [open_runner(Bundle.open(folder)) for folder in bundles]
    again = benchmark.pedantic(
        plain_ms, ([partial(runner, runner.prepare(data.graph)) for runner in runners],)
    )
    first, reference = (
        np.array([record["costs"]["onnx"]["latency_ms"] for record in records]),
        len(records) // 2,
    )
    errors = np.abs((again / again[reference]) / (first / first[reference]) - 1)
    report(
        points=len(records),
        worst_error=errors.max(),
        median_error=np.median(errors),
        worst_unscaled_error=np.abs(again / first - 1).max(),
    )


def test_the_cost_of_measuring_a_trial(benchmark, report):
    """Sending, building, preparing and timing, in milliseconds."""
    data = hwnas.load("cora")
    first, *models = unseen_models(data, 30)
    presets = [
        like_trained(untrained(hwnas.preset(name, width=32), data))
        for name in ("gcn", "sage", "gin", "gat", "appnp")
    ]

    def median_ms(models):
        times = [time.perf_counter()]
        for model in models:
            costs.costs(model, Goals())
            times.append(time.perf_counter())
        return 1000 * np.median(np.diff(times))

    with closing(cost_model("onnx", data.graph)) as costs:
        costs.costs(first, Goals())
        report(presets_ms=median_ms(presets), random_designs_ms=benchmark.pedantic(median_ms, (models,)))


@pytest.fixture(scope="module")
def device_file(tmp_path_factory):
    path = Path(os.environ.get("HWNAS_BENCH_DEVICE") or tmp_path_factory.mktemp("device") / "device.json")
    if not path.exists():
        calibrate("onnx", 240).write(path)
    return path


@pytest.mark.parametrize("name", SECONDS_EACH)
def test_the_predictor_on_unseen_designs(benchmark, report, device_file, name):
    data = hwnas.load(name)
    graph, models = typical_batch(data.graph), unseen_models(data, UNSEEN_DESIGNS)

    def ratios(costs):
        latencies = np.array([cost.figures["latency_ms"] for cost in costs])
        return latencies[1:] / latencies[0]

    def measured():
        with closing(cost_model(read_device(device_file).target, graph)) as costs:
            return ratios(
                costs.confirm([(model, Cost({})) for model in models], SECONDS_EACH[name] * len(models))
            )

    predictor = cost_model(str(device_file), graph)
    predicted = ratios([predictor.costs(model, Goals())[0] for model in models])
    first, second = benchmark.pedantic(measured), measured()
    report(of="predictions", **accuracy(predicted, first))
    report(of="second measurements", **accuracy(second, first))
