import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinvec.algorithms.word2vec.huffman_tree import (
    HuffmanPaths,
    build_huffman_tree,
    extend_huffman_tree,
)
from kinvec.kernels.hierarchical_softmax import create_tree_workspace
from kinvec.kernels.sampling import build_alias_table, compute_thresholds
from kinvec.kernels.skipgram_cbow import create_span_workspace
from kinvec.kernels.subwords import create_subword_workspace
from kinvec.kernels.word2vec import TOKENS_PER_SPAN, EpochSchedule, Word2VecTask, train_spans
from tests.support import oracles
from tests.support.kernel_inputs import create_gaussian_matrix, create_partial_replica

VOCABULARY_SIZE = 60
MAX_TOKENS = 2 * TOKENS_PER_SPAN
SEED = 77


def create_task(rng, sequence_lengths, is_cbow, window, negative_count):
    offsets = np.cumsum([0, *sequence_lengths])
    token_indices = rng.integers(VOCABULARY_SIZE + 1, size=offsets[-1]).astype(np.int32)
    keep_thresholds = compute_thresholds(np.append(0, rng.uniform(0.3, 1.3, VOCABULARY_SIZE)))
    noise_table = build_alias_table(rng.random(VOCABULARY_SIZE))
    return Word2VecTask(
        token_indices, offsets, keep_thresholds, noise_table, is_cbow, window, negative_count
    )


def create_matrices(rng, dim, scale=1.5, matrix_count=2):
    return [create_gaussian_matrix(rng, VOCABULARY_SIZE, dim, scale) for _ in range(matrix_count)]


def create_replicas(matrices, local_row_count=0):
    return [create_partial_replica(matrix, local_row_count) for matrix in matrices]


def compute_reference_updates(task, *arguments):
    return oracles.compute_word2vec_updates(task, SEED, TOKENS_PER_SPAN, *arguments)


