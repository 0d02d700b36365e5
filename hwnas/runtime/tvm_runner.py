"""Runs a model's TVM library."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from .adjacency import Adjacency
from .errors import InputError
from .formats import aligned, in_best_form, padded
from .graph import Features, GraphData
from .libraries import EXPORT_AGAIN, check_system, private_copy
from .row_order import RowOrder
from .runner import Runner, Setup
from .stage_times import stage_totals

LIBRARY = "model.so"
# Operators read this far past an entry, to fetch its source early.
LOOKAHEAD = 16
_SHARE_ALL_CORES = -3  # TVM's kSpecifyThreadShareAllCore
_pool = threading.local()


def missing_features(needs: Iterable[str]) -> list[str]:
    """Those that this processor lacks, or that the operating system has not enabled."""
    return [feature for feature in needs if not __cpu_features__.get(feature)]


def release(version: str) -> str:
    return ".".join(version.split(".")[:2])


@dataclass(frozen=True, eq=False)
class Prepared:
    form: str
    arrays: list[Any]
    rows: dict[str, int]


class TvmRunner(Runner):
    """`settings["forms"]` lists the arguments of each of the library's functions: inputs, then buffers."""

    def __init__(self, executable: Any, settings: dict[str, Any], setup: Setup) -> None:
        import tvm
        from tvm.runtime.vm import VirtualMachine

        super().__init__(setup)
        self._forms, self._width = settings["forms"], settings["width"]
        self._device = tvm.device(setup.device)
        self._new_machine = lambda: VirtualMachine(executable, self._device)
        self._per_thread = threading.local()

    @classmethod
    def open(cls, folder: Path, settings: dict[str, Any], setup: Setup) -> Self:
        check_system(settings["system"])
        if missing := missing_features(settings["needs"]):
            raise InputError(
                f"the bundle needs {', '.join(missing)}, which this processor lacks; {EXPORT_AGAIN}"
            )
        import tvm
        import tvm_ffi

        if release(tvm.__version__) != release(settings["tvm"]):
            raise InputError(
                f"the bundle was built by TVM {settings['tvm']}, not {tvm.__version__}; {EXPORT_AGAIN}"
            )
        if setup.device == "cuda" and not tvm.cuda().exist:
            raise InputError("the bundle needs a GPU, and TVM finds none")
        with private_copy(folder / LIBRARY) as path:
            try:
                return cls(tvm_ffi.load_module(path, keep_module_alive=False), settings, setup)
            except RuntimeError as error:
                raise InputError(f"the library {folder / LIBRARY} is damaged: {error}") from error

    def convert(self, graph: GraphData) -> Prepared:
        return self.with_features(None, graph)

    def with_features(self, converted: Prepared | None, graph: GraphData) -> Prepared:
        form, x = in_best_form(graph.x, self._forms)
        feeds = _Feeds(graph, x)
        earlier = converted.arrays if converted and converted.form == form else None
        arrays = [
            earlier[at] if earlier and feed.get("adjacency") else feeds.array(**feed)
            for at, feed in enumerate(self._forms[form]["inputs"])
        ]
        pairs = 0 if graph.pairs is None else graph.pairs.shape[1]
        rows = {"node": graph.nodes, "edge": graph.edges, "graph": graph.graphs, "pair": pairs}
        return Prepared(
            form, arrays, rows | {"stored": _with_room(x.size), "entry": graph.edges + 2 * graph.nodes}
        )

    def upload(self, converted: Prepared) -> Prepared:
        import tvm

        if self.setup.device == "cpu":
            arrays = [_view(array) for array in converted.arrays]
        else:
            arrays = [tvm.runtime.tensor(array, self._device) for array in converted.arrays]
            self._device.sync()
        return Prepared(converted.form, arrays, converted.rows)

    def forward(self, inputs: Prepared) -> Any:
        state = self._per_thread
        if getattr(state, "sizes", None) != (inputs.form, inputs.rows):
            # Buffers are kept from pass to pass, as touching fresh memory costs as much as a layer.
            state.sizes = state.buffers = None
            state.function = self._new_machine()[inputs.form]
            state.buffers = self._buffers(inputs)
            state.sizes = (inputs.form, inputs.rows)
        return self._run(state.function, inputs, state.buffers)

    def download(self, result: Any) -> np.ndarray:
        return (result if self.setup.device == "cpu" else result.numpy())[:, : self._width]

    def breakdown(self, inputs: Prepared, repeats: int) -> dict[str, float]:
        stages, stamps = self._forms[inputs.form]["stages"], []

        def stamp(_function: Any, name: str, *_: Any) -> int:
            if not name.startswith("vm.builtin."):
                self._device.sync()
                stamps.append(time.perf_counter())
            return 0

        machine, buffers = self._new_machine(), self._buffers(inputs)
        machine.set_instrument(stamp)
        for _ in range(repeats):
            self._run(machine[inputs.form], inputs, buffers)
        times = np.reshape(stamps, (repeats, len(stages), 2))
        return stage_totals(stages, times[..., 1] - times[..., 0])

    @property
    def runtime(self) -> str:
        import tvm

        return f"tvm {tvm.__version__}"

    def _run(self, function: Callable[..., Any], inputs: Prepared, buffers: list[Any]) -> Any:
        result = self._empty(inputs, *self._forms[inputs.form]["buffers"][-1])
        if self.setup.device == "cpu":
            _use_threads(self.setup.threads)
            function(*inputs.arrays, *buffers, _view(result))
        else:
            function(*inputs.arrays, *buffers, result)
            self._device.sync()
        return result

    def _buffers(self, inputs: Prepared) -> list[Any]:
        buffers = [self._empty(inputs, *buffer) for buffer in self._forms[inputs.form]["buffers"][:-1]]
        return [_view(buffer) for buffer in buffers] if self.setup.device == "cpu" else buffers

    def _empty(self, inputs: Prepared, rows: str, width: int | None, dtype: str) -> Any:
        shape = (inputs.rows[rows],) if width is None else (inputs.rows[rows], width)
        if self.setup.device == "cpu":
            return aligned(shape, dtype)
        import tvm

        return tvm.runtime.empty(shape, dtype, self._device)


