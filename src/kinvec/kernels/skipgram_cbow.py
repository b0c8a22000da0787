"""Skip-gram and CBOW over one span of tokens whose windows and negatives are already sampled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.kernels.compiler import jit_inline, jit_subroutine
from kinvec.kernels.hierarchical_softmax import TreeWorkspace, train_hierarchical_softmax
from kinvec.kernels.memory import get_address, prefetch_for_write
from kinvec.kernels.negative_sampling import (
    TARGETS_PER_TILE,
    PendingTile,
    create_pending_tile,
    flush_pending_tile,
    is_frozen,
    train_negative_sampling,
)
from kinvec.kernels.simd import (
    advance_offset,
    load_vector,
    select_by_mask,
    splat_scalar,
    store_vector,
    sum_lanes,
)
from kinvec.kernels.subwords import (
    SubwordWorkspace,
    compose_input_vector,
    count_components,
    scatter_delta,
)
from kinvec.kernels.value_types import Address, AddressArray, Addresses
from kinvec.kernels.vector_math import fill_row
from kinvec.typing import BoolArray, FloatArray, Int32Array

_CBOW_BATCH_SIZE = 8  # center tokens between updates of the context rows
_PREFETCH_DISTANCE = 8  # in tokens
_PADDING_TOKENS = 32  # positions that may be read past the last token's window


class SpanWorkspace(NamedTuple):
    """One thread's scratch memory for the current span of tokens."""

    rows: Int32Array  # the word of each token
    window_bounds: Int32Array  # the output of `sample_windows`
    negative_rows: Int32Array
    input_addresses: AddressArray  # the input vector of each token
    output_addresses: AddressArray  # the output vector of each token
    negative_addresses: AddressArray  # the addresses of `negative_rows`, starting at index 1
    pending: PendingTile
    prefix_sums: FloatArray  # CBOW: a ring buffer of the prefix sums of input vectors
    delta_differences: FloatArray  # CBOW: a ring buffer, the difference array of tokens' deltas
    means: FloatArray  # CBOW: a batch of context means, their initial values, one running delta

    @property
    def ring_size(self) -> int:
        """The maximum number of tokens that are in training at the same time; a power of two."""
        return len(self.prefix_sums)


def create_span_workspace(
    max_tokens: int,
    dim: int,
    window: int,
    negative_count: int,
    frozen_blocks: Sequence[FloatArray] = (),
) -> SpanWorkspace:
    """Return a workspace for spans of up to `max_tokens` tokens.

    `frozen_blocks` are row slices of the parameter matrices that training must not change.
    """
    capacity = max_tokens + window + _PADDING_TOKENS
    ring_size = 1 << (2 * window + _CBOW_BATCH_SIZE + 1).bit_length()
    pending_tile = create_pending_tile(dim, frozen_blocks)
    return SpanWorkspace(
        rows=np.zeros(capacity, np.int32),
        window_bounds=np.zeros((capacity, 2), np.int32),
        negative_rows=np.zeros(capacity * negative_count, np.int32),
        input_addresses=np.zeros(capacity, np.intp),
        output_addresses=np.zeros(capacity, np.intp),
        negative_addresses=np.full(capacity * negative_count, pending_tile.zero_row.ctypes.data),
        pending=pending_tile,
        prefix_sums=create_aligned_matrix(ring_size, dim),
        delta_differences=create_aligned_matrix(ring_size, dim),
        means=create_aligned_matrix(2 * _CBOW_BATCH_SIZE + 1, dim),
    )


