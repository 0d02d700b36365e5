"""The targets: their names, their back ends and their cost models."""

import importlib
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast

import numpy as np

from hwnas.deploy.contracts import CostModel, Quiet
from hwnas.runtime.bundle import Bundle
from hwnas.runtime.engineering.runner import with_feature_steps
from hwnas.runtime.errors import InputError, known
from hwnas.runtime.graph import GraphData
from hwnas.runtime.runner import Runner, Setup

if TYPE_CHECKING:
    from hwnas.core.model import Model

_BACKENDS = {
    "onnx": "hwnas.deploy.onnx.backend",
    "onnx-ops": "hwnas.deploy.onnx_ops.backend",
    "tvm": "hwnas.deploy.tvm.backend",
    "torch": "hwnas.deploy.torch.backend",
}
MEASURED_TARGETS = (*_BACKENDS, "onnx:cuda", "tvm:cuda", "torch:cuda")
_BATCHES_DRAWN = 101


class Backend(Protocol):
    """A module that runs models on one runtime. A model that it cannot run raises `UnsupportedError`."""

    RUNNER: type[Runner]  # in `hwnas.runtime`, if its bundles run without hwnas
    PACKAGES: tuple[str, ...]  # what pip must install for that runner, beside NumPy and SciPy

    def unavailable(self, device: str) -> str | None:
        """Why this machine cannot run it on "cpu" or "cuda", and the remedy; None if it can."""

    def build(self, model: Model, setup: Setup) -> Runner:
        """The quickest way to a runner that is as fast as the bundle's."""

    def write(self, model: Model, folder: Path, device: str) -> dict[str, Any]:
        """Write its files beside ``model.safetensors``, and return the JSON settings for `Runner.open`."""


@dataclass(frozen=True)
class Target:
    name: str  # the key of its costs in a record
    kind: Literal["measured", "fpga", "predicted"]

    @property
    def runtime(self) -> str:
        return self.name.partition(":")[0]

    @property
    def device(self) -> str:
        """For a measured target "cpu" or "cuda", and for an FPGA its board."""
        return self.name.partition(":")[2] or "cpu"

    def unavailable(self) -> str | None:
        """Why this machine cannot measure it, if it cannot."""
        return self._module().unavailable(self.device)

    def backend(self) -> Backend:
        """Refuses a target that this machine cannot run."""
        if self.kind != "measured":
            raise InputError(f"{self.name} does not run here; choose from {', '.join(MEASURED_TARGETS)}")
        if reason := self.unavailable():
            raise InputError(f"the target {self.name} is not available: {reason}")
        return self._module()

    def build(self, model: Model, threads: int) -> Runner:
        runner = self.backend().build(model, setup_for(model, self.device, threads))
        return with_feature_steps(runner, model.encoding)

    def runner(self) -> type[Runner]:
        """What opens its bundles, which needs less of a machine than building them does."""
        return self._module().RUNNER

    def preload(self) -> None:
        """Import its runtime now, and whatever its back end lists in `SLOW_IMPORTS`."""
        for name in getattr(self._module(), "SLOW_IMPORTS", ()):
            importlib.import_module(name)

    def _module(self) -> Backend:
        return cast(Backend, importlib.import_module(_BACKENDS[self.runtime]))


def parse_target(target: str) -> Target:
    """Check a target's spelling, and no more: it loads no runtime and reads no file."""
    target = str(target).strip()
    runtime, _, board = target.partition(":")
    if runtime.lower() == "fpga" and board:
        return Target(f"fpga:{board if Path(board).suffix else board.lower()}", "fpga")
    if target.lower().endswith(".json"):
        return Target(target, "predicted")
    choices = (*MEASURED_TARGETS, "fpga:BOARD", "DEVICE.json")
    return Target(known("target", target.lower().removesuffix(":cpu"), choices), "measured")


def open_runner(bundle: Bundle, threads: int = 1) -> Runner:
    """It loads no more than the bundle's runtime needs."""
    target = parse_target(bundle.target)
    if target.kind != "fpga":
        return bundle.runner(target.runner(), threads)
    from hwnas.deploy.interpreted import InterpretedRunner

    return bundle.runner(InterpretedRunner, threads)


def setup_for(model: Model, device: str = "cpu", threads: int = 1) -> Setup:
    return Setup(model.reads, device, threads)


def cost_model(
    target: str,
    graph: GraphData,
    *,
    threads: int = 1,
    pinned: dict[str, Any] | None = None,
    quiet: Quiet = nullcontext,
) -> CostModel:
    """A target's costs on `graph`. `pinned` fixes some of an accelerator's genes."""
    parsed = parse_target(target)
    if parsed.kind == "fpga":
        from hwnas.deploy.fpga.costs import FpgaCosts

        return FpgaCosts(parsed.device, graph, pinned)
    if parsed.kind == "predicted":
        from hwnas.deploy.prediction import PredictedCosts

        return PredictedCosts(Path(parsed.name), graph, threads)
    from hwnas.deploy.measured import MeasuredCosts

    return MeasuredCosts(parsed, graph, threads, quiet)


def typical_batch(graph: GraphData, batch: int = 1) -> GraphData:
    """What latency is measured on: the whole graph or, of a set, a seeded batch of median size."""
    if batch < 1:
        raise InputError(f"a batch must hold at least one graph, not {batch}")
    if graph.graph_ptr is None or batch >= graph.graphs:
        return graph
    generator = np.random.default_rng(0)
    drawn = [np.sort(generator.choice(graph.graphs, batch, replace=False)) for _ in range(_BATCHES_DRAWN)]
    owners = np.searchsorted(graph.graph_ptr, graph.edge_index[1], side="right") - 1
    sizes = np.diff(graph.graph_ptr) + np.bincount(owners, minlength=graph.graphs)
    drawn.sort(key=lambda chosen: sizes[chosen].sum())
    return graph.take_graphs(drawn[_BATCHES_DRAWN // 2])
