"""Bayesian personalized ranking: SGD on pairs of a positive item and a sampled negative item."""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import (
    Replica,
    create_aligned_matrix,
    fill_row_addresses,
    merge_replica,
)
from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.memory import gather_int64, get_address, increment_counter, prefetch_for_write
from kinvec.kernels.sampling import draw_from_alias_table, generate_bits
from kinvec.kernels.simd import (
    WIDE_LANE_COUNT,
    accumulate_products,
    advance_offset,
    fma,
    load_vector,
    load_vectors,
    select_by_mask,
    splat_scalars,
    store_vector,
    sum_each_vector,
    sum_lanes,
)
from kinvec.kernels.value_types import Address, AddressArray, FloatVector, Seed
from kinvec.kernels.vector_math import compute_sigmoid_and_softplus
from kinvec.typing import BoolArray, FloatArray, Int32Array, Int64Array, UInt32Array

PAIRS_PER_GROUP = 4  # pairs of one user that are trained together
GROUPS_PER_CHUNK = 512  # the unit of work of a thread
_PREFETCH_DISTANCE = 3  # in groups
_PAIR_INDICES = (0, 1, 2, 3)


class BprProblem(NamedTuple):
    """A CSR user-item matrix that is divided into groups of pairs, and BPR's hyperparameters."""

    offsets: Int64Array
    item_rows: Int32Array
    pair_groups: Int64Array  # (group, 2): the user, and the group's start in `item_rows`
    noise_table: UInt32Array  # the alias table of the negative sampling distribution
    bias_column: int  # the column that is 1 in user factors and the bias in item factors
    l2_penalty: float


class BprWorkspace(NamedTuple):
    """One thread's scratch memory for `train_pairs`."""

    rows: Int32Array  # a chunk's positives in the first half, and its negatives in the second
    addresses: AddressArray  # the addresses of `rows`
    active_masks: Int64Array  # for each group, a bitmask of its valid pairs
    last_users: Int32Array  # for each item, the latest processed user that has it as a positive
    step_sizes: FloatArray


def create_bpr_workspace(item_count: int) -> BprWorkspace:
    """Return a workspace for a matrix with `item_count` columns."""
    capacity = 2 * PAIRS_PER_GROUP * (GROUPS_PER_CHUNK + _PREFETCH_DISTANCE)
    return BprWorkspace(
        rows=np.zeros(capacity, np.int32),
        addresses=np.zeros(capacity, np.intp),
        active_masks=np.zeros(GROUPS_PER_CHUNK, np.int64),
        last_users=np.full(item_count, -1, np.int32),
        step_sizes=create_aligned_matrix(1, WIDE_LANE_COUNT)[0],
    )


