"""The commands as a user runs them, and the examples."""

import json
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import hwnas

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_search_front_export_predict_retrain(command):
    printed = command("search", "--target", "onnx", "--target", "fpga:kv260", "--trials", 1, "--out", "run")
    assert "hwnas export run --pick knee --out deploy/" in printed
    best = json.loads(command("front", "run", "--json"))[0]
    assert best["id"] in command("front", "run")
    command("export", "run", "--pick", "best", "--out", "deploy")
    command("predict", "deploy", "digits", "--out", "predictions.csv")
    digits = hwnas.load("digits")
    right = pd.read_csv("predictions.csv")["prediction"] == digits.labels
    assert right[digits.split.test].mean() == best["test"] > 0.9
    assert len(json.loads(command("retrain", "run", "--seeds", 2, "--json"))["test"]["scores"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "coraa"], "cora"),
        (["search", "--target", "onx"], "did you mean 'onnx'"),
        (["search", "--limit", "onnx.latency<=1"], "did you mean 'onnx.latency_ms'"),
        (["search", "--limit", "fast"], "cannot read the limit"),
        (["search", "--budget", "soon"], "cannot read the budget"),
        (["search", "--space", "macor"], "did you mean 'macro'"),
        (["search", "--target", "fpga:kv260", "--space", "float"], "rules out floats"),
        (["search", "nasbench:cor"], "did you mean 'cora'"),
        (["search", "nasbench:cora", "--target", "onnx"], "the one target table"),
        (["front", "nowhere"], "no such folder"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, arguments, message):
    (line,) = command(*arguments, status=2).splitlines()
    assert message in line
    assert not list(Path().iterdir())


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_same_command_resumes_after(stop, command):
    arguments = ["search", "nasbench:cora", "--trials", "60", "--out", "run"]
    journal = Path("run", "trials.jsonl")
    # A shell's background jobs inherit an ignored SIGINT.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [sys.executable, "-m", "hwnas", *arguments], stderr=subprocess.PIPE, preexec_fn=heed
    ) as process:
        while process.poll() is None and not (journal.exists() and journal.read_bytes().count(b"\n") > 11):
            time.sleep(0.01)
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    before = [record["id"] for record in hwnas.open_run("run").records(all=True)]
    assert 11 < len(before) < 60
    command(*arguments)
    entries = [record for line in journal.read_text().splitlines() for record in json.loads(line)["records"]]
    tried = [record["id"] for record in entries if record["test"] is None and record["trained"]]
    assert len(set(tried)) == len(tried) == 60
    assert [record["id"] for record in entries[: len(before)]] == before


def test_help_and_front_load_no_heavy_library(command):
    command("search", "nasbench:cora", "--trials", 3, "--out", "run")
    for arguments in (["--help"], ["front", "run"]):
        loaded = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "hwnas", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        assert not {"torch", "pandas", "scipy"} & {line.split()[-1] for line in loaded.stderr.splitlines()}


@pytest.mark.parametrize("name", ["own_layer", "own_strategy", "own_cost"])
def test_examples(command, name):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    (folder,) = Path("runs").iterdir()
    assert hwnas.open_run(folder).records()[0]["test"] > 0.75


def test_the_example_config(command):
    command("search", "--config", EXAMPLES / "small_integers.toml", "--trials", 1, "--out", "run")
    (record,) = hwnas.open_run("run").records()
    assert record["weight_bits"] <= 4
    assert record["costs"]["fpga:kv260"]["dsp"] <= 256
