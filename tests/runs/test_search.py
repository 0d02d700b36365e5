"""Searches through Python. Most use analytic costs and a small graph, to be quick and repeatable."""

from dataclasses import replace

import numpy as np
import pytest
from samples import random_dataset

import hwnas
from hwnas import InputError
from hwnas.runs.curves import Curves
from hwnas.runs.limits import parse_budget
from hwnas.runs.store import Store
from hwnas.runs.table import read_table
from hwnas.training.metrics import evaluate

DATA = random_dataset(nodes=90)

pytestmark = pytest.mark.usefixtures("short_training")


def search(out, data=DATA, trials=4, **options):
    return hwnas.search(
        data, out=out, trials=trials, **{"targets": [], "objectives": ["size_bytes"]} | options
    )


def scores(run):
    return [(record["id"], record["val"]) for record in run.records(all=True)]


def test_a_seed_gives_the_same_run_and_test_labels_play_no_part(tmp_path):
    labels = DATA.labels.copy()
    labels[DATA.split.test] = np.random.default_rng(0).permutation(labels[DATA.split.test])
    first, shuffled = (
        search(tmp_path / "a", trials=22),
        search(tmp_path / "b", replace(DATA, labels=labels), 22),
    )
    assert scores(first) == scores(shuffled) != scores(search(tmp_path / "c", trials=22, seed=1))
    assert [point["test"] for point in first.records()] != [point["test"] for point in shuffled.records()]


@pytest.mark.parametrize("level", ["node", "graph", "link"])
def test_every_point_of_a_front_is_the_model_that_it_says(tmp_path, level):
    data = random_dataset(level=level, nodes=240)
    run = search(tmp_path, data, 5, targets=["onnx", "fpga:kv260"], objectives=[])
    on_front = {record["id"] for record in run.records()}
    assert all((record["test"] is not None) == (record["id"] in on_front) for record in run.records(all=True))
    for record in run.records():
        model = evaluate(run.pick(record["id"]), data)
        assert (model.val, model.test, model.size_bytes) == (
            record["val"],
            record["test"],
            record["size_bytes"],
        )
        assert [cost["source"] for cost in record["costs"].values()] == ["measured", "analytic"]


def test_the_leader_is_the_median_of_its_seeds(tmp_path):
    run = search(tmp_path, trials=12)
    retrained = [record for record in run.records(all=True) if record["training"]["scores"][1:]]
    assert retrained
    for record in retrained:
        assert record["val"] == np.median(record["training"]["scores"])
        assert evaluate(run.pick(record["id"]), DATA).val == record["val"]
    assert len(list((tmp_path / "models").iterdir())) == 12


def test_retrain_gives_a_mean_and_a_spread(tmp_path):
    found = search(tmp_path, trials=1).retrain("best", seeds=4)["test"]
    assert len(set(found["scores"])) > 1
    assert (found["mean"], found["std"]) == pytest.approx(
        (np.mean(found["scores"]), np.std(found["scores"], ddof=1))
    )


def test_a_curve_is_hopeless_only_beyond_what_its_like_went_on_to_gain():
    curves = Curves()
    assert not curves.is_hopeless([0.9], 0.1)
    for _ in range(12):
        curves.add([0.9], 0.2)
        curves.add([0.4], 0.35)
    assert curves.is_hopeless([0.45], 0.3)
    assert not curves.is_hopeless([0.32], 0.3)
    assert not curves.is_hopeless([0.85], 0.3)


def test_limits_are_checked_before_training(tmp_path):
    records = search(tmp_path, limits=["size_bytes<=900", "weight_bits<=4"]).records(all=True)
    assert all(
        record["trained"] == (record["size_bytes"] <= 900) and record["weight_bits"] <= 4
        for record in records
    )
    assert [record["trained"] for record in records].count(True) == 4 < len(records)


def test_limits_that_nothing_meets_name_the_closest(tmp_path):
    with pytest.raises(InputError, match=r"In the closest, size_bytes is \d+, outside size_bytes<=1"):
        search(tmp_path, limits=["size_bytes<=1"], strategy="random")


def test_a_candidate_that_diverges_is_recorded_and_the_search_goes_on(tmp_path):
    wild = hwnas.preset("gin", layers=4, training={"learning_rate": 1e12})
    first, *others = search(tmp_path, space={"learning_rate": [0.01, 1e12]}, start_from=wild).records(
        all=True
    )
    assert (first["status"], first["val"]) == ("failed", None)
    assert "diverged" in first["reason"]
    assert [record["status"] for record in others] == ["ok"] * 3