@jit_inline
def _sample_pairs(
    problem: BprProblem, pair_groups: Int64Array, workspace: BprWorkspace, seed: Seed
) -> int:
    """Sample the pairs of `pair_groups`, and return the valid pair count.

    A pair is invalid if it is padding, or if its negative is one of the user's positives.
    """
    negative_rows = workspace.rows[len(workspace.rows) // 2 :]
    draw_from_alias_table(
        problem.noise_table, seed, PAIRS_PER_GROUP * len(pair_groups), negative_rows
    )
    pair_count, previous_user = 0, -1
    for i in range(len(pair_groups)):
        user_row, start = pair_groups[i, 0], pair_groups[i, 1]
        end = problem.offsets[user_row + 1]
        if user_row != previous_user:
            previous_user = user_row
            for nonzero_index in range(problem.offsets[user_row], end):
                workspace.last_users[np.uint32(problem.item_rows[np.uint64(nonzero_index)])] = (
                    user_row
                )
        active_mask = 0
        for k in range(PAIRS_PER_GROUP):
            workspace.rows[np.uint64(PAIRS_PER_GROUP * i + k)] = problem.item_rows[
                np.uint64(min(start + k, end - 1))
            ]
            is_unobserved = (
                workspace.last_users[np.uint32(negative_rows[np.uint64(PAIRS_PER_GROUP * i + k)])]
                != user_row
            )
            active_mask |= (is_unobserved & (start + k < end)) << k
            pair_count += is_unobserved & (start + k < end)
        workspace.active_masks[i] = active_mask
    return pair_count


@jit_inline
def _update_pair(
    positive_item_address: Address,
    negative_item_address: Address,
    offset: int,
    step_size: FloatVector,
    decay_factor: FloatVector,
    user_vector: FloatVector,
    new_user_vector: FloatVector,
) -> FloatVector:
    """Apply SGD to both item vectors at `offset`, and return the updated user vector."""
    old_positive_vector = load_vector(positive_item_address, offset)
    store_vector(
        positive_item_address,
        offset,
        fma(step_size, user_vector, old_positive_vector * decay_factor),
    )
    old_negative_vector = load_vector(negative_item_address, offset)
    store_vector(
        negative_item_address, offset, old_negative_vector * decay_factor - step_size * user_vector
    )
    return fma(step_size, old_positive_vector - old_negative_vector, new_user_vector)


@jit_kernel
def train_pairs(
    problem: BprProblem,
    user_factors: FloatArray,
    item_factors: Replica,
    learning_rate: float,
    seed: int,
    workspace: BprWorkspace,
    chunk_counter: Int64Array,
    stop_flag: BoolArray,
) -> tuple[float, int]:
    """Train chunks claimed from the shared `chunk_counter`; return the loss sum and pair count."""
    total_loss, pair_count, step_index = 0.0, 0, 0
    row_bytes = user_factors.strides[0]
    negative_start = len(workspace.rows) // 2
    weight_decay = np.float32(learning_rate * problem.l2_penalty)
    while True:
        first_group = increment_counter(get_address(chunk_counter, 0)) * GROUPS_PER_CHUNK
        is_finished = first_group >= len(problem.pair_groups) or stop_flag[0]
        merge_replica(item_factors, step_index, is_finished or step_index == 0)
        if is_finished:
            return total_loss, pair_count
        pair_groups = problem.pair_groups[first_group : first_group + GROUPS_PER_CHUNK]
        pair_count += _sample_pairs(
            problem, pair_groups, workspace, generate_bits(seed, first_group)
        )
        fill_row_addresses(item_factors, workspace.rows, len(workspace.rows), workspace.addresses)
        chunk_losses = select_by_mask(0, 0.0, 0.0)
        for i in range(len(pair_groups)):
            user_address, active_mask = (
                get_address(user_factors, pair_groups[i, 0]),
                workspace.active_masks[i],
            )
            positive_addresses = gather_int64(
                get_address(workspace.addresses, PAIRS_PER_GROUP * i), _PAIR_INDICES
            )
            negative_addresses = gather_int64(
                get_address(workspace.addresses, negative_start + PAIRS_PER_GROUP * i),
                _PAIR_INDICES,
            )
            prefetch_addresses = gather_int64(
                get_address(workspace.addresses, PAIRS_PER_GROUP * (i + _PREFETCH_DISTANCE)),
                _PAIR_INDICES,
            )
            prefetch_addresses = prefetch_addresses + (
                get_address(
                    user_factors, pair_groups[min(i + _PREFETCH_DISTANCE, len(pair_groups) - 1), 0]
                ),
            )
            dot_products, offset = splat_scalars((0.0, 0.0, 0.0, 0.0)), 0
            while offset < row_bytes:
                prefetch_for_write(prefetch_addresses, offset)
                positive_vectors, negative_vectors = (
                    load_vectors(positive_addresses, offset),
                    load_vectors(negative_addresses, offset),
                )
                item_differences = (
                    negative_vectors[0] - positive_vectors[0],
                    negative_vectors[1] - positive_vectors[1],
                    negative_vectors[2] - positive_vectors[2],
                    negative_vectors[3] - positive_vectors[3],
                )
                dot_products = accumulate_products(
                    load_vector(user_address, offset), item_differences, dot_products
                )
                offset = advance_offset(offset)
            pair_errors, pair_losses = compute_sigmoid_and_softplus(sum_each_vector(dot_products))
            chunk_losses = chunk_losses + select_by_mask(active_mask, pair_losses, 0.0)
            store_vector(
                get_address(workspace.step_sizes, 0),
                0,
                select_by_mask(active_mask, pair_errors * learning_rate, 0.0),
            )
            step_sizes = splat_scalars(
                (
                    workspace.step_sizes[0],
                    workspace.step_sizes[1],
                    workspace.step_sizes[2],
                    workspace.step_sizes[3],
                )
            )
            is_active = (
                active_mask & 1,
                active_mask >> 1 & 1,
                active_mask >> 2 & 1,
                active_mask >> 3,
            )
            decay_factors = splat_scalars(
                (
                    1 - weight_decay * is_active[0],
                    1 - weight_decay * is_active[1],
                    1 - weight_decay * is_active[2],
                    1 - weight_decay * is_active[3],
                )
            )
            user_decay = decay_factors[0] * decay_factors[1] * decay_factors[2] * decay_factors[3]
            prefetch_negatives = gather_int64(
                get_address(
                    workspace.addresses, negative_start + PAIRS_PER_GROUP * (i + _PREFETCH_DISTANCE)
                ),
                _PAIR_INDICES,
            )
            offset = 0
            while offset < row_bytes:
                prefetch_for_write(prefetch_negatives, offset)
                user_vector = load_vector(user_address, offset)
                new_user_vector = _update_pair(
                    positive_addresses[0],
                    negative_addresses[0],
                    offset,
                    step_sizes[0],
                    decay_factors[0],
                    user_vector,
                    user_vector * user_decay,
                )
                new_user_vector = _update_pair(
                    positive_addresses[1],
                    negative_addresses[1],
                    offset,
                    step_sizes[1],
                    decay_factors[1],
                    user_vector,
                    new_user_vector,
                )
                new_user_vector = _update_pair(
                    positive_addresses[2],
                    negative_addresses[2],
                    offset,
                    step_sizes[2],
                    decay_factors[2],
                    user_vector,
                    new_user_vector,
                )
                store_vector(
                    user_address,
                    offset,
                    _update_pair(
                        positive_addresses[3],
                        negative_addresses[3],
                        offset,
                        step_sizes[3],
                        decay_factors[3],
                        user_vector,
                        new_user_vector,
                    ),
                )
                offset = advance_offset(offset)
            user_factors[pair_groups[i, 0], problem.bias_column] = 1
        total_loss += sum_lanes(chunk_losses)
        step_index += 1
