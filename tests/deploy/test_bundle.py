"""Exported folders: what they hold, how they are refused when damaged, and what an export never destroys."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator
from samples import random_dataset, random_graph, random_model

import hwnas
from hwnas.deploy.onnx import backend
from hwnas.deploy.targets import open_runner
from hwnas.runtime.bundle import MANIFEST, Bundle, sealed


def model_of(kind="gcn", bits=None, **options):
    design = hwnas.preset(kind, width=16, weight_bits=bits, activation_bits=bits)
    return random_model(design, random_dataset(**options))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_runs(folder, model):
    runner, graph = open_runner(Bundle.open(folder)), random_graph()
    np.testing.assert_allclose(runner(runner.prepare(graph)), model(graph), atol=1e-4)


@pytest.fixture
def bundle(tmp_path):
    return hwnas.export(model_of(), "onnx", tmp_path / "bundle")


@pytest.mark.parametrize(("kind", "bits"), [("gat", None), ("sage", 8)])
def test_the_file_is_standard_onnx_that_another_runtime_runs(tmp_path, kind, bits):
    model, graph = model_of(kind, bits), random_graph(3, nodes=30, edges=100)
    folder = hwnas.export(model, "onnx", tmp_path)
    file = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(file, full_check=True)
    assert {node.domain for node in file.graph.node} == {""}
    (found,) = ReferenceEvaluator(file).run(None, open_runner(Bundle.open(folder)).prepare(graph))
    np.testing.assert_allclose(found, model(graph), atol=1e-4)


def test_the_script_runs_without_hwnas_or_torch(tmp_path):
    rng, data = np.random.default_rng(0), tmp_path / "data"
    data.mkdir()
    nodes = pd.DataFrame(
        {"id": [f"n{at}" for at in range(60)], "size": rng.normal(size=60), "city": ["a", "b", "c"] * 20}
    )
    nodes.assign(label=["yes", "no"] * 30).to_csv(data / "nodes.csv", index=False)
    pd.DataFrame(rng.choice(nodes["id"], (150, 2)), columns=["source", "target"]).to_csv(
        data / "edges.csv", index=False
    )
    loaded = hwnas.load(data)
    model = random_model(hwnas.preset("sage", weight_bits=4, activation_bits=8), loaded)
    folder = hwnas.export(model, "onnx", tmp_path / "exported").rename(tmp_path / "moved elsewhere")
    absent = tmp_path / "absent"
    absent.mkdir()
    for name in (
        "hwnas",
        "hwnas_kernels",
        "hwnas_latency",
        "torch",
        "torch_geometric",
        "onnx",
        "pydantic",
        "sklearn",
        "safetensors",
    ):
        (absent / f"{name}.py").write_text(f"raise ModuleNotFoundError('no {name} here')")
    nodes.to_csv(data / "nodes.csv", index=False)
    command = [sys.executable, folder / "predict.py", data, "--out", tmp_path / "out.csv"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(absent)})
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["id"].tolist() == nodes["id"].tolist()
    assert written["prediction"].tolist() == [
        model.task.names[at] for at in model(loaded.graph).argmax(axis=1)
    ]


def reseal(folder, **changes):
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(sealed(manifest | changes)))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "does not exist": shutil.rmtree,
    "has no manifest.json": lambda folder: (folder / MANIFEST).unlink(),
    "manifest.json is damaged": lambda folder: os.truncate(folder / MANIFEST, 200),
    "hwnas did not write it": lambda folder: (folder / MANIFEST).write_text("[]"),
    "has changed since": lambda folder: (folder / MANIFEST).write_text(
        (folder / MANIFEST).read_text().replace('"a"', '"z"')
    ),
    "from a later hwnas": lambda folder: reseal(folder, hwnas_bundle=99),
    "outside the bundle": lambda folder: reseal(folder, sha256={"../notes.txt": ""}),
    "model.onnx is missing or changed": lambda folder: flip_a_bit(folder / "model.onnx"),
    "model.safetensors is missing": lambda folder: (folder / "model.safetensors").unlink(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_bundle_is_refused(bundle, message):
    DAMAGE[message](bundle)
    with pytest.raises(hwnas.InputError, match=message):
        Bundle.open(bundle)


@pytest.mark.parametrize("name", ["notes.txt", "model.onnx", MANIFEST])
def test_a_folder_of_other_files_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(hwnas.InputError, match="holds files and is not a bundle"):
        hwnas.export(model_of(), "onnx", tmp_path)
    with pytest.raises(hwnas.InputError, match="is a file"):
        hwnas.export(model_of(), "onnx", tmp_path / name)
    assert contents(tmp_path) == {Path(name): b"mine"}


def test_a_second_export_keeps_added_and_edited_files(bundle):
    (bundle / "hwnas_runtime" / "notes.txt").write_text("added")
    (bundle / "predict.py").write_text("edited")
    later = model_of("sage")
    with pytest.warns(UserWarning, match="kept as predict.py.changed"):
        hwnas.export(later, "onnx", bundle)
    assert (bundle / "hwnas_runtime" / "notes.txt").read_text() == "added"
    assert (bundle / "predict.py.changed").read_text() == "edited"
    assert_runs(bundle, later)


def test_a_file_of_the_users_is_not_overwritten_by_another_targets(tmp_path):
    bundle = hwnas.export(model_of(), "torch", tmp_path)
    (bundle / "model.onnx").write_text("mine")
    before = contents(bundle)
    with pytest.raises(hwnas.InputError, match=r"would overwrite .*model\.onnx"):
        hwnas.export(model_of(), "onnx", bundle)
    assert contents(bundle) == before


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_export_interrupted_while_writing_leaves_nothing(bundle, monkeypatch):
    before = contents(bundle.parent)
    monkeypatch.setattr(backend, "write", interrupt)
    for out in (bundle, bundle.parent / "new"):
        with pytest.raises(KeyboardInterrupt):
            hwnas.export(model_of("sage"), "onnx", out)
    assert contents(bundle.parent) == before and list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("name", ["model.onnx", "requirements.txt", MANIFEST])
@pytest.mark.parametrize("leaving", [False, True])
def test_an_export_interrupted_while_moving_leaves_the_earlier_bundle(bundle, monkeypatch, name, leaving):
    (bundle / "predict.py").write_text("edited")
    before, move = contents(bundle), Path.replace

    def move_until_there(source, place):
        if (source if leaving and name != MANIFEST else place) == bundle / name:
            monkeypatch.undo()
            interrupt()
        return move(source, place)

    monkeypatch.setattr(Path, "replace", move_until_there)
    monkeypatch.chdir(bundle)  # so that the folders cannot change places
    with pytest.raises(KeyboardInterrupt):
        hwnas.export(model_of("sage"), "onnx", bundle)
    assert contents(bundle) == before


WITHOUT_VNNI = """
import sys
import numpy as np
import onnxruntime

for folder in sys.argv[1:]:
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    np.save(f"{folder}/found.npy", session.run(None, dict(np.load(f"{folder}/inputs.npz")))[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind hides AVX-512 and VNNI")
def test_integer_answers_are_the_same_without_vnni(tmp_path):
    data, expected = random_dataset(features=64), {}
    for kind, weight_bits, activation_bits in [("gin", 8, 8), ("gat", 7, 8), ("sage", 8, 7), ("gcn", 4, 8)]:
        model = random_model(
            hwnas.preset(kind, weight_bits=weight_bits, activation_bits=activation_bits), data
        )
        folder = hwnas.export(model, "onnx", tmp_path / kind)
        # Saturated inputs make the largest products.
        graph = random_graph(features=64)
        graph.x[::2] *= 100
        np.savez(folder / "inputs.npz", **hwnas.compile(model).prepare(graph))
        expected[folder] = model(graph)
    subprocess.run(
        ["valgrind", "--tool=none", "-q", sys.executable, "-c", WITHOUT_VNNI, *expected], check=True
    )
    for folder, outputs in expected.items():
        np.testing.assert_array_equal(np.load(folder / "found.npy"), outputs, folder.name)
