import numpy as np
import pytest

from kinvec.kernels.least_squares import (
    LeastSquaresProblem,
    create_solver_workspace,
    solve_least_squares,
)
from tests.support import recommender_oracles
from tests.support.kernel_inputs import create_gaussian_matrix, create_random_csr_pattern


@pytest.mark.parametrize("dim", [1, 17, 64])
def test_conjugate_gradients_converge_to_the_exact_solution(dim):
    rng = np.random.default_rng(dim)
    offsets, column_indices = create_random_csr_pattern(rng, 70, 150)
    confidences, targets = rng.random((2, len(column_indices)), np.float32) * 3
    l2_penalties = rng.random(70, np.float32) + 0.5
    problem = LeastSquaresProblem(offsets, column_indices, confidences, targets, l2_penalties)
    fixed_factor = create_gaussian_matrix(rng, 150, dim)
    factor = create_gaussian_matrix(rng, 70, dim)
    diagonal_terms = create_gaussian_matrix(rng, 2, dim)
    np.abs(diagonal_terms, out=diagonal_terms)
    expected_factor, expected_loss = recommender_oracles.solve_least_squares(
        problem, fixed_factor, diagonal_terms[0], factor
    )

    workspace = create_solver_workspace(problem, dim)
    chunk_counter, stop_flag = np.zeros(1, np.int64), np.zeros(1, np.bool_)
    loss = solve_least_squares(
        problem, fixed_factor, factor, diagonal_terms, 100, workspace, chunk_counter, stop_flag
    )

    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert np.allclose(factor, expected_factor, atol=1e-3)
