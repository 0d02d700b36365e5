"""Workers, and faults that really happen."""

import random
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from faults import FaultyJob, assert_whole, workers_of
from samples import learnable_dataset, random_model

import hwnas
from hwnas.runs import ledger
from hwnas.runtime.bundle import Bundle
from hwnas.training.metrics import evaluate

DATA = learnable_dataset(nodes=90)
CHEAP = {"targets": [], "objectives": ["size_bytes"], "space": {"depth": [1, 2], "width": [8]}}
SEARCH = f"""
import sys, hwnas
sys.path.append({str(Path(__file__).parents[1])!r})
from samples import learnable_dataset
out, trials, workers = sys.argv[1:]
hwnas.search(learnable_dataset(nodes=90), out=out, trials=int(trials), workers=int(workers), **{CHEAP})
"""


def wait_for_trials(process, folder, count):
    journal = folder / "trials.jsonl"
    while process.poll() is None and not (journal.exists() and journal.read_bytes().count(b"\n") >= count):
        time.sleep(0.01)


@pytest.mark.slow
def test_a_hung_a_starved_and_a_killed_job_hold_up_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("hwnas.runs.trials.TrainingJob", FaultyJob)
    starts = [hwnas.preset(name, width=8) for name in ("sage", "gin", "gcn", "mlp", "gat")]
    options = CHEAP | {"start_from": starts, "presets": False, "trials": 5}
    run = hwnas.search(DATA, workers=2, out=tmp_path, **options)
    found = {record["design"]["layers"][0]["kind"]: record for record in run.records(all=True)}
    assert list(found)[:2] == ["gin", "gcn"]
    assert [found[kind]["status"] for kind in ("gcn", "linear")] == ["ok", "ok"]
    for kind, cause in (("sage", "no answer in 6 s"), ("gin", "MemoryError"), ("gat", "Killed")):
        assert found[kind]["status"] == "failed"
        assert cause in found[kind]["reason"]
    assert not workers_of(None)


@pytest.mark.slow
def test_workers_open_no_port_stand_still_during_timings_and_train_what_one_process_would(
    tmp_path, monkeypatch
):
    from hwnas_latency.isolation import Isolated

    call, states = Isolated.call, []

    def watched(self, method, *arguments, timeout_s):
        result = call(self, method, *arguments, timeout_s=timeout_s)
        if method == "time":
            states.extend(each.status() for each in workers_of(None))
            everyone = [psutil.Process(), *psutil.Process().children(recursive=True)]
            assert not [each for process in everyone for each in process.net_connections("inet")]
        return result

    monkeypatch.setattr(Isolated, "call", watched)
    runs = [hwnas.search(DATA, trials=5, workers=count, out=tmp_path / str(count)) for count in (2, 1)]
    assert set(states) == {psutil.STATUS_STOPPED}
    parallel, serial = (
        {each["id"]: each["training"]["scores"][0] for each in run.records(all=True)} for run in runs
    )
    assert parallel == serial


@pytest.mark.slow
def test_killing_workers_and_the_driver_at_random_moments_loses_nothing(tmp_path):
    chance, stored = random.Random(0), []
    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", SEARCH, tmp_path, "500", "2"]) as driver:
            wait_for_trials(driver, tmp_path, len(stored) + 2)
            workers_of(driver.pid)[0].kill()
            wait_for_trials(driver, tmp_path, len(stored) + 5)
            time.sleep(chance.random() / 3)
            orphans = psutil.Process(driver.pid).children()
            orphans[-1].suspend()
            driver.kill()
        psutil.wait_procs(orphans, timeout=2)
        assert all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in orphans)
        records = hwnas.open_run(tmp_path).records(all=True)
        assert [record["id"] for record in records[: len(stored)]] == stored
        assert {record["status"] for record in records} == {"ok"}
        stored = [record["id"] for record in records]
    assert_whole(hwnas.search(DATA, trials=len(stored) + 2, out=tmp_path, **CHEAP), len(stored) + 2)


