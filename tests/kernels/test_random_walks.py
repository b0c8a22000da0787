import numpy as np
import pytest
from scipy.sparse import csr_array

from kinvec.kernels.random_walks import WalkGraph, generate_walks
from tests.support.recommender_oracles import compute_transition_probabilities

SINK_NODE = 6


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (1e-4, 1), (1e3, 1e3)])
def test_walks_match_the_node2vec_transition_probabilities(is_weighted, p, q):
    rng = np.random.default_rng(0)
    adjacency_matrix = (rng.random((7, 7)) < 0.6) * (1 - np.eye(7))
    weights = adjacency_matrix * rng.integers(1, 7 if is_weighted else 2, (7, 7))
    weights[SINK_NODE] = 0
    matrix = csr_array(weights)
    offsets, neighbors = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    cumulative_weights = weights.cumsum(axis=1)[weights > 0] if is_weighted else np.zeros(0)
    graph = WalkGraph(offsets, neighbors, cumulative_weights, 1 / p, 1 / q)
    walks = np.empty((70_000, 3), np.int32)

    generate_walks(graph, np.arange(len(walks), dtype=np.int32) % 7, 1, walks)

    walk_counts = np.zeros((8, 8, 8))
    np.add.at(walk_counts, tuple(walks.T), 1)
    assert walk_counts[SINK_NODE + 1, 0, 0] == 10_000
    for source, target in zip(*weights.nonzero(), strict=True):
        successor_counts = walk_counts[source + 1, target + 1]
        edge_count = successor_counts.sum()
        edge_probability = weights[source, target] / weights[source].sum()
        assert edge_count / 10_000 == pytest.approx(edge_probability, abs=0.02)
        if target == SINK_NODE:
            assert successor_counts[0] == edge_count
        else:
            expected = compute_transition_probabilities(weights, source, target, p, q)
            actual = successor_counts[1:] / edge_count
            assert np.allclose(actual, expected, atol=2.5 / edge_count**0.5)