def test_picks(tmp_path):
    run = search(tmp_path, trials=10)
    front = run.records()
    assert run.pick_record("best") == front[0] == run.pick_record("fastest", within=0)
    assert run.pick_record("fastest") == min(front, key=lambda record: record["size_bytes"])
    with pytest.raises(InputError, match="names no point"):
        run.pick("nothing")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": random_dataset(1)}, "other data"),
        ({"seed": 1}, "seed 0, not 1"),
        ({"limits": ["size_bytes<=9000"]}, "limits"),
        ({"space": "float"}, "another space"),
    ],
)
def test_other_settings_are_refused(tmp_path, options, message):
    before = scores(search(tmp_path, trials=1))
    with pytest.raises(InputError, match=message):
        search(tmp_path, **options)
    assert scores(hwnas.open_run(tmp_path)) == before


def test_a_second_writer_and_a_foreign_folder_are_refused(tmp_path):
    run = search(tmp_path / "run", trials=1)
    with Store(run.path).writing(run.settings), pytest.raises(InputError, match="another search is writing"):
        search(run.path)
    with pytest.raises(InputError, match="is not an hwnas run"):
        search(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_torn_last_record_is_dropped_and_other_damage_is_named(tmp_path):
    before, journal = scores(search(tmp_path)), tmp_path / "trials.jsonl"
    journal.write_bytes(journal.read_bytes() + b'{"crc32": "00')
    assert scores(hwnas.open_run(tmp_path)) == before
    assert len(search(tmp_path, trials=5).records(all=True)) == 5
    for model in (tmp_path / "models").iterdir():
        model.write_bytes(model.read_bytes()[:100])
    with pytest.raises(InputError, match="missing or damaged"):
        hwnas.open_run(tmp_path).pick()
    journal.write_bytes(journal.read_bytes().replace(b'"val": 0.', b'"val": 1.', 1))
    with pytest.raises(InputError, match="damaged at line 1"):
        hwnas.open_run(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limit = []", "did you mean 'limits'"),
        ("[space]\nwidht = [8]", "did you mean 'width'"),
        ("[space]\nwidth = []", "no value for width"),
        ("[space]\nweight_bits = [9]", "cannot be 9"),
        ("[space]\nkind = ['gnc']", "unknown layer 'gnc'"),
        ("[space.options.gat]\nheads = [0]", "heads of gat must be"),
        ("strategy = 'nsga'", "did you mean"),
        ("seed = ", "not TOML"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        search(tmp_path / "run", config=tmp_path / "config.toml")
    assert not (tmp_path / "run").exists()


def test_a_config_narrows_the_space_and_keywords_win(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("trials = 99\n[space]\nkind = 'gat'\nweight_bits = ['float']\noptions.gat.heads = 1")
    records = search(tmp_path / "run", config=config).records(all=True)
    layers = [layer for record in records for layer in record["design"]["layers"]]
    assert len(records) == 4
    assert {(layer["kind"], layer["options"]["heads"], layer.get("weight_bits")) for layer in layers} == {
        ("gat", 1, None)
    }


@pytest.mark.parametrize(
    "space", ["micro", "macro", "decoupled", "pooling", "precision", "all", "nas-bench-graph"]
)
def test_each_space_is_searched_and_exported(tmp_path, space):
    data = random_dataset(level="graph" if space == "pooling" else "node", nodes=240)
    run = search(tmp_path, data, 3, space=space, strategy="random", targets=["onnx"], objectives=[])
    assert {record["status"] for record in run.records(all=True)} <= {"ok", "unsupported"}


@pytest.mark.parametrize("table", ["cora", "proteins"])
def test_tables_are_looked_up_by_validation_score(tmp_path, table):
    run, rows = hwnas.search(f"nasbench:{table}", trials=14, out=tmp_path), read_table(table)
    records = run.records(all=True)
    assert len({record["key"] for record in records if record["trained"]}) == 14
    for record in run.records():
        row = rows[record["key"]]
        found = record["val"], record["test"], record["costs"]["table"]["latency_ms"]
        assert found == pytest.approx((row["valid_perf"], row["perf"], 1e3 * row["latency"]), abs=1e-6)
    with pytest.raises(InputError, match="looked up in a table"):
        run.pick()


def test_budgets():
    assert [parse_budget(text) for text in ("90", "2m", "1h 30min", 0.5)] == [90, 120, 5400, 0.5]
    for text in ("soon", "0s", "-2m", float("nan")):
        with pytest.raises(InputError, match="cannot read the budget"):
            parse_budget(text)