@pytest.mark.slow
def test_a_full_disk_stops_the_search_and_it_resumes_elsewhere(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine allows no private mount")
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=64k none disk && "$0" -c "$1" disk/run 500 1; cp -r disk/run moved'
    command = ["unshare", "-rm", "sh", "-c", script, sys.executable, SEARCH]
    assert "the disk is full" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    stored = len(hwnas.open_run(tmp_path / "moved").records(all=True))
    assert stored > 2
    assert_whole(hwnas.search(DATA, trials=stored + 2, out=tmp_path / "moved", **CHEAP), stored + 2)


@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_node(tmp_path):
    """Ray's defaults reach for other hosts, so it runs where there is no route out."""
    pytest.importorskip("ray")
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("ip") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this machine allows no private network")
    script = Path(__file__).with_name("on_ray.py")
    done = subprocess.run(
        [*isolated, sys.executable, script, tmp_path], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert_whole(hwnas.open_run(tmp_path / "run"), 10)


@pytest.mark.usefixtures("short_training")
def test_weights_far_from_the_front_are_dropped_and_come_back_on_demand(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "BEST_SCORES_KEPT", 2)
    monkeypatch.setattr(ledger, "FEWEST_BETTER_POINTS", 1)
    run = hwnas.search(DATA, trials=12, out=tmp_path, **CHEAP)
    kept = {path.name.split("-")[0] for path in (tmp_path / "models").iterdir()}
    assert {record["model_id"] for record in run.records()} <= kept
    assert len(kept) <= 8
    assert all(evaluate(run.pick(each["id"]), DATA).val == each["val"] for each in run.records(all=True))


def test_an_export_killed_at_any_move_leaves_a_whole_bundle(tmp_path):
    old, new = (random_model(hwnas.preset(name, width=8), DATA) for name in ("gcn", "sage"))
    (tmp_path / "new").write_bytes(new.to_bytes())
    hwnas.export(old, out=tmp_path / "bundle")
    (tmp_path / "bundle/notes.txt").write_text("mine")
    script = """
import os, sys, pathlib, hwnas, hwnas.deploy.onnx.lowering
from hwnas.runtime.bundle import Bundle
model, export = hwnas.Model.read("new"), hwnas.export
for moves in (1, 40, 80, 10_000):
    if not (child := os.fork()):
        count = iter(range(moves - 1, -1, -1))
        is_last = lambda event: event == "os.rename" and not next(count)
        sys.addaudithook(lambda event, _: is_last(event) and os.kill(os.getpid(), 9))
        export(model, out="bundle")
        os._exit(0)
    status, bundle = os.wait()[1], Bundle.open("bundle")
    first = hwnas.Model.read("bundle/model.safetensors").design.layers[0]
    print(status, bundle.changed(bundle.manifest["sha256"]), first.kind)
"""
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["9 [] gcn"] * 3 + ["0 [] sage"]
    assert (tmp_path / "bundle/notes.txt").read_text() == "mine"


def test_latencies_of_two_machines_never_mix(tmp_path, monkeypatch):
    hwnas.search(DATA, trials=1, out=tmp_path)
    monkeypatch.setattr("hwnas.runs.subjects.processor", lambda: "Cortex-A72")
    with pytest.raises(hwnas.InputError, match="Cortex-A72's must not mix"):
        hwnas.search(DATA, trials=2, out=tmp_path)


def test_a_run_and_a_bundle_of_format_1_open_whole(command):
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as archive:
        archive.extractall()
    run = hwnas.open_run("run")
    assert all(evaluate(run.pick(each["id"]), run.data).val == each["val"] for each in run.records(all=True))
    assert Bundle.open("bundle").manifest["hwnas_bundle"] == 1
    command("verify", "bundle")
    command("report", "run")
    command("export", "run", "--out", "bundle")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hwnas.runs.subjects.processor", lambda: run.records()[0]["costs"]["onnx"]["device"])
        resumed = hwnas.search(run.data, trials=5, space={"width": [8]}, out="run")
    assert len(resumed.records(all=True)) == 5
    assert np.isfinite(resumed.predict_proba()).all()
