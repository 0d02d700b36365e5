"""The manual's commands and Python, run as written, on small made-up data and short budgets."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from samples import learnable_dataset
from scipy import sparse
from torch_geometric.data import Data
from torch_geometric.nn import GCN

import hwnas

ROOT = Path(__file__).parents[1]
# These need a cluster, a calibrated device, a simulator or minutes, and have tests of their own.
ELSEWHERE = re.compile(r"--ray|calibrate|device\.json|runs/edge|verify engine|g-cos|register_custom_ops")
# In an order in which each finds the run and the bundle that it names.
PAGES = [
    "index",
    "search",
    "report",
    "deploying",
    "profiling",
    "fit",
    "scaling",
    "data",
    "spaces",
    "pyg",
    "kernels",
    "methods",
]


@pytest.fixture
def names(command, monkeypatch, short_training, seconds):
    """What the pages leave to their reader. A folder wins over the dataset of its name."""
    for module in ("runs.searching", "automl.fitting"):
        monkeypatch.setattr(
            f"hwnas.{module}.parse_budget",
            lambda budget: min(seconds, budget if isinstance(budget, float) else seconds),
        )
    runpy.run_path(str(ROOT / "examples/make_customers.py"), run_name="__main__")
    graph, labels = (data := learnable_dataset(nodes=90)).graph, data.labels
    for name in ("cora", "pubmed", "mutag"):
        Path(name).mkdir()
        pd.DataFrame(graph.x).add_prefix("x").assign(label=labels).to_csv(
            f"{name}/nodes.csv", index_label="id"
        )
        pd.DataFrame(graph.edge_index.T, columns=["source", "target"]).to_csv(
            f"{name}/edges.csv", index=False
        )
    return {
        "hwnas": hwnas,
        "data": data,
        "x": graph.x,
        "y": labels,
        "edge_index": graph.edge_index,
        "mask": np.arange(90) < 50,
        "model": hwnas.train(hwnas.preset("gcn", width=8, weight_bits=4, activation_bits=4), data, epochs=2),
        "module": GCN(8, 8, 2, 3),
        "pyg_data": Data(torch.tensor(graph.x), torch.tensor(graph.edge_index), y=torch.tensor(labels)),
        "networkx_graph": nx.karate_club_graph(),
        "scipy_adjacency": sparse.coo_array((np.ones(graph.edges), tuple(graph.edge_index)), (90, 90)),
        **{f"{name}_frame": pd.read_csv(f"customers/{name}s.csv") for name in ("edge", "node")},
        **dict.fromkeys(("old", "new"), graph.x.sum),
    }


def follow(page, command, names):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    for language, block in blocks:
        if language == "python" and not ELSEWHERE.search(block):
            exec(compile(block, page.name, "exec"), names)
        for line in block.splitlines() if language == "sh" else ():
            if line.startswith("hwnas ") and not ELSEWHERE.search(line):
                command(*shlex.split(line, comments=True)[1:])


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0.5])
def test_the_guides(command, names):
    for page in PAGES:
        follow(ROOT / f"docs/{page}.md", command, dict(names))


@pytest.mark.slow
@pytest.mark.parametrize(("page", "seconds"), [("README.md", 0.5), ("docs/fpga.md", 5)])
def test_a_page_alone(command, names, page):
    follow(ROOT / page, command, names)


def test_the_shell_completes_commands():
    words = {"_HWNAS_COMPLETE": "complete_bash", "COMP_WORDS": "hwnas re", "COMP_CWORD": "1"}
    printed = subprocess.check_output([sys.executable, "-m", "hwnas"], env=os.environ | words, text=True)
    assert printed.split() == ["report", "retrain"]


def test_a_missing_extra_names_its_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "hwnas.runs.cluster", raising=False)
    assert "pip install '.[ray]'" in command("search", "--ray", "auto", status=2)
