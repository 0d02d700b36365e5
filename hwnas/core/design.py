"""A candidate as frozen data: its layers, their bits and how it is trained."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hwnas.runtime.errors import InputError

Readout = Literal["sum", "mean", "max", "attention"]
Merge = Literal["sum", "concat", "max"]
Norm = Literal["batch", "layer"]
Optimizer = Literal["adam", "adamw", "sgd"]
StepSizes = Literal["fitted", "learned"]
MAX_WIDTH = 16384
_ALWAYS_SHOWN = ("learning_rate", "weight_decay", "dropout", "input_dropout")


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Layer(_Frozen):
    """`kind` names a rule, which says what `options` it takes. Bits of None are float."""

    kind: str
    width: int | None = Field(default=None, ge=1, le=MAX_WIDTH)
    activation: str | None = None
    skip: bool = False
    norm: Norm | None = None
    reads: tuple[int, ...] = ()  # 0 is the features and k the k-th layer; by default, the layer before
    merge: Merge = "sum"  # of what it reads
    weight_bits: int | None = Field(default=None, ge=1, le=8)  # one bit is binary, and two are ternary
    activation_bits: int | None = Field(default=None, ge=2, le=8)
    message_bits: int | None = Field(
        default=None, ge=2, le=8
    )  # of what it aggregates, if below `activation_bits`
    options: dict[str, int | float | str] = {}

    def __hash__(self) -> int:
        return hash(tuple((vars(self) | {"options": frozenset(self.options.items())}).values()))


class Training(_Frozen):
    learning_rate: float = Field(default=0.01, gt=0)
    weight_decay: float = Field(default=5e-4, ge=0)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    input_dropout: float = Field(default=0.5, ge=0, lt=1)
    optimizer: Optimizer = "adam"
    edge_dropout: float = Field(default=0.0, ge=0, lt=1)
    consistency: float = Field(
        default=0.0, ge=0
    )  # the weight of agreeing with earlier predictions on all nodes
    step_sizes: StepSizes = "fitted"  # of quantized activations
    protection: float = Field(
        default=0.0, ge=0, lt=1
    )  # how often training spares the top-degree node from rounding


class Design(_Frozen):
    """`hwnas.spaces.lowering.canonical` clears the genes that have no effect on a task."""

    layers: tuple[Layer, ...] = Field(min_length=1)
    readout: Readout | None = None
    training: Training | None = None  # None takes the task's usual settings
    feature_steps: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        # Without defaults, a design keeps its id when a later release adds a gene.
        content = self.model_dump(mode="json", exclude_defaults=True)
        if self.training:
            content["training"] |= {name: getattr(self.training, name) for name in _ALWAYS_SHOWN}
        return content

    @property
    def id(self) -> str:
        return short_id(self.to_json())


def refusal(error: ValidationError) -> InputError:
    """One line on the first value that was refused."""
    first = error.errors()[0]
    name = next(part for part in reversed(first["loc"]) if isinstance(part, str))
    return InputError(f"{name} cannot be {first['input']!r}: {first['msg'].lower()}")


def short_id(content: Any) -> str:
    """A stable name for JSON data. Ten hex digits rarely clash in a run of 100,000 trials."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]