@jit_subroutine
def train_skipgram(
    span: SpanWorkspace,
    tree: TreeWorkspace | None,
    subwords: SubwordWorkspace | None,
    token_count: int,
    window: int,
    negative_count: int,
    learning_rate: np.float32,
    stop_flag: BoolArray,
) -> tuple[float, int]:
    """Train skip-gram on the first `token_count` tokens of `span`.

    Each context token predicts its center token, and a window shares `negative_count` negatives.
    Returns the summed loss and the number of predictions.
    """
    loss = select_by_mask(0, 0.0, 0.0)
    prediction_count = prefetch_index = active_end = active_start = 0
    zero_row = get_address(span.pending.zero_row, 0)
    for i in range(token_count):
        if stop_flag[0]:
            break
        if subwords is not None:
            while active_end < min(i + window + 1, token_count):
                compose_input_vector(
                    subwords,
                    active_end,
                    count_components(subwords, active_end, active_end + 1),
                    zero_row,
                )
                active_end += 1
            while active_start < i - window - 1:  # the pending tile may still hold the next token
                scatter_delta(subwords, active_start, span.pending)
                active_start += 1
        center_addresses = span.output_addresses[i], span.output_addresses[i]
        prefetch_addresses = (
            span.input_addresses[np.uint64(i + window + _PREFETCH_DISTANCE)],
            span.output_addresses[i + _PREFETCH_DISTANCE],
        )
        prefetch_index = max(prefetch_index, (i + 2) * negative_count)
        j, end = np.int64(span.window_bounds[i, 0]), span.window_bounds[i, 1] - 1
        prediction_count += end - j
        while j < end:
            first_address = span.input_addresses[np.uint64(j + (j >= i))]
            second_address = span.input_addresses[np.uint64(j + 1 + (j + 1 >= i))]
            input_pair = first_address, second_address if j + 1 < end else zero_row
            if tree is not None:
                loss = loss + train_hierarchical_softmax(
                    span.pending, input_pair, tree, i, learning_rate, prefetch_addresses[0]
                )
            if tree is None or negative_count:
                prefetch_plan = (
                    prefetch_addresses[0],
                    prefetch_addresses[1],
                    prefetch_index,
                    (0, 1, 2),
                )
                loss = loss + train_negative_sampling(
                    span.pending,
                    input_pair,
                    center_addresses,
                    span.negative_addresses,
                    i * negative_count,
                    negative_count,
                    learning_rate,
                    prefetch_plan,
                )
            prefetch_index = min(
                prefetch_index + 3 * (negative_count // TARGETS_PER_TILE + 1),
                (i + _PREFETCH_DISTANCE) * negative_count,
            )
            j += 2
    flush_pending_tile(span.pending)
    if subwords is not None:
        for token_index in range(active_start, active_end):
            scatter_delta(subwords, token_index, span.pending)
    return sum_lanes(loss), prediction_count


@jit_inline
def _get_ring_slot(ring_buffer: FloatArray, position: int) -> Address:
    return get_address(ring_buffer, position & (len(ring_buffer) - 1))


@jit_inline
def _get_context_slots(ring_buffer: FloatArray, span: SpanWorkspace, center: int) -> Addresses:
    """Return the ring buffer addresses that bound the left and right contexts of `center`."""
    start, end = span.window_bounds[np.uint64(center), 0], span.window_bounds[np.uint64(center), 1]
    return (
        _get_ring_slot(ring_buffer, start),
        _get_ring_slot(ring_buffer, center),
        _get_ring_slot(ring_buffer, center + 1),
        _get_ring_slot(ring_buffer, end),
    )


@jit_inline
def _get_mean_addresses(span: SpanWorkspace, center: int) -> tuple[Address, Address]:
    """Return the addresses of the context mean of `center`, and of its value before training."""
    return get_address(span.means, center % _CBOW_BATCH_SIZE), get_address(
        span.means, _CBOW_BATCH_SIZE + center % _CBOW_BATCH_SIZE
    )


@jit_inline
def _clear_rows(matrix: FloatArray, row_count: int) -> None:
    fill_row(get_address(matrix, 0), 0.0, row_count * matrix.strides[0])


@jit_inline
def _extend_prefix_sums(span: SpanWorkspace, token_index: int) -> None:
    """Append the input vector of `token_index` to `span.prefix_sums`."""
    input_row = span.input_addresses[np.uint64(token_index)]
    prefetch_address = span.input_addresses[np.uint64(token_index + 2 * _PREFETCH_DISTANCE)]
    previous_sum = _get_ring_slot(span.prefix_sums, token_index)
    next_sum = _get_ring_slot(span.prefix_sums, token_index + 1)
    offset = 0
    while offset < span.prefix_sums.strides[0]:
        prefetch_for_write(prefetch_address, offset)
        store_vector(
            next_sum, offset, load_vector(previous_sum, offset) + load_vector(input_row, offset)
        )
        offset = advance_offset(offset)


@jit_inline
def _compute_context_mean(span: SpanWorkspace, center: int, row_count: int) -> None:
    """Store the sum of the context of `center`, divided by `row_count`, in `span.means`."""
    left_start, left_end, right_start, right_end = _get_context_slots(
        span.prefix_sums, span, center
    )
    mean_address, initial_mean_address = _get_mean_addresses(span, center)
    weight = splat_scalar(np.float32(1) / np.float32(row_count))
    offset = 0
    while offset < span.prefix_sums.strides[0]:
        mean_vector = (
            (load_vector(left_end, offset) - load_vector(left_start, offset))
            + (load_vector(right_end, offset) - load_vector(right_start, offset))
        ) * weight
        store_vector(mean_address, offset, mean_vector)
        store_vector(initial_mean_address, offset, mean_vector)
        offset = advance_offset(offset)


@jit_inline
def _record_context_delta(span: SpanWorkspace, center: int) -> None:
    """Add the delta of the context mean of `center` to its context in the difference array."""
    left_start, left_end, right_start, right_end = _get_context_slots(
        span.delta_differences, span, center
    )
    mean_address, initial_mean_address = _get_mean_addresses(span, center)
    offset = 0
    while offset < span.prefix_sums.strides[0]:
        delta = load_vector(mean_address, offset) - load_vector(initial_mean_address, offset)
        store_vector(left_start, offset, load_vector(left_start, offset) + delta)
        store_vector(left_end, offset, load_vector(left_end, offset) - delta)
        store_vector(right_start, offset, load_vector(right_start, offset) + delta)
        store_vector(right_end, offset, load_vector(right_end, offset) - delta)
        offset = advance_offset(offset)


@jit_inline
def _apply_token_delta(span: SpanWorkspace, token_index: int) -> None:
    """Add the difference array's prefix sum at `token_index` to that token's input vector."""
    input_row = span.input_addresses[np.uint64(token_index)]
    difference_address = _get_ring_slot(span.delta_differences, token_index)
    running_delta = get_address(span.means, 2 * _CBOW_BATCH_SIZE)
    if is_frozen(span.pending, input_row):
        input_row = get_address(span.pending.scratch_rows, 0)
    offset = 0
    while offset < span.prefix_sums.strides[0]:
        delta = load_vector(running_delta, offset) + load_vector(difference_address, offset)
        store_vector(running_delta, offset, delta)
        store_vector(difference_address, offset, splat_scalar(0.0))
        store_vector(input_row, offset, load_vector(input_row, offset) + delta)
        offset = advance_offset(offset)


@jit_subroutine
def train_cbow(
    span: SpanWorkspace,
    tree: TreeWorkspace | None,
    subwords: SubwordWorkspace | None,
    token_count: int,
    window: int,
    negative_count: int,
    learning_rate: np.float32,
    stop_flag: BoolArray,
) -> tuple[float, int]:
    """Train CBOW on the first `token_count` tokens of `span`.

    Each context mean predicts its center token, and two centers share `negative_count` negatives.
    Prefix sums and a difference array make the cost independent of `window`: an input vector is
    read once, when it enters the range of the windows, and written once, when it leaves. Returns
    the summed loss and the number of predictions.
    """
    loss = select_by_mask(0, 0.0, 0.0)
    zero_row = get_address(span.pending.zero_row, 0)
    _clear_rows(span.prefix_sums, 1)
    _clear_rows(span.delta_differences, len(span.delta_differences))
    _clear_rows(span.means, len(span.means))
    active_end = active_start = 0
    for batch_start in range(0, token_count, _CBOW_BATCH_SIZE):
        if stop_flag[0]:
            break
        batch_end = min(batch_start + _CBOW_BATCH_SIZE, token_count)
        while active_end < min(batch_end + window, token_count):
            if subwords is not None:
                compose_input_vector(subwords, active_end, 1, zero_row)
            _extend_prefix_sums(span, active_end)
            active_end += 1
        for i in range(batch_start, batch_end):
            start, end = span.window_bounds[np.uint64(i), 0], span.window_bounds[np.uint64(i), 1]
            if subwords is not None:
                _compute_context_mean(
                    span,
                    i,
                    count_components(subwords, start, end) - count_components(subwords, i, i + 1),
                )
            else:
                _compute_context_mean(span, i, end - start - 1)
        if tree is not None:
            for i in range(batch_start, batch_end):
                mean_address = _get_mean_addresses(span, i)[0]
                loss = loss + train_hierarchical_softmax(
                    span.pending, (mean_address, zero_row), tree, i, learning_rate, zero_row
                )
        for i in range(batch_start, batch_end if negative_count else batch_start, 2):
            input_pair = (
                _get_mean_addresses(span, i)[0],
                _get_mean_addresses(span, i + 1)[0] if i + 1 < batch_end else zero_row,
            )
            center_addresses = (
                span.output_addresses[np.uint64(i)],
                span.output_addresses[np.uint64(min(i + 1, batch_end - 1))],
            )
            negative_start, prefetch_index = i // 2 * negative_count, i + _PREFETCH_DISTANCE
            first_address = span.output_addresses[np.uint64(prefetch_index)]
            second_address = span.output_addresses[np.uint64(prefetch_index + 1)]
            prefetch_plan = (
                first_address,
                second_address,
                prefetch_index // 2 * negative_count,
                (0, 1, 2, 3, 4, 5),
            )
            loss = loss + train_negative_sampling(
                span.pending,
                input_pair,
                center_addresses,
                span.negative_addresses,
                negative_start,
                negative_count,
                learning_rate,
                prefetch_plan,
            )
        flush_pending_tile(span.pending)
        for i in range(batch_start, batch_end):
            _record_context_delta(span, i)
        while active_start < (batch_end - window if batch_end < token_count else token_count):
            _apply_token_delta(span, active_start)
            if subwords is not None:
                scatter_delta(subwords, active_start, span.pending)
            active_start += 1
    return sum_lanes(loss), token_count
