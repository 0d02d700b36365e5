"""Runs an ONNX file in ONNX Runtime."""

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import onnxruntime

from .errors import InputError
from .graph import GraphData
from .onnx_layouts import LAYOUTS, Arrays, Source
from .runner import Runner, Setup

MODEL_FILE = "model.onnx"
OUTPUT = "output"
CUDA_PROVIDER = "CUDAExecutionProvider"
_ONLY_ERRORS = 3


class OnnxRunner(Runner):
    """`settings["feeds"]` lists the layouts that make the file's inputs."""

    LAYOUTS: ClassVar[dict[str, Callable[..., Arrays]]] = LAYOUTS

    def __init__(self, model: bytes, settings: dict[str, Any], setup: Setup) -> None:
        super().__init__(setup)
        self._model, self._feeds = model, settings["feeds"]
        self._session = self._start(self.session_options())
        self._input_names = {each.name for each in self._session.get_inputs()}

    @classmethod
    def open(cls, folder: Path, settings: dict[str, Any], setup: Setup) -> Self:
        return cls((folder / MODEL_FILE).read_bytes(), settings, setup)

    @property
    def runtime(self) -> str:
        return f"onnxruntime {onnxruntime.__version__}"

    def session_options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.setup.threads
        options.log_severity_level = _ONLY_ERRORS
        # Otherwise its idle threads spin for long, and take cores from whatever runs next.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "500")
        return options

    def convert(self, graph: GraphData) -> Arrays:
        """What `InferenceSession.run` takes, in this or any other runtime."""
        return self._lay_out(graph, self._feeds)

    def with_features(self, converted: Arrays, graph: GraphData) -> Arrays:
        of_features = [feed for feed in self._feeds if not feed["options"].get("adjacency")]
        return converted | self._lay_out(graph, of_features)

    def _lay_out(self, graph: GraphData, feeds: list[dict[str, Any]]) -> Arrays:
        source = Source(graph)
        offered = {
            f"{feed['name']}.{key}": array
            for feed in feeds
            for key, array in self.LAYOUTS[feed["layout"]](source, **feed["options"]).items()
        }
        return {name: array for name, array in offered.items() if name in self._input_names}

    def upload(self, converted: Arrays) -> dict[str, Any]:
        if self.setup.device == "cpu":
            return converted
        to_device = onnxruntime.OrtValue.ortvalue_from_numpy
        return {name: to_device(np.ascontiguousarray(array), "cuda") for name, array in converted.items()}

    def forward(self, inputs: dict[str, Any]) -> Any:
        return self._run(self._session, inputs)

    def download(self, result: Any) -> np.ndarray:
        return result if self.setup.device == "cpu" else result.numpy()

    def breakdown(self, inputs: dict[str, Any], repeats: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            options = self.session_options()
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            session = self._start(options)
            for _ in range(repeats + 1):
                self._run(session, inputs)
            events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
        durations = defaultdict(list)
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                durations[event["name"]].append(event["dur"])
        stages: dict[str, float] = defaultdict(float)
        stage = "other"
        for node, microseconds in durations.items():
            # A node that the runtime made, by fusing others, goes with the one that ran before it.
            stage = node.partition("/")[0].split()[-1] if "/" in node else stage
            stages[stage] += statistics.median(microseconds[1:]) / 1000
        return dict(stages)

    def _start(self, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
        if self.setup.device == "cpu":
            return onnxruntime.InferenceSession(self._model, options, ["CPUExecutionProvider"])
        if reason := cuda_unavailable():
            raise InputError(f"this model is for a GPU, but {reason}")
        # TF32 has 10 bits of mantissa, too few for exact sums of codes.
        session = onnxruntime.InferenceSession(self._model, options, [(CUDA_PROVIDER, {"use_tf32": 0})])
        if CUDA_PROVIDER not in session.get_providers():
            raise InputError("ONNX Runtime could not start CUDA; check its CUDA and cuDNN libraries")
        session.disable_fallback()
        return session

    def _run(self, session: onnxruntime.InferenceSession, inputs: dict[str, Any]) -> Any:
        if self.setup.device == "cpu":
            return session.run([OUTPUT], inputs)[0]
        binding = session.io_binding()
        for name, value in inputs.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_output(OUTPUT, "cuda")
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding.get_outputs()[0]


def cuda_unavailable() -> str | None:
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        return "this ONNX Runtime has no CUDA; with an NVIDIA GPU, install onnxruntime-gpu in its place"
    try:
        onnxruntime.preload_dlls()
        onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), "cuda")
    except Exception as error:  # its errors share no other base class
        return f"ONNX Runtime cannot reach a GPU: {str(error).strip().splitlines()[0]}"
    return None
