"""A run's points as a search adds to them: their front, and the models whose weights are worth keeping."""

from collections.abc import Callable, Collection

import numpy as np

from hwnas.core.model import Model
from hwnas.core.records import Record, front, is_ensemble, objective_values
from hwnas.runs.store import Store

# New seeds and final timings move points a little, so those just behind the front may yet join it.
FEWEST_BETTER_POINTS = 3
BEST_SCORES_KEPT = 32  # for ensembles


class Ledger:
    """`needed` gives the ids of further models to keep."""

    def __init__(
        self, store: Store, objectives: tuple[str, ...], needed: Callable[[], Collection[str]]
    ) -> None:
        self.store, self.objectives, self._needed = store, objectives, needed
        self.points: dict[str, list[Record]] = {}  # by model
        records = store.records()
        for record in records:
            self.points.setdefault(record["model_id"], []).append(record)
        self.front = front(records, objectives)
        self._with_weights = store.tidy(records)

    def add(self, points: list[Record], model: Model | None = None) -> None:
        self.store.add(points, model)
        self.points[points[0]["model_id"]] = points
        self.front = front([*self.front, *points], self.objectives)
        if model:
            self._with_weights.add(points[0]["model_id"])

    def change(self, changed: list[Record], model: Model | None = None) -> None:
        """With a `model`, the points are all of one design's, and it takes the place of their weights."""
        self.store.add(changed, model, replaces=self.points[changed[0]["model_id"]][0])
        for point in changed:
            siblings = self.points[point["model_id"]]
            siblings[:] = [point if other["id"] == point["id"] else other for other in siblings]
        self.front = front([point for points in self.points.values() for point in points], self.objectives)
        if model:
            self._with_weights.add(changed[0]["model_id"])

    def best_with_weights(self) -> list[Record]:
        """The good points whose models are on disk, best score first."""
        points = (point for name in sorted(self._with_weights) for point in self.points[name])
        good = [point for point in points if point["status"] == "ok"]
        return sorted(good, key=lambda point: objective_values(point, self.objectives))

    def drop_outclassed_weights(self) -> None:
        if len(self._with_weights) <= BEST_SCORES_KEPT or not self.store.may_drop_weights:
            return
        points = self.best_with_weights()
        values = np.array([objective_values(point, self.objectives) for point in points]).reshape(
            len(points), 1 + len(self.objectives)
        )
        better = np.tril((values[None] <= values[:, None]).all(axis=2), -1).sum(axis=1)
        kept = {
            point["model_id"]
            for point, count in zip(points, better, strict=True)
            if count < FEWEST_BETTER_POINTS
        }
        kept.update(list(dict.fromkeys(point["model_id"] for point in points))[:BEST_SCORES_KEPT])
        kept.update(self._needed(), (point["model_id"] for point in self.front))
        for name in self._with_weights - kept:
            # An ensemble could not be trained again from its seed.
            if not is_ensemble(self.points[name][0]):
                self.store.model_path(self.points[name][0]).unlink(missing_ok=True)
                self._with_weights.remove(name)
