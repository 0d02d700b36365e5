"""How much arithmetic a forward pass needs, whatever runs it."""

from collections.abc import Sequence

from hwnas.core.primitives import Identity, Input, Linear, OverAdjacency, PairProduct, ScaleRows
from hwnas.core.stages import Stage
from hwnas.runtime.graph import GraphData


def multiplies(stages: Sequence[Stage], graph: GraphData) -> int:
    """Products in linear maps and aggregations. Zeros are skipped in the input features, but nowhere else."""
    rows = _rows(graph)
    density: dict[str, float] = {}
    total = 0.0
    for stage in stages:
        primitive = stage.primitive
        if isinstance(primitive, Input):
            density[stage.name] = graph.density if primitive.density is None else primitive.density
        elif isinstance(primitive, Identity) and not stage.skip:
            density[stage.name] = density.get(stage.inputs[0], 1.0)
        elif isinstance(primitive, Linear) and stage.weight is not None:
            total += (
                rows[stage.rows] * stage.weight.size / primitive.blocks * density.get(stage.inputs[0], 1.0)
            )
        elif isinstance(primitive, OverAdjacency):
            adjacency = primitive.adjacency
            loops = graph.nodes * bool(adjacency.self_loops or adjacency.identity)
            width = stage.width + (0 if stage.weight is None else stage.weight.size)
            total += width * (graph.nodes if adjacency.over == "graphs" else graph.edges + loops)
        elif isinstance(primitive, PairProduct | ScaleRows):
            total += stage.width * rows[stage.rows]
    return round(total)


def values(stages: Sequence[Stage], graph: GraphData) -> int:
    """How many numbers the primitives write, which counts for more than multiplies in narrow layers."""
    rows = _rows(graph)
    computed = (stage for stage in stages if not isinstance(stage.primitive, Input | Identity))
    return sum(rows[stage.rows] * stage.width for stage in computed)


def live_values(stages: Sequence[Stage], graph: GraphData) -> int:
    """The most numbers, beside the inputs, that a pass must hold at once."""
    rows = _rows(graph)
    last_read = {name: at for at, stage in enumerate(stages) for name in (stage.name, *stage.reads)}
    held = [0] * len(stages)
    sparse: set[str] = set()
    for first, stage in enumerate(stages):
        primitive = stage.primitive
        if (
            primitive.sparse
            if isinstance(primitive, Input)
            else isinstance(primitive, Identity) and stage.inputs[0] in sparse
        ):
            sparse.add(stage.name)
        elif not isinstance(primitive, Input):
            for at in range(first, last_read[stage.name] + 1):
                held[at] += rows[stage.rows] * stage.width
    return max(held)


def _rows(graph: GraphData) -> dict[str, int]:
    pairs = 0 if graph.pairs is None else graph.pairs.shape[1]
    return {"node": graph.nodes, "edge": graph.edges, "graph": graph.graphs, "pair": pairs}
