"""The ranking kernels, interpreted and compiled, against dense NumPy oracles."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import kinvec.kernels.ranking as kernels
from kinvec.data.interactions import Histories
from kinvec.kernels import ranking_loops
from kinvec.kernels.ranking_types import CHANNEL_COUNT, ItemGraph, SparseRows
from kinvec.recommend.ranking.features import (
    FEATURE_GROUPS,
    MAX_CANDIDATES,
    RETRIEVED_COUNT,
    FeatureExtractor,
    QueryBatch,
)
from kinvec.recommend.ranking.item_data import (
    GRAPH_LEVELS,
    STATISTIC_COUNT,
    ItemData,
    make_read_only,
)
from kinvec.recommend.ranking.trees import TreeEnsemble
from kinvec.recommend.retrieval import retrieve_top_items
from kinvec.recommend.scorers import create_scorer
from kinvec.search.norms import normalize_rows

ITEM_COUNT, CURRENT_TIME = 400, 1000.0
HISTORY_LENGTHS = [1, 0, 2, 9, 130]


def create_sparse_rows(rng, shape, density):
    matrix = csr_array(rng.random(shape, np.float32) * (rng.random(shape) < density))
    arrays = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
    return SparseRows(*map(make_read_only, arrays))


def to_dense(matrix, column_count=ITEM_COUNT):
    offsets, columns, values = matrix
    return csr_array((values, columns, offsets), (len(offsets) - 1, column_count)).toarray()


@pytest.fixture(scope="module")
def scorer():
    rng = np.random.default_rng(0)
    arrays = {
        "vectors": rng.standard_normal((ITEM_COUNT, 12), np.float32),
        "bias": rng.standard_normal(ITEM_COUNT, np.float32),
        "positions": np.ones(1, np.float32),
    }
    return create_scorer(arrays, {"rule": "summing", "type_factors": [1, 1, 3]})


@pytest.fixture(scope="module")
def data(scorer):
    rng, shape = np.random.default_rng(1), (ITEM_COUNT, ITEM_COUNT)
    offsets, columns, _ = create_sparse_rows(rng, shape, 0.2)
    codes = rng.integers(256, size=(len(columns), CHANNEL_COUNT), dtype=np.uint8)
    return ItemData(
        graph=ItemGraph(offsets, columns, make_read_only(codes), GRAPH_LEVELS),
        transitions=create_sparse_rows(rng, shape, 0.1),
        attribute_neighbors=create_sparse_rows(rng, shape, 0.03),
        popular_rows=make_read_only(rng.permutation(ITEM_COUNT).astype(np.int32)),
        statistics=make_read_only(rng.random((ITEM_COUNT, STATISTIC_COUNT), np.float32)),
        inverse_norms=make_read_only(1 / np.linalg.norm(scorer.item_vectors, axis=1)),
        cooccurrence_vectors=normalize_rows(rng.standard_normal((ITEM_COUNT, 8), np.float32)),
        current_time=CURRENT_TIME,
        item_attributes=create_sparse_rows(rng, (ITEM_COUNT, 20), 0.2),
        user_attributes=create_sparse_rows(rng, (4, 10), 0.5),
        audience=create_sparse_rows(rng, (ITEM_COUNT, 10), 0.5),
        attribute_count=20,
    )


def create_batch(scorer, repeats, allowed_mask=None):
    """Return histories with baskets of two events, ten seconds apart, and repeated items."""
    rng, event_count = np.random.default_rng(2), sum(HISTORY_LENGTHS)
    ages = np.concatenate([np.arange(length)[::-1] // 2 for length in HISTORY_LENGTHS])
    histories = Histories(
        np.cumsum([0, *HISTORY_LENGTHS]),
        rng.integers(90, size=event_count, dtype=np.int32),
        ages.astype(np.int32),
        1 + rng.random(event_count, np.float32),
        rng.integers(1, 3, event_count, np.uint8),
        times=900.0 - 10 * ages,
    )
    vectors, repeat_weight = scorer.embed_histories(histories), 0.0 if repeats else None
    retrieved = retrieve_top_items(
        scorer, histories, vectors, RETRIEVED_COUNT, repeat_weight, allowed_mask
    )
    user_rows = np.array([0, 1, -1, 3, 2])
    return QueryBatch(histories, vectors, user_rows, retrieved, repeats, allowed_mask)


def compute_profiles(history):
    """Return the latest 100 item rows, newest first, and their weights in the four profiles."""
    rows, ages, types = (
        values[::-1][:100] for values in (history.rows, history.ages, history.types)
    )
    weights = np.stack([ages == 0, ages == 1, 0.7**ages * (ages < 12), 0.97**ages])
    weights *= np.array([1, 1, 3])[types]
    return rows, weights / weights.sum(axis=1, keepdims=True).clip(1e-30)


def compute_similarity_features(vectors, history_rows, weights, rows):
    cosines = normalize_rows(vectors)[history_rows[:15]] @ normalize_rows(vectors)[rows].T
    last_three = np.vstack([cosines, np.zeros((2, len(rows)))])[:3]
    max_indices = (cosines > cosines.max(axis=0) - 1e-5).argmax(axis=0)
    means = weights[2:, :15] @ cosines
    return np.vstack([last_three, cosines.max(axis=0), max_indices, means])


def compute_history_features(history, rows):
    basket_count, columns = history.ages[0] + 1, []
    for row in rows:
        is_own = history.rows == row
        ages, times, types = history.ages[is_own], history.times[is_own], history.types[is_own]
        column = [len(ages), len(ages) / basket_count, sum(0.7**ages), sum(0.95**ages)]
        if not len(ages):
            columns.append([*column, -1, -1, -1, 0, 0, 0])
            continue
        elapsed_time, span = CURRENT_TIME - times[-1], times[-1] - times[0]
        column += [ages[-1], elapsed_time, elapsed_time * (len(ages) - 1) / span if span else -1]
        columns.append([*column, types[-1], types.max(), history.weights[is_own].sum()])
    repeat_count = sum(max(column[0] - 1, 0) for column in columns)
    query_features = [
        *(len(history.rows), basket_count, sum(history.ages == 0)),
        *(repeat_count / len(history.rows), 100, 10 if basket_count > 1 else -1),
        *(history.types[-1], history.weights[-1]),
    ]
    return np.array([column + query_features for column in columns]).T


def compute_expected_features(data, scorer, batch, q, rows):
    history = batch.histories.get_sequence(q)
    history_rows, weights = compute_profiles(history)
    scores, ranks = batch.retrieved.scores[q], np.arange(len(rows))
    vector_scores = scorer.item_vectors[rows] @ batch.user_vectors[q] + scorer.bias[rows]
    offsets, columns, codes, levels = data.graph
    channels = [to_dense((offsets, columns, values)) for values in levels[codes].T]
    has_edge = to_dense((offsets, columns, np.ones(len(columns))))
    statistics, attributes = data.statistics, to_dense(data.item_attributes, 20)
    user = to_dense(data.user_attributes, 10)[batch.user_rows[q]] * (batch.user_rows[q] >= 0)
    return {
        "retrieval": np.broadcast_arrays(
            ranks.clip(max=RETRIEVED_COUNT),
            scores.take(ranks, mode="clip") - scores[0],
            vector_scores,
            vector_scores - vector_scores[0],
            vector_scores - vector_scores[:RETRIEVED_COUNT].mean(),
            scores[0],
            scores[0] - scores[-1],
        ),
        "graph": [
            *(
                profile @ channel[history_rows][:, rows]
                for profile in weights
                for channel in channels
            ),
            weights[3] @ has_edge[history_rows][:, rows],
        ],
        "embedding": compute_similarity_features(scorer.item_vectors, history_rows, weights, rows),
        "cooccurrence": compute_similarity_features(
            data.cooccurrence_vectors, history_rows, weights, rows
        ),
        "item": [
            *statistics[rows].T,
            *(statistics[rows] - weights[2, :24] @ statistics[history_rows[:24]]).T,
            np.full(len(rows), statistics[history_rows[0], 0]),
        ],
        "history": compute_history_features(history, rows),
        "attribute": weights @ attributes[history_rows] @ attributes[rows].T,
        "audience": [to_dense(data.audience, 10)[rows] @ user, *np.zeros((3, len(rows)))],
    }


def compute_expected_candidates(data, batch, q):
    history = batch.histories.get_sequence(q)
    history_rows, weights = compute_profiles(history)
    is_eligible = (
        np.ones(ITEM_COUNT, bool) if batch.allowed_mask is None else batch.allowed_mask.copy()
    )
    is_eligible[history.rows] &= batch.repeats
    sources = [(batch.retrieved.rows[q], RETRIEVED_COUNT), (history.rows[::-1], 56)]
    for matrix, quota in ((data.transitions, 28), (data.attribute_neighbors, 16)):
        scores = weights[2, :24] @ to_dense(matrix)[history_rows[:24]]
        sources.append((np.argsort(-scores)[: np.count_nonzero(scores)], quota))
    candidates = []
    for rows, quota in [*sources, (data.popular_rows, 4)]:
        new_rows = [row for row in dict.fromkeys(rows.tolist()) if is_eligible[row]][:quota]
        is_eligible[new_rows] = False
        candidates += new_rows
    return candidates


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("allowed_mask", [None, np.arange(ITEM_COUNT) % 3 > 0])
def test_candidates_are_the_union_of_the_sources(data, scorer, repeats, allowed_mask):
    batch = create_batch(scorer, repeats, allowed_mask)
    candidates, _ = FeatureExtractor(data, scorer).extract_features(batch, kernels)
    for q, count in enumerate(candidates.counts):
        assert candidates.rows[q, :count].tolist() == compute_expected_candidates(data, batch, q)


@pytest.mark.parametrize("repeats", [False, True])
def test_features_match_the_oracle(data, scorer, repeats):
    batch = create_batch(scorer, repeats)
    candidates, features = FeatureExtractor(data, scorer).extract_features(batch, kernels)
    for q in np.flatnonzero(HISTORY_LENGTHS):
        rows = candidates.rows[q, : candidates.counts[q]]
        expected = compute_expected_features(data, scorer, batch, q, rows)
        for name, span in FEATURE_GROUPS.items():
            np.testing.assert_allclose(
                features[span, q, : len(rows)], expected[name], 1e-4, 1e-4, err_msg=name
            )


@pytest.mark.parametrize("has_times", [False, True])
def test_interpreted_loops_equal_compiled_loops(data, scorer, has_times):
    batch, extractor = create_batch(scorer, repeats=True), FeatureExtractor(data, scorer)
    if not has_times:
        batch = batch._replace(histories=batch.histories._replace(times=None))
    expected_candidates, expected_features = extractor.extract_features(batch, kernels)
    candidates, features = extractor.extract_features(batch, ranking_loops)  # reuses the scratch
    np.testing.assert_array_equal(candidates.rows, expected_candidates.rows)
    np.testing.assert_array_equal(features, expected_features)
    assert np.isfinite(features).all()


def create_random_trees(rng, tree_count, split_count, feature_count):
    """Return trees that are grown by splitting a random leaf."""
    children = np.zeros((tree_count, split_count, 2), np.int32)
    for tree in children:
        tree[0] = ~0, ~1
        for split in range(1, split_count):
            parent, side = rng.choice(np.argwhere(tree[:split] < 0))
            tree[split], tree[parent, side] = (tree[parent, side], ~(split + 1)), split
    trees = TreeEnsemble(
        rng.integers(feature_count, size=(tree_count, split_count), dtype=np.int32),
        rng.integers(4, size=(tree_count, split_count)).astype(np.float32),
        children,
        rng.standard_normal((tree_count, split_count + 1), np.float32),
    )
    return TreeEnsemble.from_arrays(trees.to_arrays(), feature_count)


@pytest.mark.parametrize("split_count", [1, 15])
def test_the_tree_kernel_equals_numpy(split_count):
    rng, counts = np.random.default_rng(3), np.array([MAX_CANDIDATES, 0, 1, 37], np.int32)
    trees = create_random_trees(rng, 20, split_count, 6)
    features = rng.integers(5, size=(6, len(counts), MAX_CANDIDATES)).astype(np.float32)
    expected = rng.random(features.shape[1:], np.float32)
    scores, node_values = expected.copy(), np.empty((split_count + 1, MAX_CANDIDATES), np.float32)
    trees.add_scores(features, expected)
    kernels.add_tree_scores(*trees, features, counts, node_values, scores)
    is_candidate = np.arange(MAX_CANDIDATES) < counts[:, None]
    np.testing.assert_array_equal(scores[is_candidate], expected[is_candidate])
