"""A graph with its labels, split and encoding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hwnas.runtime.encoding import Encoding
from hwnas.runtime.graph import GraphData
from hwnas.runtime.task import Task


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted, disjoint indices of labelled items: nodes, graphs or pairs, by the task's level."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """For links, the graph's edges are the training edges, and its pairs are the items.

    The training pairs are all true links; the trainer draws its own false ones.
    """

    name: str
    graph: GraphData
    task: Task
    labels: np.ndarray  # classes: int64 [items], -1 if unknown; else float32 [items, outputs], NaN if unknown
    split: Split
    encoding: Encoding
    notes: tuple[str, ...] = ()  # what loading chose, for the user to read
    ids: np.ndarray | None = None  # the user's ids: of the graphs for a graph task, else of the nodes
    columns: tuple[tuple[str, str, str], ...] = ()  # file, column, and what became of it
    taught: np.ndarray | None = None  # float32 [items, outputs]: a teacher's answers, or NaN

    @cached_property
    def training_items(self) -> np.ndarray:
        """Those with a teacher's answer, or else the split's."""
        return self.split.train if self.taught is None else np.flatnonzero(~np.isnan(self.taught[:, 0]))

    def targets(self, items: np.ndarray) -> np.ndarray:
        """The labels with a column for each output: float32 [items, outputs], NaN if unknown."""
        labels = self.labels[items]
        return np.eye(self.task.outputs, dtype=np.float32)[labels] if self.task.kind == "classes" else labels
