import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import assert_agrees, learnable_dataset, random_dataset, random_graph, random_model
from sklearn.ensemble import GradientBoostingRegressor

import hwnas
from hwnas.automl import blends
from hwnas.automl.ensembling import build_ensemble
from hwnas.automl.features import choose_steps
from hwnas.automl.folds import fold_datasets
from hwnas.automl.tuning import Tuner
from hwnas.report.importance import importance
from hwnas.runtime.predictions import scores
from hwnas.strategies.base import Outcome
from hwnas.training.metrics import evaluate

pytestmark = pytest.mark.usefixtures("short_training")
DATA = learnable_dataset()


@pytest.mark.parametrize(
    ("method", "level", "kind"),
    [
        ("vote", "node", "classes"),
        ("greedy", "link", "multilabel"),
        ("linear", "graph", "regression"),
        ("boosting", "node", "classes"),
        ("boosting", "node", "multilabel"),
        ("auto", "node", "regression"),
    ],
)
def test_an_ensemble_is_one_model_that_scores_what_it_was_chosen_for(method, level, kind):
    data = random_dataset(level=level, kind=kind, nodes=330)
    members = {
        name: evaluate(random_model(hwnas.preset(name, width=8), data), data)
        for name in ("gcn", "gat", "mlp")
    }
    ensemble = build_ensemble(members.items(), data, method, float("inf"))
    assert evaluate(ensemble.model, data).val == pytest.approx(ensemble.model.val, abs=1e-4)
    assert_agrees(hwnas.compile(ensemble.model), ensemble.model, random_graph(1, level=level))
    if method == "vote":
        mean = np.mean([scores(each(data.graph), data.task) for each in members.values()], axis=0)
        np.testing.assert_array_equal(ensemble.model(data.graph).argmax(1), mean.argmax(1))
    assert set(ensemble.held_out) == (set(blends.BLENDS) if method == "auto" else set())


def test_trees_as_layers_are_scikit_learns():
    x = np.random.default_rng(0).integers(4, size=(200, 5)).astype(float)
    booster = GradientBoostingRegressor(n_estimators=10, max_depth=2, init="zero").fit(x, x[:, 0] * x[:, 3])
    trees = blends._as_layers([(0, tree.tree_) for tree in booster.estimators_[:, 0]], x.std(axis=0), 1)
    np.testing.assert_allclose(trees(x)[:, 0], booster.predict(x), atol=1e-6)


def test_greedy_selection_pairs_members_whose_errors_cancel():
    noise, targets = np.random.default_rng(0).normal(size=(2, 100, 1))
    blend = blends.greedy(np.stack([targets + noise, targets + 5, targets - noise]), targets)
    assert dict(zip(blend.members, blend.shares, strict=True)) == {0: 0.5, 2: 0.5}


@pytest.mark.parametrize("sampler", ["tpe", "cmaes", "random"])
def test_tuning_finds_the_setting_that_matters(sampler):
    def error(design):
        return abs(np.log(design.training.learning_rate / 0.02))

    tuner, records = Tuner([hwnas.preset("gcn"), hwnas.preset("sage")], DATA.task, sampler, 0), []
    for _ in range(60):
        design = tuner.ask()
        tuner.tell(design, Outcome((error(design), 1)))
        records.append(
            {"model_id": design.id, "design": design.to_json(), "metric": "rmse", "val": error(design)}
        )
    assert len({record["model_id"] for record in records}) == 60
    assert tuner.bar(design) == sorted(record["val"] for record in records)[11] < 0.7
    assert next(iter(importance(records))) == "learning_rate"


