"""The op graph run by torch on our kernels, with gradients and simulated rounding."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hwnas.core.design import Training
from hwnas.core.integer import OUTPUT_BITS
from hwnas.core.model import Model
from hwnas.core.opgraph import Op, OpGraph
from hwnas.core.primitives import Identity, OverAdjacency
from hwnas.training.feeds import Batch
from hwnas.training.inputs import input_finishes
from hwnas.training.rounding import LearnedRounding, Rounding, weight_rounding
from hwnas.training.start import is_given
from hwnas.training.step import Mode, Step, Value, dense

# Outputs on other nodes or graphs can be far larger than any seen in validation.
OUTPUT_HEADROOM = 8
_ALIGNMENT = 16  # floats in a cache line


class Network:
    """`tensors` has the model's weights by name, and `parameters` those that `gradients` train.

    All are views of `state`, the parameters first, so that one call updates or saves them all.
    """

    def __init__(self, model: Model, device: torch.device, training: Training | None = None) -> None:
        self.model = model
        training = training or Training()
        done = {op.name for op in input_finishes(model.graph)}
        # The feed has finished the inputs already, all but their dropout.
        ops = [
            Op(op.name, Identity(), op.inputs, op.width, op.rows, dropout=op.dropout)
            if op.name in done
            else op
            for op in model.graph.ops
        ]
        learned = _own_steps(ops) if training.step_sizes == "learned" else []
        self._lay_out(model.weights | {f"{name}.growth": np.zeros(1, np.float32) for name in learned}, device)
        integer = {stage.name for stage in model.stages if stage.is_integer}
        hops = hops_to_output(model.graph)
        self._steps = {
            op.name: Step(
                op,
                self.tensors,
                self._rounding(op),
                self._weight_rounding(op),
                hops[op.name],
                op.name in integer,
                training,
            )
            for op in ops
        }
        readers = {name: op.name for op in ops for name in op.reads}
        self._last_read = {op: [name for name in readers if readers[name] == op] for op in self._steps}

    def __call__(self, batch: Batch, mode: Mode, until: str | None = None) -> Tensor:
        values: dict[str, Value] = {}
        for name, step in self._steps.items():
            value = values[name] = step(values, batch, mode)
            if name == until:
                break
            for read in self._last_read[name]:
                del values[read]
        return dense(value)

    def gradient(self, loss: Tensor) -> Tensor:
        """Of the start of `state` that holds the parameters."""
        gradients = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        torch._foreach_copy_(list(self.gradients.values()), gradients)
        return self._gradient

    def forget_steps(self) -> None:
        """Let the next pass set every step afresh, from the data."""
        for step in self._steps.values():
            for rounding in (step.rounding, step.weight_rounding):
                if rounding and rounding.adapts:
                    rounding.step.zero_()

    @torch.no_grad()
    def trained_model(self, batches: list[Batch]) -> Model:
        """The model with today's weights. The batches set the range of a quantized output."""
        tensors = dict(self.tensors)
        for name, step in self._steps.items():
            if step.rounding and step.rounding.adapts:
                tensors[f"{name}.step"] = step.rounding.final_step()
        weights = {name: tensors[name].detach().cpu().numpy().copy() for name in self.model.weights}
        for op in self.model.graph.ops:
            if op.grid and op.grid.codes.bits == OUTPUT_BITS:
                largest = max(float(self(batch, "evaluate", until=op.name).abs().max()) for batch in batches)
                weights[f"{op.name}.step"] = np.array(
                    [OUTPUT_HEADROOM * (largest or 1) / op.grid.codes.high], np.float32
                )
        for name, value in weights.items():
            if name.endswith(".step"):
                value[value == 0] = 1  # it saw only zeros
        return replace(self.model, weights=weights)

    def _lay_out(self, weights: dict[str, np.ndarray], device: torch.device) -> None:
        trained = list(filter(self._is_trained, weights))
        names = [*trained, *(name for name in weights if name not in trained)]
        starts = np.cumsum(
            [0, *(-(-weights[name].size // _ALIGNMENT) * _ALIGNMENT for name in names)]
        ).tolist()
        self.state = torch.zeros(starts[-1], device=device)
        self._gradient = torch.zeros(starts[len(trained)], device=device)

        def views(flat: Tensor, names: list[str]) -> list[Tensor]:
            # `data` gives each its own version counter, or updating a step would spoil every saved weight.
            return [
                flat[start : start + weights[name].size].view(weights[name].shape).data
                for name, start in zip(names, starts, strict=False)
            ]

        self.tensors = dict(zip(names, views(self.state, names), strict=True))
        for name, tensor in self.tensors.items():
            tensor.copy_(torch.tensor(weights[name]))
        self.parameters = {name: self.tensors[name].requires_grad_() for name in trained}
        self._trained = list(self.parameters.values())
        self.gradients = dict(zip(trained, views(self._gradient, trained), strict=True))

    def _is_trained(self, name: str) -> bool:
        return not is_given(name) and not name.endswith((".step", ".mean", ".var"))

    def _weight_rounding(self, op: Op) -> Rounding | None:
        return weight_rounding(self.tensors[f"{op.weight}.step"], op.weight_bits) if op.weight_bits else None

    def _rounding(self, op: Op) -> Rounding | None:
        if op.grid is None or op.grid.codes.bits >= OUTPUT_BITS:
            return None
        step = self.tensors.get(
            f"{op.grid.like or op.name}.step", self.state.new_tensor([op.grid.step or 1.0])
        )
        if f"{op.name}.growth" in self.tensors:
            return LearnedRounding(step, op.grid.codes, self.tensors[f"{op.name}.growth"])
        return Rounding(step, op.grid.codes, adapts=not (op.grid.like or op.grid.step))


def _own_steps(ops: list[Op]) -> list[str]:
    """The ops whose steps follow their own values, and are shared with no other op."""
    grids = {op.name: op.grid for op in ops if op.grid and op.grid.codes.bits < OUTPUT_BITS}
    shared = {grid.like for grid in grids.values()}
    return [name for name, grid in grids.items() if not (grid.like or grid.step or name in shared)]


def hops_to_output(graph: OpGraph) -> dict[str, int]:
    """For each op, how many aggregations can lie between it and the output."""
    hops = dict.fromkeys((op.name for op in graph.ops), 0)
    for op in reversed(graph.ops):
        for name in op.reads:
            gathered = isinstance(op.primitive, OverAdjacency) and name in op.inputs
            hops[name] = max(hops[name], hops[op.name] + gathered)
    return hops
