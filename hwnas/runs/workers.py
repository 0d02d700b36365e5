"""Where jobs run: in this process, or in several on this machine. `cluster` has those of a Ray cluster."""

import os
import queue
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from hwnas.data.dataset import Dataset
from hwnas.runtime.errors import InputError
from hwnas_latency.isolation import CrashError, Isolated

MAX_WORKERS = 1024


@dataclass(frozen=True)
class Place:
    """What a worker is given once, for all its jobs."""

    data: Dataset
    device: str = "cpu"
    memory_bytes: float = float("inf")  # that its process may hold


class Job(Protocol):
    def __call__(self, place: Place) -> Any: ...

    def patience_s(self, data: Dataset) -> float: ...


class Workers:
    """This process itself. A job that fails, crashes or hangs leaves a `RuntimeError` in its future."""

    capacity = 1  # how many jobs can run now

    def __init__(self, place: Place | None = None) -> None:
        self.place = place

    def submit(self, job: Job) -> Future[Any]:
        assert self.place is not None
        future: Future[Any] = Future()
        try:
            future.set_result(job(self.place))
        except (RuntimeError, MemoryError, InputError) as error:
            future.set_exception(error)
        return future

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """Inside, nothing trains on this machine."""
        yield

    def close(self) -> None:
        """Stop whatever still runs."""


class Processes(Workers):
    """They are reached through pipes, so no port is opened, and each is started again after a loss."""

    place: Place

    def __init__(self, place: Place, count: int) -> None:
        super().__init__(place)
        self.capacity = count
        threads = max(1, (os.process_cpu_count() or 1) // count)
        self._all = [
            Isolated(f"{__name__}:Worker", place, threads, number, passed_on=(InputError,))
            for number in range(count)
        ]
        self._idle: queue.SimpleQueue[Isolated] = queue.SimpleQueue()
        for process in self._all:
            self._idle.put(process)
        self._waiters = ThreadPoolExecutor(count)
        # Idle threads of this process would spin on the workers' cores.
        self._limits = threadpool_limits(1)

    def submit(self, job: Job) -> Future[Any]:
        return self._waiters.submit(self._run, job, job.patience_s(self.place.data))

    @contextmanager
    def quiet(self) -> Iterator[None]:
        with ExitStack() as stack:
            for process in self._all:
                stack.enter_context(process.paused())
            yield

    def close(self) -> None:
        for process in self._all:
            process.retire()
        self._waiters.shutdown(cancel_futures=True)
        for process in self._all:
            process.close()
        self._limits.restore_original_limits()

    def _run(self, job: Job, timeout_s: float) -> Any:
        process = self._idle.get()
        try:
            return process.call("run", job, timeout_s=timeout_s)
        except CrashError:
            # The process may have been killed for no fault of the job's.
            return process.call("run", job, timeout_s=timeout_s)
        finally:
            self._idle.put(process)


class Worker:
    def __init__(self, place: Place, threads: int, number: int = 0) -> None:
        import torch

        import hwnas.runs.attempts  # noqa: F401 (loaded now, so that no job's time goes on it)

        torch.set_num_threads(threads)
        threadpool_limits(threads)
        if place.device == "cuda" and torch.cuda.is_available():
            torch.cuda.set_device(number % torch.cuda.device_count())
        self._place = place

    def run(self, job: Job) -> Any:
        return job(self._place)
