"""The worker loop of a word2vec epoch. Threads claim spans of the corpus and train lock-free."""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import Replica, fill_row_addresses, merge_replica
from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.hierarchical_softmax import TreeWorkspace, resolve_paths
from kinvec.kernels.memory import get_address, increment_counter
from kinvec.kernels.sampling import (
    draw_from_alias_table,
    find_sequence,
    generate_bits,
    sample_windows,
)
from kinvec.kernels.skipgram_cbow import SpanWorkspace, train_cbow, train_skipgram
from kinvec.kernels.subwords import SubwordWorkspace, resolve_components
from kinvec.typing import BoolArray, Int32Array, Int64Array, UInt32Array

TOKENS_PER_SPAN = 2048  # the mean span length; every span is shorter than twice this length


class Word2VecTask(NamedTuple):
    """The corpus and the hyperparameters, which are constant during training."""

    token_indices: Int32Array  # the dictionary index of each token
    sequence_offsets: Int64Array
    keep_thresholds: UInt32Array  # the subsampling threshold of each dictionary index
    noise_table: UInt32Array  # the alias table of the negative sampling distribution
    is_cbow: bool
    window: int
    negative_count: int
    min_radius: int = 1


class EpochSchedule(NamedTuple):
    """The span order, learning rate schedule and synchronization state of one epoch."""

    run_order: Int64Array  # the training order of the runs of consecutive spans
    spans_per_run: int
    initial_learning_rate: float
    final_learning_rate: float
    seed: int
    span_counter: Int64Array  # one atomic counter of the claimed spans
    stop_flag: BoolArray  # one flag that makes every thread return


@jit_inline
def _find_span_start(sequence_offsets: Int64Array, span_index: int) -> int:
    """Return the position of the first token of span `span_index`.

    It is moved back to the sequence start if that is fewer than `TOKENS_PER_SPAN` tokens earlier.
    """
    position: int = min(span_index * TOKENS_PER_SPAN, sequence_offsets[-1])
    sequence_start: int = sequence_offsets[find_sequence(sequence_offsets, position)]
    return (
        sequence_start
        if position - sequence_start < TOKENS_PER_SPAN and position < sequence_offsets[-1]
        else position
    )


@jit_kernel
def train_spans(
    task: Word2VecTask,
    epoch: EpochSchedule,
    input_vectors: Replica,
    output_vectors: Replica,
    span: SpanWorkspace,
    tree: TreeWorkspace | None,
    subwords: SubwordWorkspace | None,
) -> tuple[float, int]:
    """Train spans claimed from `epoch.span_counter`; return the loss sum and prediction count.

    Numba prunes the branches for `tree` and `subwords` at compile time if they are None.
    """
    total_loss, prediction_count, step_index = 0.0, 0, 0
    span_count = len(epoch.run_order) * epoch.spans_per_run
    window, negative_count = task.window, task.negative_count
    while True:
        claim_index = increment_counter(get_address(epoch.span_counter, 0))
        is_finished = claim_index >= span_count or epoch.stop_flag[0]
        merge_replica(input_vectors, step_index, is_finished or step_index == 0)
        merge_replica(output_vectors, step_index, is_finished or step_index == 0)
        if tree is not None:
            merge_replica(tree.nodes, step_index, is_finished or step_index == 0)
        if subwords is not None:
            merge_replica(subwords.vectors, step_index, is_finished or step_index == 0)
        if is_finished:
            return total_loss, prediction_count
        span_index = (
            epoch.run_order[claim_index // epoch.spans_per_run] * epoch.spans_per_run
            + claim_index % epoch.spans_per_run
        )
        start = _find_span_start(task.sequence_offsets, span_index)
        end = _find_span_start(task.sequence_offsets, span_index + 1)
        token_count = sample_windows(
            task.token_indices,
            task.sequence_offsets,
            start,
            end,
            task.keep_thresholds,
            task.min_radius,
            window,
            epoch.seed,
            span.rows,
            span.window_bounds,
        )
        sample_count = ((token_count + 1) // 2 if task.is_cbow else token_count) * negative_count
        draw_from_alias_table(
            task.noise_table,
            generate_bits(~epoch.seed, span_index),
            sample_count,
            span.negative_rows,
        )
        fill_row_addresses(input_vectors, span.rows, token_count, span.input_addresses)
        fill_row_addresses(output_vectors, span.rows, token_count, span.output_addresses)
        fill_row_addresses(
            output_vectors, span.negative_rows, sample_count, span.negative_addresses[1:]
        )
        if tree is not None:
            resolve_paths(tree, span.rows, token_count, get_address(span.pending.zero_row, 0))
        if subwords is not None:
            resolve_components(
                subwords,
                span.rows,
                token_count,
                span.input_addresses,
                get_address(span.pending.zero_row, 0),
            )
        learning_rate = np.float32(
            epoch.initial_learning_rate
            + (epoch.final_learning_rate - epoch.initial_learning_rate) * claim_index / span_count
        )
        if task.is_cbow:
            span_loss, span_predictions = train_cbow(
                span,
                tree,
                subwords,
                token_count,
                window,
                negative_count,
                learning_rate,
                epoch.stop_flag,
            )
        else:
            span_loss, span_predictions = train_skipgram(
                span,
                tree,
                subwords,
                token_count,
                window,
                negative_count,
                learning_rate,
                epoch.stop_flag,
            )
        total_loss += span_loss
        prediction_count += span_predictions
        step_index += 1
