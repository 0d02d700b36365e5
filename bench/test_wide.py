"""Each feature through each interface, on a small and a large input, beside its peer, with peak memory."""

import os
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import wide_jobs
from measuring import measured
from planted import planted

import hwnas
from hwnas.core.design import short_id
from hwnas.runs.store import Store

HWNAS, JOB = (sys.executable, "-m", "hwnas"), (sys.executable, Path(__file__).with_name("wide_jobs.py"))
# A share of ogbn-products' size, and the trials in a run.
SIZES = {"small": (0.0003, 200), "large": (0.012, 10_000)}
ROWS = {
    "load-python": ((*JOB, "load"), "peer_load"),
    "info-command": ((*HWNAS, "info", "graph"), "peer_info"),
    "train-python": ((*JOB, "train"), "peer_train"),
    "pagerank-python": ((*JOB, "pagerank"), "peer_pagerank"),
    **{
        f"{target}-python": ((*JOB, "forward", target), "peer_forward") for target in ("onnx", "tvm", "torch")
    },
    "export-command": ((*HWNAS, "export", "run", "--out", "bundle"), "peer_export"),
    "predict-command": ((*HWNAS, "predict", "bundle", "graph"), "peer_predict"),
    "predict-bundle": ((sys.executable, "bundle/predict.py", "graph"), "peer_predict"),
    "front-command": ((*HWNAS, "front", "long"), "peer_front"),
    "open-python": ((*JOB, "open_run"), "peer_open"),
    "report-command": ((*HWNAS, "report", "long"), "peer_report"),
}


def long_run(short, folder, trials):
    """A real record, copied with other scores and costs."""
    (record,), generator = short.records(), np.random.default_rng(0)
    records = []
    for number, (val, latency, rate) in enumerate(generator.random((trials, 3)).tolist()):
        design = record["design"] | {"training": record["design"]["training"] | {"learning_rate": rate}}
        costs = {"onnx": record["costs"]["onnx"] | {"latency_ms": latency}}
        names = dict.fromkeys(("id", "model_id"), short_id(number))
        records.append(record | names | {"val": val, "design": design, "costs": costs, "elapsed_s": number})
    with (store := Store(folder)).writing(short.settings), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        for each in records:
            store.add([each])
        patch.chdir(folder.parent)
        study, ranges = wide_jobs._study(), {"rate": optuna.distributions.FloatDistribution(0, 1)}
        for each in records:
            values = [each["val"], each["costs"]["onnx"]["latency_ms"]]
            params = {"rate": each["design"]["training"]["learning_rate"]}
            study.add_trial(
                optuna.trial.create_trial(values=values, params=params, distributions=ranges, user_attrs=each)
            )


@pytest.fixture(scope="module", params=SIZES)
def folder(request, tmp_path_factory):
    (share, trials), folder = SIZES[request.param], tmp_path_factory.mktemp(request.param)
    arrays = planted(share, seed=1)
    (folder / "graph").mkdir()
    nodes = (
        pd.DataFrame(arrays["x"][:, :32]).add_prefix("x").assign(label=[f"c{each}" for each in arrays["y"]])
    )
    nodes.to_csv(folder / "graph/nodes.csv", index_label="id", float_format="%.4f")
    pd.DataFrame(arrays["edge_index"].T, columns=["source", "target"]).to_csv(
        folder / "graph/edges.csv", index=False
    )
    run = hwnas.search(folder / "graph", trials=1, budget="12s", out=folder / "run")
    hwnas.export(run.pick(), out=folder / "bundle")
    long_run(run, folder / "long", trials)
    return folder


@pytest.mark.parametrize("row", ROWS)
def test_wide(benchmark, report, folder, row):
    def usage(*command):
        found = measured(*command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"})
        return float(found.output.split()[-1]) if row.endswith("python") else found.seconds, found.peak_gb

    command, peer = ROWS[row]
    if peer == "peer_predict" and not (folder / "stock.onnx").exists():
        measured(*JOB, "peer_export", cwd=folder)
    rounds = 1 if row.endswith("python") or "export" in row else 2
    found = benchmark.pedantic(lambda: [(usage(*command), usage(*JOB, peer)) for _ in range(rounds)])
    (seconds, memory), (peer_seconds, peer_memory) = np.median(found, axis=0).tolist()
    report(
        seconds=seconds,
        peer_seconds=peer_seconds,
        ratio=peer_seconds / seconds,
        gb=memory,
        peer_gb=peer_memory,
    )