def train_epoch(
    task,
    dim,
    replicas,
    learning_rate,
    is_stopped=False,
    frozen_row_count=0,
    tree=None,
    subwords=None,
):
    span_order = np.arange(-(-len(task.token_indices) // TOKENS_PER_SPAN))
    span_counter, stop_flag = np.zeros(1, np.int64), np.array([is_stopped])
    epoch_schedule = EpochSchedule(
        span_order, 1, learning_rate, learning_rate, SEED, span_counter, stop_flag
    )
    frozen_blocks = [replica.shared_matrix[:frozen_row_count] for replica in replicas]
    span_workspace = create_span_workspace(
        MAX_TOKENS, dim, task.window, task.negative_count, frozen_blocks
    )
    return train_spans(task, epoch_schedule, *replicas, span_workspace, tree, subwords)


@pytest.mark.parametrize("is_cbow", [False, True])
@pytest.mark.parametrize(
    ("dim", "window", "negative_count", "sequence_lengths"),
    [
        (100, 5, 5, [30, 1, 2, 200]),
        (1, 1, 1, [2, 2, 3] * 20),
        (17, 3, 6, [9] * 20),
        (32, 40, 4, [100, 7]),
        (300, 2, 15, [50, 51]),
        (16, 8, 23, [61]),
        (8, 2, 5, [700, 5000, 3, 2047, 1]),
    ],
)
def test_epoch_matches_the_reference_gradient(
    is_cbow, dim, window, negative_count, sequence_lengths
):
    """At a small learning rate, sequential SGD steps approximate one full-batch gradient step."""
    rng = np.random.default_rng(dim)
    task = create_task(rng, sequence_lengths, is_cbow, window, negative_count)
    matrices = create_matrices(rng, dim)
    initial_matrices = np.array(matrices)
    *updates, loss, prediction_count = compute_reference_updates(task, *initial_matrices)
    learning_rate = 0.002 / np.abs(updates).max()

    actual = train_epoch(task, dim, create_replicas(matrices), learning_rate)

    assert actual == (pytest.approx(loss, rel=3e-3), prediction_count)
    for matrix, initial_matrix, update in zip(matrices, initial_matrices, updates, strict=True):
        assert np.abs(matrix - initial_matrix - learning_rate * update).max() < 0.00005
        assert not matrix[:, dim:].any()


@pytest.mark.parametrize("is_cbow", [False, True])
@pytest.mark.parametrize(
    ("dim", "window", "negative_count", "max_ngrams", "local_row_count"),
    [(20, 3, 0, 0, 0), (100, 5, 0, 9, 25), (3, 20, 7, 2, 0)],
)
def test_hierarchical_softmax_and_subwords_match_the_reference_gradient(
    is_cbow, dim, window, negative_count, max_ngrams, local_row_count
):
    rng = np.random.default_rng(dim)
    task = create_task(rng, [2, 150, 1, 40], is_cbow, window, negative_count)
    matrices = create_matrices(rng, dim, matrix_count=4)
    word_vectors, output_vectors, node_vectors, ngram_vectors = matrices
    word_counts = rng.integers(1, 9, VOCABULARY_SIZE) ** 6  # gives paths of up to three tiles
    huffman_paths = HuffmanPaths(build_huffman_tree(word_counts))
    ngram_offsets = np.cumsum([0, *rng.integers(max_ngrams + 1, size=VOCABULARY_SIZE)])
    ngram_rows = rng.integers(VOCABULARY_SIZE, size=ngram_offsets[-1]).astype(np.int32)
    rows_by_word = np.split(ngram_rows, ngram_offsets[1:-1])
    incidence_matrix = np.array(
        [np.bincount(rows, minlength=VOCABULARY_SIZE) for rows in rows_by_word]
    )
    component_counts = 1 + np.diff(ngram_offsets)
    input_vectors = (word_vectors + incidence_matrix @ ngram_vectors) / component_counts[:, None]
    target_vectors = np.vstack([output_vectors, node_vectors])
    input_updates, target_updates, loss, prediction_count = compute_reference_updates(
        task, input_vectors, target_vectors, huffman_paths.children, component_counts
    )
    updates = [input_updates, *np.split(target_updates, 2), incidence_matrix.T @ input_updates]
    initial_matrices, learning_rate = np.array(matrices), 0.002 / np.abs(updates).max()

    replicas = create_replicas(matrices, local_row_count)
    tree = create_tree_workspace(
        replicas[2], huffman_paths.segments, huffman_paths.segment_offsets, MAX_TOKENS
    )
    subwords = create_subword_workspace(replicas[3], ngram_rows, ngram_offsets, MAX_TOKENS, 64)
    actual = train_epoch(task, dim, replicas[:2], learning_rate, tree=tree, subwords=subwords)

    assert actual == (pytest.approx(loss, rel=3e-3), prediction_count)
    for matrix, initial_matrix, update in zip(matrices, initial_matrices, updates, strict=True):
        tolerance = 0.03 * learning_rate * np.abs(update).max() + 1e-6  # 1e-6 for float32 rounding
        assert np.abs(matrix - initial_matrix - learning_rate * update).max() < tolerance


@given(st.lists(st.integers(1, 10**9), min_size=2, max_size=40), st.integers(0, 100))
def test_huffman_tree_is_optimal_and_extending_it_preserves_path_prefixes(counts, new_word_count):
    children = build_huffman_tree(np.array(counts))
    old_paths = oracles.compute_tree_paths(children)
    code_length = sum(counts[word] * len(path) for word, path in old_paths.items())
    assert code_length == oracles.compute_optimal_code_length(counts)
    new_children = extend_huffman_tree(children, np.array(counts + [5] * new_word_count))
    new_paths = oracles.compute_tree_paths(new_children)
    assert sorted(new_paths) == list(range(len(counts) + new_word_count))
    assert all(new_paths[word][: len(path)] == path for word, path in old_paths.items())


@pytest.mark.parametrize("is_cbow", [False, True])
def test_frozen_rows_contribute_gradients_but_are_not_updated(is_cbow):
    rng = np.random.default_rng(5)
    task = create_task(rng, [90, 300], is_cbow, 4, 7)
    matrices = create_matrices(rng, 20)
    initial_matrices = np.array(matrices)
    updates = compute_reference_updates(task, *initial_matrices)[:2]
    learning_rate = 0.002 / np.abs(updates).max()
    train_epoch(task, 20, create_replicas(matrices), learning_rate, frozen_row_count=40)
    for matrix, initial_matrix, update in zip(matrices, initial_matrices, updates, strict=True):
        assert matrix[:40].tobytes() == initial_matrix[:40].tobytes()
        assert np.abs(matrix - initial_matrix - learning_rate * update)[40:].max() < 0.00005


@pytest.mark.parametrize("is_cbow", [False, True])
def test_loss_is_accurate_for_large_logits(is_cbow):
    rng = np.random.default_rng(0)
    task = create_task(rng, [300], is_cbow, 3, 7)
    matrices = create_matrices(rng, 20, scale=7)
    expected_loss = compute_reference_updates(task, *matrices)[2]
    actual_loss, _ = train_epoch(task, 20, create_replicas(matrices), 0.0)
    assert actual_loss == pytest.approx(expected_loss, rel=1e-4)


@pytest.mark.parametrize("is_cbow", [False, True])
def test_replicated_rows_train_like_shared_rows(is_cbow):
    task = create_task(np.random.default_rng(1), [500] * 30, is_cbow, 4, 5)
    results = []
    for local_row_count in 0, 25:
        matrices = create_matrices(np.random.default_rng(2), 24, scale=0.3)
        replicas = create_replicas(matrices, local_row_count)
        assert len(replicas[0].local_rows) == local_row_count
        train_epoch(task, 24, replicas, 0.01)
        results.append(matrices)
    np.testing.assert_allclose(*results, atol=1e-4)


def test_merge_sums_the_local_and_shared_deltas():
    rng = np.random.default_rng(3)
    matrices = create_matrices(rng, 5)
    replicas = create_replicas(matrices, VOCABULARY_SIZE)
    expected = matrices[0][:, :5] + 3
    replicas[0].local_rows[:, :5] += 1
    matrices[0][:, :5] += 2
    task = create_task(rng, [99], False, 2, 2)
    assert train_epoch(task, 5, replicas, 1.0, is_stopped=True) == (0, 0)
    for matrix in replicas[0].shared_matrix, replicas[0].local_rows, replicas[0].base_rows:
        np.testing.assert_allclose(matrix[:, :5], expected, atol=1e-5)
