"""Node embeddings and link prediction, on a graph with planted communities."""

import itertools

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError
from tests.support.interaction_logs import read_edge_weights


@pytest.fixture(scope="module")
def community_edges():
    """A stochastic block model with six communities of 20 nodes, such as c2m7."""
    rng = np.random.default_rng(0)
    nodes = itertools.product(range(6), range(20))
    return [
        tuple(f"c{community}m{member}" for community, member in (source, target))
        for source, target in itertools.combinations(nodes, 2)
        if rng.random() < (0.35 if source[0] == target[0] else 0.003)
    ]


@pytest.mark.parametrize("options", [{}, {"p": 0.25, "q": 4, "threads": 2}], ids=str)
def test_neighbors_and_recommendations_are_in_the_same_community(community_edges, options):
    model = kinvec.train_graph(community_edges, **options)
    for results in (model.similar_many(model, k=3), model.recommend_many(model, k=3)):
        is_same_community = [
            neighbor[:2] == key[:2]
            for key, hits in zip(model, results, strict=True)
            for neighbor in hits.keys
        ]
        assert np.mean(is_same_community) > 0.85


def test_recommendations_exclude_the_node_and_its_successors(community_edges, tmp_path):
    kinvec.train_graph(community_edges, directed=True).save(tmp_path / "m")
    model = kinvec.load(tmp_path / "m")
    successors = {target for source, target in community_edges if source == "c0m5"}
    assert set(model.recommend("c0m5", k=500).keys) == set(model) - successors - {"c0m5"}
    assert model.recommend(history=["c3m9"], k=1).keys[0][:2] == "c3"


@pytest.mark.slow
def test_single_threaded_training_is_independent_of_edge_order(community_edges):
    expected = kinvec.train_graph(community_edges, threads=1)
    actual = kinvec.train_graph(community_edges[::-1], threads=1)
    assert np.array_equal(actual.matrix, expected.matrix)


@pytest.mark.parametrize(
    "content",
    [
        "a b 2\nb a 2\nb c 1\nb c 2\nc c 1\n",
        "# Nodes: 3\n# FromNodeId\tToNodeId\tWeight\na\tb\t2\nb\ta\t2\nb\tc\t1\nb\tc\t2\nc\tc\t1\n",
        "Weight;Followee;Follower\n2,0;b;a\n2;a;b\n1;c;b\n\n2;c;b\n1;c;c\n",
    ],
)
def test_duplicate_edges_are_summed_and_self_loops_are_dropped(write_file, content):
    weights, read_stats = read_edge_weights(write_file(content))
    assert weights == {"ab": 2, "ba": 2, "bc": 3, "cb": 3}
    assert (read_stats["edges"], read_stats["rows_dropped"]) == (2, {"self-loop": 1})
    weights, read_stats = read_edge_weights(write_file(content), directed=True)
    assert (weights, read_stats["dead_ends"]) == ({"ab": 2, "ba": 2, "bc": 3}, 1)


def test_second_order_walks_handle_a_node_of_degree_50_000():
    star_edges = {"source": np.zeros(50_000, int), "target": np.arange(1, 50_001)}
    model = kinvec.train_graph(star_edges, p=4, q=0.25, walks=1, walk_length=6, dim=4)
    assert len(model) == 50_001
    assert not model.recommend(0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\n", "`source` and `target`"),
        ("a b 1700000000\n", "`weight='none'`"),
        ("a a\n", "self-loop: 1"),
    ],
)
def test_an_invalid_edge_list_raises_a_specific_error(write_file, content, message):
    with pytest.raises(InputError, match=message):
        kinvec.train_graph(write_file(content))
