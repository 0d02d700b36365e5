"""Well-known designs by name."""

from functools import partial
from typing import Any

from pydantic import ValidationError

from hwnas.core.design import Design, Layer, Norm, Readout, Training, refusal
from hwnas.runtime.errors import InputError, known
from hwnas.runtime.task import Task
from hwnas.spaces.lowering import ACTIVATIONS

PRESETS = ("gcn", "sage", "gin", "gine", "gat", "gatv2", "graphconv", "cheb", "arma", "gcnii", "mlp", "appnp")
MAX_LAYERS = 128


def preset(
    name: str,
    *,
    width: int = 64,
    layers: int = 2,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    message_bits: int | None = None,
    activation: str | None = "relu",
    skip: bool = False,
    norm: Norm | None = None,
    readout: Readout | None = None,
    training: Training | dict[str, Any] | None = None,
    **options: Any,
) -> Design:
    """A stack of equal layers, in float unless bits are given. `appnp` is an MLP and then PageRank steps.

    `options` go to the layers that take them, such as `heads` for gat, or `steps` and `alpha` for appnp.
    """
    name = known("preset", name.lower(), PRESETS)
    if not 1 <= layers <= MAX_LAYERS:
        raise InputError(f"layers must be from 1 to {MAX_LAYERS}, not {layers}")
    weight_bits, activation_bits = (None if bits == 32 else bits for bits in (weight_bits, activation_bits))
    try:
        layer = Layer(
            kind="linear" if name in ("mlp", "appnp") else name,
            width=width,
            activation=activation and known("activation", activation, ACTIVATIONS),
            skip=skip,
            norm=norm,
            weight_bits=weight_bits,
            activation_bits=activation_bits,
            message_bits=message_bits,
            options={} if name == "appnp" else options,
        )
        stack = [layer.model_copy() for _ in range(layers)]
        if name == "appnp":
            stack.append(
                Layer(kind="ppr", activation_bits=activation_bits, message_bits=message_bits, options=options)
            )
        return Design.model_validate({"layers": stack, "readout": readout, "training": training})
    except ValidationError as error:
        raise refusal(error) from error


def light_designs(training: Training) -> list[Design]:
    """For sets of graphs: quick to train, and each with its own readout."""
    like = partial(preset, width=32, training=training)
    return [like("gcn", readout="mean"), like("mlp", layers=1), like("sage", readout="max")]


def scalable_designs(training: Training) -> list[Design]:
    """Where a search on a large graph begins."""

    def decoupled(width: int, layers: int, **options: Any) -> Design:
        mlp = preset("mlp", width=width, layers=layers, training=training)
        first = mlp.layers[0].model_copy(update={"kind": "hops", "options": options})
        return mlp.model_copy(update={"layers": (first, *mlp.layers[1:])})

    return [
        decoupled(32, 2, steps=1, aggregator="concat"),
        preset("mlp", width=32, training=training),
        preset("gcn", width=32, training=training),
        decoupled(64, 2, steps=2, aggregator="concat"),
        preset("sage", training=training),
        preset("gcn", width=32, weight_bits=8, activation_bits=8, training=training),
        preset("sage", width=128, layers=3, norm="batch", training=training),
    ]


def starting_designs(task: Task, training: Training, *, edge_features: bool) -> list[Design]:
    """Where a search begins: strong and cheap designs first, so that even a short one has a good answer."""
    like = partial(preset, training=training)
    small: dict[str, Any] = {"weight_bits": 4, "activation_bits": 8}
    tiny: dict[str, Any] = {"weight_bits": 4, "activation_bits": 4}
    if task.level == "graph":
        deep = partial(like, layers=3, norm="batch")
        return [
            deep("gin"),
            deep("gine" if edge_features else "gcn"),
            like("gcn", width=16, **small),
            deep("sage", layers=4, skip=True, readout="mean"),
            deep("gcn", layers=4, skip=True, readout="max"),
            like("mlp", width=16, layers=1),
            deep("gin", width=32, layers=5, skip=True, readout="mean"),
            like("gin", width=32, norm="batch", weight_bits=8, activation_bits=8),
            deep("gat", width=32, skip=True, readout="attention"),
            deep("sage", width=32, layers=2, **tiny),
        ]
    consistent = training.model_copy(
        update={"consistency": 0.5, "input_dropout": training.input_dropout and 0.7}
    )
    return [
        like("gcn"),
        preset("appnp", width=32, training=consistent),
        like("sage"),
        like("mlp", width=16, **small),
        like("gcn", width=16, **small),
        like("gcn", width=32, layers=3, skip=True, norm="batch"),
        like("gat", width=32, activation="elu"),
        like("appnp", width=32, steps=3, weight_bits=8, activation_bits=8),
        like("gcn", width=16, layers=1, **tiny),
        like("mlp", width=16, layers=1),
        like("sage", width=32, layers=4, skip=True, norm="batch"),
        like("gin", width=32, norm="batch"),
        preset("appnp", training=training.model_copy(update={"learning_rate": 0.05})),
        like("mlp"),
        like("appnp", width=16, layers=1, steps=2, **tiny),
    ]
