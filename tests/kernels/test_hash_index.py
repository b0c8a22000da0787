import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinvec import Hasher
from kinvec.data.key_batches import pack_integer_keys, pack_text_keys
from kinvec.data.key_index import KeyIndex
from kinvec.kernels.hash_index import hash_keys
from tests.support.table_oracles import compute_stable_hash

KEY_LIST_STRATEGY = st.lists(st.text("ab\0中", max_size=19) | st.none(), max_size=150)


def find_expected_rows(stored_keys, query_keys):
    rows_by_key = {key: row for row, key in enumerate(stored_keys)}
    return [rows_by_key.get(key, -1) for key in query_keys]


@given(KEY_LIST_STRATEGY, KEY_LIST_STRATEGY)
def test_text_keys_get_rows_in_insertion_order(inserted_keys, other_keys):
    key_index = KeyIndex()
    unique_keys = list(dict.fromkeys(key for key in inserted_keys if key is not None))
    actual = key_index.find_rows(pack_text_keys(inserted_keys), add=True).tolist()
    assert actual == find_expected_rows(unique_keys, inserted_keys)

    key_index.retain_rows(np.arange(len(unique_keys)) % 3 > 0)
    retained_keys = [key for row, key in enumerate(unique_keys) if row % 3]
    query_keys = inserted_keys + other_keys
    actual = key_index.find_rows(pack_text_keys(query_keys)).tolist()
    assert actual == find_expected_rows(retained_keys, query_keys)


def test_keys_with_colliding_hashes_get_distinct_rows():
    """Among 400,000 keys, about 18 pairs collide in the 32 hash bits that a slot stores."""
    ids = np.random.default_rng(0).permutation(400_000) << 40
    for keys in pack_integer_keys(ids)[0], pack_text_keys(ids):
        key_index = KeyIndex()
        for should_insert in True, False:
            assert (key_index.find_rows(keys, should_insert) == np.arange(len(ids))).all()
    key_hashes = np.empty(len(ids), np.uint64)
    hash_keys(keys, 0, key_hashes)
    assert len(np.unique(key_hashes >> 32)) < len(ids)


@given(KEY_LIST_STRATEGY)
def test_hasher_matches_the_reference_hash(keys):
    expected = [0 if key is None else compute_stable_hash(key) % 1009 + 1 for key in keys]
    assert Hasher(1009).encode(keys).tolist() == expected
