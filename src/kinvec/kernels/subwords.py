"""fastText subwords: a token's input vector is the mean of its word row and its n-gram rows.

These are the token's components. Their mean is computed once, when the token enters the range of
the context windows, and is then trained as an ordinary vector. When the token leaves that range,
the accumulated delta is added to each component. CBOW uses sums instead of means, because it
averages over all the components of a context.
"""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import Replica, create_aligned_matrix, get_row_address
from kinvec.kernels.compiler import jit_inline, jit_subroutine
from kinvec.kernels.memory import gather_int64, get_address, prefetch_for_write
from kinvec.kernels.negative_sampling import PendingTile, is_frozen
from kinvec.kernels.simd import (
    advance_offset,
    fma,
    load_vector,
    load_vectors,
    splat_scalar,
    store_vector,
)
from kinvec.kernels.value_types import Address, AddressArray
from kinvec.typing import FloatArray, Int32Array, Int64Array

_ROWS_PER_GROUP = 4  # the unroll factor of the loops over components
_PREFETCH_DISTANCE = 24  # in rows


class SubwordWorkspace(NamedTuple):
    """One thread's view of the n-gram embeddings, with scratch memory for the current span."""

    vectors: Replica
    ngram_rows: Int32Array  # the n-grams of all words, concatenated
    ngram_offsets: Int64Array  # the start of each word in `ngram_rows`
    component_addresses: AddressArray  # padded to whole groups for each token
    component_offsets: Int64Array  # the start of each token in `component_addresses`
    cumulative_counts: Int64Array  # the prefix sums of the tokens' component counts
    means: FloatArray  # a ring buffer of the tokens' input vectors
    initial_means: FloatArray  # `means` before training
    sink_row: FloatArray  # receives the discarded deltas of padding and frozen rows


def create_subword_workspace(
    vectors: Replica,
    ngram_rows: Int32Array,
    ngram_offsets: Int64Array,
    max_tokens: int,
    ring_size: int,
) -> SubwordWorkspace:
    """Return a workspace for spans of up to `max_tokens` tokens.

    `ring_size`, a power of two, is the number of tokens that can be in training at the same time.
    """
    dim = vectors.shared_matrix.shape[1]
    max_components = np.diff(ngram_offsets).max() + _ROWS_PER_GROUP
    capacity = max_tokens * max_components + _PREFETCH_DISTANCE + _ROWS_PER_GROUP
    return SubwordWorkspace(
        vectors=vectors,
        ngram_rows=ngram_rows,
        ngram_offsets=ngram_offsets,
        component_addresses=np.zeros(capacity, np.intp),
        component_offsets=np.zeros(max_tokens + 1, np.int64),
        cumulative_counts=np.zeros(max_tokens + 1, np.int64),
        means=create_aligned_matrix(ring_size, dim),
        initial_means=create_aligned_matrix(ring_size, dim),
        sink_row=create_aligned_matrix(1, dim),
    )


@jit_inline
def resolve_components(
    subwords: SubwordWorkspace,
    word_rows: Int32Array,
    token_count: int,
    input_addresses: AddressArray,
    zero_row: Address,
) -> None:
    """Store the component addresses of `word_rows[:token_count]` in `subwords`.

    Each of `input_addresses` is redirected from a word row to its slot in `subwords.means`.
    """
    offset = 0
    for i in range(token_count):
        start, end = subwords.ngram_offsets[word_rows[i]], subwords.ngram_offsets[word_rows[i] + 1]
        subwords.component_addresses[offset] = input_addresses[i]
        for k in range(end - start):
            row = subwords.ngram_rows[np.uint64(start + k)]
            subwords.component_addresses[np.uint64(offset + 1 + k)] = get_row_address(
                subwords.vectors, row
            )
        component_count = 1 + end - start
        for k in range(_ROWS_PER_GROUP - 1):
            subwords.component_addresses[np.uint64(offset + component_count + k)] = zero_row
        offset += component_count + -component_count % _ROWS_PER_GROUP
        subwords.component_offsets[i + 1], subwords.cumulative_counts[i + 1] = (
            offset,
            subwords.cumulative_counts[i] + component_count,
        )
        input_addresses[i] = get_address(subwords.means, i & (len(subwords.means) - 1))


