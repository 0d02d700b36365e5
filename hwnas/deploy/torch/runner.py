"""Runs a model's steps, one call each."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hwnas.core.model import Model
from hwnas.core.stages import FloatFinish, Stage
from hwnas.deploy.buffers import share_buffers
from hwnas.deploy.forms import forms
from hwnas.deploy.steps import Step, steps_of
from hwnas.deploy.torch import cpu, gpu
from hwnas.deploy.torch.inputs import Prepared, prepare
from hwnas.deploy.torch.library import Call, library_call
from hwnas.runtime.bundle import MODEL_FILE
from hwnas.runtime.errors import InputError
from hwnas.runtime.formats import in_best_form
from hwnas.runtime.graph import GraphData
from hwnas.runtime.runner import Runner, Setup
from hwnas.runtime.stage_times import stage_totals


class TorchRunner(Runner):
    """With `fused=False`, a CPU runs the steps that a GPU would."""

    def __init__(self, stages: Sequence[Stage], setup: Setup, *, fused: bool = True) -> None:
        super().__init__(setup)
        self._on_cpu, self._fused = setup.device == "cpu", fused and setup.device == "cpu"
        self._steps = {name: steps_of(stages, stored) for name, stored in forms(stages).items()}
        self._plans = {name: self._plan(steps) for name, steps in self._steps.items()}
        self._per_thread = threading.local()

    @classmethod
    def open(cls, folder: Path, settings: dict[str, Any], setup: Setup) -> Self:
        if setup.device == "cuda" and (reason := cuda_unavailable()):
            raise InputError(f"this model is for a GPU, but {reason}")
        return cls(Model.read(folder / MODEL_FILE).stages, setup)

    @property
    def runtime(self) -> str:
        return f"torch {torch.__version__}"

    def convert(self, graph: GraphData) -> Prepared:
        return self.with_features(None, graph)

    def with_features(self, converted: Prepared | None, graph: GraphData) -> Prepared:
        form, x = in_best_form(graph.x, self._steps)
        earlier = converted.feeds if converted and converted.form == form else None
        return prepare(graph, form, x, self._steps[form], earlier)

    def upload(self, converted: Prepared) -> Prepared:
        if self._on_cpu:
            return converted
        moved = converted.to(self.setup.device)
        self._wait()
        return moved

    def forward(self, inputs: Prepared) -> Tensor:
        result = self._run(inputs)
        self._wait()
        return result

    def download(self, result: Tensor) -> np.ndarray:
        return result.cpu().numpy()

    def breakdown(self, inputs: Prepared, repeats: int) -> dict[str, float]:
        stamps = []

        def stamp() -> None:
            self._wait()
            stamps.append(time.perf_counter())

        for _ in range(repeats):
            stamp()
            self._run(inputs, stamp)
        owners = [step.owner for step in self._steps[inputs.form]]
        return stage_totals(owners, np.diff(np.reshape(stamps, (repeats, -1))))

    @torch.inference_mode()
    def _run(self, inputs: Prepared, after_each: Callable[[], None] | None = None) -> Tensor:
        state, plan = self._per_thread, self._plans[inputs.form]
        if getattr(state, "sizes", None) != (inputs.form, inputs.sizes):
            # Buffers are kept from pass to pass, as touching fresh memory costs as much as a layer.
            state.sizes, state.buffers = (inputs.form, inputs.sizes), [None] * len(plan)
        buffers, threads = state.buffers, torch.get_num_threads()
        torch.set_num_threads(self.setup.threads)
        try:
            for (call, home, reads), feed in zip(plan, inputs.feeds, strict=True):
                buffers[home] = call(feed, buffers[home], *[buffers[read] for read in reads])
                if after_each:
                    after_each()
            return buffers[-1]
        finally:
            buffers[-1] = None
            torch.set_num_threads(threads)

    def _plan(self, steps: list[Step]) -> list[tuple[Call, int, list[int]]]:
        """Each step's call, and the buffers of its result and of what it reads."""
        positions = {step.stage.name: position for position, step in enumerate(steps)}
        reads = [[positions[name] for name in step.stage.reads] for step in steps]

        def layout(position: int) -> object:
            step, stage = steps[position], steps[position].stage
            if step.kind == "input" or step is steps[-1] or (step.stored and step.kind != "kernel"):
                return position
            return stage.rows, stage.width, stage.codes and not step.code_step and stage.codes.dtype.name

        homes = share_buffers([[position, *read] for position, read in enumerate(reads)], layout)
        return [
            (self._call(step), homes[position], [homes[each] for each in reads[position]])
            for position, step in enumerate(steps)
        ]

    def _call(self, step: Step) -> Call:
        if step.kind == "kernel":
            return cpu.kernel_call(step) if self._fused else gpu.kernel_call(step, self.setup.device)
        if step.kind == "round":
            assert isinstance(step.stage.finish, FloatFinish)
            return (cpu if self._fused else gpu).round_call(step.stage.finish)
        return library_call(step, self.setup.device)

    def _wait(self) -> None:
        if not self._on_cpu:
            torch.cuda.synchronize()


def cuda_unavailable() -> str | None:
    if torch.version.cuda is None:
        return "this torch was built without CUDA; with an NVIDIA GPU, install a CUDA build of torch"
    return None if torch.cuda.is_available() else "torch finds no GPU; check the NVIDIA driver"
