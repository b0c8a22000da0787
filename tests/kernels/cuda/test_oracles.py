"""The Triton kernels against NumPy: on a GPU if there is one, otherwise under the interpreter."""

import copy

import numpy as np
import pytest

from kinvec.devices import open_cuda_device
from kinvec.kernels import least_squares, next_item
from kinvec.kernels.sampling import build_alias_table, compute_thresholds
from kinvec.kernels.word2vec import TOKENS_PER_SPAN, EpochSchedule, Word2VecTask
from kinvec.search.top_k import ScoreAdjustments
from kinvec.search.vector_index import VectorIndex
from tests.support import recommender_oracles
from tests.support.cuda_oracles import compute_tile_gradients
from tests.support.kernel_inputs import (
    create_gaussian_matrix,
    create_next_item_inputs,
    create_random_csr_pattern,
    iterate_contexts,
)

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
from kinvec.algorithms.cuda import als, word2vec  # noqa: E402
from kinvec.algorithms.cuda.next_item import CudaNextItem  # noqa: E402
from kinvec.kernels.cuda.runtime import upload_array  # noqa: E402
from kinvec.search import cuda as cuda_search  # noqa: E402

pytestmark = pytest.mark.slow

ROW_COUNT = 90


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def create_word2vec_trainer(
    token_count, dim, window, is_cbow=False, frozen_count=0, keep_probability=1.0
):
    """Return a trainer on random sequences of 1 to about 100 tokens, its task and its arrays."""
    rng = np.random.default_rng(dim)
    indices = rng.integers(ROW_COUNT + 1, size=token_count).astype(np.int32)
    offsets = np.union1d(rng.integers(token_count, size=token_count // 20), [0, 1, token_count])
    keep_thresholds = compute_thresholds(np.append(0, np.full(ROW_COUNT, keep_probability)))
    task = Word2VecTask(
        indices,
        offsets,
        keep_thresholds,
        build_alias_table(rng.random(ROW_COUNT)),
        is_cbow,
        window,
        3,
    )
    state = {name: create_gaussian_matrix(rng, ROW_COUNT, dim) for name in ("inputs", "outputs")}
    frequencies = np.full(ROW_COUNT, 1 / ROW_COUNT)
    arguments = task, state, frequencies, frequencies, token_count, frozen_count
    return word2vec.CudaWord2Vec(*arguments, "cuda"), task, state


def train_epoch(trainer, span_order, lr, seed=2**62 + 5):
    span_counter, stop_flag = np.zeros(1, np.int64), np.zeros(1, np.bool_)
    result = trainer.train_spans(
        EpochSchedule(np.array(span_order), 1, lr, lr, seed, span_counter, stop_flag)
    )
    trainer.parameters.copy_to_host()
    return result


@pytest.mark.parametrize(
    ("dim", "window", "is_cbow"),
    [
        (100, 5, False),
        (100, 5, True),
        (7, 1, False),
        (32, 25, False),
        (300, 25, False),
        (150, 10, True),
    ],
)
def test_word2vec_tiles_follow_the_gradient(dim, window, is_cbow):
    trainer, task, state = create_word2vec_trainer(300, dim, window, is_cbow)
    initial_values, lr = copy.deepcopy(state), 2e-5
    loss, prediction_count = train_epoch(trainer, [0], lr, seed=2**62 + 5)
    token_positions = np.flatnonzero(task.token_indices)
    sequence_ids = task.sequence_offsets.searchsorted(token_positions, "right")
    tile_shape = (64 if window <= 20 else 128) - 2 * window, word2vec._NEGATIVES_PER_TILE
    *updates, expected_loss, expected_count = compute_tile_gradients(
        task,
        task.token_indices[token_positions] - 1,
        sequence_ids,
        2**62 + 5,
        tile_shape,
        *initial_values.values(),
    )
    assert (loss, prediction_count) == (pytest.approx(expected_loss, rel=2e-3), expected_count)
    for name, expected in zip(state, updates, strict=True):
        assert compute_relative_error((state[name] - initial_values[name]) / lr, expected) < 0.01
        assert not state[name][:, dim:].any()


def test_word2vec_damps_an_update_by_its_curvature(monkeypatch):
    updates = []
    for curvature in (0.0, 50.0):
        monkeypatch.setattr(word2vec, "_INPUT_CURVATURE", curvature)
        trainer, _, state = create_word2vec_trainer(50, 16, 5)  # one tile
        initial_values = state["inputs"].copy()
        train_epoch(trainer, [0], lr=0.01)
        updates.append(state["inputs"] - initial_values)
    x = 0.01 * 50.0 * 6 * 54 / ROW_COUNT
    assert compute_relative_error(updates[1], updates[0] * -np.expm1(-x) / x) < 1e-3


def test_word2vec_leaves_frozen_rows_unchanged():
    trainer, _, state = create_word2vec_trainer(600, 16, 5, frozen_count=40)
    initial_values = copy.deepcopy(state)
    train_epoch(trainer, [0], lr=0.05)
    for name in state:
        is_changed = (state[name] != initial_values[name]).any(axis=1)
        assert not is_changed[:40].any()
        assert is_changed[40:].all()


def test_word2vec_subsamples_on_the_device():
    trainer, task, _ = create_word2vec_trainer(
        TOKENS_PER_SPAN, 16, 5, is_cbow=True, keep_probability=0.25
    )
    trainer._task = task._replace(sequence_offsets=np.array([0, TOKENS_PER_SPAN]))
    _, center_count = train_epoch(trainer, [0], lr=0.01)
    assert center_count == pytest.approx(0.25 * np.count_nonzero(task.token_indices), abs=60)


def test_a_streamed_corpus_trains_like_a_resident_one(monkeypatch):
    monkeypatch.setattr(word2vec, "_CHUNK_TOKENS", 2 * TOKENS_PER_SPAN)
    results = []
    for resident_fraction in (0.5, 0.0):
        monkeypatch.setattr(word2vec, "_RESIDENT_FRACTION", resident_fraction)
        trainer, _, state = create_word2vec_trainer(
            2 * TOKENS_PER_SPAN + 700, 16, 5, keep_probability=0.2
        )
        results.append((train_epoch(trainer, [2, 0, 1], lr=0.02), state["inputs"]))
        assert (trainer._resident_tokens is not None) == bool(resident_fraction)
    assert results[1][0] == pytest.approx(results[0][0], rel=1e-4)
    assert compute_relative_error(results[1][1], results[0][1]) < 1e-3


@pytest.mark.parametrize(
    ("dim", "window", "negative_count", "dropout", "batch_size"),
    [(3, 1, 1, 0.0, 64), (40, 5, 16, 0.3, 16), (128, 12, 70, 0.2, 23)],
)
def test_a_next_item_step_follows_the_gradient(dim, window, negative_count, dropout, batch_size):
    rng, basket_sizes, seed = np.random.default_rng(dim), [2, 1, 1, 20, 3, 1, 1, 5], 2**61 + 7
    _, events, network, workspace = create_next_item_inputs(
        rng, basket_sizes, dim, window, negative_count, dropout
    )
    example_indices = rng.permutation(sum(basket_sizes)).astype(np.int32)
    batches = []  # the CPU kernel makes the same random draws
    for start in range(0, len(example_indices), batch_size):
        batch = example_indices[start : start + batch_size]
        next_item.gather_batch(events, network, batch, seed + start, workspace)
        dropout_masks = network.dropout_masks[workspace.example_rows[:, 1]]
        sampled_examples = zip(
            events.item_rows[batch], iterate_contexts(workspace), dropout_masks, strict=False
        )
        batches.append((list(sampled_examples), workspace.negative_rows.copy()))
    parameters = network.embeddings, network.item_scalars[:, 0], network.position_weights[:, 0]
    initial_values = [array.astype(float) for array in parameters]

    def compute_loss(index, perturbation):
        arrays = [
            array + perturbation if i == index else array for i, array in enumerate(initial_values)
        ]
        constants = network.item_scalars[:, 3], network.inverse_temperature
        return sum(
            recommender_oracles.compute_next_item_loss(*arrays, *batch, *constants)
            for batch in batches
        )

    trainer = CudaNextItem(events, network, example_indices, batch_size, negative_count, "cuda")
    device = open_cuda_device("cuda")
    total_loss = torch.zeros(1, dtype=torch.float64, device=device)
    trainer.train_step(upload_array(example_indices, device), seed, total_loss)
    trainer.copy_to_host()
    assert total_loss.item() == pytest.approx(compute_loss(0, 0), rel=1e-3)
    for index, (current_value, initial_value) in enumerate(
        zip(parameters, initial_values, strict=True)
    ):
        gradient = (initial_value - current_value) / 1e-4  # the Adagrad accumulators are 1e8
        for direction in (gradient, rng.normal(size=initial_value.shape) * (initial_value != 0)):
            loss_values = (compute_loss(index, step * direction) for step in (1e-6, -1e-6))
            expected = np.subtract(*loss_values) / 2e-6
            scale = np.linalg.norm(gradient) * np.linalg.norm(direction) / direction.size**0.5
            actual = np.sum(gradient * direction)
            assert actual == pytest.approx(expected, rel=0.01, abs=0.01 * scale + 0.03)


@pytest.mark.parametrize("dim", [1, 17])
def test_conjugate_gradients_reach_the_least_squares_solution(dim, monkeypatch):
    monkeypatch.setattr(als, "_SEGMENT_LENGTH", 4)
    rng, device = np.random.default_rng(dim), open_cuda_device("cuda")
    offsets, column_indices = create_random_csr_pattern(rng, 20, 30)
    confidences, targets = rng.random((2, len(column_indices)), np.float32) * 3
    l2_penalties = rng.random(20, np.float32) + 0.5
    problem = least_squares.LeastSquaresProblem(
        offsets, column_indices, confidences, targets, l2_penalties
    )
    arrays = [create_gaussian_matrix(rng, row_count, dim) for row_count in (30, 20, 2)]
    fixed_factor, initial_factor, diagonal_terms = arrays
    np.abs(diagonal_terms, out=diagonal_terms)
    expected, expected_loss = recommender_oracles.solve_least_squares(
        problem, fixed_factor, diagonal_terms[0], initial_factor
    )
    tensors = [upload_array(array, device) for array in arrays]
    loss = als.solve_rows(als.upload_problem(problem, device), *tensors, step_count=dim + 8)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert np.allclose(tensors[1].cpu(), expected, atol=1e-3)


def create_search_case(row_count, dim, query_count=20):
    """Return integer-valued inputs, whose scores are exact and often tied, and those scores."""
    rng = np.random.default_rng(dim)
    matrix = rng.integers(-3, 4, (row_count, dim)).astype(np.float32)
    row_scales = rng.choice(np.float32([0.5, 1, 2, np.nan]), row_count, p=[0.3, 0.3, 0.3, 0.1])
    bias = rng.integers(4, size=row_count).astype(np.float32)
    queries = rng.integers(-3, 4, (query_count, dim)).astype(np.float32)
    queries[0] = 0
    scores = np.nan_to_num(queries @ matrix.T * row_scales + bias, nan=-np.inf)
    adjustment_counts = rng.integers(row_count // 2, size=query_count)
    rows = [
        np.argsort(-query_scores)[rng.integers(row_count, size=adjustment_count)]
        for query_scores, adjustment_count in zip(scores, adjustment_counts, strict=True)
    ]
    rows = np.concatenate(rows).astype(np.int32)
    score_offsets = rng.choice(np.float32([-np.inf, -2, 40]), len(rows), p=[0.9, 0.09, 0.01])
    score_adjustments = ScoreAdjustments(
        np.append(0, adjustment_counts.cumsum()), rows, score_offsets
    )
    np.add.at(scores, (score_adjustments.get_query_indices(), rows), score_offsets)
    return VectorIndex(matrix, row_scales, bias), queries, score_adjustments, scores


@pytest.mark.parametrize(
    ("row_count", "dim", "k", "allowed_fraction"),
    [(1500, 128, 3, 1), (1300, 3, 1, 0.5), (700, 200, 10, 0.005), (50, 20, 100, 1)],
)
def test_top_k_equals_a_full_sort(row_count, dim, k, allowed_fraction, monkeypatch):
    monkeypatch.setattr(cuda_search, "_MAX_BOUNDS", 16 * 8 * 128)
    monkeypatch.setattr(cuda_search, "_MAX_CANDIDATES", 8_000)
    vector_index, queries, score_adjustments, scores = create_search_case(row_count, dim)
    allowed_mask = np.random.default_rng(0).random(row_count) < allowed_fraction
    scores[:, ~allowed_mask] = -np.inf
    result = vector_index.search_top_k(queries, k, score_adjustments, allowed_mask, device="cuda")
    expected = recommender_oracles.select_top_k(scores, k)
    for rows, values, expected_rows, query_scores in zip(*result, expected, scores, strict=True):
        assert rows[values > -np.inf].tolist() == expected_rows
        assert values[values > -np.inf].tolist() == query_scores[expected_rows].tolist()


def test_top_k_separates_scores_that_float16_cannot():
    rng = np.random.default_rng(0)
    matrix = (1 + 1e-4 * rng.normal(size=(1200, 16))).astype(np.float32)
    queries = np.eye(16, dtype=np.float32)
    result = VectorIndex(matrix).search_top_k(
        queries, 2, ScoreAdjustments.create_empty(16), device="cuda"
    )
    assert result.rows.tolist() == recommender_oracles.select_top_k(matrix.T, 2)
