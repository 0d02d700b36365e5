"""What workers gain, and how many one driver can feed."""

import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from measuring import measured
from test_search_tables import ours, scaled, volume

import hwnas
from hwnas.runs import table
from hwnas.runs.workers import Workers

WORKERS, TRIAL_S = 64, 10


@pytest.mark.usefixtures("data_root")
@pytest.mark.parametrize("target", ["fpga:kv260", "onnx"])
def test_two_workers(benchmark, report, request, tmp_path, monkeypatch, target):
    """A random search in a narrow space, so that both try designs of the same cost."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    config = tmp_path / "config.toml"
    config.write_text(
        'strategy = "random"\npresets = false\n[space]\ndepth = 2\nkind = ["gcn", "sage"]\nwidth = [16, 32]'
    )
    budget = f"{request.config.getoption('--minutes') or 2}m"

    def trained(workers):
        options = ("--target", target, "--config", config, "--budget", budget, "--workers", workers)
        measured(sys.executable, "-m", "hwnas", "search", "cora", *options, "--out", tmp_path / str(workers))
        return sum(record["trained"] for record in hwnas.open_run(tmp_path / str(workers)).records(all=True))

    one, two = benchmark.pedantic(lambda: [trained(1), trained(2)])
    report(one=one, two=two, ratio=two / one)


@pytest.fixture
def simulate(monkeypatch):
    """Makes each look-up in a table wait for a job on the given workers."""
    look_up = table._Lookup.trial

    def trial(self, *arguments):
        yield None
        return (yield from look_up(self, *arguments))

    def use(workers):
        monkeypatch.setattr(table._Lookup, "trial", trial)
        monkeypatch.setattr(table.TableSubject, "workers", workers)

    return use


class Sleeping(Workers):
    capacity = WORKERS

    def __init__(self):
        self.threads, self.spans, self.generator = ThreadPoolExecutor(WORKERS), [], np.random.default_rng(0)

    def submit(self, job):
        seconds = TRIAL_S * self.generator.uniform(0.5, 1.5)
        self.spans.append((time.monotonic(), time.monotonic() + seconds))
        return self.threads.submit(time.sleep, seconds)


class InTurn(Workers):
    """A job ends when all workers have one, so each design is chosen with 63 results still unknown."""

    capacity = WORKERS

    def __init__(self, trials):
        self.waiting, self.left = deque(), trials

    def submit(self, job):
        self.waiting.append(future := Future())
        self.left -= 1
        while self.waiting and (len(self.waiting) == WORKERS or self.left <= 0):
            self.waiting.popleft().set_result(None)
        return future


def test_sixty_four_busy_workers(benchmark, report, simulate, tmp_path):
    simulate(workers := Sleeping())
    started = time.process_time()
    benchmark.pedantic(ours, ("cora", 0, tmp_path), {"trials": 1000})
    starts, ends = np.array(workers.spans).T
    busy = (np.minimum(ends, starts.max()) - starts).sum() / (WORKERS * np.ptp(starts))
    report(busy=float(busy), driver_ms_per_trial=(time.process_time() - started) * 1e3 / len(starts))


@pytest.mark.parametrize("name", ["cora", "citeseer", "photo"])
def test_hypervolume_of_sixty_four(benchmark, report, simulate, seeds, tmp_path, name):
    counts, points = (200, 400, 800), scaled(name)

    def volumes(kind, seed):
        if kind == "parallel":
            simulate(InTurn(counts[-1]))
        keys = ours(name, seed, tmp_path / kind, trials=counts[-1])
        return [volume(np.array([points[key] for key in keys[:count]])) for count in counts]

    serial, parallel = benchmark.pedantic(
        lambda: [np.mean([volumes(kind, seed) for seed in seeds], axis=0) for kind in ("serial", "parallel")]
    )
    report(**{f"after_{count}": float(ratio) for count, ratio in zip(counts, parallel / serial, strict=True)})
