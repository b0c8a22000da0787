import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinvec.kernels.interning import Interner
from kinvec.text.token_stream import encode_token_lists
from tests.support import oracles

TOKEN_STRATEGY = st.text("a\0 é猫", min_size=1, max_size=20) | st.sampled_from(["a" * 8, "a" * 16])


def assert_matches_oracle(interner, token_ids, sequences):
    vocabulary = interner.get_tokens(np.arange(len(interner.counts)))
    actual = vocabulary, interner.counts.tolist(), token_ids.tolist()
    assert actual == oracles.intern_tokens(sequences)


@given(st.lists(st.lists(TOKEN_STRATEGY, max_size=8), max_size=8))
def test_token_ids_are_assigned_in_order_of_first_occurrence(sequences):
    interner = Interner()
    token_ids, sequence_ends = interner.intern_tokens(encode_token_lists(sequences))
    assert_matches_oracle(interner, token_ids, sequences)
    assert sequence_ends.tolist() == list(itertools.accumulate(map(len, sequences)))


def test_hash_table_grows_across_chunks():
    rng = np.random.default_rng(4)
    chunks = [[str(n) * (n % 5 + 1) for n in rng.integers(9000, size=7000)] for _ in range(3)]
    interner = Interner()
    token_ids = [interner.intern_tokens(encode_token_lists([chunk]))[0] for chunk in chunks]
    assert_matches_oracle(interner, np.concatenate(token_ids), chunks)
