"""Tests of `Dictionary` and `Hasher`."""

import pickle

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec import Dictionary, Hasher
from kinvec.errors import InputError


def iter_column_containers(values):
    """Yield `values` in each supported container type whose library is installed."""
    yield from (values, tuple(values), np.array(values, object), pl.Series(values))
    if isinstance(values[0], str):
        yield pl.Series(values, dtype=pl.Categorical)
    else:
        yield np.array(values, float)
    try:
        import pandas as pd
        import pyarrow as pa
    except ImportError:
        return
    yield from (pd.Series(values), pd.Series(values, dtype="category"), pd.array(values))
    yield from (pa.array(values), pa.chunked_array([values[:2], values[2:]]))
    yield from (pa.array(values).dictionary_encode(), pd.Series(values).convert_dtypes())


@pytest.mark.parametrize("repeat_count", [1, 1000])
@pytest.mark.parametrize("values", [["b", "中", None, "中", ""], [-5, 7, None, 7, 2**40]])
def test_all_column_containers_encode_identically(values, repeat_count):
    for column in iter_column_containers(values * repeat_count):
        dictionary = Dictionary.fit(column)
        assert list(dictionary) == [str(values[i]) for i in (1, 0, 4)], type(column)
        assert dictionary.counts.tolist() == [2 * repeat_count, repeat_count, repeat_count]
        assert dictionary.encode(column).tolist() == [2, 1, 0, 1, 3] * repeat_count
        assert (
            Dictionary.fit_encode(column, max_size=2)[1].tolist() == [2, 1, 0, 1, 0] * repeat_count
        )
        assert dictionary.encode([*values, "other"]).tolist() == [2, 1, 0, 1, 3, 0]


def test_numerically_similar_ids_remain_distinct_keys():
    values = ["007", "7", 2**53, 2**53 + 1, 0.5, True] * 500
    assert len(Dictionary.fit(values)) == 6
    assert Dictionary.fit(np.array([2**64 - 1] * 3000, np.uint64)).get_key(0) == str(2**64 - 1)


def test_grow_applies_limits_and_preserves_existing_indices():
    original_dictionary = Dictionary.fit(list("aaabbcd"), min_count=2)
    extended_dictionary = original_dictionary.grow(list("ccccbeef"), min_count=2, max_size=3)
    assert (list(original_dictionary), list(extended_dictionary)) == (["a", "b"], ["a", "b", "c"])
    assert extended_dictionary.counts.tolist() == [3, 3, 4]
    assert (
        list(extended_dictionary.grow(["z"], max_size=2))
        == list(extended_dictionary.grow(["z"], 5))
        == list(extended_dictionary)
    )
    assert list(Dictionary.fit(list("abbccc"), max_size=2)) == ["c", "b"]
    assert extended_dictionary.decode(np.array([3, 0, 1])) == ["c", None, "a"]
    assert pickle.loads(pickle.dumps(extended_dictionary)).encode(["c"]).tolist() == [3]


def test_one_hot_encodes_unknown_values_as_zero_rows():
    gender_dictionary = Dictionary.fit(["f", "m", "f"])
    assert gender_dictionary.one_hot(["m", None, "x", "f"]).toarray().tolist() == [
        [0, 1],
        [0, 0],
        [0, 0],
        [1, 0],
    ]
    assert Hasher(5).one_hot(["a", None]).sum(axis=1).tolist() == [1, 0]


def test_multi_hot_accepts_delimited_strings_and_lists():
    genre_dictionary = Dictionary.fit(["Comedy|Drama", "Drama | Drama", None], separator="|")
    assert (list(genre_dictionary), genre_dictionary.counts.tolist()) == (
        ["Drama", "Comedy"],
        [2, 1],
    )
    string_cells, list_cells = (
        ["Comedy|Drama", "", None, "Noir|Comedy"],
        [["Comedy", "Drama"], [], None, ["Comedy"]],
    )
    for cell_values in (string_cells, list_cells, pl.Series(string_cells), pl.Series(list_cells)):
        assert genre_dictionary.multi_hot(cell_values).toarray().tolist() == [
            [1, 1],
            [0, 0],
            [0, 0],
            [0, 1],
        ]
    assert genre_dictionary.multi_hot([None]).shape == (1, 2)


def test_deserialized_dictionary_encodes_values(toy_model, tmp_path):
    toy_model.save(tmp_path / "m")
    assert kinvec.load(tmp_path / "m").dictionary.encode(["man", "x"]).tolist() == [3, 0]


@pytest.mark.parametrize("values", ["abc", 7, np.zeros((2, 2)), [["a"]], pl.DataFrame({"a": [1]})])
def test_fit_rejects_non_column_input(values):
    with pytest.raises(InputError):
        Dictionary.fit(values)


def test_grow_preserves_the_separator():
    tag_dictionary = Dictionary.fit(["a,b"], separator=",").grow(["b,c"])
    assert tag_dictionary.multi_hot(["a,c"]).toarray().tolist() == [[1, 0, 1]]


def test_datetime_keys_are_independent_of_the_unit():
    timestamps = np.array(["2024-03-05T09:07"], "M8[ns]")
    assert Dictionary.fit(timestamps).encode(timestamps.astype("M8[s]").tolist()).tolist() == [1]
