"""Giving up on a candidate whose learning curve shows that it cannot catch up."""

import numpy as np

NEIGHBOURS = 12
OPTIMISM = 0.9  # the quantile of their further gains that a candidate is granted
_NONE = np.empty((0, 2))


class Curves:
    """How much finished trainings still gained after each checkpoint."""

    def __init__(self) -> None:
        self._seen: dict[int, np.ndarray] = {}

    def add(self, errors: list[float], final: float) -> None:
        # Replaced, not changed, so that a copy that was given to a worker stays as it was.
        self._seen = self._seen | {
            checkpoint: np.vstack([self._seen.get(checkpoint, _NONE), (error, error - final)])
            for checkpoint, error in enumerate(errors)
        }

    def is_hopeless(self, errors: list[float], bar: float) -> bool:
        """Whether even the gains of the trainings that stood nearest this one would leave it above `bar`."""
        seen = self._seen.get(len(errors) - 1, _NONE)
        if len(seen) < NEIGHBOURS:
            return False
        nearest = np.argsort(np.abs(seen[:, 0] - errors[-1]), kind="stable")[:NEIGHBOURS]
        return bool(errors[-1] - np.quantile(seen[nearest, 1], OPTIMISM) > bar)
