"""A space for one task, as a fixed list of genes. A genotype holds the index of each gene's value."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from hwnas.core.design import Design, Layer, Training
from hwnas.core.integer import FLOAT_BITS
from hwnas.runtime.errors import InputError
from hwnas.runtime.task import Task
from hwnas.spaces.canonical import canonical
from hwnas.spaces.catalogue import RULES, rule_of
from hwnas.spaces.space import Space

_LAYER_GENES = ("width", "activation", "skip", "weight_bits", "activation_bits", "message_bits")
_STEPS_BACK = {"previous": 1, "two_back": 2, "three_back": 3}


@dataclass(frozen=True)
class Gene:
    layer: int | None
    name: str
    values: tuple[Any, ...]

    @cached_property
    def ordered(self) -> bool:
        return _are_numbers(self.values)

    def nearest(self, value: Any) -> int:
        if value in self.values:
            return self.values.index(value)
        if not self.ordered or isinstance(value, str):
            return 0
        return int(np.argmin([abs(_magnitude(other) - _magnitude(value)) for other in self.values]))


class Genome:
    def __init__(
        self, space: Space, task: Task, *, edge_features: bool, given_steps: Sequence[str] = ()
    ) -> None:
        """Every design has the feature steps that are given."""
        self.space, self.task, self.given_steps = space, task, given_steps
        self.kinds = [
            kind
            for kind in space.kind
            if (edge_features or not rule_of(kind).reads_edge_features)
            and (task.level == "graph" or not RULES[kind].drops_nodes)
        ]
        if all(RULES[kind].keeps_width for kind in self.kinds):
            raise InputError("the space has no layer with weights that can read this data")
        every = self._genes()
        self.genes = tuple(gene for gene in every if self._owner(gene) == gene.layer)
        places = {(gene.layer, gene.name): at for at, gene in enumerate(self.genes)}
        self._places = {
            (gene.layer, gene.name): places[key]
            for gene in every
            if (key := (self._owner(gene), gene.name)) in places
        }
        self._sizes = np.array([len(gene.values) for gene in self.genes])
        # The genes with a choice to make, by layer and by the kind whose options they are.
        self._in_use: dict[tuple[int | None, str | None], list[int]] = defaultdict(list)
        for at, gene in enumerate(self.genes):
            if gene.values[1:]:
                self._in_use[gene.layer, gene.name.rpartition(".")[0] or None].append(at)
        self._decoded = lru_cache(maxsize=4096)(self._decode)

    def decode(self, genotype: Sequence[int] | np.ndarray) -> Design:
        return self._decoded(tuple(np.asarray(genotype).tolist()))

    def encode(self, design: Design) -> np.ndarray:
        """The nearest genotype. Genes without effect copy the first layer, so a deeper child is sensible."""
        design = canonical(design, self.task)
        first = design.layers[0]
        merges = [layer.merge for layer in design.layers if layer.reads[1:]]
        wanted: dict[tuple[int | None, str], Any] = {
            (None, name): value
            for name, value in (
                *(design.training or Training()),
                ("depth", len(design.layers)),
                ("norm", first.norm),
                ("merge", merges[0] if merges else "sum"),
                ("readout", design.readout),
            )
        }
        wanted |= {(None, f"with {name}"): name in design.feature_steps for name in self.space.feature_steps}
        for at in range(max(self.space.depth)):
            wanted |= {(at, name): value for name, value in self._layer_values(design, at).items()}
        return np.array([gene.nearest(wanted[gene.layer, gene.name]) for gene in self.genes])

    def sample(self, generator: np.random.Generator) -> np.ndarray:
        return generator.integers(self._sizes)

    def in_use(self, genotype: np.ndarray) -> Iterator[int]:
        """The genes that have a choice and an effect. A caller may set each before it takes the next."""
        yield from self._in_use[None, None]
        for layer in range(self._value(genotype, None, "depth")):
            yield from self._in_use[layer, None]
            yield from self._in_use[layer, self._value(genotype, layer, "kind")]

    def mutate(self, genotype: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """One gene of the design changed, if any can be: mostly by a step to the next value."""
        in_use, mutant = list(self.in_use(genotype)), genotype.copy()
        if not in_use:
            return mutant
        index = in_use[generator.integers(len(in_use))]
        gene, now = self.genes[index], int(genotype[index])
        others = [at for at in range(len(gene.values)) if at != now]
        if gene.ordered and generator.random() < 0.75:
            others = [at for at in others if abs(at - now) == 1]
        # Mixed bits cost conversions, so layers often gain only by changing together.
        together = gene.name in _LAYER_GENES and generator.random() < 0.3
        alike = [self._places[at, gene.name] for at in range(max(self.space.depth))] if together else index
        mutant[alike] = others[generator.integers(len(others))]
        return mutant

    def _genes(self) -> tuple[Gene, ...]:
        shared = ("depth", "norm", "merge", "readout", *Training.model_fields)
        unused = {"readout": self.task.level != "graph", "consistency": not self.task.classifies_nodes}
        genes = [
            _gene(None, name, getattr(self.space, name)[: 1 if unused.get(name) else None]) for name in shared
        ]
        genes += [_gene(None, f"with {name}", (False, True)) for name in self.space.feature_steps]
        for layer in range(max(self.space.depth)):
            # Propagating raw features would cost more than any layer.
            kinds = [kind for kind in self.kinds if layer or not RULES[kind].keeps_width]
            genes.append(_gene(layer, "kind", kinds))
            genes += [_gene(layer, name, getattr(self.space, name)) for name in (*_LAYER_GENES, "reads")]
            for kind in kinds:
                options = self.space.options_of(kind)
                genes += [_gene(layer, f"{kind}.{name}", values) for name, values in options.items()]
        return tuple(genes)

    def _owner(self, gene: Gene) -> int | None:
        """The layer that chooses for it. Options are tied with their kind."""
        return (
            0 if gene.layer and ("kind" if "." in gene.name else gene.name) in self.space.tied else gene.layer
        )

    def _value(self, genotype: Sequence[int] | np.ndarray, layer: int | None, name: str) -> Any:
        at = self._places[layer, name]
        return self.genes[at].values[genotype[at]]

    def _decode(self, genotype: tuple[int, ...]) -> Design:
        chosen = partial(self._value, genotype)
        layers = []
        for at in range(chosen(None, "depth")):
            kind = chosen(at, "kind")
            layer = Layer(
                kind=kind,
                options={name: chosen(at, f"{kind}.{name}") for name in RULES[kind].options},
                reads=sources(chosen(at, "reads"), at),
                **{name: chosen(at, name) for name in _LAYER_GENES},
                **{name: chosen(None, name) for name in ("norm", "merge")},
            )
            layers.append(layer)
        training = Training(**{name: chosen(None, name) for name in Training.model_fields})
        steps = (
            *self.given_steps,
            *(name for name in self.space.feature_steps if chosen(None, f"with {name}")),
        )
        design = Design(
            layers=tuple(layers), readout=chosen(None, "readout"), training=training, feature_steps=steps
        )
        return canonical(design, self.task)

    def _layer_values(self, design: Design, at: int) -> dict[str, Any]:
        first = design.layers[0]
        layer = design.layers[at] if at < len(design.layers) else first
        values = dict(layer) | {"reads": self._reading(design, at)}
        if layer.width is None:
            values["width"] = first.width or 32
        transforms = [each for each in design.layers if not RULES[each.kind].keeps_width]
        if layer.width is None or (layer is transforms[-1] and self.task.level != "graph"):
            values["activation"] = first.activation or "relu"
        if RULES[layer.kind].keeps_width:
            values["weight_bits"] = first.weight_bits
        for kind in self.kinds:
            own = layer.options if kind == layer.kind else {}
            values |= {f"{kind}.{name}": own.get(name, of[0]) for name, of in RULES[kind].options.items()}
        return values

    def _reading(self, design: Design, at: int) -> str:
        """The value of `reads` that names most of what the layer reads, and nothing else."""
        if at >= len(design.layers):
            return "previous"
        reads = set(design.layers[at].reads or [at])
        # The last layer reads the leaves whatever its gene says, so the gene must explain the rest.
        others = [layer.reads or (index,) for index, layer in enumerate(design.layers) if index != at]
        is_last = all(RULES[layer.kind].keeps_width for layer in design.layers[at + 1 :])
        unexplained = reads & {0}.union(*others) if is_last else reads
        fitting = (name for name in self.space.reads if unexplained <= set(sources(name, at)) <= reads)
        return next(fitting, "previous")


def sources(reads: str, layer: int) -> tuple[int, ...]:
    if reads == "all":
        return tuple(range(min(1, layer), layer + 1))
    return (0,) if reads == "features" else (max(0, layer + 1 - _STEPS_BACK[reads]),)


def _gene(layer: int | None, name: str, values: Sequence[Any]) -> Gene:
    distinct = tuple(dict.fromkeys(values))
    return Gene(layer, name, tuple(sorted(distinct, key=_magnitude)) if _are_numbers(distinct) else distinct)


def _are_numbers(values: Sequence[Any]) -> bool:
    return not any(isinstance(value, str) for value in values)


def _magnitude(value: float | None) -> float:
    return math.log((FLOAT_BITS if value is None else value) + 1e-6)
