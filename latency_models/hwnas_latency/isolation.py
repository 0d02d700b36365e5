"""An object in a child process, so that a crash or a hang costs one call."""

import fcntl
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

_TICK_S = 0.25
_START_S = 120.0


class CrashError(RuntimeError):
    """The process ended during a call."""


class Isolated:
    """``module:name``, built from `arguments` in a process that starts now and again after each loss.

    The process never runs the caller's script, ignores the terminal's Ctrl-C, and ends with its parent.
    Its exceptions arrive as `RuntimeError`, but for those of the types in `passed_on`.
    """

    def __init__(self, factory: str, *arguments: Any, passed_on: tuple[type[Exception], ...] = ()) -> None:
        # From a file the child reads them in its own time; a pipe would make the parent wait.
        self._recipe = tempfile.TemporaryFile()  # noqa: SIM115
        pickle.dump((factory, arguments, passed_on), self._recipe, pickle.HIGHEST_PROTOCOL)
        weakref.finalize(self, self._recipe.close)
        self._starting, self._paused, self._retired = True, False, False
        self._changing = threading.Lock()
        self._start()

    def call(self, method: str, *arguments: Any, timeout_s: float) -> Any:
        """The method's result. A crash, or no answer in time, is a `RuntimeError`."""
        if self._process.poll() is not None:
            self.restart()
        try:
            if self._starting:
                succeeded, outcome = self._receive(_START_S)
                if not succeeded:
                    raise outcome
                self._starting = False
            self._connection.send((method, arguments))
            succeeded, outcome = self._receive(timeout_s)
        except EOFError, ConnectionError:
            raise CrashError(self._last_words()) from None
        except BaseException:
            self.close()  # its late answer must not be taken for the next call's
            raise
        if succeeded:
            return outcome
        raise outcome

    def restart(self) -> None:
        with self._changing:
            if self._retired:
                raise RuntimeError("the process was retired")
            self.close()
            self._start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Freeze the process, even during another thread's call. That call's time stands still too."""
        with self._changing:
            self._paused = True
            self._signal(signal.SIGSTOP)
            try:
                yield
            finally:
                self._signal(signal.SIGCONT)
                self._paused = False

    def retire(self) -> None:
        """End another thread's call now, and refuse all later ones."""
        with self._changing:
            self._retired = True
            self._signal(signal.SIGKILL)

    def close(self) -> None:
        self._stop()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            self._process.send_signal(number)

    def _start(self) -> None:
        self._recipe.seek(0)
        self._connection, theirs = Pipe()
        lifeline, held = Pipe(duplex=False)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        handed = (theirs.fileno(), lifeline.fileno())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, handed)],
            stdin=self._recipe,
            stdout=self._log,
            stderr=self._log,
            pass_fds=handed,
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        theirs.close()
        lifeline.close()
        self._starting = True
        self._stop = weakref.finalize(
            self, _stop, os.getpid(), self._process, self._connection, held, self._log
        )

    def _receive(self, timeout_s: float) -> tuple[bool, Any]:
        # Ticks, unlike the clock, stand still while the machine or this process is suspended.
        waited_s = 0.0
        while waited_s <= timeout_s:
            if self._connection.poll(_TICK_S):
                return self._connection.recv()
            waited_s += _TICK_S * (not self._paused)
        raise RuntimeError(f"the process gave no answer in {timeout_s:.3g} s, and was stopped")

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        self.close()
        status = self._process.returncode
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return ": ".join([f"the process crashed ({how})", *said])


def _stop(owner: int, process: subprocess.Popen[bytes], *files: Any) -> None:
    if os.getpid() == owner and process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    for file in files:
        file.close()


def _serve(connection: Connection, lifeline: int) -> None:
    # When the parent's end closes, however it died, Linux kills this process group. Unlike a watching
    # thread, that works while the process is paused, or a hung runtime holds the interpreter lock.
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    factory, arguments, passed_on = pickle.load(sys.stdin.buffer)

    def failure(error: Exception) -> tuple[bool, Any]:
        return False, error if isinstance(error, passed_on) else RuntimeError(
            f"{type(error).__name__}: {error}"
        )

    try:
        module, _, name = factory.partition(":")
        served = getattr(importlib.import_module(module), name)(*arguments)
    except Exception as error:
        connection.send(failure(error))
        connection.poll(None)
        return
    connection.send((True, None))
    while True:
        method, arguments = connection.recv()
        try:
            answer = (True, getattr(served, method)(*arguments))
        except Exception as error:
            answer = failure(error)
        connection.send(answer)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
