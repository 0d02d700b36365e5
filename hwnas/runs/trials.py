"""From a design to its records: check the limits, train, cost; and later, confirm from the export."""

import itertools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from hwnas.core.design import Design, short_id
from hwnas.core.model import Model
from hwnas.core.records import Record, error, figure, split_name
from hwnas.core.work import multiplies
from hwnas.data.dataset import Dataset
from hwnas.deploy.contracts import Cost, CostModel, Goals
from hwnas.runs.attempts import TrainingJob, pass_work, start
from hwnas.runs.estimators import ESTIMATORS
from hwnas.runs.evaluator import Evaluator, Trial, Trying, blank_record, verdict
from hwnas.runs.limits import Limit, violations
from hwnas.runs.memory import Memory, NoRoomError
from hwnas.runs.restoring import model_of
from hwnas.runs.store import Settings, Store
from hwnas.runtime.errors import UnsupportedError
from hwnas.runtime.graph import GraphData
from hwnas.strategies.base import Outcome, Workbench
from hwnas.training.metrics import score
from hwnas.training.planning import is_large

FEWEST_SEEDS, MOST_SEEDS = 3, 5
_SCORED_WORK_PER_S = 1.5e9


class TrainingEvaluator(Evaluator):
    def __init__(
        self,
        data: Dataset,
        timed: GraphData,
        settings: Settings,
        store: Store,
        cost_models: Mapping[str, CostModel],
        device: str,
        memory: Memory,
    ) -> None:
        super().__init__(settings.limits)
        self._data, self._timed, self._seed, self._device = data, timed, settings.seed, device
        self._store, self._cost_models, self._estimator = (
            store,
            cost_models,
            ESTIMATORS[settings.estimator](store),
        )
        self._goals = {target: _goals(target, settings.objectives, self.limits) for target in cost_models}
        self._objectives, self._memory = settings.objectives, memory
        # A target gives lower bounds, which can only break upper limits.
        self._checkable = [each for each in self.limits if each.is_upper or split_name(each.name)[0] is None]

    def trial(self, design: Design, deadline: float, bar: float | None) -> Trying:
        record = blank_record(design, self._data.task.metric)
        try:
            model, seed = start(design, self._data, self._seed)
            record |= own_figures(model, self._timed)
            if self._ruled_out(model, record):
                return Trial([record])
            plan = self._memory.plan(model)
            record["trained"] = True
            model, donors = self._estimator.start(model)
            stops, subgraph_bar = self._estimator.stopping_rule(bar), self._estimator.subgraph_bar()
            seconds = deadline - time.monotonic()
            done = yield TrainingJob(
                model, seed, plan, seconds, stops, bool(donors), subgraph_bar=subgraph_bar
            )
            trained_at = time.monotonic()
            choices = [
                costs.costs(done.model, self._goals[target]) for target, costs in self._cost_models.items()
            ]
        except NoRoomError as refusal:
            return Trial([record | {"status": "infeasible", "reason": str(refusal)}])
        except UnsupportedError as refusal:
            return Trial([record | {"status": "unsupported", "reason": str(refusal), "costs": {}}])
        except (RuntimeError, MemoryError) as failure:
            return Trial(
                [record | {"status": "failed", "reason": str(failure) or "out of memory", "costs": {}}]
            )
        if is_large(self._data):
            taken_s = time.monotonic() - trained_at + pass_work(model, self._data) / _SCORED_WORK_PER_S
            self.finishing_s = max(0.7 * self.finishing_s, taken_s)
        record["val"] = done.model.val
        record["training"] = {
            "scores": [done.model.val],
            "kept": 0,
            "epochs": done.epochs,
            "given_up": done.given_up,
            "curve": done.curve,
            "work": done.work,
            "seconds": round(done.seconds, 3),
            "inherited_from": donors,
            "way": plan.way,
        } | ({} if done.subgraph_error is None else {"subgraph_error": done.subgraph_error})
        return Trial([self._point(record, costs) for costs in itertools.product(*choices)], done.model)

    def remember(self, record: Record) -> None:
        if record["training"]:
            self._estimator.remember(record)

    def needed_models(self) -> Collection[str]:
        return self._estimator.needed_models()

    def workbench(self, deadline: Callable[[], float]) -> Workbench:
        limited = bool(self.limits) or any(costs.integer_only for costs in self._cost_models.values())
        return Workbench(self._data, self._device, self._foresee, limited, deadline)

    def _foresee(self, design: Design) -> Outcome:
        """The costs of the untrained design, with an error of 0."""
        try:
            model, _ = start(design, self._data, self._seed)
            bounds = {
                name: costs.bound(model, self._goals[name]) for name, costs in self._cost_models.items()
            }
        except UnsupportedError, RuntimeError, MemoryError:
            return Outcome(None, None)
        record = own_figures(model, self._timed) | {"costs": bounds}
        if broken := violations(record, self._checkable):
            return Outcome(None, sum(broken.values()))
        return Outcome((0.0, *(figure(record, name) for name in self._objectives)))

    def retrain(self, record: Record, deadline: float, rival: float) -> Trying:
        """The model of the median seed takes the first one's place. A seed that diverges counts as worst."""
        design = Design.model_validate(record["design"])
        scores: list[float | None] = [record["val"]]
        models: dict[int, Model] = {}
        while len(scores) < MOST_SEEDS:
            if len(scores) == FEWEST_SEEDS and _median(record, scores)[1] >= rival:
                break
            number, model = len(scores), None
            with suppress(RuntimeError, MemoryError, NoRoomError):
                first, seed = start(design, self._data, self._seed, number)
                model = (
                    yield TrainingJob(first, seed, self._memory.plan(first), deadline - time.monotonic())
                ).model
            if time.monotonic() > deadline:
                break
            scores.append(model.val if model else None)
            models |= {number: model} if model else {}
        kept = _median(record, scores)[0]
        training = record["training"] | {"scores": scores, "kept": kept}
        changes = {"val": scores[kept], "test": None, "training": training}
        # No cost depends on the values of the weights, so the points keep theirs.
        return Trial([record | changes], models.get(kept))

    def confirm(self, points: Sequence[Record], seconds: float) -> list[Record]:
        models = {point["model_id"]: self._model(point) for point in points}
        costs = []
        for target, cost_model in self._cost_models.items():
            known = [
                (models[point["model_id"]], Cost(point["costs"][target], point["accelerators"].get(target)))
                for point in points
            ]
            costs.append(cost_model.confirm(known, seconds))
        scores = {name: self._exported_scores(model) for name, model in models.items()}
        confirmed = []
        for index, point in enumerate(points):
            found = scores[point["model_id"]]
            if isinstance(found, RuntimeError):
                confirmed.append(point | {"status": "failed", "reason": f"its export failed: {found}"})
            else:
                confirmed.append(self._point(point | found, [each[index] for each in costs]))
        return confirmed

    def _model(self, point: Record) -> Model:
        model, is_new = model_of(point, self._store, self._data)
        if is_new:
            self._store.write_file(
                self._store.model_path(point), lambda path: path.write_bytes(model.to_bytes())
            )
        return model

    def _exported_scores(self, model: Model) -> dict[str, float] | RuntimeError:
        data = self._data
        first = next(iter(self._cost_models.values()), None)
        parts = {"val": data.split.val, "test": data.split.test}
        items = np.concatenate(list(parts.values()))
        graph = data.graph.take_graphs(items) if data.task.level == "graph" else data.graph
        try:
            outputs = np.asarray(first.outputs(model, graph) if first else model(graph))
        except RuntimeError as failure:
            return failure
        if not np.isfinite(outputs).all():
            return RuntimeError("its outputs are not finite")
        val, test = np.split(outputs if data.task.level == "graph" else outputs[items], [len(data.split.val)])
        return {
            name: score(data.task, part, data.labels[parts[name]])
            for name, part in (("val", val), ("test", test))
        }

    def _ruled_out(self, model: Model, record: Record) -> bool:
        """Mark the record if the untrained model already breaks a limit. The cheapest checks come first."""
        checkable = self._checkable
        limited = {split_name(limit.name)[0] for limit in checkable}
        targets = [
            target for target, costs in self._cost_models.items() if costs.integer_only or target in limited
        ]
        targets.sort(key=lambda target: not self._cost_models[target].integer_only)
        while not violations(record, checkable) and targets:
            target = targets.pop(0)
            record["costs"] = record["costs"] | {
                target: self._cost_models[target].bound(model, self._goals[target])
            }
        record |= verdict(record, checkable)
        return bool(record["status"] != "ok")

    def _point(self, record: Record, costs: Sequence[Cost]) -> Record:
        by_target = dict(zip(self._cost_models, costs, strict=True))
        accelerators = {target: cost.accelerator for target, cost in by_target.items() if cost.accelerator}
        point = record | {
            "id": short_id([record["model_id"], accelerators]),
            "costs": {target: cost.figures for target, cost in by_target.items()},
            "accelerators": accelerators,
        }
        return point | verdict(point, self.limits)


def own_figures(model: Model, timed: GraphData) -> Record:
    sizes = {name: getattr(model, name) for name in ("size_bytes", "weight_bits", "activation_bits")}
    return sizes | {"multiplies": multiplies(model.stages, timed)}


def _median(record: Record, scores: list[float | None]) -> tuple[int, float]:
    """Which seed is the median, the worse of two, or else the worst that finished; and its error."""
    errors = sorted((error(record | {"val": val}), at) for at, val in enumerate(scores) if val is not None)
    value, at = errors[min(len(scores) // 2, len(errors) - 1)]
    return at, value


def _goals(target: str, objectives: Sequence[str], limits: Sequence[Limit]) -> Goals:
    minimise = tuple(key for owner, key in map(split_name, objectives) if owner == target)
    own = [(limit, split_name(limit.name)[1]) for limit in limits if split_name(limit.name)[0] == target]
    return Goals(
        minimise or ("latency_ms",),
        lambda figures: sum((limit.violation(figures[key]) for limit, key in own), 0.0),
    )
