"""The designs that a search may try, as data: a few values for each gene."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hwnas.core.design import MAX_WIDTH, Merge, Norm, Optimizer, Readout, StepSizes, refusal
from hwnas.runtime.errors import InputError, known
from hwnas.spaces.catalogue import checked_option, rule_of
from hwnas.spaces.lowering import ACTIVATIONS

# TOML has no null.
_OrNone = BeforeValidator(lambda value: None if value in ("none", "float", 32) else value)
_WeightBits = Annotated[Annotated[int, Field(ge=1, le=8)] | None, _OrNone]
_Bits = Annotated[Annotated[int, Field(ge=2, le=8)] | None, _OrNone]
_Share = Annotated[float, Field(ge=0, lt=1)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# `all` is every earlier layer, which makes dense connections or, in the last layer, jumping knowledge.
Reads = Literal["previous", "all", "two_back", "three_back", "features"]
LayerGene = Literal[
    "kind", "width", "activation", "skip", "reads", "weight_bits", "activation_bits", "message_bits"
]

_STANDARD = ("gcn", "sage", "gin", "gine", "gat")
_FURTHER = ("gatv2", "graphconv", "cheb", "arma", "gcnii")


class Space(BaseModel):
    """Those from `kind` to `message_bits` are chosen for each layer, and so are the `options`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    depth: tuple[Annotated[int, Field(ge=1, le=32)], ...] = (1, 2, 3, 4, 5)
    kind: tuple[str, ...] = (*_STANDARD, *_FURTHER, "linear", "ppr", "hops")
    width: tuple[Annotated[int, Field(ge=1, le=MAX_WIDTH)], ...] = (8, 16, 32, 64, 128)
    activation: tuple[Annotated[str | None, _OrNone], ...] = ("relu", "elu", "leaky_relu", "tanh", None)
    skip: tuple[bool, ...] = (False, True)
    reads: tuple[Reads, ...] = ("previous", "all")
    weight_bits: tuple[_WeightBits, ...] = (2, 4, 8, None)
    activation_bits: tuple[_Bits, ...] = (2, 4, 8, None)
    message_bits: tuple[_Bits, ...] = (None,)
    options: dict[str, dict[str, tuple[Any, ...]]] = {}  # by kind, in place of its rule's values
    tied: tuple[LayerGene, ...] = ()  # the genes that have one value in all layers
    norm: tuple[Annotated[Norm | None, _OrNone], ...] = (None, "batch", "layer")
    merge: tuple[Merge, ...] = ("sum", "concat", "max")
    readout: tuple[Readout, ...] = ("sum", "mean", "max", "attention")
    optimizer: tuple[Optimizer, ...] = ("adam",)
    learning_rate: tuple[Annotated[_Amount, Field(gt=0)], ...] = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
    weight_decay: tuple[_Amount, ...] = (0, 1e-5, 1e-4, 5e-4, 2e-3, 5e-3, 1e-2, 2e-2)
    dropout: tuple[_Share, ...] = (0, 0.1, 0.3, 0.5, 0.7)
    input_dropout: tuple[_Share, ...] = (0, 0.1, 0.3, 0.5, 0.7)
    edge_dropout: tuple[_Share, ...] = (0, 0.2, 0.5)
    consistency: tuple[_Amount, ...] = (0, 0.25, 0.5, 1)
    step_sizes: tuple[StepSizes, ...] = ("fitted",)
    protection: tuple[_Share, ...] = (0,)
    feature_steps: tuple[str, ...] = ()  # a design may have any of them

    def options_of(self, kind: str) -> dict[str, tuple[Any, ...]]:
        return {**rule_of(kind).options, **self.options.get(kind, {})}

    def in_integers(self) -> Space:
        """Without float bits, or anything else that needs floats."""
        narrowed: dict[str, Iterable[Any]] = {
            "kind": [kind for kind in self.kind if not rule_of(kind).needs_floats],
            "activation": [name for name in self.activation if name in ("relu", None)],
            "weight_bits": filter(None, self.weight_bits),
            "activation_bits": filter(None, self.activation_bits),
            "norm": [norm for norm in self.norm if norm != "layer"],
            "merge": ["sum"],
        }
        space = self.model_copy(update={name: tuple(values) for name, values in narrowed.items()})
        if empty := [name for name in narrowed if not getattr(space, name)]:
            raise InputError(f"an FPGA rules out floats, which leaves the space no value for {empty[0]}")
        return space


