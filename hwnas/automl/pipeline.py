"""The stages of a `fit`, one after another on one run."""

import math
import statistics
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from hwnas.automl.ensembling import Ensemble, build_ensemble
from hwnas.automl.features import choose_steps, steps_of, steps_to_try
from hwnas.automl.options import Options
from hwnas.automl.tuning import Tuner, distinct_architectures
from hwnas.core.design import Design, short_id
from hwnas.core.model import Model
from hwnas.core.records import Record, error, is_ensemble, signed
from hwnas.data.dataset import Dataset
from hwnas.deploy.targets import typical_batch
from hwnas.runs.attempts import TrainingJob, small_graph, start
from hwnas.runs.loop import Loop
from hwnas.runs.trials import own_figures
from hwnas.runs.workers import Place
from hwnas.runtime.errors import UnsupportedError
from hwnas.spaces.canonical import canonical
from hwnas.spaces.genome import Genome
from hwnas.spaces.presets import light_designs
from hwnas.strategies.base import Context, Proposer
from hwnas.strategies.surrogate import ScoreSurrogate
from hwnas.training.metrics import standard_error
from hwnas.training.start import usual_training

# Of the time that is left when a stage begins, in proportion to those after it.
SHARES = {"features": 0.22, "architecture": 0.43, "tuning": 0.35}
ENSEMBLE_SHARE, ENSEMBLE_S = 0.05, (1.5, 120.0)
BASELINES, TUNED_ARCHITECTURES = 3, 4
REHEARSAL_SHARE, SUBGRAPHS = 0.3, 2
HOPELESS_STANDARD_ERRORS = 3


class _Listed(Proposer):
    def __init__(self, designs: Iterable[Design]) -> None:
        self._designs = iter(designs)

    def ask(self) -> Design | None:
        return next(self._designs, None)


