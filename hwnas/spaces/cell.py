"""The architectures of NAS-Bench-Graph (Qin et al., 2022): their keys, and their networks."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from types import ModuleType

from hwnas.core.opgraph import Op
from hwnas.core.primitives import RELU
from hwnas.runtime.adjacency import Adjacency
from hwnas.runtime.errors import InputError, known, missing_extra
from hwnas.spaces import layers
from hwnas.spaces.rule import Options, Site, is_raw

# In the order of a key's digits. Link i names op i's input: 0 is the cell's, and k the k-th op.
LINKS = ("0000", "0001", "0011", "0012", "0013", "0111", "0112", "0122", "0123")
OPS = ("gat", "gcn", "gin", "cheb", "sage", "arma", "graph", "fc", "skip")
SLOTS = ("op1", "op2", "op3", "op4")
OPTIONS = {"links": LINKS, **dict.fromkeys(SLOTS, OPS), "hidden": (64,), "pre": (0, 1), "post": (0, 1)}


def package() -> ModuleType:
    try:
        return import_module("nas_bench_graph")
    except ModuleNotFoundError:
        raise missing_extra("NAS-Bench-Graph", "nasbench") from None


def key_of(links: Sequence[int], ops: Sequence[str]) -> int:
    """The key of an architecture, however spelt, such as ``([0, 1, 2, 1], ["gcn", "gin", "fc", "gat"])``."""
    if len(links) != 4 or len(ops) != 4 or not all(link in range(at + 1) for at, link in enumerate(links)):
        raise InputError(f"an architecture has four ops, and the i-th reads 0 to i - 1, unlike {list(links)}")
    return _key(tuple(map(int, links)), tuple(known("op", op, OPS) for op in ops))


def architecture_of(key: int) -> tuple[list[int], list[str]]:
    """A key's links and ops."""
    digits = f"{key:05}"
    if len(digits) != 5 or not digits.isdecimal() or "9" in digits:
        raise InputError(f"a key has up to five digits from 0 to 8, unlike {key}")
    return [int(link) for link in LINKS[int(digits[0])]], [OPS[int(digit)] for digit in digits[1:]]


def options_of(key: int) -> Options:
    links, ops = architecture_of(key)
    return {"links": "".join(map(str, links)), **dict(zip(SLOTS, ops, strict=True))}


def key_in(options: Options) -> int:
    return _key(tuple(map(int, options["links"])), tuple(options[slot] for slot in SLOTS))


def settle(options: Options) -> Options:
    return options | options_of(key_in(options))


def cell(at: Site, links: str, hidden: int, pre: int, post: int, **ops: str) -> Op:
    """The benchmark's whole network: a linear layer if `pre`, the four ops, and their leaves' classifier."""
    build, scope = at.build, at.build.scope
    values = [build.dense(at.x, hidden, "pre") if pre else at.x]
    for slot, link in zip(SLOTS, links, strict=True):
        build.scope, x = f"{scope}{slot}.", values[int(link)]
        if not is_raw(x):
            x = build.dropout(build.activate(build.batch_norm(x, "norm"), RELU), at.dropout)
        values.append(_OPS[ops[slot]](replace(at, x=x, width=hidden, is_output=False)))
    build.scope = scope
    # The classifier of the leaves side by side is the sum of a map of each, which also runs in integers.
    total, *rest = (
        build.linear(build.activate(values[leaf], RELU), hidden if post else at.width, f"leaf{leaf}.weight")
        for leaf in _leaves(links)
    )
    for part in rest:
        total = build.add(part, total)
    total = build.bias(total, "bias")
    return build.dense(total, at.width, "post") if post else total


def traits(options: Options) -> dict[str, float]:
    """Which ops stand where, and how deep the cell is."""
    paths: list[tuple[str, ...]] = [()]
    found: Counter[str] = Counter()
    for slot, link in zip(SLOTS, options["links"], strict=True):
        op, before = options[slot], paths[int(link)]
        paths.append(before if op == "skip" else (*before, op))
        found[op] += 1
        found[f"first {op}"] += not before and op != "skip"
    ends = [paths[leaf] for leaf in _leaves(options["links"])]
    reach = [sum(op != "fc" for op in path) for path in ends]
    found.update(f"last {path[-1]}" for path in ends if path)
    described = {name: count**0.5 * 0.7 for name, count in found.items()}
    described |= {"leaves": len(ends) / 2, "depth": max(map(len, ends)) / 2}
    described |= {"least reach": min(reach) / 2, "most reach": max(reach) / 2}
    return described | {name: options[name] for name in ("pre", "post")}


@cache
def _key(links: tuple[int, ...], ops: tuple[str, ...]) -> int:
    return int(package().Arch(list(links), list(ops)).valid_hash())


def _leaves(links: str) -> list[int]:
    return [op for op in range(1, 5) if str(op) not in links]


def _gin(at: Site) -> Op:
    return at.build.dense(at.build.aggregate(at.x, Adjacency(identity=1.0)), at.width, "linear")


def _gat(at: Site) -> Op:
    return layers.gat(at, heads=4 if at.width % 4 == 0 else 1)


_OPS: dict[str, Callable[[Site], Op]] = {
    "gat": _gat,
    "gcn": layers.gcn,
    "gin": _gin,
    "cheb": partial(layers.cheb, order=1),
    "sage": layers.sage,
    "arma": partial(layers.arma, stacks=1, steps=1),
    "graph": layers.graphconv,
    "fc": layers.linear,
    "skip": lambda at: at.x,
}
