"""The negative-sampling update that skip-gram and CBOW share.

The work is divided into tiles of two input rows by six target rows. Each input has its own first
target, and both share the other five (after Ji et al. 2016), so a tile is a small matrix product
whose twelve accumulators stay in registers. Tiles are software-pipelined: a tile's update is
applied after the next tile is scored, which hides the latency of the sigmoid.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.kernels.compiler import jit_inline
from kinvec.kernels.memory import gather_int64, get_address, prefetch_for_write
from kinvec.kernels.simd import (
    WIDE_LANE_COUNT,
    accumulate_products,
    advance_offset,
    compute_mismatch_mask,
    fma,
    load_vector,
    load_vectors,
    select_by_mask,
    splat_scalars,
    store_vector,
    sum_each_vector,
)
from kinvec.kernels.value_types import Address, AddressArray, Addresses, FloatVector
from kinvec.kernels.vector_math import compute_sigmoid_and_softplus
from kinvec.typing import FloatArray

TARGETS_PER_TILE = 6
_ROWS_PER_TILE = TARGETS_PER_TILE + 3
_FIRST_TARGET_LANE_MASK = 1 | 1 << TARGETS_PER_TILE
_ALL_LANES_MASK = (1 << 2 * TARGETS_PER_TILE) - 1
_ZERO_ACCUMULATORS = (0.0,) * TARGETS_PER_TILE

# Two row addresses, a start index into the negatives, and the indices from there that each tile
# prefetches.
type PrefetchPlan = tuple[Address, Address, int, tuple[int, ...]]


class PendingTile(NamedTuple):
    """A tile that has been scored, and whose update has not been applied yet."""

    addresses: AddressArray  # two inputs, their first targets, then five shared targets
    step_sizes: FloatArray  # the SGD step size of each pair of an input and a target
    zero_row: FloatArray  # pads incomplete tiles
    frozen_ranges: AddressArray  # the start and end address of each read-only block of rows
    scratch_rows: FloatArray  # copies of frozen rows, whose updates are discarded


def create_pending_tile(dim: int, frozen_blocks: Sequence[FloatArray] = ()) -> PendingTile:
    """Return an empty tile for one thread. `frozen_blocks` are row slices that must not change."""
    zero_row = create_aligned_matrix(1, dim)
    frozen_ranges = [
        (block.ctypes.data, block.ctypes.data + block.nbytes)
        for block in frozen_blocks
        if len(block)
    ]
    return PendingTile(
        addresses=np.full(_ROWS_PER_TILE, zero_row.ctypes.data),
        step_sizes=create_aligned_matrix(1, WIDE_LANE_COUNT)[0],
        zero_row=zero_row,
        frozen_ranges=np.array(frozen_ranges, np.intp).reshape(-1, 2),
        scratch_rows=create_aligned_matrix(_ROWS_PER_TILE, dim),
    )


@jit_inline
def is_frozen(pending_tile: PendingTile, address: Address) -> bool:
    """Return whether the row at `address` is in a frozen block."""
    is_in_range = False
    for k in range(len(pending_tile.frozen_ranges)):
        is_in_range |= (pending_tile.frozen_ranges[k, 0] <= address) & (
            address < pending_tile.frozen_ranges[k, 1]
        )
    return is_in_range


@jit_inline
def _redirect_frozen_rows(pending_tile: PendingTile) -> None:
    """Replace each frozen row of `pending_tile` with a scratch copy."""
    for k in range(_ROWS_PER_TILE):
        if is_frozen(pending_tile, pending_tile.addresses[k]):
            scratch_row, offset = get_address(pending_tile.scratch_rows, k), 0
            while offset < pending_tile.zero_row.strides[0]:
                store_vector(scratch_row, offset, load_vector(pending_tile.addresses[k], offset))
                offset = advance_offset(offset)
            pending_tile.addresses[k] = scratch_row


@jit_inline
def _compute_logits(rows: Addresses, row_bytes: int, prefetch_addresses: Addresses) -> FloatVector:
    """Return a wide vector of the input-target dot products of the tile `rows`."""
    sums_a = sums_b = splat_scalars(_ZERO_ACCUMULATORS)
    offset = 0
    while offset < row_bytes:
        prefetch_for_write(prefetch_addresses, offset)
        shared_targets = load_vectors(rows[4:], offset)
        sums_a = accumulate_products(
            load_vector(rows[0], offset), (load_vector(rows[2], offset),) + shared_targets, sums_a
        )
        sums_b = accumulate_products(
            load_vector(rows[1], offset), (load_vector(rows[3], offset),) + shared_targets, sums_b
        )
        offset = advance_offset(offset)
    return sum_each_vector(sums_a + sums_b)


@jit_inline
def _update_target(
    target_address: Address,
    offset: int,
    step_a: FloatVector,
    step_b: FloatVector,
    input_a: FloatVector,
    input_b: FloatVector,
    input_updates: tuple[FloatVector, FloatVector],
) -> tuple[FloatVector, FloatVector]:
    """Apply SGD to the target vector at `offset`; return both accumulated input updates."""
    old_target = load_vector(target_address, offset)
    store_vector(target_address, offset, fma(step_b, input_b, fma(step_a, input_a, old_target)))
    return fma(step_a, old_target, input_updates[0]), fma(step_b, old_target, input_updates[1])


@jit_inline
def _apply_pending_tile(pending_tile: PendingTile, prefetch_addresses: Address | Addresses) -> None:
    """Apply the SGD update of `pending_tile`.

    A row is loaded immediately before it is stored, so a duplicate row receives both updates.
    """
    row_addresses, step_sizes = pending_tile.addresses, pending_tile.step_sizes
    input_a, input_b, target_a, target_b = (
        row_addresses[0],
        row_addresses[1],
        row_addresses[2],
        row_addresses[3],
    )
    shared_targets = (
        row_addresses[4],
        row_addresses[5],
        row_addresses[6],
        row_addresses[7],
        row_addresses[8],
    )
    steps_a = splat_scalars(
        (step_sizes[0], step_sizes[1], step_sizes[2], step_sizes[3], step_sizes[4], step_sizes[5])
    )
    steps_b = splat_scalars(
        (step_sizes[6], step_sizes[7], step_sizes[8], step_sizes[9], step_sizes[10], step_sizes[11])
    )
    offset = 0
    while offset < pending_tile.zero_row.strides[0]:
        prefetch_for_write(prefetch_addresses, offset)
        vector_a, vector_b = load_vector(input_a, offset), load_vector(input_b, offset)
        old_target_a = load_vector(target_a, offset)
        store_vector(target_a, offset, fma(steps_a[0], vector_a, old_target_a))
        old_target_b = load_vector(target_b, offset)
        store_vector(target_b, offset, fma(steps_b[0], vector_b, old_target_b))
        input_updates = fma(steps_a[0], old_target_a, vector_a), steps_b[0] * old_target_b
        input_updates = _update_target(
            shared_targets[0], offset, steps_a[1], steps_b[1], vector_a, vector_b, input_updates
        )
        input_updates = _update_target(
            shared_targets[1], offset, steps_a[2], steps_b[2], vector_a, vector_b, input_updates
        )
        input_updates = _update_target(
            shared_targets[2], offset, steps_a[3], steps_b[3], vector_a, vector_b, input_updates
        )
        input_updates = _update_target(
            shared_targets[3], offset, steps_a[4], steps_b[4], vector_a, vector_b, input_updates
        )
        input_updates = _update_target(
            shared_targets[4], offset, steps_a[5], steps_b[5], vector_a, vector_b, input_updates
        )
        store_vector(input_a, offset, input_updates[0])
        store_vector(input_b, offset, load_vector(input_b, offset) + input_updates[1])
        offset = advance_offset(offset)


@jit_inline
def flush_pending_tile(pending_tile: PendingTile) -> None:
    """Apply the update of `pending_tile`, and reset it to an empty tile."""
    zero_row = get_address(pending_tile.zero_row, 0)
    _apply_pending_tile(pending_tile, zero_row)
    store_vector(get_address(pending_tile.step_sizes, 0), 0, select_by_mask(0, 0.0, 0.0))
    for k in range(_ROWS_PER_TILE):
        pending_tile.addresses[k] = zero_row


@jit_inline
def get_input_lane_mask(pending_tile: PendingTile, inputs: tuple[Address, Address]) -> int:
    """Return a bitmask of the lanes of `inputs`, without the second if it is the zero row."""
    return (
        _ALL_LANES_MASK
        if inputs[1] != get_address(pending_tile.zero_row, 0)
        else _ALL_LANES_MASK >> TARGETS_PER_TILE
    )


@jit_inline
def train_tile(
    pending_tile: PendingTile,
    rows: Addresses,
    active_mask: int,
    positive_mask: int,
    learning_rate: np.float32,
    prefetch_addresses: Addresses,
) -> FloatVector:
    """Score the tile `rows`, apply the pending tile, and make `rows` the new pending tile.

    `active_mask` and `positive_mask` have one bit per lane. Returns the loss as a wide vector.
    """
    label_signs = select_by_mask(positive_mask, -1.0, 1.0)
    prediction_error, lane_losses = compute_sigmoid_and_softplus(
        _compute_logits(rows, pending_tile.zero_row.strides[0], prefetch_addresses[:2])
        * label_signs
    )
    step_sizes = select_by_mask(active_mask, prediction_error * (label_signs * -learning_rate), 0.0)
    loss = select_by_mask(active_mask, lane_losses, 0.0)
    _apply_pending_tile(pending_tile, prefetch_addresses[2:])
    store_vector(get_address(pending_tile.step_sizes, 0), 0, step_sizes)
    addresses = pending_tile.addresses
    (
        addresses[0],
        addresses[1],
        addresses[2],
        addresses[3],
        addresses[4],
        addresses[5],
        addresses[6],
        addresses[7],
        addresses[8],
    ) = rows
    if len(pending_tile.frozen_ranges):
        _redirect_frozen_rows(pending_tile)
    return loss


@jit_inline
def train_negative_sampling(
    pending_tile: PendingTile,
    inputs: tuple[Address, Address],
    positives: tuple[Address, Address],
    negatives: AddressArray,
    start: int,
    negative_count: int,
    learning_rate: np.float32,
    prefetch_plan: PrefetchPlan,
) -> FloatVector:
    """Train two `inputs` against their `positives` and `negative_count` shared negatives.

    The second input may be the zero row. The negatives' addresses follow `negatives[start]`, which
    is ignored, and must be followed by eight more valid addresses. A negative that equals an
    input's positive is masked out for that input. Returns the loss as a wide vector.

    `prefetch_plan` lists rows that later calls need. Interleaving the prefetches with arithmetic
    uses the memory bandwidth without overflowing the queue of outstanding requests.
    """
    input_lanes = get_input_lane_mask(pending_tile, inputs)
    loss = select_by_mask(0, 0.0, 0.0)
    prefetch_index = prefetch_plan[2]
    tile_start = 0
    while tile_start <= negative_count:
        targets_address = get_address(negatives, np.uint64(start + tile_start))
        valid_mask = (1 << min(negative_count + 1 - tile_start, TARGETS_PER_TILE)) - 1
        active_mask = compute_mismatch_mask(targets_address, positives[0]) & valid_mask
        active_mask |= (
            compute_mismatch_mask(targets_address, positives[1]) & valid_mask
        ) << TARGETS_PER_TILE
        # The first targets are the positives in the first tile, and a negative in later tiles.
        positive_mask = _FIRST_TARGET_LANE_MASK if tile_start == 0 else 0
        first_targets = positives if tile_start == 0 else gather_int64(targets_address, (0, 0))
        row_addresses = inputs + first_targets + gather_int64(targets_address, (1, 2, 3, 4, 5))
        prefetch_addresses = prefetch_plan[:2] + gather_int64(
            get_address(negatives, np.uint64(prefetch_index)), prefetch_plan[3]
        )
        loss = loss + train_tile(
            pending_tile,
            row_addresses,
            (active_mask | positive_mask) & input_lanes,
            positive_mask,
            learning_rate,
            prefetch_addresses,
        )
        prefetch_index += len(prefetch_plan[3])
        tile_start += TARGETS_PER_TILE
    return loss
