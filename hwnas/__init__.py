"""Hardware-aware co-design of graph neural networks. Each name loads its libraries on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwnas.automl.fitting import fit as fit
    from hwnas.core.design import Design as Design
    from hwnas.core.design import Layer as Layer
    from hwnas.core.design import Training as Training
    from hwnas.core.model import Model as Model
    from hwnas.data.loading import load as load
    from hwnas.deploy.bundle import compile as compile
    from hwnas.deploy.bundle import export as export
    from hwnas.deploy.importing import from_pyg as from_pyg
    from hwnas.deploy.profiling import profile as profile
    from hwnas.runs.comparing import compare as compare
    from hwnas.runs.run import Run as Run
    from hwnas.runs.run import open_run as open_run
    from hwnas.runs.searching import search as search
    from hwnas.runtime.adjacency import Adjacency as Adjacency
    from hwnas.runtime.errors import InputError as InputError
    from hwnas.spaces.catalogue import register_layer as register_layer
    from hwnas.spaces.cell import architecture_of as architecture_of
    from hwnas.spaces.cell import key_of as key_of
    from hwnas.spaces.presets import preset as preset
    from hwnas.spaces.rule import Rule as Rule
    from hwnas.spaces.rule import Site as Site
    from hwnas.strategies.base import Outcome as Outcome
    from hwnas.strategies.base import Strategy as Strategy
    from hwnas.training.quantizing import quantize as quantize
    from hwnas.training.trainer import train as train

_HOMES = {
    "Adjacency": "runtime.adjacency",
    "Design": "core.design",
    "InputError": "runtime.errors",
    "Layer": "core.design",
    "Model": "core.model",
    "Outcome": "strategies.base",
    "Rule": "spaces.rule",
    "Run": "runs.run",
    "Site": "spaces.rule",
    "Strategy": "strategies.base",
    "Training": "core.design",
    "architecture_of": "spaces.cell",
    "compare": "runs.comparing",
    "compile": "deploy.bundle",
    "export": "deploy.bundle",
    "fit": "automl.fitting",
    "from_pyg": "deploy.importing",
    "key_of": "spaces.cell",
    "load": "data.loading",
    "open_run": "runs.run",
    "preset": "spaces.presets",
    "profile": "deploy.profiling",
    "quantize": "training.quantizing",
    "register_layer": "spaces.catalogue",
    "search": "runs.searching",
    "train": "training.trainer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hwnas' has no attribute {name!r}")
    return getattr(import_module(f"hwnas.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
