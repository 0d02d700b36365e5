"""How much training a design gets in a trial, and from which weights."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import replace
from functools import partial

from hwnas.core.design import Design
from hwnas.core.model import Model
from hwnas.core.records import Record, error
from hwnas.runs.curves import Curves
from hwnas.runs.store import Store
from hwnas.spaces.lowering import layer_of

_NEVER_INHERITED = {"norm", "skip", "step"}


class Full:
    """Until the score stalls, or until the strategy's bar is out of reach."""

    def __init__(self, store: Store) -> None:
        self._store, self._curves = store, Curves()

    def start(self, untrained: Model) -> tuple[Model, list[str]]:
        """The first weights, and the ids of the models that any came from."""
        return untrained, []

    def stopping_rule(self, bar: float | None) -> Callable[[list[float]], bool] | None:
        """Whether a learning curve is to be given up. It can be sent to a worker."""
        return None if bar is None else partial(copy(self._curves).is_hopeless, bar=bar)

    def subgraph_bar(self) -> float | None:
        return None

    def needed_models(self) -> Collection[str]:
        return ()

    def remember(self, record: Record) -> None:
        training = record["training"]
        if not training["given_up"]:
            self._curves.add(training["curve"], error(record | {"val": training["scores"][0]}))


class Halving(Full):
    """Asynchronous successive halving (Li et al., 2020): the better half gets twice the epochs."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._rungs: dict[int, list[float]] = defaultdict(list)

    def stopping_rule(self, bar: float | None) -> Callable[[list[float]], bool]:
        return partial(_in_worse_half, {rung: tuple(errors) for rung, errors in self._rungs.items()})

    def remember(self, record: Record) -> None:
        for rung, reached in enumerate(record["training"]["curve"], 1):
            self._rungs[rung].append(reached)


def _in_worse_half(rungs: dict[int, tuple[float, ...]], curve: list[float]) -> bool:
    return curve[-1] > statistics.median([*rungs.get(len(curve), ()), curve[-1]])


class OnSubgraph(Full):
    """Each design is trained on a subgraph, and the best third go on to the whole graph."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._errors: list[float] = []

    def subgraph_bar(self) -> float:
        return sorted(self._errors)[len(self._errors) // 3] if self._errors[2:] else math.inf

    def remember(self, record: Record) -> None:
        super().remember(record)
        self._errors.append(record["training"]["subgraph_error"])


class Inheriting(Full):
    """A layer starts from its best-scoring twin, under the constraints of Auto-GNN (Zhou et al., 2019)."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._donors: dict[tuple[object, ...], tuple[float, str]] = {}

    def start(self, untrained: Model) -> tuple[Model, list[str]]:
        assert untrained.design is not None
        weights, donors = dict(untrained.weights), []
        for place, twin in enumerate(_twins(untrained.design)):
            if twin in self._donors:
                donor = self._donors[twin][1]
                inherited = {
                    name: value
                    for name, value in Model.read(self._store.path_of(donor)).weights.items()
                    if layer_of(name) == place
                    and not _NEVER_INHERITED & set(name.split("."))
                    and name in weights
                    and weights[name].shape == value.shape
                }
                weights |= inherited
                donors += [donor] * bool(inherited)
        return replace(untrained, weights=weights), list(dict.fromkeys(donors))

    def needed_models(self) -> Collection[str]:
        return {donor for _, donor in self._donors.values()}

    def remember(self, record: Record) -> None:
        super().remember(record)
        own = error(record), record["model_id"]
        for twin in _twins(Design.model_validate(record["design"])):
            self._donors[twin] = min(own, self._donors.get(twin, own))


def _twins(design: Design) -> list[tuple[object, ...]]:
    """For each layer, what another must have in common with it."""
    widths = [None, *(layer.width for layer in design.layers)]
    return [
        (place, layer.kind, str(layer.options), layer.activation, widths[place], layer.width)
        for place, layer in enumerate(design.layers)
    ]


# What a supernet proposes is trained alone, in full.
ESTIMATORS = {
    "full": Full,
    "halving": Halving,
    "inherit": Inheriting,
    "supernet": Full,
    "subgraph": OnSubgraph,
}
