"""Lookups and optimizer steps on the records of an embedding table.

A record holds its key (8 bytes), the step of its last update (4 bytes), the row-wise Adagrad
accumulator (4 bytes), the embedding in float32 or float16, and any float32 optimizer state.
Records are not padded to the register size, so the tail of an embedding uses masked memory access.
"""

import math
from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.hash_index import KeyBatch, hash_key
from kinvec.kernels.intrinsics import LANE_COUNT
from kinvec.kernels.memory import (
    CACHE_LINE_BYTES,
    get_address,
    prefetch_for_read,
    prefetch_for_write,
)
from kinvec.kernels.sampling import draw_integer, generate_bits
from kinvec.kernels.simd import (
    fma,
    load_float16,
    load_masked,
    load_vector,
    splat_scalar,
    sqrt,
    store_float16,
    store_masked,
    store_vector,
    sum_lanes,
)
from kinvec.kernels.value_types import Address, FloatVector, Seed
from kinvec.kernels.vector_math import compute_dot
from kinvec.typing import FloatArray, Int32Array

SGD, ADAGRAD, ROWWISE_ADAGRAD, ADAM = range(4)
LAST_STEP_WORD, ACCUMULATOR_WORD = 2, 3  # indices among a record's 32-bit words
HEADER_BYTES = 16  # the offset of the embedding in a record
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PREFETCH_DISTANCE = 12  # in records

# The `bag_indices` and `weights` of `gather_embeddings`, and the gradient of its `out`.
type OutputGradients = tuple[Int32Array, FloatArray, FloatArray]


class RecordLayout(NamedTuple):
    """The layout of a table's records, and the initializer of its embeddings."""

    dim: int
    is_float16: bool
    state_offset: int  # the byte offset of the optimizer state in a record
    seed: int
    init_bound: float  # new embeddings are uniform in [-init_bound, init_bound)


class OptimizerStep(NamedTuple):
    """The hyperparameters of one update. `learning_rate` includes Adam's bias correction."""

    optimizer: int
    step_number: int
    learning_rate: float
    eps: float
    beta1: float
    beta2: float


class UpdateWorkspace(NamedTuple):
    """One thread's scratch memory for `apply_gradients`."""

    batch_indices: Int32Array  # the indices of the ids in this thread's partition
    hash_slots: Int32Array  # an open-addressing table of 1-based indices into `unique_rows`
    # For each unique row: the row, its first batch index, and its index in `gradient_sums`, which
    # is 0 if the row occurs once.
    unique_rows: Int32Array
    gradient_sums: FloatArray
    scratch_row: FloatArray


