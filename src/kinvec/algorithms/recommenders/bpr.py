"""bpr: Bayesian personalized ranking (Rendle et al. 2009), with item biases."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinvec.algorithms.recommenders.capacity import select_capacity
from kinvec.algorithms.recommenders.event_weights import compute_pair_weights, sample_repeat_counts
from kinvec.algorithms.recommenders.fit_result import FitResult, compute_mean_norm
from kinvec.algorithms.recommenders.method_spec import (
    DIM_RANGE,
    EPOCHS_RANGE,
    LEARNING_RATE_RANGE,
    REGULARIZATION_RANGE,
    LinearRange,
    MethodSpec,
    RecommenderConfig,
    WarmStartSpec,
)
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.data.interactions import Interactions
from kinvec.metadata import ScorerSpec
from kinvec.recommend.scorers import create_scorer
from kinvec.training.loop import (
    ProgressCallback,
    TrainingCallback,
    TrainingLoop,
    TrainingState,
    check_finite,
)
from kinvec.typing import Float64Array, FloatArray, Int64Array

_REG_CANDIDATES = (0.01, 0.03, 0.1)  # the first is the default
_PERMUTATION_COUNT = 4  # epochs cycle through this many orders of the pair groups
# A user's pair groups are shuffled in segments, so that a long history is spread over the epoch.
_GROUPS_PER_SEGMENT = 16


@dataclass(frozen=True, kw_only=True)
class BprConfig(RecommenderConfig):
    """The hyperparameters of BPR."""

    dim: int = 127
    """The number of latent factors, excluding the bias."""
    epochs: int | None = None
    """The number of epochs; by default from 20 to 400, decreasing with the interaction count."""
    lr: float = 0.1
    """The initial learning rate, which decays linearly."""
    reg: float | None = None
    """The L2 regularization; by default 0.01, or selected by validation on a small catalog."""
    exponent: float = 0.3
    """The exponent of item frequency in the negative sampling distribution."""


def fit_bpr(
    interactions: Interactions,
    config: BprConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
    warm_start: WarmStart | None = None,
) -> FitResult:
    """Train by SGD, with one negative sample per user-item pair in each epoch."""
    from kinvec.kernels.aligned_matrix import create_random_matrix

    matrix, dim, reg = interactions.interaction_matrix, config.dim, config.reg
    if reg is None:
        reg = _REG_CANDIDATES[0] if warm_start else _select_regularization(interactions, config)
    epochs = config.epochs or int(np.clip(7e4 / matrix.nnz**0.5, 20, 400))
    config = replace(config, epochs=epochs, reg=reg)
    rng = np.random.default_rng(config.seed)
    user_factors, item_factors = (
        create_random_matrix(rng, row_count, dim + 1, 0.1 / dim**0.5) for row_count in matrix.shape
    )
    user_factors[:, dim], item_factors[:, dim] = 1, 0  # column `dim` holds the item biases
    if warm_start:
        warm_start.initialize_factors(user_factors, item_factors)
        item_factors[: len(warm_start.item_counts), dim] = warm_start.scorer.bias
    losses = _train_factors(
        interactions, user_factors, item_factors, config, rng, progress, callback
    )
    check_finite(config.lr, user_factors, item_factors)
    user_vectors = np.ascontiguousarray(user_factors[:, :dim])
    arrays = {
        "vectors": np.ascontiguousarray(item_factors[:, :dim]),
        "bias": item_factors[:, dim].copy(),
        "positions": np.ones(1, np.float32),
    }
    mean_norm = compute_mean_norm(user_vectors)
    scorer_spec: ScorerSpec = {"rule": "summing", "once": True, "length": mean_norm}
    return FitResult(create_scorer(arrays, scorer_spec), config.to_settings(), losses, user_vectors)


def _select_regularization(interactions: Interactions, config: BprConfig) -> float:
    def fit_candidate(training_interactions: Interactions, reg: float) -> FitResult:
        return fit_bpr(training_interactions, replace(config, reg=reg, threads=1), None, None)

    return select_capacity(fit_candidate, interactions, _REG_CANDIDATES, config.seed)


def _train_factors(
    interactions: Interactions,
    user_factors: FloatArray,
    item_factors: FloatArray,
    config: BprConfig,
    rng: np.random.Generator,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> list[float]:
    """Train both matrices in place with a resolved `config`, and return each epoch's mean loss."""
    from kinvec.kernels import bpr as kernels
    from kinvec.kernels.aligned_matrix import create_replica
    from kinvec.kernels.sampling import build_alias_table

    assert config.epochs is not None and config.reg is not None
    matrix, epochs, item_count = interactions.interaction_matrix, config.epochs, len(item_factors)
    item_counts = np.bincount(matrix.indices, minlength=item_count)
    noise_weights = np.asarray(item_counts**config.exponent, np.float64)
    offsets, item_rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    if (pair_weights := compute_pair_weights(interactions)) is not None:
        repeat_counts = sample_repeat_counts(pair_weights, config.seed)
        offsets = np.append(0, repeat_counts.cumsum())[offsets]
        item_rows = item_rows.repeat(repeat_counts)
    permutations = [
        _shuffle_pair_groups(offsets, kernels.PAIRS_PER_GROUP, rng)
        for _ in range(min(_PERMUTATION_COUNT, epochs))
    ]
    noise_table = build_alias_table(noise_weights)
    problem = kernels.BprProblem(
        offsets, item_rows, permutations[0], noise_table, config.dim, config.reg
    )
    chunk_count = math.ceil(len(problem.pair_groups) / kernels.GROUPS_PER_CHUNK)
    thread_count = max(min(config.threads, chunk_count // 4), 1)
    update_rates = (item_counts + matrix.nnz * noise_weights / noise_weights.sum()) / chunk_count
    # Only two threads replicate the frequent rows: with more, the summed deltas overshoot.
    replica_steps = chunk_count / 2 if thread_count == 2 else 0
    replicas = [
        create_replica(item_factors, update_rates, replica_steps) for _ in range(thread_count)
    ]
    workspaces = [kernels.create_bpr_workspace(item_count) for _ in range(thread_count)]
    next_chunk = np.array([chunk_count])

    def train_chunks(epoch: int, seed: int, start: int, stop: int) -> Float64Array:
        next_chunk[0], learning_rate = start, config.lr * (1 - epoch / epochs)
        pair_groups = permutations[epoch % len(permutations)][: stop * kernels.GROUPS_PER_CHUNK]
        train_pairs = partial(
            kernels.train_pairs, problem._replace(pair_groups=pair_groups), user_factors
        )
        jobs = [
            partial(train_pairs, replica, learning_rate, seed, workspace, next_chunk, stop_flag)
            for replica, workspace in zip(replicas, workspaces, strict=True)
        ]
        thread_totals = loop.run_in_threads(jobs, lambda: min(next_chunk[0], stop) / chunk_count)
        return np.asarray(np.sum(thread_totals, axis=0))

    parameters = {"users": user_factors, "items": item_factors}
    state = TrainingState(parameters, [offsets, item_rows], config.to_settings())
    with TrainingLoop(epochs, len(item_rows), thread_count, progress, state, callback) as loop:
        stop_flag = loop.stop_flag
        # With no chunk left, this call only compiles the kernel, in the thread that handles SIGINT.
        kernels.train_pairs(
            problem, user_factors, replicas[0], 0.0, 0, workspaces[0], next_chunk, stop_flag
        )
        for epoch in loop.iterate_epochs():
            train_epoch_chunks = partial(train_chunks, epoch, int(rng.integers(2**63)))
            loss_sum, pair_count = loop.run_rounds(chunk_count, train_epoch_chunks)
            loop.finish_epoch(float(loss_sum / max(pair_count, 1)), math.log(2), config.lr)
    return loop.losses


def _shuffle_pair_groups(
    offsets: Int64Array, group_size: int, rng: np.random.Generator
) -> Int64Array:
    """Return the user row and start offset of each pair group, with the segments shuffled."""
    segment_size = _GROUPS_PER_SEGMENT * group_size
    user_rows, segment_starts = _split_ranges(offsets, np.diff(offsets), segment_size)
    permutation = rng.permutation(len(user_rows))
    user_rows, segment_starts = user_rows[permutation], segment_starts[permutation]
    segment_lengths = np.minimum(offsets[user_rows + 1] - segment_starts, segment_size)
    segment_indices, group_starts = _split_ranges(segment_starts, segment_lengths, group_size)
    return np.column_stack([user_rows[segment_indices], group_starts])


def _split_ranges(
    starts: Int64Array, lengths: Int64Array, block_size: int
) -> tuple[Int64Array, Int64Array]:
    """Split ranges into blocks of `block_size`; return each block's range index and start."""
    block_counts = -(-lengths // block_size)
    range_indices = np.repeat(np.arange(len(block_counts)), block_counts)
    first_block_indices = block_counts.cumsum() - block_counts
    block_positions = np.arange(len(range_indices)) - first_block_indices[range_indices]
    return range_indices, starts[range_indices] + block_size * block_positions


SPEC = MethodSpec(
    config_class=BprConfig,
    fit=fit_bpr,
    search_space={
        "dim": DIM_RANGE,
        "epochs": EPOCHS_RANGE,
        "lr": LEARNING_RATE_RANGE,
        "reg": REGULARIZATION_RANGE,
        "exponent": LinearRange(-0.5, 1),
    },
    warm_start=WarmStartSpec(fit_bpr, min_epoch_fraction=0.15),
)
