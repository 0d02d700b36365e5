"""How accurate `fit` is, what each stage adds, and what the feature steps cost."""

import statistics
import sys
from dataclasses import replace

import numpy as np
import pytest
from measuring import measured

import hwnas
from hwnas.automl.options import STAGES
from hwnas.core.records import error
from hwnas.runtime.engineering import FEATURE_STEPS
from hwnas.training.metrics import evaluate

pytestmark = pytest.mark.usefixtures("data_root")


def once(benchmark, function):
    return benchmark.pedantic(function, rounds=1)


def about(run):
    best = run.records()[0]
    ensemble = best["design"].get("ensemble", {})
    steps = "+".join(best["design"].get("feature_steps", ())) or "no steps"
    return (
        f"{best['val']:.3f}/{best['test']:.3f},{len(run.records(all=True))},{ensemble.get('method')},{steps}"
    )


def by_stage(runs):
    """The mean test score of the model that was best on validation when each stage ended."""

    def tests(run):
        singles, stages = run.records(all=True), ["baseline", *STAGES[:-1]]
        for count in range(1, len(stages) + 1):
            known = (each for each in singles if each["stage"] in stages[:count] and each["status"] == "ok")
            yield evaluate(run.pick(min(known, key=error)["id"]), run.data).test
        yield run.records()[0]["test"]

    return np.mean([list(tests(run)) for run in runs], axis=0).round(4).tolist()


@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed"])
def test_public_splits(benchmark, report, fit, seeds, name):
    runs = once(benchmark, lambda: [fit(name, 10, seed=seed) for seed in seeds])
    report(test=statistics.fmean(run.records()[0]["test"] for run in runs), runs=list(map(about, runs)))
    report(by_stage=by_stage(runs))


@pytest.mark.parametrize("name", ["mutag", "proteins", "imdb-binary"])
def test_ten_folds(benchmark, report, fit, name):
    run = once(benchmark, lambda: fit(name, 15, folds=10))
    best, folds = run.records()[0], [hwnas.open_run(path) for path in sorted(run.path.glob("folds/*"))]
    report(test=best["test"], standard_error=best["folds"]["standard_error"], runs=list(map(about, folds)))
    report(by_stage=by_stage(folds))


def test_shuffled_labels(benchmark, report, fit):
    data = hwnas.load("imdb-binary")
    shuffled = replace(data, labels=np.random.default_rng(0).permutation(data.labels))
    best = once(benchmark, lambda: fit(shuffled, 2, folds=5)).records()[0]
    report(val=best["val"], test=best["test"], standard_error=best["folds"]["standard_error"], chance=0.5)


@pytest.mark.parametrize(("name", "label"), [("lastfm_asia", None), ("twitch_engb", "mature")])
def test_beside_search(benchmark, report, fit, search, seeds, name, label):
    data = hwnas.load(name, label=label)
    pairs = once(benchmark, lambda: [[run(data, 5, seed=seed) for run in (fit, search)] for seed in seeds])
    fitted, searched = np.array([[run.records()[0]["test"] for run in pair] for pair in pairs]).T
    report(fit=float(fitted.mean()), search=float(searched.mean()), runs=[about(pair[0]) for pair in pairs])


@pytest.mark.parametrize("name", ["cora", "minesweeper", "enzymes", "texas"])
def test_ablation(benchmark, report, fit, seeds, name):
    """Each variant has the same budget, so a stage must be worth the time that it takes from the others."""
    variants = {"all": {}} | {f"no_{left}": {"stages": [s for s in STAGES if s != left]} for left in STAGES}
    if hwnas.load(name).task.level == "node":
        variants["with_transfer"] = {"transfer": True}

    def scores(options):
        best = [fit(name, 5, seed=seed, **options).records()[0] for seed in seeds]
        return "/".join(f"{statistics.fmean(each[part] for each in best):.3f}" for part in ("val", "test"))

    report(**once(benchmark, lambda: {label: scores(options) for label, options in variants.items()}))


_ONE_STEP = """
import sys, time, hwnas
from hwnas.data.engineering import fit_steps, obstacle, with_steps
data, started = hwnas.load("ogbn-arxiv"), time.perf_counter()
print(obstacle(sys.argv[1], data) or with_steps(data, fit_steps(data, sys.argv[1:])).graph.x.shape)
print(time.perf_counter() - started)
"""


@pytest.mark.parametrize("step", FEATURE_STEPS)
def test_step_on_arxiv(benchmark, report, step):
    usage = once(benchmark, lambda: measured(sys.executable, "-c", _ONE_STEP, step))
    *_, result, seconds = usage.output.splitlines()
    report(seconds=float(seconds), peak_gb=usage.peak_gb, result=result)
