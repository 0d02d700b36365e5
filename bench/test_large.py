"""Large graphs: time and peak memory of the commands."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from timeit import timeit

import numpy as np
import pytest
from measuring import measured
from peers import Peer, Stock

import hwnas
from hwnas.runtime.encoding import Encoding
from hwnas.training.start import usual_training

HWNAS = (sys.executable, "-m", "hwnas")


def records(run, *more):
    return json.loads(measured(*HWNAS, "front", run, "--json", *more).output)


@pytest.mark.usefixtures("data_root")
def test_arxiv(benchmark, report, request, tmp_path):
    """Its features are structural ones, so the scores are not comparable with published ones."""
    budget = f"{request.config.getoption('--minutes') or 10}m"
    command = (*HWNAS, "search", "ogbn-arxiv", "--budget", budget, "--memory", "4GB", "--out", tmp_path)
    usage = benchmark.pedantic(measured, command, rounds=1)
    front, every = records(tmp_path), records(tmp_path, "--all")
    report(
        seconds=usage.seconds,
        peak_gb=usage.peak_gb,
        trained=sum(record["trained"] for record in every),
        points=len(front),
        best_test=front[0]["test"],
    )


@pytest.mark.parametrize("share", [0.1, 1])
def test_products_size(benchmark, report, tmp_path, share):
    """The same three designs at each size: a decoupled one, an MLP and a GCN."""
    data, run, bundle = tmp_path / "graph.npz", tmp_path / "run", tmp_path / "bundle"
    measured(sys.executable, Path(__file__).with_name("planted.py"), share, data)
    commands = {
        "search": (data, "--target", "torch", "--trials", 3, "--memory", "8GB", "--out", run),
        "export": (run, "--pick", "best", "--out", bundle),
        "predict": (bundle, data, "--out", tmp_path / "predictions.csv"),
    }

    def in_turn():
        return {name: measured(*HWNAS, name, *arguments) for name, arguments in commands.items()}

    for name, usage in benchmark.pedantic(in_turn, rounds=1).items():
        report(**{f"{name}_s": usage.seconds, f"{name}_gb": usage.peak_gb})
    every = records(run, "--all")
    report(**{f"val_{each['design']['layers'][0]['kind']}": each["val"] or each["reason"] for each in every})
    report(best_test=records(run)[0]["test"])


@pytest.mark.usefixtures("data_root")
@pytest.mark.parametrize("kind", ["gcn", "sage"])
def test_an_epoch_on_arxiv(benchmark, report, kind):
    """Full batch on both sides, with 128 generated features. Ours includes its set-up and final scoring."""
    data = hwnas.load("ogbn-arxiv")
    x = np.random.default_rng(0).standard_normal((data.graph.nodes, 128), np.float32)
    data = replace(data, graph=replace(data.graph, x=x), encoding=Encoding(128))
    peer = Peer(Stock(kind, data, usual_training(data)), data)
    peer.epoch()

    def epoch_s():
        ours = timeit(lambda: hwnas.train(hwnas.preset(kind), data, epochs=30), number=1) / 30
        return ours, timeit(peer.epoch, number=3) / 3

    ours, stock = benchmark.pedantic(epoch_s)
    report(ours_s=ours, stock_s=stock, ratio=stock / ours)