def _view(array: np.ndarray) -> Any:
    import tvm_ffi

    return tvm_ffi.from_dlpack(array)


def _with_room(entries: int) -> int:
    return (entries // LOOKAHEAD + 2) * LOOKAHEAD


class _Feeds:
    def __init__(self, graph: GraphData, x: Features) -> None:
        self._graph, self._x = graph, x
        self._matrices: dict[Adjacency | None, tuple[Any, RowOrder]] = {}

    def array(self, array: str, width: int = 0, adjacency: dict[str, Any] | None = None) -> np.ndarray:
        """Dense features, an array of the graph, or one of an adjacency's or else the features' CSR form."""
        graph = self._graph
        match array:
            case "x" | "edge_attr":
                return padded(np.asarray(self._x if array == "x" else graph.edge_attr), width)
            case "pairs":
                return np.array(graph.pairs, np.int32)
            case "bounds":
                return np.array([0, graph.nodes] if graph.graph_ptr is None else graph.graph_ptr, np.int32)
        matrix, order = self._sorted(None if adjacency is None else Adjacency(**adjacency))
        match array:
            case "indptr" | "rows":
                return getattr(order, array)
            case "exponents":
                return np.zeros(graph.nodes, np.uint8) if adjacency is None else matrix.fixed_point[1]
        given = matrix.fixed_point[0] if array == "coefficients" else getattr(matrix, array)
        entries = aligned(
            (_with_room(len(given)),), np.int32 if array in ("indices", "edges") else np.float32
        )
        entries[: len(given)], entries[len(given) :] = given.take(order.entries), 0
        return entries

    def _sorted(self, adjacency: Adjacency | None) -> tuple[Any, RowOrder]:
        if adjacency not in self._matrices:
            matrix: Any = self._x if adjacency is None else adjacency.matrix(self._graph)
            self._matrices[adjacency] = matrix, RowOrder.of(matrix.indptr)
        return self._matrices[adjacency]


def _use_threads(threads: int) -> None:
    """TVM has one pool for each calling thread. Left alone, it pins threads and takes half of the cores."""
    if getattr(_pool, "threads", None) != threads:
        import tvm_ffi

        # By default an idle worker spins for a tenth of a second, and slows whatever runs next.
        os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "3000")
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        configure = tvm_ffi.get_global_func("runtime.config_threadpool")
        configure(_SHARE_ALL_CORES, threads, [str(core) for core in cores])
        _pool.threads = threads
