"""Sparse kernels for graph neural networks: C++ on CPUs, Triton on GPUs.

Names load on first use, so that the compiled module can be imported without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwnas_kernels._core import use_variant, variant, variants
    from hwnas_kernels.attention import attend, attend_pairs
    from hwnas_kernels.graph import Graph
    from hwnas_kernels.ops import aggregate, aggregate_messages, readout, sparse_linear
    from hwnas_kernels.pyg import accelerate
    from hwnas_kernels.sampling import sample_neighbours
    from hwnas_kernels.training import Quantizer, adam_step, dense_linear, finish

__all__ = [
    "Graph",
    "Quantizer",
    "accelerate",
    "adam_step",
    "aggregate",
    "aggregate_messages",
    "attend",
    "attend_pairs",
    "dense_linear",
    "finish",
    "readout",
    "sample_neighbours",
    "sparse_linear",
    "use_variant",
    "variant",
    "variants",
]

_MODULES = {
    "_core": ("use_variant", "variant", "variants"),
    "attention": ("attend", "attend_pairs"),
    "graph": ("Graph",),
    "ops": ("aggregate", "aggregate_messages", "readout", "sparse_linear"),
    "pyg": ("accelerate",),
    "sampling": ("sample_neighbours",),
    "training": ("Quantizer", "adam_step", "dense_linear", "finish"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
