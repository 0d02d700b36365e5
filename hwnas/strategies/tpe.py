"""Optuna's tree-structured Parzen estimator, on all objectives."""

import math
from functools import cached_property

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from hwnas.strategies.base import Outcome, Strategy


def quiet_study(objectives: int, sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # it announces each new study
    study = optuna.create_study(directions=["minimize"] * objectives, sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    return study


class Tpe(Strategy):
    def propose(self) -> np.ndarray:
        trial, genotype = self._study.ask(), self.genome.sample(self.generator)
        for at in self.genome.in_use(genotype):
            if self.genome.genes[at].ordered:
                genotype[at] = trial.suggest_int(str(at), 0, len(self.genome.genes[at].values) - 1)
            else:
                genotype[at] = trial.suggest_categorical(str(at), range(len(self.genome.genes[at].values)))
        # The study hears of every design through `learn`, whoever proposed it.
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return self.untried(genotype)

    def learn(self, genotype: np.ndarray, outcome: Outcome) -> None:
        used = list(self.genome.in_use(genotype))
        trial = optuna.trial.create_trial(
            params={str(at): int(genotype[at]) for at in used},
            distributions={str(at): self._distribution(at) for at in used},
            values=outcome.objectives or [math.inf] * self.objectives,
        )
        self._study.add_trial(trial)

    @cached_property
    def _study(self) -> optuna.Study:
        return quiet_study(
            self.objectives, optuna.samplers.TPESampler(seed=int(self.generator.integers(2**31)))
        )

    def _distribution(self, at: int) -> BaseDistribution:
        gene = self.genome.genes[at]
        count = len(gene.values)
        return IntDistribution(0, count - 1) if gene.ordered else CategoricalDistribution(range(count))
