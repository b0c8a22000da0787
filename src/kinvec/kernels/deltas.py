"""Computing, summing and applying the row deltas of a matrix that is replicated across ranks.

A delta is a row minus its base, which is its value at the last synchronization. Deltas are sent
as bfloat16. Every rank applies the same merged delta, so the bases stay identical.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.memory import CACHE_LINE_BYTES, get_address, prefetch_for_read
from kinvec.kernels.value_types import Scalar
from kinvec.typing import FloatArray, Int32Array

_PREFETCH_DISTANCE = 4  # in rows


class MatrixReplica(NamedTuple):
    """A rank's copy of a matrix, and its value at the last synchronization."""

    matrix: FloatArray
    base: FloatArray


class RowDeltas(NamedTuple):
    """The deltas of a subset of the rows that are scheduled for synchronization."""

    indices: Int32Array  # ascending indices into the scheduled rows
    values: NDArray[np.uint16]  # bfloat16 bit patterns


@jit_inline
def _encode_bfloat16(value: Scalar) -> np.uint16:
    return np.uint16((np.float32(value).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))


@jit_inline
def _decode_bfloat16(bits: np.uint16) -> np.float32:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


@jit_inline
def _prefetch_replica_row(replica: MatrixReplica, row: int) -> None:
    for offset in range(0, replica.matrix.strides[0], CACHE_LINE_BYTES):
        prefetch_for_read(get_address(replica.matrix, row), offset)
        prefetch_for_read(get_address(replica.base, row), offset)


@jit_kernel
def compute_deltas(replica: MatrixReplica, scheduled_rows: Int32Array, out: RowDeltas) -> int:
    """Write the nonzero deltas of `scheduled_rows` to `out`, and return their count."""
    delta_count = 0
    for schedule_index, row in enumerate(scheduled_rows):
        _prefetch_replica_row(
            replica,
            scheduled_rows[min(schedule_index + _PREFETCH_DISTANCE, len(scheduled_rows) - 1)],
        )
        current_row = replica.matrix[row]
        base_row = replica.base[row]
        row_delta = out.values[delta_count]
        nonzero_bits = np.uint16(0)
        for i in range(len(row_delta)):
            row_delta[i] = bfloat16_bits = _encode_bfloat16(current_row[i] - base_row[i])
            nonzero_bits = np.uint16(nonzero_bits | bfloat16_bits)
        out.indices[delta_count] = schedule_index
        delta_count += nonzero_bits != 0
    return delta_count


@jit_kernel
def accumulate_deltas(deltas: RowDeltas, delta_sums: FloatArray) -> None:
    """Add `deltas.values` to `delta_sums[deltas.indices]`."""
    for k, schedule_index in enumerate(deltas.indices):
        row_sum, row_delta = delta_sums[schedule_index], deltas.values[k]
        for i in range(len(row_delta)):
            row_sum[i] += _decode_bfloat16(row_delta[i])


@jit_kernel
def convert_to_bfloat16(values: FloatArray, out: NDArray[np.uint16]) -> None:
    """Round the 1-D array `values` to bfloat16, and write the bit patterns to `out`."""
    for i in range(len(values)):
        out[i] = _encode_bfloat16(values[i])


@jit_kernel
def apply_deltas(replica: MatrixReplica, scheduled_rows: Int32Array, deltas: RowDeltas) -> None:
    """Add the merged `deltas` to `replica.base`, and copy those rows to `replica.matrix`."""
    for k, schedule_index in enumerate(deltas.indices):
        _prefetch_replica_row(
            replica,
            scheduled_rows[deltas.indices[min(k + _PREFETCH_DISTANCE, len(deltas.indices) - 1)]],
        )
        current_row = replica.matrix[scheduled_rows[schedule_index]]
        base_row = replica.base[scheduled_rows[schedule_index]]
        row_delta = deltas.values[k]
        for i in range(len(row_delta)):
            current_row[i] = base_row[i] = base_row[i] + _decode_bfloat16(row_delta[i])