@jit_inline
def count_components(subwords: SubwordWorkspace, start: int, stop: int) -> int:
    """Return the total number of components of the tokens `start:stop`."""
    prefix_sums = subwords.cumulative_counts
    component_count: int = prefix_sums[np.uint64(stop)] - prefix_sums[np.uint64(start)]
    return component_count


@jit_subroutine
def compose_input_vector(
    subwords: SubwordWorkspace, token_index: int, divisor: int, zero_row: Address
) -> None:
    """Set the input vector of `token_index` to the sum of its components divided by `divisor`."""
    slot_index = token_index & (len(subwords.means) - 1)
    mean_address = get_address(subwords.means, slot_index)
    initial_mean_address = get_address(subwords.initial_means, slot_index)
    weight, partial_sum = splat_scalar(1 / divisor), zero_row
    for k in range(
        subwords.component_offsets[token_index],
        subwords.component_offsets[token_index + 1],
        _ROWS_PER_GROUP,
    ):
        row_addresses = gather_int64(
            get_address(subwords.component_addresses, np.uint64(k)), (0, 1, 2, 3)
        )
        prefetch_addresses = gather_int64(
            get_address(subwords.component_addresses, np.uint64(k + _PREFETCH_DISTANCE)),
            (0, 1, 2, 3),
        )
        offset = 0
        while offset < subwords.means.strides[0]:
            prefetch_for_write(prefetch_addresses, offset)
            a, b, c, d = load_vectors(row_addresses, offset)
            vector = fma((a + b) + (c + d), weight, load_vector(partial_sum, offset))
            store_vector(mean_address, offset, vector)
            store_vector(initial_mean_address, offset, vector)
            offset = advance_offset(offset)
        partial_sum = mean_address


@jit_inline
def _get_destination_address(
    subwords: SubwordWorkspace, pending_tile: PendingTile, index: int
) -> Address:
    """Return the address of the component at `index`, or the sink row if it is read-only."""
    address: Address = subwords.component_addresses[np.uint64(index)]
    is_read_only = (address == get_address(pending_tile.zero_row, 0)) | is_frozen(
        pending_tile, address
    )
    return get_address(subwords.sink_row, 0) if is_read_only else address


@jit_subroutine
def scatter_delta(subwords: SubwordWorkspace, token_index: int, pending_tile: PendingTile) -> None:
    """Add the accumulated delta of the input vector of `token_index` to each of its components."""
    slot_index = token_index & (len(subwords.means) - 1)
    mean_address = get_address(subwords.means, slot_index)
    initial_mean_address = get_address(subwords.initial_means, slot_index)
    for k in range(
        subwords.component_offsets[token_index],
        subwords.component_offsets[token_index + 1],
        _ROWS_PER_GROUP,
    ):
        address_a, address_b = (
            _get_destination_address(subwords, pending_tile, k),
            _get_destination_address(subwords, pending_tile, k + 1),
        )
        address_c = _get_destination_address(subwords, pending_tile, k + 2)
        address_d = _get_destination_address(subwords, pending_tile, k + 3)
        offset = 0
        while offset < subwords.means.strides[0]:
            delta = load_vector(mean_address, offset) - load_vector(initial_mean_address, offset)
            store_vector(address_a, offset, load_vector(address_a, offset) + delta)
            store_vector(address_b, offset, load_vector(address_b, offset) + delta)
            store_vector(address_c, offset, load_vector(address_c, offset) + delta)
            store_vector(address_d, offset, load_vector(address_d, offset) + delta)
            offset = advance_offset(offset)
