"""What the agreement tests leave out of `tvm`, `torch` and `onnx-ops`."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from samples import assert_agrees, drawn, random_dataset, random_graph, random_model

import hwnas
from hwnas.deploy.targets import open_runner, parse_target, setup_for
from hwnas.deploy.torch.runner import TorchRunner
from hwnas.deploy.tvm import operators
from hwnas.deploy.tvm.library import Library
from hwnas.deploy.tvm.machine import CPUS, Machine, gpu
from hwnas.runtime import tvm_runner
from hwnas.runtime.bundle import MANIFEST, Bundle, sealed
from hwnas.runtime.ops_runner import LIBRARY

TARGETS = ("tvm", "torch", "onnx-ops")
SEEDS = int(os.environ.get("HWNAS_TEST_SEEDS", "12"))


def available(target):
    if reason := parse_target(target).unavailable():
        pytest.skip(reason)
    return target


def seeds(everyday, in_all):
    return [*range(everyday), *(pytest.param(s, marks=pytest.mark.slow) for s in range(everyday, in_all))]


def small(bits=None):
    data = random_dataset()
    design = hwnas.preset("gat", width=16, weight_bits=bits, activation_bits=bits)
    return random_model(design, data), data.graph


def rewrite_settings(folder, **changes):
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest["settings"] |= changes
    (folder / MANIFEST).write_text(json.dumps(sealed(manifest)))


@pytest.mark.parametrize("in_integers", [False, True])
@pytest.mark.parametrize("seed", seeds(2, SEEDS))
@pytest.mark.parametrize("target", TARGETS)
def test_designs_of_the_widest_space_match(target, seed, in_integers):
    model, graph = drawn(seed, in_integers)
    assert_agrees(hwnas.compile(model, available(target), threads=1 + seed % 2), model, graph)


@pytest.mark.parametrize("in_integers", [False, True])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_steps_of_torch_for_a_gpu_match_on_a_cpu(seed, in_integers):
    model, graph = drawn(seed, in_integers)
    assert_agrees(TorchRunner(model.stages, setup_for(model), fused=False), model, graph)


@pytest.mark.parametrize("target", TARGETS)
def test_threads_of_the_caller_share_a_runner(target):
    model, _ = small()
    runner = hwnas.compile(model, available(target))
    graphs = [random_graph(seed, nodes=400 + seed % 2, edges=3000) for seed in range(4)]

    def repeatedly(graph):
        inputs = runner.prepare(graph)
        return [runner(inputs) for _ in range(30)]

    with ThreadPoolExecutor(len(graphs)) as pool:
        for graph, results in zip(graphs, pool.map(repeatedly, graphs), strict=True):
            np.testing.assert_allclose(results, [model(graph)] * len(results), atol=1e-4)


def test_torch_is_apart_from_the_callers_threads_and_modes():
    model, graph = drawn(0, in_integers=False)
    before = torch.get_num_threads()
    runner = hwnas.compile(model, "torch", threads=before + 1)
    with torch.inference_mode():
        assert_agrees(runner, model, graph)
    assert_agrees(runner, model, graph)
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("target", ["tvm:cuda", "torch:cuda"])
def test_without_a_gpu_cuda_is_refused_with_the_reason(target):
    if parse_target(target).unavailable() is None:
        pytest.skip("this machine has a GPU")
    with pytest.raises(hwnas.InputError, match=r"not available: .*(GPU|CUDA)"):
        hwnas.compile(small()[0], target)


@pytest.mark.slow
@pytest.mark.parametrize("level", CPUS)
def test_tvm_matches_at_every_instruction_set(level, monkeypatch):
    if tvm_runner.missing_features(CPUS[level].needs):
        pytest.skip(f"this processor lacks {level}")
    monkeypatch.setenv("HWNAS_TVM_ISA", level)
    for bits in (None, 8):
        model, graph = small(bits)
        assert_agrees(hwnas.compile(model, "tvm"), model, graph)


def test_tvm_compiles_nothing_for_other_weights_and_sizes(monkeypatch):
    hwnas.compile(small()[0], "tvm")
    operators.loaded.cache_clear()
    monkeypatch.setattr(operators, "compile_operators", None)
    data = random_dataset(5, nodes=90, features=7)
    model = random_model(hwnas.preset("gat", width=16, layers=3), data, seed=5)
    assert_agrees(hwnas.compile(model, "tvm"), model, data.graph)


def test_a_tvm_bundle_is_refused_where_it_cannot_run(tmp_path, monkeypatch):
    folder = hwnas.export(small()[0], "tvm", tmp_path / "bundle")
    rewrite_settings(folder, needs=["AVX2"])
    with monkeypatch.context() as patch:
        patch.setitem(tvm_runner.__cpu_features__, "AVX2", False)
        with pytest.raises(hwnas.InputError, match="needs AVX2, which this processor lacks"):
            open_runner(Bundle.open(folder))
    rewrite_settings(folder, needs=[], tvm="0.1.0")
    with pytest.raises(hwnas.InputError, match=r"built by TVM 0\.1\.0"):
        open_runner(Bundle.open(folder))


@pytest.mark.parametrize("target", ["tvm", "onnx-ops"])
def test_a_library_for_another_system_is_refused(target, tmp_path):
    folder = hwnas.export(small()[0], available(target), tmp_path / "bundle")
    rewrite_settings(folder, system="Linux on riscv64")
    with pytest.raises(hwnas.InputError, match="built for Linux on riscv64"):
        open_runner(Bundle.open(folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "runner"), [("tvm", "tvm_runner.TvmRunner"), ("onnx-ops", "ops_runner.OpsRunner")]
)
def test_a_bundle_runs_without_hwnas_or_torch(target, runner, tmp_path):
    model, graph = small(8)
    folder = hwnas.export(model, available(target), tmp_path / "bundle")
    np.savez(tmp_path / "graph.npz", x=graph.x, edge_index=graph.edge_index)
    script = f"""
