"""What a search is about. For real data: its targets, the designs that suit them, and training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from hwnas.core.design import Design, Training
from hwnas.core.integer import FLOAT_BITS
from hwnas.core.model import Model
from hwnas.core.records import MODEL_FIGURES, Record
from hwnas.data.engineering import check_steps
from hwnas.data.loading import load
from hwnas.data.storage import fingerprint, save_dataset
from hwnas.deploy.contracts import CostModel
from hwnas.deploy.targets import cost_model, parse_target, typical_batch
from hwnas.runs.evaluator import Evaluator
from hwnas.runs.limits import Limit, parse_memory
from hwnas.runs.memory import Memory
from hwnas.runs.own_costs import OWN, CostFunction, OwnCosts
from hwnas.runs.request import Request
from hwnas.runs.store import Settings, Store
from hwnas.runs.workers import Place, Processes, Workers
from hwnas.runtime.errors import InputError
from hwnas.spaces.genome import Genome
from hwnas.spaces.presets import scalable_designs, starting_designs
from hwnas.spaces.space import Space, make_space
from hwnas.training.planning import is_large
from hwnas.training.start import describe_inputs, usual_training
from hwnas_latency.device import gpu, processor

_LARGE_NOTE = (
    "Training: on features propagated once for decoupled designs, and by neighbour sampling for the others."
)


class Subject(ABC):
    name: str
    notes: tuple[str, ...] = ()  # for the user to read as the search starts
    fingerprint: str
    targets: tuple[str, ...]
    figure_names: list[str]  # the numbers that a limit or an objective may name
    space: Space
    workers = Workers()
    retrains = True  # whether a leading design is tried from further seeds

    @abstractmethod
    def genome(self, limits: Sequence[Limit]) -> Genome: ...

    @abstractmethod
    def evaluator(self, settings: Settings, store: Store) -> Evaluator:
        """It writes nothing until it is used."""

    def starts(self, given: list[Design]) -> list[Design]:
        return given

    def check_resumable(self, records: Sequence[Record]) -> None:  # noqa: B027
        """Refuse a run whose figures could not be compared with new ones."""

    def save(self, store: Store) -> None:  # noqa: B027
        """Keep in the run whatever its models need later."""


class DataSubject(Subject):
    def __init__(
        self,
        data: Any,
        loading: dict[str, Any],
        asked: Request,
        own: Mapping[str, CostFunction],
        stack: ExitStack,
        *,
        shares_weights: bool,
    ) -> None:
        targets = ["onnx"] if asked.targets is None else asked.targets
        self.targets = tuple(dict.fromkeys(parse_target(target).name for target in targets))
        if asked.pins and not any(target.startswith("fpga:") for target in self.targets):
            raise InputError("pins fix an accelerator's genes, so they need a target such as fpga:kv260")
        cap_bytes = None if asked.memory is None else parse_memory(asked.memory)
        self.space = make_space("default" if asked.space is None else asked.space)
        self._data, self._device = load(data, **loading), asked.device
        if asked.space is None and is_large(self._data):
            self.space = make_space("scalable")
        if asked.estimator == "subgraph" and self._data.task.level != "node":
            raise InputError("the subgraph estimator is for predictions about nodes")
        if named := (*self.space.feature_steps, *asked.feature_steps):
            if shares_weights or any(parse_target(target).kind != "measured" for target in self.targets):
                raise InputError("feature steps go with neither shared weights, an FPGA nor a device file")
            steps = check_steps(named, self._data, fixed_graph=asked.fixed_graph)
            self.space = self.space.model_copy(update={"feature_steps": steps})
        if shares_weights or not asked.tunes_training:
            self.space = _with_usual_training(self.space, asked.space, usual_training(self._data))
        self._presets, self._on_cluster = asked.presets, asked.ray is not None
        self.name, self.fingerprint = self._data.name, fingerprint(self._data)
        graph = self._data.graph
        self.notes = (f"{self.name}: {graph.nodes:,} nodes, {graph.edges:,} edges", *self._data.notes)
        self._timed = typical_batch(graph, asked.batch)
        trainers = 0 if asked.ray or asked.workers in (None, 1) else asked.workers or 0
        self._memory = Memory(cap_bytes, self._data, self._timed, self.targets, trainers)
        # On a large graph, seeds differ little and cost much.
        self.retrains = not is_large(self._data)
        self.notes += (_LARGE_NOTE,) * is_large(self._data)
        place = Place(self._data, self._device, self._memory.for_each_trainer)
        self.workers = stack.enter_context(closing(self._start_workers(place, asked)))
        self._costs: dict[str, CostModel] = {
            target: stack.enter_context(
                closing(
                    cost_model(
                        target,
                        self._timed,
                        threads=asked.threads,
                        pinned=asked.pins,
                        quiet=self.workers.quiet,
                    )
                )
            )
            for target in self.targets
        }
        if own:
            self._costs[OWN] = OwnCosts(own, self._timed)
        of_targets = (
            f"{target}.{name}" for target, costs in self._costs.items() for name in costs.figure_names
        )
        self.figure_names = [*MODEL_FIGURES, *of_targets]
        self._edge_features = "edge_attr" in describe_inputs(self._data)

    def genome(self, limits: Sequence[Limit]) -> Genome:
        """The space without what the targets, the data or an upper limit on bits rule out."""
        space = self.space
        if any(costs.integer_only for costs in self._costs.values()):
            space = space.in_integers()
        for limit in limits:
            if limit.name in ("weight_bits", "activation_bits") and limit.is_upper:
                choices = sorted(getattr(space, limit.name), key=lambda bits: bits or FLOAT_BITS)
                allowed = [bits for bits in choices if not limit.violation(bits or FLOAT_BITS)]
                space = space.model_copy(update={limit.name: tuple(allowed or choices[:1])})
        return Genome(space, self._data.task, edge_features=self._edge_features)

    def evaluator(self, settings: Settings, store: Store) -> Evaluator:
        # Importing torch takes a second or two, so all that can be refused without it has been.
        from hwnas.runs.trials import TrainingEvaluator
        from hwnas.training.trainer import training_device

        if not self._on_cluster:
            training_device(self._device)
        return TrainingEvaluator(
            self._data, self._timed, settings, store, self._costs, self._device, self._memory
        )

    def starts(self, given: list[Design]) -> list[Design]:
        training = usual_training(self._data)
        given = [design.model_copy(update={"training": design.training or training}) for design in given]
        presets = starting_designs(self._data.task, training, edge_features=self._edge_features)
        presets = scalable_designs(training) if is_large(self._data) else presets
        # Each feature step is first tried alone, on the first preset.
        presets[1:1] = [
            presets[0].model_copy(update={"feature_steps": (name,)}) for name in self.space.feature_steps
        ]
        return given + presets if self._presets else given

    def check_resumable(self, records: Sequence[Record]) -> None:
        for target in self.targets:
            here = gpu if target.endswith(":cuda") else processor
            costs = (record["costs"].get(target, {}) for record in records)
            earlier = next((cost["device"] for cost in costs if cost.get("source") == "measured"), None)
            if earlier is not None and earlier != here():
                raise InputError(
                    f"this run's {target} latencies were measured on {earlier}, and {here()}'s must not "
                    "mix with them; resume it there, or choose another --out"
                )

    def _start_workers(self, place: Place, asked: Request) -> Workers:
        if asked.ray is not None:
            from hwnas.runs.cluster import Cluster

            times_here = any(parse_target(target).kind == "measured" for target in self.targets)
            return Cluster(place, asked.ray, asked.workers, times_here=times_here)
        return Processes(place, asked.workers) if asked.workers and asked.workers > 1 else Workers(place)

    def save(self, store: Store) -> None:
        if not store.data_path.exists():
            store.write_file(store.data_path, lambda path: save_dataset(self._data, path))


def _with_usual_training(space: Space, given: str | dict[str, Any] | None, usual: Training) -> Space:
    """With one value for each training setting: the one that was given, or else the usual."""
    named = given if isinstance(given, dict) else {}
    for name in Training.model_fields:
        if name in named and getattr(space, name)[1:]:
            raise InputError(
                f"this search does not tune training settings (shared weights or tunes_training = false), "
                f"but its space has several values for {name}; give one"
            )
    return space.model_copy(update={name: (value,) for name, value in usual if name not in named})


def design_of(start: Design | Model) -> Design:
    if isinstance(start, Design):
        return start
    if start.design is None:
        raise InputError("a search cannot start from this model, as no design of the space is like it")
    return start.design