_PLAIN: dict[str, Any] = {"reads": ("previous",), "merge": ("sum",)}
_MACRO: dict[str, Any] = {
    "depth": (2, 3, 4, 5, 6, 8),
    "reads": ("previous", "all", "two_back", "three_back", "features"),
}
_PRECISION: dict[str, Any] = {
    "weight_bits": (*range(1, 9), None),
    "activation_bits": (*range(2, 9), None),
    "message_bits": (*range(2, 9), None),
    "step_sizes": ("fitted", "learned"),
    "protection": (0, 0.1, 0.2, 0.4),
}
SPACES = {
    "default": Space(),
    "float": Space(weight_bits=(None,), activation_bits=(None,)),
    "integer": Space().in_integers(),
    "micro": Space(kind=("message",), depth=(1, 2, 3), activation=(*ACTIVATIONS, None), **_PLAIN),
    "macro": Space(kind=(*_STANDARD, *_FURTHER, "linear"), **_MACRO),
    "decoupled": Space(kind=("hops", "linear", "ppr"), **_PLAIN),
    "scalable": Space(
        kind=("hops", "gcn", "sage", "linear"),
        depth=(1, 2, 3),
        width=(16, 32, 64, 128),
        options={"hops": {"steps": (2, 1, 3), "aggregator": ("mean", "last", "weighted", "concat")}},
        weight_bits=(4, 8, None),
        activation_bits=(8, None),
        edge_dropout=(0,),
        consistency=(0,),
        **_PLAIN,
    ),
    "pooling": Space(kind=(*_STANDARD, "graphconv", "topk", "sag"), depth=(2, 3, 4, 5, 6, 7)),
    "precision": Space(kind=(*_STANDARD, "linear", "ppr"), **_PLAIN, **_PRECISION),
    "all": Space(
        kind=(*Space().kind, "message", "topk", "sag"),
        activation=(*ACTIVATIONS, None),
        optimizer=("adam", "adamw", "sgd"),
        depth=(1, *_MACRO["depth"]),
        reads=_MACRO["reads"],
        **_PRECISION,
    ),
    "nas-bench-graph": Space(
        kind=("cell",),
        depth=(1,),
        width=(64,),
        activation=("relu",),
        norm=(None,),
        skip=(False,),
        weight_bits=(None,),
        activation_bits=(None,),
        edge_dropout=(0,),
        consistency=(0,),
        **_PLAIN,
    ),
}


def make_space(given: str | Mapping[str, Any]) -> Space:
    """A space by name, or the one that `base` names (the default) with other values for some genes."""
    changes = {"base": given} if isinstance(given, str) else dict(given)
    base = SPACES[known("space", changes.pop("base", "default"), SPACES)]
    genes = {known("gene", name, Space.model_fields): values for name, values in changes.items()}
    try:
        space = Space.model_validate(
            dict(base) | {name: _listed(name, values) for name, values in genes.items()}
        )
    except ValidationError as error:
        raise refusal(error) from error
    for kind in space.kind:
        rule_of(kind)
    for activation in filter(None, space.activation):
        known("activation", activation, ACTIVATIONS)
    options = {
        kind: {
            name: tuple(checked_option(kind, name, each) for each in values) for name, values in of.items()
        }
        for kind, of in space.options.items()
    }
    return space.model_copy(update={"options": options})


def _listed(name: str, values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: _listed(key, value) for key, value in values.items()}
    listed = list(values) if isinstance(values, list | tuple | range) else [values]
    if not listed and name not in ("tied", "feature_steps"):
        raise InputError(f"the space leaves no value for {name}")
    return listed
