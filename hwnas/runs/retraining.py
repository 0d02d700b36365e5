"""A design's mean and spread over seeds."""

import statistics
from typing import Any

from hwnas.core.design import Design
from hwnas.data.dataset import Dataset
from hwnas.runs.attempts import TrainingJob
from hwnas.runs.workers import Place
from hwnas.runtime.errors import InputError
from hwnas.training.metrics import evaluate
from hwnas.training.planning import machine_bytes, plan
from hwnas.training.start import untrained
from hwnas.training.trainer import DivergedError

MAX_SEEDS = 1000


def retrain(design: Design, data: Dataset, seeds: int, device: str) -> dict[str, Any]:
    """Trained as in a search, but from seeds that played no part in choosing it."""
    if not 2 <= seeds <= MAX_SEEDS:
        raise InputError(f"a spread takes from 2 to {MAX_SEEDS} seeds, not {seeds}")
    scores: dict[str, list[Any]] = {"val": [], "test": []}
    for seed in range(seeds):
        try:
            first = untrained(design, data, seed)
            job = TrainingJob(first, seed, plan(first, data, machine_bytes() / 2, quickest=True))
            model = evaluate(job(Place(data, device)).model, data)
        except DivergedError as error:
            raise InputError(f"the design has no mean, as with seed {seed} {error}") from error
        for part, values in scores.items():
            values.append(getattr(model, part))
    return {
        part: {"mean": statistics.fmean(values), "std": statistics.stdev(values), "scores": values}
        for part, values in scores.items()
    }
