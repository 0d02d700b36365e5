"""The default strategy: train next what is expected to add most to the front, for the work that it takes."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from hwnas.core.design import Design
from hwnas.spaces.genome import Genome
from hwnas.strategies.base import Context, Strategy
from hwnas.strategies.beliefs import ORDINARY_TRIALS, Beliefs, Forecast
from hwnas.strategies.hypervolume import Attainment, improvement
from hwnas.strategies.nsga import Breeder
from hwnas.strategies.traits import Traits, traits

TRIALS_BEFORE_FITTING = 10
# Choosing costs the same for one design as for several, so a long search chooses more at once.
TRIALS_PER_CHOICE, MOST_CHOSEN = 12, 16
PARENTS, CHILDREN, GENERATIONS, STRANGERS = 24, 48, 3, 24
OPTIMISM = 1.0  # standard deviations, when breeding
WORK_EXPONENT = 0.5
MARGIN = 0.15
CONTENDERS = 12  # where only the score counts, a design must be able to join this many best


class Surrogate(Strategy):
    """pymoo breeds candidates on predicted figures; the expected gain in hypervolume picks among them."""

    for_score_alone = 0.2  # the share of trials that ignore costs and work

    def __init__(
        self, genome: Genome, objectives: int, starts: Sequence[Design], seed: int, context: Context
    ) -> None:
        super().__init__(genome, objectives, starts, seed, context)
        self._beliefs = Beliefs()
        self._traits = cache(traits)
        self._chosen: list[np.ndarray] = []
        self._bars: dict[Design, float] = {}
        self._threads = ThreadpoolController()

    def propose(self) -> np.ndarray:
        if not self._chosen and len(self.outcomes) >= TRIALS_BEFORE_FITTING:
            # Threads gain nothing on matrices this small, and would go on spinning during a timing.
            with self._threads.limit(limits=1, user_api="blas"):
                self._chosen = self._choose()
        return self._chosen.pop(0) if self._chosen else self.genome.sample(self.generator)

    def bar(self, design: Design) -> float | None:
        return self._bars.pop(design, None)

    def _choose(self) -> list[np.ndarray]:
        self._beliefs.update([self._traits(design) for design in self.outcomes], list(self.outcomes.values()))
        candidates = self._candidates()
        if not candidates:
            return [self.genome.sample(self.generator) for _ in range(MOST_CHOSEN)]
        pending = [self._traits(design) for design in self.genotypes if design not in self.outcomes]
        forecast = self._beliefs.forecast([*(described for _, described in candidates.values()), *pending])
        count = min(int(np.clip(len(self.outcomes) // TRIALS_PER_CHOICE, 1, MOST_CHOSEN)), len(candidates))
        designs = list(candidates)
        if not len(self._beliefs.observed):
            return [
                candidates[designs[at]][0] for at in np.argsort(-forecast.feasibility[: len(designs)])[:count]
            ]
        chosen = self._most_promising(forecast, count, len(designs))
        self._bars |= {designs[at]: bar for at in chosen if (bar := self._bar(forecast, at)) is not None}
        return [candidates[designs[at]][0] for at in chosen]

    def _candidates(self) -> dict[Design, tuple[np.ndarray, Traits]]:
        """Untried designs, bred for a few generations from the best tried ones and some random ones."""
        found: dict[Design, tuple[np.ndarray, Traits]] = {}
        objectives = self._beliefs.observed.shape[1]
        seed = int(self.generator.integers(2**31))
        breeder = Breeder(self.genome, objectives, seed, children=CHILDREN, size=PARENTS)
        genotypes = np.array(
            [*self._parents(), *(self.genome.sample(self.generator) for _ in range(STRANGERS))]
        )
        for generation in range(GENERATIONS + 1):
            designs = [self.genome.decode(genotype) for genotype in genotypes]
            described = [traits(design) for design in designs]
            found |= zip(designs, zip(genotypes, described, strict=True), strict=True)
            if generation < GENERATIONS:
                forecast = self._beliefs.forecast(described)
                hoped = forecast.error - OPTIMISM * np.sqrt(forecast.error_variance)
                breeder.tell(
                    genotypes, np.column_stack([hoped, forecast.costs]), np.log(0.3) - forecast.feasibility
                )
                genotypes = breeder.breed()
        return {design: parts for design, parts in found.items() if design not in self.genotypes}

    def _parents(self) -> list[np.ndarray]:
        """The tried designs that the fewest others beat, and those with the best scores."""
        scored = [design for design, outcome in self.outcomes.items() if outcome.objectives]
        if not scored:
            closest = sorted(self.outcomes, key=lambda design: self.outcomes[design].violation or np.inf)
            return [self.genotypes[design] for design in closest[:PARENTS]]
        observed = self._beliefs.observed
        rivals = np.argsort(observed[:, 0], kind="stable")
        # How far each is behind the best score among the designs that cost no more.
        behind = [
            point[0] - observed[(observed[:, 1:] <= point[1:]).all(axis=1), 0].min() for point in observed
        ]
        nearest = np.argsort(behind + 1e-9 * self.generator.random(len(observed)))
        return [self.genotypes[scored[at]] for at in dict.fromkeys([*rivals[:4], *nearest[:PARENTS]])]

    def _most_promising(self, forecast: Forecast, count: int, candidates: int) -> list[int]:
        """The forecast's rows after the candidates are designs in training, which count as chosen already."""
        attained = self._attainment()
        chances = attained.chances(forecast.costs, forecast.cost_spreads)
        worth = np.exp(forecast.feasibility) / forecast.work**WORK_EXPONENT
        covariance, noise = self._beliefs.errors.joint(forecast.x), self._beliefs.errors.noise
        chosen: list[int] = []
        for place in [*range(candidates, len(worth)), *[None] * count]:
            spreads = np.sqrt(np.maximum(np.diag(covariance), 0) + noise)
            if (best := place) is None:
                if self.generator.random() < self.for_score_alone:
                    gains = improvement(-forecast.error, spreads) * self._worth_for_score(forecast)
                else:
                    gains = attained.gains(forecast.error, spreads, chances) * worth
                gains[chosen] = -np.inf
                best = int(gains.argmax())
            chosen.append(best)
            attained.assume(forecast.error[best], chances[best])
            covariance = covariance - np.outer(covariance[best], covariance[best]) / spreads[best] ** 2
        return chosen[-count:]

    def _worth_for_score(self, forecast: Forecast) -> np.ndarray:
        return np.exp(forecast.feasibility)

    def _attainment(self) -> Attainment:
        """The reference point is an ordinary design, or just past the best score's costs if higher."""
        observed = self._beliefs.observed
        errors, costs = observed[:, 0], observed[:, 1:]
        ordinary = np.quantile(observed[:ORDINARY_TRIALS], 0.6, axis=0)
        low, high = costs.min(axis=0), np.maximum(ordinary[1:], costs[errors.argmin()])
        margin = MARGIN * np.maximum(high - low, 0.1)
        return Attainment(errors, costs, (low - margin, high + margin), max(ordinary[0], 0.5), self.generator)

    def _bar(self, forecast: Forecast, at: int) -> float | None:
        """The best error among the designs that surely cost less."""
        observed = self._beliefs.observed
        cheaper = (observed[:, 1:] <= forecast.costs[at] - forecast.cost_spreads[at]).all(axis=1)
        return self._beliefs.raw_error(observed[cheaper, 0].min()) if cheaper.any() else None


class ScoreSurrogate(Surrogate):
    """For `fit`, which wants several designs of the best score, and cares for no cost but training's."""

    for_score_alone = 1.0

    def _worth_for_score(self, forecast: Forecast) -> np.ndarray:
        return np.exp(forecast.feasibility) / forecast.work**WORK_EXPONENT

    def _parents(self) -> list[np.ndarray]:
        errors = {
            design: outcome.objectives[0] for design, outcome in self.outcomes.items() if outcome.objectives
        }
        return [self.genotypes[design] for design in sorted(errors, key=errors.__getitem__)[:PARENTS]]

    def _bar(self, forecast: Forecast, at: int) -> float | None:
        return self._beliefs.raw_error(np.sort(self._beliefs.observed[:, 0])[:CONTENDERS][-1])