import sys
sys.modules.update(hwnas=None, hwnas_kernels=None, torch=None)
import numpy as np, hwnas_runtime.bundle, hwnas_runtime.{runner.partition(".")[0]}
runner = hwnas_runtime.bundle.Bundle.open(".").runner(hwnas_runtime.{runner})
np.save("../output.npy", runner(runner.prepare(**np.load("../graph.npz"))))
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "output.npy"), model(graph))


@pytest.mark.slow
@pytest.mark.parametrize("in_integers", [False, True])
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_tvm_operators_tiled_for_a_gpu_match_on_a_cpu(seed, in_integers):
    model, graph = drawn(seed, in_integers)
    library = Library(model.stages, Machine("one_lane", lanes=1))
    assert_agrees(tvm_runner.TvmRunner(library.in_memory(), library.settings, setup_for(model)), model, graph)


def cuda_source(models):
    machine = gpu("sm_90")
    needed = dict.fromkeys(each for model in models for each in Library(model.stages, machine).operators)
    return operators.compile_operators(needed, machine).imports[0].inspect_source(), len(needed)


def test_tvm_generates_a_cuda_kernel_for_each_operator(tmp_path):
    models = [small(bits)[0] for bits in (None, 8)]
    source, count = cuda_source(models)
    assert len(set(re.findall(r"__global__ void (?:__launch_bounds__\(\d+\) )?(\w+)", source))) == count
    Library(models[0].stages, gpu("sm_90")).save(tmp_path / "model.so")
    assert b"threadIdx.x" in (tmp_path / "model.so").read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_the_cuda_of_the_widest_space(tmp_path):
    models = [drawn(seed, in_integers)[0] for seed in range(12) for in_integers in (False, True)]
    (tmp_path / "all.cu").write_text(cuda_source(models)[0])
    subprocess.run(["nvcc", "-arch=sm_90", "--ptx", "all.cu"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("array", "change", "complaint"),
    [
        ("indices", lambda indices: indices + 1000, "outside 0 to 59"),
        ("indices", lambda indices: indices[:-1], "indptr must rise"),
        ("indptr", lambda indptr: indptr[::-1].copy(), "indptr must rise"),
        ("indptr", lambda indptr: indptr[:0], "number of rows"),
        ("origin", lambda origin: origin + 1000, "origin must hold"),
        ("x", lambda x: x[:10], "outside 0 to 9"),
    ],
)
def test_the_custom_operators_refuse_bad_tensors(array, change, complaint, tmp_path):
    model, graph = small()
    folder = hwnas.export(model, available("onnx-ops"), tmp_path / "bundle")
    assert "hwnas" in {node.domain for node in onnx.load(folder / "model.onnx").graph.node}
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(folder / LIBRARY))
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    feeds = open_runner(Bundle.open(folder)).convert(graph)
    np.testing.assert_allclose(session.run(None, feeds)[0], model(graph), atol=1e-4)
    with pytest.raises(Exception, match=complaint):
        session.run(
            None, {name: change(each) if name.endswith(f".{array}") else each for name, each in feeds.items()}
        )
