"""The training loop, with early stopping on the validation score."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hwnas.core.design import Design, Training
from hwnas.core.model import Model
from hwnas.data.dataset import Dataset
from hwnas.data.engineering import with_steps
from hwnas.data.loading import load
from hwnas.runtime.errors import InputError
from hwnas.runtime.task import higher_is_better
from hwnas.training.calibrating import calibrated
from hwnas.training.inputs import feed_for
from hwnas.training.metrics import evaluate, score, score_items
from hwnas.training.network import Network, hops_to_output
from hwnas.training.objectives import Consistency, supervised_loss
from hwnas.training.optimizers import Optimizer, RunningMean
from hwnas.training.planning import Way, machine_bytes, plan
from hwnas.training.propagating import fit_propagated
from hwnas.training.start import untrained


class DivergedError(RuntimeError):
    """Training gave values that are not finite."""


@dataclass(frozen=True)
class Schedule:
    epochs: int = 200
    patience: int | None = None  # stop after this many epochs with no better score
    deadline: float = math.inf  # on `time.monotonic`; the epoch in progress is cut short, then scored
    scores_start: bool = False  # whether the weights as given, once calibrated, compete too
    gives_up: Callable[[int, float], bool] = lambda epoch, best: False  # asked after each epoch
    way: Way = "full batch"


def train(
    design: Design,
    data: Any,
    *,
    epochs: int = 200,
    patience: int | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> Model:
    """Train a design, and keep the epoch with the best validation score. `data` is anything `load` takes."""
    if epochs < 1 or (patience is not None and patience < 1):
        raise InputError(f"epochs and patience must be at least 1, not {epochs} and {patience}")
    data = load(data)
    model = untrained(design, data, seed)
    assert model.design is not None and model.design.training is not None
    schedule = Schedule(epochs, patience, way=plan(model, data, machine_bytes() / 2).way)
    return evaluate(fit(model, data, model.design.training, schedule, seed, device), data)


def fit(model: Model, data: Dataset, training: Training, schedule: Schedule, seed: int, device: str) -> Model:
    """Train on from the model's weights. The result has its validation score; no test label is read."""
    train_on = partial(_fit, training=training, schedule=schedule, seed=seed, place=training_device(device))
    data = with_steps(data, model.encoding.feature_steps)
    bare = replace(model, encoding=replace(model.encoding, feature_steps=()))
    trained = fit_propagated(bare, data, train_on) if schedule.way == "propagated" else train_on(bare, data)
    return replace(trained, encoding=model.encoding)


def _fit(
    model: Model, data: Dataset, training: Training, schedule: Schedule, seed: int, place: torch.device
) -> Model:
    is_whole = schedule.way == "full batch"
    feed = feed_for(model, data, place, None if is_whole else max(hops_to_output(model.graph).values()))
    network = Network(model, place, training)
    consistency = (
        Consistency(training.consistency)
        if training.consistency and is_whole and data.taught is None
        else None
    )
    if consistency:
        feed = feed.on_every_node
    loss = consistency or supervised_loss(data, network.tensors.get("units.scale", 1.0))
    optimizer, mean = Optimizer(network.state, training), RunningMean(network.state, feed.steps)
    generator = np.random.default_rng(seed)
    labels = data.labels[data.split.val if feed.validated is None else feed.validated]
    sign = 1 if higher_is_better(data.task.metric) else -1
    best_state, best_score, best_epoch = network.state.clone(), -math.inf, 0
    with seeded(seed, place):
        network.forget_steps()
        if schedule.scores_start:
            with torch.no_grad():
                for batch in feed.epoch(generator):
                    network(batch, "calibrate")
        for epoch in range(0 if schedule.scores_start else 1, schedule.epochs + 1):
            for batch in feed.epoch(generator) if epoch else ():
                optimizer.step(network.gradient(loss(network(batch, "train"), batch.labels)))
                mean.update()
                if time.monotonic() > schedule.deadline:
                    break
            with torch.no_grad(), mean.in_place():
                outputs = torch.cat([network(batch, "evaluate") for batch in feed.validation])
            if consistency:
                consistency.observe(outputs)
                outputs = outputs[len(data.split.train) :][: len(labels)]
            current = sign * score(data.task, _finite(outputs, epoch), labels)
            # Of equal scores the later is kept: it has trained longer, and is surer of its answers.
            if current >= best_score:
                best_epoch = epoch if current > best_score else best_epoch
                best_score, best_outputs = current, outputs
                with mean.in_place():
                    best_state.copy_(network.state)
            stalled = schedule.patience is not None and epoch - best_epoch >= schedule.patience
            if schedule.gives_up(epoch, sign * best_score) or stalled or time.monotonic() > schedule.deadline:
                break
        network.state.copy_(best_state)
        model = network.trained_model(feed.validation)
    if data.task.only_ranks and "units.scale" in model.weights:
        model = calibrated(model, best_outputs.cpu().numpy(), labels)
    # Training only simulates integers, and a sample only estimates a score.
    is_estimate = not is_whole or any(op.grid for op in model.graph.ops)
    return replace(
        model, val=score_items(model, data, data.split.val) if is_estimate else sign * best_score, test=None
    )


def training_device(name: str) -> torch.device:
    if name != "cpu" and name.split(":")[0] != "cuda":
        raise InputError(f"unknown device {name!r}. The choices are: cpu, cuda.")
    if name != "cpu" and not torch.cuda.is_available():
        raise InputError(f"cannot train on {name}: torch {torch.__version__} finds no CUDA device here")
    return torch.device(name)


def _finite(outputs: Tensor, epoch: int) -> np.ndarray:
    values = outputs.cpu().numpy()
    if not np.isfinite(values).all():
        raise DivergedError(f"training diverged: the outputs were not finite after epoch {epoch}")
    return values


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(seed)
        yield
