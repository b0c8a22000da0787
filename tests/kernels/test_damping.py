import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinvec.kernels.damping import (
    DAMPING_FACTOR_COUNT,
    PRINCIPAL_AXIS_COUNT,
    CurvatureEstimate,
    SummedDeltas,
    damp_deltas,
)


@given(st.integers(0, 2**32), st.sampled_from([16, 48]), st.integers(0, 12))
def test_damping_matches_the_closed_form(seed, dim, row_count):
    rng = np.random.default_rng(seed)
    principal_axes = np.linalg.qr(rng.normal(size=(dim, PRINCIPAL_AXIS_COUNT)))[0].T.astype(
        "f4", order="C"
    )
    curvatures = 10 ** rng.uniform(-2, 2, DAMPING_FACTOR_COUNT).astype("f4")
    step_sizes = 10 ** rng.uniform(-2, 2, row_count).astype("f4")
    deltas = rng.standard_normal((row_count, dim), "f4")
    velocities = rng.standard_normal((20, dim), "f4")
    rank_counts = rng.integers(9, size=row_count)
    velocity_indices = rng.permutation(20)[:row_count].astype(np.int32)
    n = rank_counts.clip(1)[:, None]
    x = np.outer(step_sizes, curvatures[: PRINCIPAL_AXIS_COUNT + 1]).astype(float)
    damping_factors = np.expm1(-x) / (n * np.expm1(-x / n))
    axis_factors, residual_factors = np.hsplit(damping_factors, [PRINCIPAL_AXIS_COUNT])
    axis_corrections = (
        deltas @ principal_axes.T * (axis_factors - residual_factors)
    ) @ principal_axes
    damped_deltas = deltas * residual_factors + axis_corrections
    momentum = 0.8 * (1 - residual_factors)
    expected_velocities = velocities.copy()
    expected_velocities[velocity_indices] = velocities[velocity_indices] * momentum + damped_deltas
    expected_deltas = damped_deltas + expected_velocities[velocity_indices] * momentum

    curvature_estimate = CurvatureEstimate(principal_axes, curvatures, np.empty_like(curvatures))
    summed_deltas = SummedDeltas(deltas, rank_counts, step_sizes, velocity_indices)
    damp_deltas(curvature_estimate, summed_deltas, velocities, 0.8)

    np.testing.assert_allclose(velocities, expected_velocities, atol=2e-4)
    np.testing.assert_allclose(deltas, expected_deltas, atol=2e-4)
