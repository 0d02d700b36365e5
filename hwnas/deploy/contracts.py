"""What a search asks of a target."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from hwnas.runtime.graph import GraphData

if TYPE_CHECKING:
    from hwnas.core.model import Model

# One target's part of a record: `latency_ms`, `source`, and whatever else the target knows.
Figures = dict[str, Any]
# Inside its context, nothing trains on this machine.
Quiet = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Cost:
    figures: Figures
    accelerator: dict[str, Any] | None = None  # its genes, on an FPGA


@dataclass(frozen=True)
class Goals:
    """What a search wants of one target, for those that have choices of their own to make."""

    minimise: tuple[str, ...] = ("latency_ms",)
    # How far figures are outside the user's limits; 0 inside them. It takes numbers or arrays of them.
    violation: Callable[[Mapping[str, Any]], Any] = lambda figures: 0.0


class CostModel(Protocol):
    """One target's costs on one graph.

    A method raises `UnsupportedError` if the target cannot run a model, and `RuntimeError` if it failed to.
    """

    integer_only: bool  # whether it needs every layer in integers

    @property
    def figure_names(self) -> tuple[str, ...]:
        """The numbers that a limit or an objective may name."""

    def bound(self, untrained: Model, goals: Goals) -> Figures:
        """Before training: figures such that, if they break a limit, the trained model's would too."""

    def costs(self, model: Model, goals: Goals) -> list[Cost]:
        """A trained model's points: one, or on an FPGA the best trade-offs among the goals.

        If no point is within the limits, the nearest.
        """

    def confirm(self, points: Sequence[tuple[Model, Cost]], seconds: float) -> list[Cost]:
        """A front's final figures, from the exported artefacts themselves, in about that many seconds."""

    def outputs(self, model: Model, graph: GraphData) -> Any:
        """What the exported artefact predicts."""

    def close(self) -> None: ...
