"""A graph with planted classes, in the proportions of ogbn-products: python bench/planted.py SHARE OUT.npz"""

import sys

import numpy as np

NODES, EDGES, FEATURES, CLASSES = 2_400_000, 62_000_000, 100, 47
WITHIN_A_CLASS, SIGNAL = 0.7, 0.15


def planted(share, seed=0):
    """Each edge is listed once. Degrees are skewed, and a node's own features say little about its class."""
    generator = np.random.default_rng(seed)
    nodes, edges = round(share * NODES), round(share * EDGES)
    number = generator.permutation(nodes).astype(np.int32)  # so that a class is not a block of memory
    labels = np.empty(nodes, np.int64)
    labels[number] = np.arange(nodes) % CLASSES
    x = generator.standard_normal((nodes, FEATURES), np.float32)
    x += SIGNAL * generator.standard_normal((CLASSES, FEATURES), np.float32)[labels]
    edge_index = np.empty((2, edges), np.int32)
    for piece in np.array_split(edge_index, edges // 2_000_000 + 1, axis=1):
        source, target = (generator.random(piece.shape) ** 1.5 * (nodes - CLASSES)).astype(np.int32)
        alike = generator.random(len(source)) < WITHIN_A_CLASS
        piece[:] = number[source], number[target + alike * (source % CLASSES - target % CLASSES)]
    part = generator.random(nodes)
    masks = {"train_mask": part < 0.08, "val_mask": (part >= 0.08) & (part < 0.1), "test_mask": part >= 0.1}
    return {"x": x, "edge_index": edge_index, "y": labels, **masks}


if __name__ == "__main__":
    np.savez(sys.argv[2], **planted(float(sys.argv[1])))