def test_a_fit_is_an_ordinary_run_that_resumes(command):
    masks = {f"{part}_mask": np.isin(np.arange(300), items) for part, items in vars(DATA.split).items()}
    np.savez("graph.npz", x=DATA.graph.x, edge_index=DATA.graph.edge_index, y=DATA.labels, **masks)
    assert "--pick best" in command("fit", "graph.npz", "--budget", "5s", "--transfer", "--out", "run")
    earlier = {record["id"] for record in json.loads(command("front", "run", "--all", "--json"))}
    run = hwnas.fit("graph.npz", budget="2s", transfer=True, out="run")
    best, every = run.records()[0], run.records(all=True)
    assert earlier < {record["id"] for record in every}
    assert [record["id"] for record in every if record.get("answer")] == [best["id"]]
    assert "baseline" in {record["stage"] for record in every}
    assert run.leaderboard()["id"][0] == best["id"]
    np.testing.assert_allclose(run.predict_proba().sum(axis=1), 1)
    assert (run.predict().astype(int) == DATA.labels)[DATA.split.test].mean() == best["test"] > 0.6
    command("export", "run", "--out", "bundle")
    command("verify", "bundle")
    command("report", "run")
    for source in ("bundle", "run"):
        command("predict", source, "graph.npz")
        assert list(pd.read_csv("predictions.csv")["prediction"]) == list(run.predict().astype(int))
    assert "tuner tpe, not random" in command(
        "fit", "graph.npz", "--transfer", "--tuner", "random", "--out", "run", status=2
    )


@pytest.mark.parametrize("level", ["graph", "link"])
def test_no_time_at_all_still_gives_an_answer(tmp_path, level):
    data = random_dataset(level=level, nodes=240)
    run = hwnas.fit(data, budget=0.001, out=tmp_path)
    assert len(run.predict()) == len(data.labels)


def test_a_student_meets_the_limit_and_no_test_label_teaches_it(tmp_path):
    labels = DATA.labels.copy()
    labels[DATA.split.test] = (labels[DATA.split.test] + 1) % 3
    run = hwnas.fit(replace(DATA, labels=labels), budget="4s", limits=["size_bytes<=600"], out=tmp_path)
    model = run.pick("best")
    assert model.size_bytes <= 600
    assert max(model.weight_bits, model.activation_bits) <= 8
    assert model.val > 0.5 > model.test
    np.testing.assert_array_equal(run.data.training_items, np.setdiff1d(range(300), DATA.split.val))


@pytest.mark.parametrize(("level", "kept"), [("node", ("pagerank",)), ("graph", ("degree", "pagerank"))])
def test_a_step_is_kept_only_if_it_helps_validation(level, kept):
    gains = {"pagerank": 0.2, "degree": 0.01, "normalise": -0.1}

    def train(design, until):
        val = 0.5 + sum(gains[name] for name in design.feature_steps)
        return {"design": design.to_json(), "metric": "accuracy", "val": val}

    baselines = [train(hwnas.preset(name), 0) for name in ("gcn", "sage")]
    assert choose_steps(list(gains), baselines, random_dataset(level=level, nodes=600), train, 0, 0) == kept


def test_folds_test_each_item_once_and_never_train_on_it():
    splits = [each.split for each in fold_datasets(DATA, 10, 0)]
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(300))
    for split in splits:
        assert sorted([*split.train, *split.val, *split.test]) == list(range(300))
        assert list(np.bincount(DATA.labels[split.test])) == [10, 10, 10]


def test_cross_validation_of_shuffled_labels_is_at_chance(command):
    data = replace(DATA, labels=np.random.default_rng(0).permutation(DATA.labels))
    best = hwnas.fit(data, budget="4s", folds=3, out="run").records()[0]
    tests = [hwnas.open_run(f"run/folds/{number}").records()[0]["test"] for number in (1, 2, 3)]
    assert best["folds"]["scores"] == tests
    assert best["test"] == pytest.approx(np.mean(tests)) == pytest.approx(1 / 3, abs=0.11)
    assert "mean of 3 folds" in command("front", "run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": ["tunning"]}, "did you mean 'tuning'"),
        ({"ensemble": "bagging"}, "ensemble cannot be 'bagging'"),
        ({"limits": ["size<=100"]}, "unknown limit"),
        ({"feature_steps": ["spectral"]}, "--fixed-graph"),
        ({"folds": 1}, "folds cannot be 1"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(hwnas.InputError, match=message):
        hwnas.fit(DATA, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
