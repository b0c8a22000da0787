import numpy as np
from scipy.sparse import csr_array

from kinvec.algorithms.ranker import item_graph
from kinvec.recommend.ranking.item_data import GRAPH_LEVELS
from tests.support.interaction_logs import read_dataset
from tests.support.ranker_logs import create_chain_log


def get_channel(arrays, channel):
    offsets, values = arrays["ranker.graph.offsets"], GRAPH_LEVELS[arrays["ranker.graph.codes"]]
    shape = (len(offsets) - 1,) * 2
    return csr_array((values[:, channel], arrays["ranker.graph.columns"], offsets), shape).toarray()


def test_the_channels_match_pair_counts():
    interactions = read_dataset(create_chain_log(60, 14)).interactions
    counts = interactions.item_counts
    successors, forward_weights, cooccurrences = np.zeros((3, len(counts), len(counts)))
    for sequence_id in range(interactions.sequence_count):
        rows = interactions.histories.get_sequence(sequence_id).rows
        np.add.at(successors, (rows[:-1], rows[1:]), 1)
        for distance in range(1, 11):
            np.add.at(forward_weights, (rows[:-distance], rows[distance:]), 1 / distance)
        cooccurrences[np.ix_(rows, rows)] += (len(set(rows)) + 5) ** -0.5
    scales = np.outer(counts + 5, counts + 5) ** -0.5
    expected_channels = [
        successors / (counts + 1)[:, None],
        successors.T / (counts + 1)[:, None],
        forward_weights * scales,
        forward_weights.T * scales,
        cooccurrences * scales,
    ]
    arrays = item_graph.build_graph_arrays(interactions, seed=1, threads=1)
    for channel, expected in enumerate(expected_channels):
        np.fill_diagonal(expected, 0)
        np.testing.assert_allclose(get_channel(arrays, channel), expected, rtol=0.06)


def test_the_edge_and_event_counts_are_bounded(monkeypatch):
    monkeypatch.setattr(item_graph, "_MAX_EDGES", 1)
    monkeypatch.setattr(item_graph, "_MAX_EVENTS", 24)
    log = create_chain_log(50, has_timestamps=True)
    interactions = read_dataset(log).interactions
    edge_counts = np.diff(item_graph.build_graph_arrays(interactions, 1, 1)["ranker.graph.offsets"])
    latest_users = log.sort("time")["user"].reverse().unique(maintain_order=True)[:2]
    expected_items = {item for user, item, _ in log.iter_rows() if user in latest_users}
    assert set(interactions.items.get_keys(edge_counts.nonzero()[0].tolist())) == expected_items
    assert edge_counts.max() <= 16
