"""The Open Graph Benchmark's node and graph datasets, through the ``ogb`` package."""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from hwnas.data.cache import cache_folder, cached
from hwnas.data.pyg import label_kind, named_parts
from hwnas.runtime.errors import InputError, missing_extra
from hwnas.runtime.raw import RawGraph
from hwnas.runtime.reading.table import categories_table


def read_ogb(name: str, root: Path | None) -> RawGraph:
    """Looks for OGB's own folder (``ogbg_molhiv``) under `root`, and else downloads it."""
    folder = name.replace("-", "_")
    home = next(
        (each for each in (root, cache_folder("downloads")) if each and (each / folder / "raw").is_dir()),
        None,
    )
    if home is None:
        home = cache_folder("downloads")
        _open(name, home)
    files = [
        path for part in ("raw", "split") for path in (home / folder / part).rglob("*") if path.is_file()
    ]

    def convert() -> RawGraph:
        # A fresh folder: ogb writes beside its input, and would unpickle what it finds there.
        with tempfile.TemporaryDirectory() as scratch:
            for path in [*(home / folder).glob("RELEASE_*"), *files]:
                if path.suffix != ".pt":
                    link = Path(scratch) / path.relative_to(home)
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path.resolve())
            (Path(scratch) / folder / "processed").mkdir()
            return _arrays(_open(name, Path(scratch)))

    return _with_atom_types(cached(name, files, "ogb", convert))


def _open(name: str, root: Path) -> Any:
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # or importing ogb asks PyPI for updates
    try:
        if name.startswith("ogbn"):
            from ogb.nodeproppred import NodePropPredDataset as OgbDataset
        else:
            from ogb.graphproppred import GraphPropPredDataset as OgbDataset
    except ImportError as error:
        raise missing_extra(name, "ogb") from error
    try:
        with redirect_stdout(sys.stderr):
            return OgbDataset(name, str(root))
    except (ValueError, OSError, RuntimeError, EOFError) as error:
        raise InputError(f"cannot load {name}: {' '.join(str(error).split())}") from error


def from_ogb(dataset: Any) -> RawGraph:
    """`dataset` is a `NodePropPredDataset` or a `GraphPropPredDataset`."""
    return _with_atom_types(_arrays(dataset))


def _with_atom_types(raw: RawGraph) -> RawGraph:
    """OGB describes atoms and bonds by category numbers, which become one-hot."""
    if raw.name.startswith("ogbg-mol"):
        raw.node_table, raw.edge_table = (
            categories_table("atom", raw.x),
            categories_table("bond", raw.edge_attr),
        )
        raw.x = raw.edge_attr = None
    return raw


def _arrays(dataset: Any) -> RawGraph:
    graphs = dataset.graphs if hasattr(dataset, "graphs") else [dataset.graph]
    if "edge_index" not in graphs[0] or not isinstance(getattr(dataset, "labels", None), np.ndarray):
        raise InputError(f"{dataset.name} is not a homogeneous dataset with labels on its nodes or graphs")
    starts = np.cumsum([0, *(graph["num_nodes"] for graph in graphs)])
    x, edge_attr = (
        None if graphs[0].get(key) is None else np.concatenate([graph[key] for graph in graphs])
        for key in ("node_feat", "edge_feat")
    )
    return RawGraph(
        dataset.name,
        int(starts[-1]),
        np.hstack([graph["edge_index"] + start for graph, start in zip(graphs, starts, strict=False)]),
        x=x,
        edge_attr=edge_attr,
        graph_ptr=starts if hasattr(dataset, "graphs") else None,
        y=dataset.labels,
        y_kind="classes" if dataset.task_type.startswith("multiclass") else label_kind(dataset.labels),
        split=named_parts(dataset.get_idx_split()),
    )
