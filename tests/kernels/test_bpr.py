import numpy as np
import pytest

from kinvec.kernels.bpr import PAIRS_PER_GROUP, BprProblem, create_bpr_workspace, train_pairs
from kinvec.kernels.sampling import build_alias_table
from tests.support.kernel_inputs import (
    create_gaussian_matrix,
    create_partial_replica,
    create_random_csr_pattern,
)
from tests.support.recommender_oracles import compute_bpr_updates


@pytest.mark.parametrize(("dim", "local_row_count"), [(1, 0), (15, 0), (16, 20), (100, 50)])
def test_updates_match_the_reference_gradient(dim, local_row_count):
    rng, learning_rate, seed = np.random.default_rng(dim), 2e-4, 5
    offsets, item_rows = create_random_csr_pattern(rng, 30, 50)
    pair_groups = [
        (user, start)
        for user in range(30)
        for start in range(offsets[user], offsets[user + 1], PAIRS_PER_GROUP)
    ]
    noise_table = build_alias_table(rng.random(50))
    problem = BprProblem(offsets, item_rows, rng.permutation(pair_groups), noise_table, dim, 0.1)
    user_factors = create_gaussian_matrix(rng, 30, dim + 1)
    item_factors = create_gaussian_matrix(rng, 50, dim + 1)
    user_factors[:, dim] = 1
    initial_factors = user_factors.copy(), item_factors.copy()
    *expected_updates, loss_values = compute_bpr_updates(
        problem, PAIRS_PER_GROUP, seed, *initial_factors
    )

    replica = create_partial_replica(item_factors, local_row_count)
    workspace = create_bpr_workspace(50)
    chunk_counter, stop_flag = np.zeros(1, np.int64), np.zeros(1, np.bool_)
    loss, pair_count = train_pairs(
        problem, user_factors, replica, learning_rate, seed, workspace, chunk_counter, stop_flag
    )

    assert (loss, pair_count) == (pytest.approx(sum(loss_values), rel=0.01), len(loss_values))
    for factors, initial_value, expected in zip(
        (user_factors, item_factors), initial_factors, expected_updates, strict=True
    ):
        actual = (factors - initial_value) / learning_rate
        assert np.allclose(actual, expected, atol=0.02 * np.abs(expected).max())
