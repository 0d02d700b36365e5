"""The back end of `onnx` and `onnx:cuda`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwnas.runtime.errors import UnsupportedError
from hwnas.runtime.onnx_runner import MODEL_FILE, OnnxRunner, cuda_unavailable
from hwnas.runtime.runner import Setup

if TYPE_CHECKING:
    from hwnas.core.model import Model

RUNNER = OnnxRunner
PACKAGES = ("onnxruntime",)
_MAX_WEIGHTS = 2**29 - 2**20  # as float32 in a protocol buffer, which holds 2 GiB


def unavailable(device: str) -> str | None:
    return cuda_unavailable() if device == "cuda" else None


def build(model: Model, setup: Setup) -> OnnxRunner:
    return OnnxRunner(*_serialise(model), setup)


def write(model: Model, folder: Path, device: str) -> dict[str, Any]:
    content, settings = _serialise(model)
    (folder / MODEL_FILE).write_bytes(content)
    return settings


def _serialise(model: Model) -> tuple[bytes, dict[str, Any]]:
    from hwnas.deploy.onnx.lowering import lower

    return serialise(model, lower)


def serialise(model: Model, lower: Callable[..., str]) -> tuple[bytes, dict[str, Any]]:
    """The file and its runner's settings. `lower` writes stages with a writer, and names the output."""
    # Running a bundle needs none of this.
    from hwnas.deploy.onnx.writer import Writer

    weights = sum(weight.size for weight in model.weights.values())
    if weights > _MAX_WEIGHTS:
        raise UnsupportedError(f"{weights:,} weights do not fit in one ONNX file")
    writer = Writer(for_small_graphs=model.task.level == "graph")
    output = lower(model.stages, writer)
    return writer.to_bytes(output, model.stages[-1].width), {"feeds": writer.feeds}
