"""Training jobs that go wrong. Workers import them from here."""

import json
import os
import resource
import signal
import time
from contextlib import suppress

import numpy as np
import psutil

from hwnas.runs.attempts import TrainingJob
from hwnas.training.metrics import evaluate


class FaultyJob(TrainingJob):
    """What goes wrong depends on the kind of the design's first layer."""

    def __call__(self, place):
        kind = self.model.design.layers[0].kind
        if kind == "sage":
            time.sleep(3600)
        if kind == "gin":
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, -1))
            try:
                np.ones(2**30)
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        if kind == "gat":  # as the kernel does to a process that takes all memory
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(place)

    def patience_s(self, data):
        return 6 if self.model.design.layers[0].kind == "sage" else 60


def workers_of(pid):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            found += [child] * any("libtorch" in each.path for each in child.memory_maps())
    return found


def assert_whole(run, trials):
    """No trial is lost or counted twice, and the front's models are the ones that it says."""
    entries = (
        json.loads(line)["records"][0] for line in (run.path / "trials.jsonl").read_text().splitlines()
    )
    ended = [
        each
        for each in entries
        if each["test"] is None and each["training"] and not each["training"]["scores"][1:]
    ]
    trained = [record for record in run.records(all=True) if record["trained"]]
    assert len({record["model_id"] for record in trained}) == len(trained) == trials
    assert len(ended) == trials
    for record in run.records():
        assert evaluate(run.pick(record["id"]), run.data).test == record["test"]
