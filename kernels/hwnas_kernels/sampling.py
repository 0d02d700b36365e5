"""Neighbour sampling, as in GraphSAGE (Hamilton et al., 2017). It needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import hwnas_kernels._core as _core


class Sample(NamedTuple):
    """Nodes are numbered in the order found, the seeds first. All arrays are int32."""

    nodes: np.ndarray  # their numbers in the whole graph
    within: np.ndarray  # how many are at most 0, 1, ... hops from a seed
    sources: np.ndarray  # of each edge, in the sample's numbers
    targets: np.ndarray
    entries: np.ndarray  # where each edge is in `indices`


def sample_neighbours(
    indptr: np.ndarray, indices: np.ndarray, seeds: np.ndarray, fanouts: Sequence[int], seed: int = 0
) -> Sample:
    """A node found at hop h keeps at most ``fanouts[h]`` of its edges, each with the same chance.

    Node i receives from ``indices[indptr[i]:indptr[i + 1]]``. The three arrays are int32, and are not copied.
    """
    return Sample(*_core.sample_neighbours(indptr, indices, seeds, list(fanouts), seed))
