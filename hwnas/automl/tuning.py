"""Tuning the training settings of the best architectures with Optuna."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from hwnas.core.design import Design, Training
from hwnas.runtime.task import Task
from hwnas.spaces.canonical import canonical
from hwnas.strategies.base import ATTEMPTS, Outcome, Proposer
from hwnas.strategies.surrogate import CONTENDERS
from hwnas.strategies.tpe import quiet_study

SAMPLERS: dict[str, Callable[..., optuna.samplers.BaseSampler]] = {
    "tpe": optuna.samplers.TPESampler,
    "cmaes": optuna.samplers.CmaEsSampler,
    "random": optuna.samplers.RandomSampler,
}
CARRIED = 4  # settings, from subgraphs to the whole graph
_RANGES = {
    "learning_rate": FloatDistribution(1e-3, 0.1, log=True),
    "weight_decay": FloatDistribution(1e-6, 0.05, log=True),
    "dropout": FloatDistribution(0, 0.8),
    "input_dropout": FloatDistribution(0, 0.85),
    "edge_dropout": FloatDistribution(0, 0.6),
    "consistency": FloatDistribution(0, 2),
}
_NEGLIGIBLE = 0.04  # a dropout or a consistency below this is switched off, which saves its work


class Tuner(Proposer):
    """A trial is pruned once its learning curve shows that it cannot join the best."""

    def __init__(self, bases: Sequence[Design], task: Task, sampler: str, seed: int) -> None:
        self._bases, self._task, self._sampler, self._seed = list(bases), task, sampler, seed
        self._places = {_architecture(base): at for at, base in enumerate(bases)}
        self._ranges: dict[str, BaseDistribution] = {
            name: span for name, span in _RANGES.items() if name != "consistency" or task.classifies_nodes
        }
        self._ranges["architecture"] = IntDistribution(0, len(bases) - 1)
        self._study = self._new_study()
        self._asked: dict[Design, optuna.Trial] = {}
        self._seen: set[Design] = set()
        self._errors: list[float] = []

    def ask(self) -> Design | None:
        for _ in range(ATTEMPTS):
            trial = self._study.ask(self._ranges)
            if (design := self._design(trial.params)) not in self._seen:
                self._seen.add(design)
                self._asked[design] = trial
                return design
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def tell(self, design: Design, outcome: Outcome) -> None:
        self._seen.add(design)
        error = outcome.objectives[0] if outcome.objectives else None
        if design in self._asked:
            state = TrialState.FAIL if error is None else TrialState.COMPLETE
            self._study.tell(self._asked.pop(design), error, state)
        elif error is not None and _architecture(design) in self._places:
            known = optuna.trial.create_trial(
                params=self._params(design), distributions=self._ranges, value=error
            )
            self._study.add_trial(known)
        if error is not None:
            self._errors = sorted([*self._errors, error])[:CONTENDERS]

    def bar(self, design: Design) -> float | None:
        return self._errors[-1] if self._errors else None

    def rehearse(self, error_on_subgraphs: Callable[[Design], float | None], until: float) -> None:
        """Tune on subgraphs, and try their best settings first on the whole graph (Tu et al., 2019)."""
        study = self._new_study()
        while time.monotonic() < until:
            trial = study.ask(self._ranges)
            error = error_on_subgraphs(self._design(trial.params))
            study.tell(trial, error, TrialState.FAIL if error is None else TrialState.COMPLETE)
        finished = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        for best in sorted(finished, key=lambda each: each.values)[:CARRIED]:
            self._study.enqueue_trial(best.params)

    def _new_study(self) -> optuna.Study:
        return quiet_study(1, SAMPLERS[self._sampler](seed=self._seed))

    def _design(self, params: dict[str, Any]) -> Design:
        settings = {name: float(f"{params[name]:.2g}") for name in _RANGES if name in params}
        settings |= {
            name: 0.0 for name, value in settings.items() if not _RANGES[name].log and value < _NEGLIGIBLE
        }
        base = self._bases[params["architecture"]]
        return canonical(base.model_copy(update={"training": Training.model_validate(settings)}), self._task)

    def _params(self, design: Design) -> dict[str, Any]:
        inside = {
            name: min(max(getattr(design.training, name), span.low), span.high)
            for name, span in _RANGES.items()
            if name in self._ranges
        }
        return inside | {"architecture": self._places[_architecture(design)]}


def _architecture(design: Design) -> Design:
    return design.model_copy(update={"training": None})


def distinct_architectures(designs: Sequence[Design], count: int) -> list[Design]:
    return list(dict.fromkeys(map(_architecture, designs)))[:count]
