"""What every strategy shares: where it starts, and that it never proposes a design twice."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hwnas.core.design import Design
from hwnas.runtime.errors import InputError
from hwnas.spaces.genome import Genome

if TYPE_CHECKING:
    from hwnas.data.dataset import Dataset

ATTEMPTS, NUDGES = 200, 20
COST_WEIGHT = 0.3


@dataclass(frozen=True)
class Outcome:
    """`objectives` are the error and then the costs, all minimised; None if the design was never scored."""

    objectives: tuple[float, ...] | None
    violation: float | None = 0.0  # how far outside the limits; None if it failed or cannot run at all
    work: float = 1.0  # what training it took, in any unit


@dataclass(frozen=True)
class Workbench:
    """For strategies that train shared weights of their own."""

    data: Dataset
    device: str
    foresee: Callable[[Design], Outcome]  # the costs and limits before training, with an error of 0
    has_limits: bool
    deadline: Callable[[], float]  # on `time.monotonic`, for a piece of work that starts now


@dataclass(frozen=True)
class Context:
    cost_weight: float = COST_WEIGHT  # against the score, for strategies that follow one reward
    workbench: Workbench | None = None

    def needed_workbench(self) -> Workbench:
        if self.workbench is None:
            raise InputError("a strategy that shares weights needs real data, and a table has only scores")
        return self.workbench


class Proposer(ABC):
    """What the loop asks for designs."""

    @abstractmethod
    def ask(self) -> Design | None:
        """A new design, or None if it has no more."""

    def tell(self, design: Design, outcome: Outcome) -> None:  # noqa: B027
        """Outcomes arrive in any order, and perhaps after further designs were asked for."""

    def remarks(self, design: Design) -> dict[str, Any]:
        """Further keys for the records of a design that it proposed."""
        return {}

    def bar(self, design: Design) -> float | None:
        """An error that a proposed design must be able to reach, or its training may be given up."""
        return None


class Strategy(Proposer):
    """It may be told of designs that it did not propose, which is how a run resumes."""

    shares_weights = False  # then the training settings are not searched

    def __init__(
        self, genome: Genome, objectives: int, starts: Sequence[Design], seed: int, context: Context
    ) -> None:
        self.genome, self.objectives, self.context = genome, objectives, context
        self.passed_over = 0  # how many proposals in a row were tried already
        self.generator = np.random.default_rng(seed)
        self.genotypes: dict[Design, np.ndarray] = {}  # of every design proposed or told
        self.outcomes: dict[Design, Outcome] = {}  # the latest, as retraining can change one
        self._starts = [genome.encode(design) for design in starts]

    def ask(self) -> Design | None:
        """A new design, or None once the space seems used up."""
        for attempt in range(len(self._starts) + 2 * ATTEMPTS):
            self.passed_over = attempt
            if self._starts:
                genotype = self._starts.pop(0)
            else:
                genotype = self.propose() if attempt < ATTEMPTS else self.genome.sample(self.generator)
            design = self.genome.decode(genotype)
            if design not in self.genotypes:
                self.genotypes[design] = genotype
                return design
        return None

    def tell(self, design: Design, outcome: Outcome) -> None:
        if design not in self.genotypes:
            self.genotypes[design] = self.genome.encode(design)
        is_new = design not in self.outcomes
        self.outcomes[design] = outcome
        if is_new:
            self.learn(self.genotypes[design], outcome)

    @abstractmethod
    def propose(self) -> np.ndarray:
        """A genotype. One whose design was tried already is passed over."""

    def learn(self, genotype: np.ndarray, outcome: Outcome) -> None:
        """Called once for each design, for strategies that keep state of their own."""

    def untried(self, genotype: np.ndarray) -> np.ndarray:
        """The genotype, mutated until its design is new if a few mutations can do that."""
        for _ in range(NUDGES):
            if self.genome.decode(genotype) not in self.genotypes:
                break
            genotype = self.genome.mutate(genotype, self.generator)
        return genotype


class RandomSearch(Strategy):
    def propose(self) -> np.ndarray:
        return self.genome.sample(self.generator)
