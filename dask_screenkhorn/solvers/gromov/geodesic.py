"""The graph of nearest neighbours along which "geodesic" distances run."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from ...arrays import Array
from .spaces import Rows

NEIGHBOURS = 15
TREE_DIMENSIONS = 12  # in more, a matrix product finds neighbours sooner than a tree
BLOCK = 2**21  # distances that the driver computes at once


def along_neighbours(points: Array) -> Rows:
    """Shortest paths through each point's nearest neighbours, with Euclidean lengths.

    Parts that this leaves apart are joined by the shortest edges between them.
    """
    from scipy.sparse.csgraph import connected_components, dijkstra

    points, copies = np.unique(points, axis=0, return_inverse=True)
    n, copies, points = len(points), copies.ravel(), points - points.mean(axis=0)
    ends = _nearest(points, points, min(NEIGHBOURS + 1, n))
    tails, heads = np.repeat(np.arange(n), ends.shape[1]), ends.ravel()
    while True:
        lengths = np.concatenate([
            np.linalg.norm(points[tails[k : k + n]] - points[heads[k : k + n]], axis=1)
            for k in range(0, len(tails), n)
        ])  # fmt: skip
        edges = coo_array((lengths, (tails.astype(np.int32), heads.astype(np.int32))), (n, n))
        graph = edges.tocsr().maximum(edges.T.tocsr())
        count, parts = connected_components(graph)
        if count == 1:
            return lambda rows: dijkstra(graph, indices=copies[rows])[:, copies]
        largest = np.bincount(parts).argmax()
        bridges = np.array([_bridge(points, parts == k) for k in range(count) if k != largest])
        tails, heads = np.append(tails, bridges[:, 0]), np.append(heads, bridges[:, 1])


def along_edges(graph: Any, name: str) -> Rows:
    """Shortest paths in the user's own graph, whose stored entries are the edges' lengths."""
    from scipy.sparse.csgraph import connected_components, dijkstra

    parts = (
        graph.data.astype(np.float64),
        *(x.astype(np.int32) for x in (graph.indices, graph.indptr)),
    )
    graph = csr_array(parts, graph.shape)
    if (graph.data < 0).any():
        raise ValueError(f"{name} is a graph with an edge of negative length")
    if (count := connected_components(graph, directed=False)[0]) > 1:
        raise ValueError(
            f"{name} is a graph in {count} parts, between which there is no geodesic distance. "
            "Give each point more neighbours, or pass the points themselves"
        )
    return lambda rows: np.asarray(dijkstra(graph, directed=False, indices=rows))


def _bridge(points: Array, inside: Array) -> tuple[int, int]:
    """The ends of the shortest edge out of one part."""
    own, others = np.flatnonzero(inside), np.flatnonzero(~inside)
    ends = others[_nearest(points[own], points[others], 1)[:, 0]]
    best = np.linalg.norm(points[own] - points[ends], axis=1).argmin()
    return own[best], ends[best]


def _nearest(points: Array, among: Array, k: int) -> Array:
    """For each point, the indices of the k nearest of `among`."""
    from scipy.spatial import KDTree

    if points.shape[1] <= TREE_DIMENSIONS:
        return np.asarray(KDTree(among).query(points, k)[1]).reshape(len(points), k)
    halves, step = np.square(among).sum(axis=1) / 2, max(BLOCK // len(among), 32)
    return np.vstack([
        np.argpartition(halves - points[first : first + step] @ among.T, k - 1)[:, :k].copy()
        for first in range(0, len(points), step)
    ])  # fmt: skip