class Pipeline:
    """On a resumed run, each stage begins with all that the earlier ones found."""

    def __init__(
        self, data: Dataset, options: Options, seed: int, loop: Loop, genome: Genome, presets: list[Design]
    ) -> None:
        self._data, self._options, self._seed = data, options, seed
        self._loop, self._ledger, self._space = loop, loop.ledger, genome.space
        self._edge_features = data.graph.edge_attr is not None
        self._presets = [design for design in presets if not design.layers[0].weight_bits]
        if data.task.level == "graph":
            self._presets[:0] = light_designs(usual_training(data))
        self._steps: tuple[str, ...] = ()

    def run(self) -> None:
        loop, stages = self._loop, self._options.stages
        candidates, notes = steps_to_try(self._data, self._options)
        loop.notes += tuple(notes)
        loop.retrains = False
        if "ensemble" in stages:
            loop.reserved_s = min(
                max(ENSEMBLE_SHARE * loop.budget_s, ENSEMBLE_S[0]), ENSEMBLE_S[1], loop.budget_s / 4
            )
        if earlier := [points[0] for points in self._ledger.points.values() if points[0].get("answer")]:
            self._ledger.change([point | {"answer": False, "test": None} for point in earlier])
        self._choose_steps(candidates, self._end_of("features"))
        if "architecture" in stages:
            self._search_architectures()
        if "tuning" in stages and self._ranked():
            self._tune()
        self._answer()

    def _end_of(self, stage: str) -> float:
        later = list(SHARES)[list(SHARES).index(stage) + 1 :]
        share = SHARES[stage] / (
            SHARES[stage] + sum(SHARES[name] for name in later if name in self._options.stages)
        )
        return time.monotonic() + share * (self._loop.last_moment() - time.monotonic())

    def _explore(self, proposer: Proposer, stage: str, until: float) -> None:
        self._loop.remarks = {"stage": stage}
        self._loop.explore(proposer, stage, until)

    def _try(self, designs: Sequence[Design], stage: str, until: float) -> list[Record | None]:
        """Their records, with None for any that could not be trained in time."""
        designs = [canonical(design, self._data.task) for design in designs]
        untried = [design for design in dict.fromkeys(designs) if design.id not in self._ledger.points]
        self._explore(_Listed(untried), stage, until)
        records = (self._ledger.points.get(design.id, [None])[0] for design in designs)
        return [record if record and record["status"] == "ok" else None for record in records]

    def _ranked(self) -> list[Record]:
        """The single models with the chosen steps whose weights are kept, best first."""
        return [
            record
            for record in self._ledger.best_with_weights()
            if not is_ensemble(record) and steps_of(record) == self._steps
        ]

    def _choose_steps(self, candidates: list[str], until: float) -> None:
        """The baselines, which every later stage needs, may run late."""
        latest = max(until, (time.monotonic() + self._loop.last_moment()) / 2)
        baselines = list(filter(None, self._try(self._presets[:BASELINES], "baseline", latest)))
        if candidates and baselines:
            self._steps = choose_steps(
                candidates,
                baselines,
                self._data,
                lambda design, by: self._try([design], "features", by)[0],
                until,
                latest,
            )

    def _search_architectures(self) -> None:
        genome = Genome(
            self._space, self._data.task, edge_features=self._edge_features, given_steps=self._steps
        )
        strategy = ScoreSurrogate(genome, 2, self._presets, self._seed, Context())
        until = self._end_of("architecture")
        self._loop.brief(strategy)
        self._explore(strategy, "architecture", until)

    def _tune(self) -> None:
        designs = [Design.model_validate(record["design"]) for record in self._ranked()]
        tuner = Tuner(
            distinct_architectures(designs, TUNED_ARCHITECTURES),
            self._data.task,
            self._options.tuner,
            self._seed,
        )
        self._loop.brief(tuner)
        if self._options.transfer:
            self._loop.report("tuning on subgraphs")
            until = time.monotonic() + REHEARSAL_SHARE * (self._loop.last_moment() - time.monotonic())
            tuner.rehearse(lambda design: self._error_on_subgraphs(design, until), until)
        self._explore(tuner, "tuning", math.inf)

    def _error_on_subgraphs(self, design: Design, until: float) -> float | None:
        errors = []
        with suppress(RuntimeError, UnsupportedError):
            model, seed = start(design, self._data, self._seed)
            for number in range(SUBGRAPHS):
                small = small_graph(self._data, number, model.encoding.feature_steps)
                trained = TrainingJob(model, seed, seconds=until - time.monotonic())(Place(small)).model
                errors.append(signed(self._data.task.metric, trained.val))
        return statistics.fmean(errors) if len(errors) == SUBGRAPHS and time.monotonic() < until else None

    def _contenders(self) -> list[Record]:
        """Those near the second best, as the best may be lucky. Worse ones would dilute an ensemble."""
        ranked = self._ranked()
        margins = zip(ranked, (HOPELESS_STANDARD_ERRORS, 1), strict=False)
        bars = [
            error(record) + count * standard_error(record["val"], self._data) for record, count in margins
        ]
        return [record for record in ranked if error(record) <= min(bars)]

    def _answer(self) -> None:
        loop, ranked = self._loop, self._contenders()
        loop.workers.close()
        if "ensemble" in self._options.stages and ranked[1:]:
            loop.report("ensemble")
            models = ((each["model_id"], Model.read(self._ledger.store.model_path(each))) for each in ranked)
            ensemble = build_ensemble(
                models, self._data, self._options.ensemble, loop.started + loop.budget_s
            )
            if ensemble:
                self._ledger.add([self._record(ensemble, ranked[0])], ensemble.model)
                return
        if self._ledger.front:
            self._ledger.change([self._ledger.front[0] | {"answer": True}])

    def _record(self, ensemble: Ensemble, member: Record) -> Record:
        about = {"method": ensemble.method, "members": ensemble.shares, "held_out": ensemble.held_out}
        design: dict[str, Any] = {"ensemble": about, "feature_steps": list(self._steps)}
        name, val = short_id(design), ensemble.model.val
        training = {
            "scores": [val],
            "kept": 0,
            "epochs": 0,
            "given_up": False,
            "curve": [],
            "work": 0,
            "seconds": 0,
        }
        return (
            member
            | own_figures(ensemble.model, typical_batch(self._data.graph))
            | {
                "id": short_id([name, {}]),
                "model_id": name,
                "design": design,
                "val": val,
                "test": None,
                "training": training,
            }
            | {"stage": "ensemble", "answer": True, "elapsed_s": self._loop.elapsed_s()}
        )
