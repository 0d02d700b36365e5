"""Workers on a Ray cluster. Ray places the jobs, moves the data and retries after a loss."""

import logging
import os
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from hwnas.runs.workers import MAX_WORKERS, Job, Place, Worker, Workers
from hwnas.runtime.errors import InputError, missing_extra

try:
    import ray
except ImportError as error:
    raise missing_extra("--ray", "ray") from error

_RECOUNT_S, _RETRIES = 2.0, 2
_workers: dict[str, Worker] = {}  # in each of Ray's processes, the one for the latest search


class Cluster(Workers):
    """With `times_here`, no job goes to this node, which is kept quiet for measuring latency."""

    place: Place

    def __init__(self, place: Place, address: str, most: int | None, *, times_here: bool) -> None:
        super().__init__(place)
        self._joined = not ray.is_initialized()
        if self._joined:
            _join(address)
        self._resource = "CPU" if place.device == "cpu" else "GPU"
        self._spared = ray.get_runtime_context().get_node_id() if times_here else None
        self._most, self._counted, self._count = most or MAX_WORKERS, -float("inf"), 0
        self._running: set[Any] = set()
        self._waiters = ThreadPoolExecutor(MAX_WORKERS)
        if not self._slots():
            self.close()
            beside = ", beside this node's, which measures latency and so trains nothing" * times_here
            raise InputError(f"the Ray cluster at {address} has no {self._resource} to train on{beside}")
        self._name, self._shared = uuid.uuid4().hex, ray.put(place)
        self._task = ray.remote(
            num_cpus=1,
            num_gpus=int(self._resource == "GPU"),
            max_retries=_RETRIES,
            max_calls=0,  # a process keeps its prepared graphs, on a GPU too
            label_selector={"ray.io/node-id": f"!{self._spared}"} if times_here else {},
        )(_run)

    @property
    def capacity(self) -> int:  # type: ignore[override]
        """It follows the cluster as nodes come and go."""
        if time.monotonic() > self._counted + _RECOUNT_S:
            self._counted, self._count = time.monotonic(), self._slots()
        return min(max(self._count, 1), self._most)

    def submit(self, job: Job) -> Future[Any]:
        result = self._task.remote(self._name, self._shared, job)
        self._running.add(result)
        # Each retry starts afresh, and Ray takes a while to miss a node.
        return self._waiters.submit(self._wait, result, (1 + _RETRIES) * job.patience_s(self.place.data))

    def close(self) -> None:
        for result in list(self._running):
            ray.cancel(result, force=True)
        self._waiters.shutdown(cancel_futures=True)
        if self._joined:
            ray.shutdown()

    def _slots(self) -> int:
        nodes = (node for node in ray.nodes() if node["Alive"] and node["NodeID"] != self._spared)
        return int(sum(node["Resources"].get(self._resource, 0) for node in nodes))

    def _wait(self, result: Any, timeout_s: float) -> Any:
        try:
            return ray.get(result, timeout=timeout_s)
        except ray.exceptions.GetTimeoutError:
            ray.cancel(result, force=True)
            raise RuntimeError(f"its worker gave no answer in {timeout_s:.3g} s, and was stopped") from None
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            raise (
                cause if isinstance(cause, InputError) else RuntimeError(f"{type(cause).__name__}: {cause}")
            ) from None
        finally:
            self._running.discard(result)


def _join(address: str) -> None:
    if address.strip().lower() in ("", "local"):
        raise InputError(f"hwnas starts no cluster, so --ray takes a running one's address, not {address!r}")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join a Ray cluster at {address}: {error}") from error


def _run(search: str, place: Place, job: Job) -> Any:
    if search not in _workers:
        _workers.clear()
        _workers[search] = Worker(place, threads=1)
    return _workers[search].run(job)
