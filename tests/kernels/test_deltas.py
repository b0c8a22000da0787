import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinvec.kernels.deltas import (
    MatrixReplica,
    RowDeltas,
    accumulate_deltas,
    apply_deltas,
    compute_deltas,
    convert_to_bfloat16,
)


@given(st.integers(0, 2**32), st.integers(1, 40))
def test_delta_kernels_match_numpy(seed, dim):
    rng = np.random.default_rng(seed)
    base_matrix = rng.normal(size=(30, dim)).astype(np.float32)
    matrix = base_matrix + (
        rng.normal(size=base_matrix.shape) * (rng.random((30, 1)) < 0.6)
    ).astype(np.float32)
    scheduled_rows = rng.permutation(30)[:20].astype(np.int32)
    expected_deltas = (matrix - base_matrix)[scheduled_rows]

    delta_buffer = RowDeltas(np.zeros(20, np.int32), np.zeros((20, dim), np.uint16))
    delta_count = compute_deltas(MatrixReplica(matrix, base_matrix), scheduled_rows, delta_buffer)
    deltas = RowDeltas(delta_buffer.indices[:delta_count], delta_buffer.values[:delta_count])
    np.testing.assert_array_equal(deltas.indices, np.flatnonzero(expected_deltas.any(axis=1)))

    delta_sums = np.zeros((20, dim), np.float32)
    accumulate_deltas(deltas, delta_sums)
    np.testing.assert_allclose(delta_sums, expected_deltas, rtol=2**-8)

    bfloat16_sums = np.zeros(delta_sums.size, np.uint16)
    convert_to_bfloat16(delta_sums.ravel(), bfloat16_sums)
    np.testing.assert_array_equal(
        bfloat16_sums.reshape(delta_sums.shape)[deltas.indices], deltas.values
    )

    expected = MatrixReplica(matrix.copy(), base_matrix.copy())
    expected.matrix[scheduled_rows] = expected.base[scheduled_rows] = (
        base_matrix[scheduled_rows] + delta_sums
    )
    apply_deltas(MatrixReplica(matrix, base_matrix), scheduled_rows, deltas)
    np.testing.assert_array_equal([matrix, base_matrix], expected)
