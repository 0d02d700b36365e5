"""The time and the peak memory of a command, with all the processes that it starts."""

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_gb: float  # the largest sum of resident memory that was seen
    output: str


def measured(*command, **options):
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(min(0.1, 0.005 + (time.perf_counter() - started) / 200))
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    assert process.returncode == 0, output
    return Usage(seconds, peak / 1e9, output)
