"""Random graphs, for checks and timings where the user gives none."""

import numpy as np
from scipy import sparse

from hwnas.core.model import Model
from hwnas.core.primitives import Input
from hwnas.runtime.graph import SPARSE_BELOW_DENSITY, GraphData
from hwnas.runtime.runner import Reads

_SMALL = {"nodes": 200, "edges": 800, "pairs": 200}


def random_graph(
    generator: np.random.Generator,
    reads: Reads,
    *,
    nodes: int,
    edges: int,
    graphs: int | None = None,
    pairs: int = 0,
    density: float = 1.0,
    binary: bool = False,
    skew: float = 1.0,
) -> GraphData:
    """Edges run both ways, within graphs. `skew` is the spread of the logarithms of expected degrees."""
    shape = (nodes, reads.features)
    if density >= SPARSE_BELOW_DENSITY and not binary:
        x = generator.standard_normal(shape, np.float32)
    else:
        lengths = generator.gamma(4, density * reads.features / 4, nodes)
        rows = np.repeat(np.arange(nodes), generator.poisson(lengths))
        values = 1 - generator.random(len(rows), np.float32)
        x = sparse.coo_array(
            (values, (rows, generator.integers(reads.features, size=len(rows)))), shape
        ).tocsr()
        x = x > 0 if binary else x
    batch = np.arange(nodes) * (graphs or 1) // nodes
    reach = np.cumsum(generator.lognormal(0, skew, nodes))
    bounds = np.append(0, reach)[np.searchsorted(batch, np.arange(batch[-1] + 2))]
    owners = batch[generator.integers(nodes, size=edges // 2)]
    ends = np.searchsorted(reach, generator.uniform(bounds[owners], bounds[owners + 1], (2, len(owners))))
    return GraphData.of(
        x,
        np.hstack([ends, ends[::-1]]),
        edge_attr=generator.standard_normal((ends.size, reads.edge_features))
        if reads.edge_features
        else None,
        batch=batch if graphs else None,
        pairs=generator.integers(nodes, size=(2, pairs)) if reads.pairs else None,
    )


def graph_for(model: Model, size: dict[str, int] | None = None) -> GraphData:
    """A seeded graph that the model can read. `size` counts its nodes, edges, graphs and pairs."""
    sizes = _SMALL | {"graphs": 10} | (size or {})
    x = next(op.primitive for op in model.graph.ops if isinstance(op.primitive, Input) and op.rows == "node")
    return random_graph(
        np.random.default_rng(0),
        model.needs,
        nodes=sizes["nodes"],
        edges=sizes["edges"],
        graphs=sizes["graphs"] if model.task.level == "graph" else None,
        pairs=sizes["pairs"],
        density=1.0 if x.density is None else x.density,
    )