def create_update_workspace(id_count: int, dim: int) -> UpdateWorkspace:
    """Return a workspace for up to `id_count` ids. Its pages are allocated on first use."""
    return UpdateWorkspace(
        batch_indices=np.zeros(id_count + 1, np.int32),
        hash_slots=np.zeros(4 * id_count + 4, np.int32),
        unique_rows=np.zeros((id_count, 3), np.int32),
        gradient_sums=create_aligned_matrix(id_count // 2 + 1, dim),
        scratch_row=create_aligned_matrix(1, dim),
    )


@jit_inline
def _load_unpadded(address: Address, remaining_columns: int) -> FloatVector:
    return (
        load_vector(address, 0)
        if remaining_columns >= LANE_COUNT
        else load_masked(address, remaining_columns)
    )


@jit_inline
def _store_unpadded(address: Address, remaining_columns: int, vector: FloatVector) -> None:
    if remaining_columns >= LANE_COUNT:
        store_vector(address, 0, vector)
    else:
        store_masked(address, remaining_columns, vector)


@jit_inline
def _load_embedding(layout: RecordLayout, record_address: Address, column: int) -> FloatVector:
    remaining_columns = layout.dim - column
    if not layout.is_float16:
        return _load_unpadded(record_address + HEADER_BYTES + 4 * column, remaining_columns)
    address = record_address + HEADER_BYTES + 2 * column
    return (
        load_float16(address, LANE_COUNT)
        if remaining_columns >= LANE_COUNT
        else load_float16(address, remaining_columns)
    )


@jit_inline
def _store_embedding(
    layout: RecordLayout,
    record_address: Address,
    column: int,
    vector: FloatVector,
    rounding_bits: np.uint64,
) -> None:
    if not layout.is_float16:
        _store_unpadded(record_address + HEADER_BYTES + 4 * column, layout.dim - column, vector)
    elif layout.dim - column >= LANE_COUNT:
        store_float16(record_address + HEADER_BYTES + 2 * column, LANE_COUNT, vector, rounding_bits)
    else:
        store_float16(
            record_address + HEADER_BYTES + 2 * column, layout.dim - column, vector, rounding_bits
        )


@jit_inline
def _prefetch_record(records: FloatArray, row: int, byte_count: int, is_write: bool) -> None:
    if row >= 0:
        record_address, offset = get_address(records, row), 0
        while offset < byte_count:
            prefetch_for_write(record_address, offset) if is_write else prefetch_for_read(
                record_address, offset
            )
            offset += CACHE_LINE_BYTES
        prefetch_for_write(record_address, byte_count - 1) if is_write else prefetch_for_read(
            record_address, byte_count - 1
        )


@jit_inline
def _initialize_embedding(
    layout: RecordLayout, record_address: Address, seed: Seed, scratch_row: FloatArray
) -> None:
    """Write a random embedding determined by `seed` to `record_address` and `scratch_row`."""
    for i in range(layout.dim):
        scratch_row[0, i] = (
            np.int32(generate_bits(seed, i) >> np.uint64(32)) * 2.0**-31
        ) * layout.init_bound
    for column in range(0, layout.dim, LANE_COUNT):
        _store_embedding(
            layout,
            record_address,
            column,
            load_vector(get_address(scratch_row, 0), 4 * column),
            np.uint64(0),
        )


@jit_kernel
def initialize_rows(
    layout: RecordLayout,
    records: FloatArray,
    keys: KeyBatch,
    rows: Int32Array,
    next_new_row: int,
    scratch_row: FloatArray,
) -> None:
    """Initialize the embeddings in `records` of the `rows` that are at least `next_new_row`.

    The first occurrences of these new rows in `rows` must be in ascending order.
    """
    for i, row in enumerate(rows):
        if row == next_new_row:
            _initialize_embedding(
                layout, get_address(records, row), hash_key(keys, i, layout.seed), scratch_row
            )
            next_new_row += 1


@jit_kernel
def gather_embeddings(
    layout: RecordLayout,
    records: FloatArray,
    rows: Int32Array,
    bag_indices: Int32Array,
    weights: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out[i]` to the embedding of `rows[i]`, or to zeros if that is negative.

    If `bag_indices` is not empty, add `weights[i]` times the embedding to `out[bag_indices[i]]`.
    """
    for i in range(-_PREFETCH_DISTANCE, len(rows)):
        if i + _PREFETCH_DISTANCE < len(rows):
            _prefetch_record(records, rows[i + _PREFETCH_DISTANCE], layout.state_offset, False)
        if i < 0:
            continue
        output_row = get_address(out, bag_indices[i] if len(bag_indices) else i)
        for column in range(0, layout.dim, LANE_COUNT):
            vector = (
                _load_embedding(layout, get_address(records, rows[i]), column)
                if rows[i] >= 0
                else splat_scalar(0.0)
            )
            if len(bag_indices):
                vector = fma(
                    vector, weights[i], _load_unpadded(output_row + 4 * column, layout.dim - column)
                )
            _store_unpadded(output_row + 4 * column, layout.dim - column, vector)


@jit_kernel
def compute_squared_norm(values: FloatArray) -> float:
    """Return the sum of squares of `values`; it is non-finite on NaN, infinity or overflow."""
    partial_sums = splat_scalar(0.0)
    for start in range(0, len(values), LANE_COUNT):
        vector = _load_unpadded(get_address(values, start), len(values) - start)
        partial_sums = fma(vector, vector, partial_sums)
    return float(sum_lanes(partial_sums))


@jit_inline
def _prefetch_gradient(output_gradients: OutputGradients, batch_index: int) -> None:
    bag_indices, _, gradients = output_gradients
    gradient_address = get_address(
        gradients, bag_indices[batch_index] if len(bag_indices) else batch_index
    )
    prefetch_for_read(gradient_address, 0)
    prefetch_for_read(gradient_address, gradients.strides[0] // 2)


@jit_inline
def _write_gradient(
    layout: RecordLayout,
    output_gradients: OutputGradients,
    batch_index: int,
    out: Address,
    should_accumulate: bool,
) -> None:
    """Copy or add the gradient of the id at `batch_index` to the padded row `out`."""
    bag_indices, weights, gradients = output_gradients
    gradient_address = get_address(
        gradients, bag_indices[batch_index] if len(bag_indices) else batch_index
    )
    weight = weights[batch_index] if len(bag_indices) else np.float32(1)
    for column in range(0, layout.dim, LANE_COUNT):
        previous_sum = load_vector(out, 4 * column) if should_accumulate else splat_scalar(0.0)
        store_vector(
            out,
            4 * column,
            fma(
                _load_unpadded(gradient_address + 4 * column, layout.dim - column),
                weight,
                previous_sum,
            ),
        )


@jit_inline
def _coalesce_gradients(
    layout: RecordLayout,
    output_gradients: OutputGradients,
    rows: Int32Array,
    partition: tuple[int, int],
    workspace: UpdateWorkspace,
) -> int:
    """Sum the gradients of duplicate `rows` in `partition`; return the number of unique rows."""
    partition_index, partition_count = partition
    local_count = unique_count = sum_count = 0
    for i, row in enumerate(rows):
        workspace.batch_indices[np.uint64(local_count)] = i
        local_count += (row >= 0) & (
            draw_integer(np.uint64(row) * _HASH_MULTIPLIER, partition_count) == partition_index
        )
    hash_slots = workspace.hash_slots[: 4 << int(math.log2(local_count + 1))]
    hash_slots[:] = 0
    for k in range(local_count):
        i = workspace.batch_indices[np.uint64(k)]
        prefetch_index = workspace.batch_indices[
            np.uint64(min(k + _PREFETCH_DISTANCE, local_count - 1))
        ]
        _prefetch_gradient(output_gradients, prefetch_index)
        prefetch_for_write(
            get_address(
                hash_slots,
                draw_integer(generate_bits(0, rows[np.uint32(prefetch_index)]), len(hash_slots)),
            ),
            0,
        )
        row = rows[np.uint32(i)]
        slot_index = draw_integer(generate_bits(0, row), len(hash_slots))
        while (
            hash_slots[slot_index]
            and workspace.unique_rows[np.uint32(hash_slots[slot_index] - 1), 0] != row
        ):
            slot_index = (slot_index + np.uint64(1)) & np.uint64(len(hash_slots) - 1)
        if not hash_slots[slot_index]:
            workspace.unique_rows[unique_count, 0] = row
            workspace.unique_rows[unique_count, 1] = i
            workspace.unique_rows[unique_count, 2] = 0
            hash_slots[slot_index] = unique_count = unique_count + 1
            continue
        unique_row_entry = workspace.unique_rows[np.uint32(hash_slots[slot_index] - 1)]
        if not unique_row_entry[2]:
            unique_row_entry[2] = sum_count = sum_count + 1
            _write_gradient(
                layout,
                output_gradients,
                unique_row_entry[1],
                get_address(workspace.gradient_sums, sum_count),
                False,
            )
        _write_gradient(
            layout,
            output_gradients,
            i,
            get_address(workspace.gradient_sums, unique_row_entry[2]),
            True,
        )
    return unique_count


@jit_inline
def _update_record(
    layout: RecordLayout,
    step: OptimizerStep,
    records: FloatArray,
    row: int,
    gradient_address: Address,
    row_bytes: int,
) -> None:
    """Apply one optimizer step with the padded row `gradient_address` to `records[row]`."""
    record_address, learning_rate = get_address(records, row), np.float32(step.learning_rate)
    if step.optimizer == ROWWISE_ADAGRAD:
        records[row, ACCUMULATOR_WORD] += compute_dot(
            gradient_address, gradient_address, row_bytes
        ) / np.float32(layout.dim)
        learning_rate /= np.sqrt(records[row, ACCUMULATOR_WORD]) + np.float32(step.eps)
    rounding_bits = (
        generate_bits(layout.seed + step.step_number, row) if layout.is_float16 else np.uint64(0)
    )
    for column in range(0, layout.dim, LANE_COUNT):
        update_direction = load_vector(gradient_address, 4 * column)
        remaining_columns = layout.dim - column
        state_address = record_address + layout.state_offset + 4 * column
        if step.optimizer == ADAGRAD:
            accumulator = fma(
                update_direction, update_direction, _load_unpadded(state_address, remaining_columns)
            )
            _store_unpadded(state_address, remaining_columns, accumulator)
            update_direction = update_direction / (sqrt(accumulator) + step.eps)
        elif step.optimizer == ADAM:
            first_moment = _load_unpadded(state_address, remaining_columns)
            second_moment = _load_unpadded(state_address + 4 * layout.dim, remaining_columns)
            first_moment = fma(update_direction - first_moment, 1 - step.beta1, first_moment)
            second_moment = fma(
                update_direction * update_direction - second_moment, 1 - step.beta2, second_moment
            )
            _store_unpadded(state_address, remaining_columns, first_moment)
            _store_unpadded(state_address + 4 * layout.dim, remaining_columns, second_moment)
            update_direction = first_moment / (sqrt(second_moment) + step.eps)
        rounding_bits *= np.uint64(0x2545F4914F6CDD1D)
        _store_embedding(
            layout,
            record_address,
            column,
            _load_embedding(layout, record_address, column) - update_direction * learning_rate,
            rounding_bits,
        )


@jit_kernel
def apply_gradients(
    layout: RecordLayout,
    step: OptimizerStep,
    records: FloatArray,
    keys: KeyBatch,
    rows: Int32Array,
    output_gradients: OutputGradients,
    first_new_row: int,
    partition: tuple[int, int],
    workspace: UpdateWorkspace,
) -> None:
    """Apply one optimizer step to each unique row in `partition`, with its summed gradient.

    `partition` is `(index, count)`; rows are assigned to partitions by hash. A row from
    `first_new_row` on starts at zero, where its gradient was evaluated. If that gradient is also
    zero, as for a dot product of two new rows, it is initialized randomly to break the symmetry.
    """
    unique_count = _coalesce_gradients(layout, output_gradients, rows, partition, workspace)
    row_bytes = workspace.gradient_sums.strides[0]
    record_words = records.view(np.uint32)
    for i in range(-_PREFETCH_DISTANCE, unique_count):
        if i + _PREFETCH_DISTANCE < unique_count:
            _prefetch_record(
                records, workspace.unique_rows[i + _PREFETCH_DISTANCE, 0], records.strides[0], True
            )
            _prefetch_gradient(output_gradients, workspace.unique_rows[i + _PREFETCH_DISTANCE, 1])
        if i < 0:
            continue
        row, batch_index = workspace.unique_rows[i, 0], workspace.unique_rows[i, 1]
        gradient_address = get_address(workspace.gradient_sums, workspace.unique_rows[i, 2])
        if not workspace.unique_rows[i, 2]:
            _write_gradient(layout, output_gradients, batch_index, gradient_address, False)
        if row >= first_new_row and compute_dot(gradient_address, gradient_address, row_bytes) == 0:
            _initialize_embedding(
                layout,
                get_address(records, row),
                hash_key(keys, batch_index, layout.seed),
                workspace.scratch_row,
            )
        record_words[row, LAST_STEP_WORD] = step.step_number
        _update_record(layout, step, records, row, gradient_address, row_bytes)
