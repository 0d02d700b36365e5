"""The costs of a target that runs on this machine."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hwnas.core.model import Model
from hwnas.core.stages import Stage
from hwnas.deploy.breakdown import operators
from hwnas.deploy.contracts import Cost, Figures, Goals, Quiet
from hwnas.deploy.station import figures, patience_s, plain, start_station
from hwnas.deploy.targets import Target
from hwnas.runtime.graph import GraphData
from hwnas_latency.timing import compare

TRIAL_S, TRIAL_TOLERANCE = 0.025, 0.015
_FINAL_TOLERANCE, _BREAKDOWN_S = 0.003, 0.01
# A design is ruled out untrained only if it is this far over a limit, beyond its own spread.
_NOISE = 0.1


class MeasuredCosts:
    figure_names: tuple[str, ...] = ("latency_ms", "p95_ms")
    integer_only = False

    def __init__(self, target: Target, graph: GraphData, threads: int, quiet: Quiet) -> None:
        self._graph, self._quiet = graph, quiet
        self._station = start_station(target, graph, threads)
        self._known: dict[str, Figures] = {}
        self._confirmed: set[str] = set()

    def bound(self, untrained: Model, goals: Goals) -> Figures:
        measured = self._measure(like_trained(untrained))
        least = float(f"{measured['latency_ms'] / (1 + _NOISE + measured['spread']):.4g}")
        return measured | {"latency_ms": least, "p95_ms": least, "bound": True}

    def costs(self, model: Model, goals: Goals) -> list[Cost]:
        return [Cost(self._measure(model))]

    def confirm(self, points: Sequence[tuple[Model, Cost]], seconds: float) -> list[Cost]:
        """A model whose runtime fails now keeps the figures of its trial. No shape is confirmed twice."""
        shapes = {_latency_key(model): model for model, _ in points}
        waiting = [(key, model) for key, model in shapes.items() if key not in self._confirmed]
        self._confirmed |= shapes.keys()
        each_s = seconds / max(1, len(waiting))
        while waiting:
            with suppress(RuntimeError):
                self._confirm_some(waiting, each_s)
        return [Cost(self._known.get(_latency_key(model), cost.figures)) for model, cost in points]

    def outputs(self, model: Model, graph: GraphData) -> np.ndarray:
        other = None if graph is self._graph else graph
        return self._station.call("outputs", plain(model), other, timeout_s=patience_s(model, graph))

    def close(self) -> None:
        self._station.close()

    @cached_property
    def _scale(self) -> float:
        return self._station.call("reference_ms", timeout_s=60)

    def _measure(self, model: Model) -> Figures:
        key = _latency_key(model)
        if key not in self._known:
            call = partial(self._station.call, timeout_s=patience_s(model, self._graph))
            call("load", key, plain(model))
            with self._quiet():
                self._known[key] = call("time", key, TRIAL_S, TRIAL_TOLERANCE, self._scale)
        return dict(self._known[key])

    def _confirm_some(self, waiting: list[tuple[str, Model]], each_s: float) -> None:
        """Time side by side as many as memory allows, and take them off the list."""
        patience = max(patience_s(model, self._graph) for _, model in waiting)
        call = partial(self._station.call, timeout_s=patience)
        conditions: dict[str, dict[str, Any]] = {}
        started, models = time.monotonic(), dict(waiting)
        while waiting and (not conditions or call("has_room")):
            key, model = waiting.pop()
            conditions[key] = call("load_exported", key, plain(model))
        timings = compare(
            {key: partial(call, "burst", key) for key in conditions},
            started + each_s * len(conditions) - time.monotonic(),
            tolerance=_FINAL_TOLERANCE,
            reference_ms=self._scale,
        )
        for key, timing in timings.items():
            parts = operators(models[key], call("stages_ms", key, _BREAKDOWN_S), timing.latency_ms)
            self._known[key] = figures(timing, conditions[key]) | {"operators": parts}
        call("unload")


def like_trained(untrained: Model) -> Model:
    """With scales and biases that differ between columns, so that no back end can leave them out."""
    varied = {
        name: value + np.linspace(0.01, 0.1, len(value), dtype=np.float32)
        for name, value in untrained.weights.items()
        if value.ndim == 1 and not name.endswith(".step")
    }
    return replace(plain(untrained), weights=untrained.weights | varied)


def _latency_key(model: Model) -> str:
    """The same for models that differ only in their numbers and names."""
    places = {stage.name: place for place, stage in enumerate(model.stages)}

    def shape(stage: Stage) -> tuple[object, ...]:
        parts = [value is not None for value in vars(stage.finish).values()]
        finish = (stage.is_integer, stage.codes, getattr(stage.finish, "activation", None), parts)
        return stage.primitive, [places[name] for name in stage.reads], stage.width, stage.weight_bits, finish

    steps = [step.name for step in model.encoding.feature_steps]
    return repr([steps, *(shape(stage) for stage in model.stages)])
