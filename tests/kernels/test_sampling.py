import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinvec.kernels.sampling import build_alias_table, shuffle_segments
from tests.support import oracles, recommender_oracles


@given(st.lists(st.floats(1e-3, 1e6), min_size=1, max_size=50))
def test_alias_table_probabilities_are_proportional_to_the_weights(weights):
    weights = np.array(weights)
    probabilities = oracles.compute_alias_probabilities(build_alias_table(weights))
    np.testing.assert_allclose(probabilities, weights / weights.sum(), atol=1e-8)


@given(st.lists(st.integers(0, 9), max_size=9), st.integers(0, 2**62))
def test_segments_are_shuffled_in_place(segment_lengths, seed):
    offsets = np.cumsum([0, *segment_lengths])
    values = np.arange(sum(segment_lengths), dtype=np.int32)
    expected = recommender_oracles.shuffle_segments(values, offsets, seed)
    shuffle_segments(values, offsets, seed)
    assert values.tolist() == expected
