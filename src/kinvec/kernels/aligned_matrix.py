"""Cache-line-aligned matrices, and thread-local replicas of their most frequently updated rows.

When several threads write the rows of frequent words, cache-line contention dominates the run
time. A thread can instead train a local copy of those rows, and periodically merge its deltas
into the shared matrix.
"""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.compiler import jit_inline, jit_subroutine
from kinvec.kernels.memory import CACHE_LINE_BYTES, get_address, prefetch_for_write
from kinvec.kernels.simd import advance_offset, load_vector, store_vector
from kinvec.kernels.value_types import Address, AddressArray
from kinvec.typing import Float64Array, FloatArray, Int32Array

_UPDATES_PER_MERGE = 24
_MAX_REPLICATED_BYTES = 1 << 20


def create_aligned_matrix(row_count: int, dim: int) -> FloatArray:
    """Return `row_count` cache-line-aligned zero rows, with `dim` padded to whole cache lines."""
    floats_per_line = CACHE_LINE_BYTES // 4
    padded_dim = -(-dim // floats_per_line) * floats_per_line
    buffer = np.zeros(row_count * padded_dim + floats_per_line, np.float32)
    start_offset = -buffer.ctypes.data % CACHE_LINE_BYTES // 4
    return buffer[start_offset : start_offset + row_count * padded_dim].reshape(
        row_count, padded_dim
    )


def create_random_matrix(
    rng: np.random.Generator, row_count: int, dim: int, bound: float
) -> FloatArray:
    """Return an aligned matrix whose first `dim` columns are uniform in `[-bound, bound)`."""
    matrix = create_aligned_matrix(row_count, dim)
    for row_block in np.array_split(matrix[:, :dim], matrix.size // 2**18 + 1):
        row_block[:] = (rng.random(row_block.shape, np.float32) * 2 - 1) * bound
    return matrix


class Replica(NamedTuple):
    """One thread's view of a shared matrix, with thread-local copies of its leading rows."""

    shared_matrix: FloatArray
    local_rows: FloatArray
    base_rows: FloatArray  # `local_rows` at their last merge
    merge_periods: Int32Array  # steps between the merges of each row; a power of two
    scheduled_rows: Int32Array  # scratch space for `merge_replica`


def create_replica(
    shared_matrix: FloatArray, update_rates: Float64Array, step_count: float
) -> Replica:
    """Return a `Replica` with local copies of the frequently updated rows of `shared_matrix`.

    `update_rates` is the expected number of updates of each row per step. The copies extend to the
    last row with at least `_UPDATES_PER_MERGE` expected updates in `step_count` steps.
    """
    is_frequent = (
        update_rates[: _MAX_REPLICATED_BYTES // shared_matrix.strides[0]] * step_count
        >= _UPDATES_PER_MERGE
    )
    row_count = len(np.trim_zeros(is_frequent, "b"))
    steps_per_merge = _UPDATES_PER_MERGE / update_rates[:row_count].clip(1e-9)
    merge_periods = (2 ** np.log2(steps_per_merge).round().clip(0, 30)).astype(np.int32)
    local_rows = create_aligned_matrix(row_count, shared_matrix.shape[1])
    base_rows = create_aligned_matrix(row_count, shared_matrix.shape[1])
    local_rows[:] = base_rows[:] = shared_matrix[:row_count]
    scheduled_rows = np.zeros(row_count, np.int32)
    return Replica(shared_matrix, local_rows, base_rows, merge_periods, scheduled_rows)


@jit_inline
def get_row_address(replica: Replica, row: int) -> Address:
    """Return the address of the local copy of `row` if it has one, else of the shared row."""
    local_count = len(replica.local_rows)
    address_offset = (
        get_address(replica.local_rows, 0) - get_address(replica.shared_matrix, 0)
        if local_count
        else 0
    )
    shared_address = get_address(replica.shared_matrix, np.uint32(row))
    return shared_address + (address_offset if row < local_count else 0)


@jit_inline
def fill_row_addresses(
    replica: Replica, rows: Int32Array, row_count: int, out: AddressArray
) -> None:
    """Write the addresses of `rows[:count]` to `out`."""
    for i in range(row_count):
        out[i] = get_row_address(replica, rows[i])


@jit_inline
def _get_merge_addresses(replica: Replica, row: int) -> tuple[Address, Address, Address]:
    return (
        get_address(replica.shared_matrix, row),
        get_address(replica.local_rows, row),
        get_address(replica.base_rows, row),
    )


@jit_subroutine
def merge_replica(replica: Replica, step: int, merge_all: bool) -> None:
    """Add the local deltas to the shared matrix, and refresh the local rows from it.

    Unless `merge_all` is true, only the rows scheduled for `step` are merged.
    """
    scheduled_count = 0
    for row in range(len(replica.local_rows)):
        replica.scheduled_rows[np.uint64(scheduled_count)] = row
        scheduled_count += merge_all | ((step + row) & (replica.merge_periods[row] - 1) == 0)
    for i in range(scheduled_count):
        shared_row, local_row, base_row = _get_merge_addresses(replica, replica.scheduled_rows[i])
        prefetch_addresses = _get_merge_addresses(
            replica, replica.scheduled_rows[min(i + 4, scheduled_count - 1)]
        )
        offset = 0
        while offset < replica.shared_matrix.strides[0]:
            prefetch_for_write(prefetch_addresses, offset)
            merged_vector = load_vector(shared_row, offset) + (
                load_vector(local_row, offset) - load_vector(base_row, offset)
            )
            store_vector(shared_row, offset, merged_vector)
            store_vector(local_row, offset, merged_vector)
            store_vector(base_row, offset, merged_vector)
            offset = advance_offset(offset)
