"""Damping the ranks' summed deltas along principal axes, with Nesterov momentum."""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.compiler import jit_kernel
from kinvec.kernels.memory import CACHE_LINE_BYTES, get_address
from kinvec.kernels.simd import advance_offset, fma, load_vector, splat_scalar, store_vector
from kinvec.kernels.vector_math import approximate_exp, compute_dot, prefetch_row
from kinvec.typing import FloatArray, Int32Array, Int64Array

PRINCIPAL_AXIS_COUNT = 8  # each axis has a damping factor; all other directions share one
DAMPING_FACTOR_COUNT = CACHE_LINE_BYTES // 4  # the number of factors, padded to a cache line
_PREFETCH_DISTANCE = 4  # in rows


class CurvatureEstimate(NamedTuple):
    """The estimated curvature of the loss with respect to the rows of one parameter matrix."""

    principal_axes: FloatArray  # `PRINCIPAL_AXIS_COUNT` padded rows
    # The curvature of each axis, then of all other directions; padded to `DAMPING_FACTOR_COUNT`.
    curvatures: FloatArray
    damping_factors: FloatArray  # scratch space with the shape of `curvatures`


class SummedDeltas(NamedTuple):
    """Row deltas summed over ranks. Each array has one entry per merged row."""

    deltas: FloatArray  # padded rows, damped in place
    rank_counts: Int64Array  # the number of ranks that changed the row
    step_sizes: FloatArray  # learning rate times the row's weight in the loss, summed over ranks
    velocity_indices: Int32Array


@jit_kernel
def damp_deltas(
    estimate: CurvatureEstimate,
    delta_sums: SummedDeltas,
    velocities: FloatArray,
    max_momentum: float,
) -> None:
    """Damp `delta_sums.deltas` in place, add momentum, and update `velocities`.

    With n ranks and `x = curvature * step_size`, the damping factor of a direction is the mean of
    `exp(-x * j / n)` over `j < n`. The momentum is `max_momentum * (1 - residual_factor)`, where
    `residual_factor` is the damping factor of the directions outside the principal axes.
    """
    deltas, damping_factors, row_bytes = (
        delta_sums.deltas,
        estimate.damping_factors,
        delta_sums.deltas.strides[0],
    )
    for k, velocity_index in enumerate(delta_sums.velocity_indices):
        prefetch_row(
            get_address(
                velocities,
                delta_sums.velocity_indices[min(k + _PREFETCH_DISTANCE, len(deltas) - 1)],
            ),
            row_bytes,
        )
        rank_count, offset = np.float32(max(delta_sums.rank_counts[k], 1)), 0
        while offset < CACHE_LINE_BYTES:
            decay_factor = approximate_exp(
                load_vector(get_address(estimate.curvatures, 0), offset)
                * (-delta_sums.step_sizes[k] / rank_count)
            )
            geometric_sum = splat_scalar(1.0)
            for _ in range(1, delta_sums.rank_counts[k]):
                geometric_sum = fma(geometric_sum, decay_factor, 1.0)
            store_vector(get_address(damping_factors, 0), offset, geometric_sum / rank_count)
            offset = advance_offset(offset)
        delta_address = get_address(deltas, k)
        velocity_address = get_address(velocities, velocity_index)
        residual_factor = damping_factors[PRINCIPAL_AXIS_COUNT]
        for axis in range(PRINCIPAL_AXIS_COUNT):
            damping_factors[axis] = (damping_factors[axis] - residual_factor) * compute_dot(
                delta_address, get_address(estimate.principal_axes, axis), row_bytes
            )
        momentum, offset = np.float32(max_momentum * (1 - residual_factor)), 0
        while offset < row_bytes:
            damped_delta = load_vector(delta_address, offset) * residual_factor
            for axis in range(PRINCIPAL_AXIS_COUNT):
                damped_delta = fma(
                    load_vector(get_address(estimate.principal_axes, axis), offset),
                    damping_factors[axis],
                    damped_delta,
                )
            new_velocity = fma(load_vector(velocity_address, offset), momentum, damped_delta)
            store_vector(velocity_address, offset, new_velocity)
            store_vector(delta_address, offset, fma(new_velocity, momentum, damped_delta))
            offset = advance_offset(offset)
