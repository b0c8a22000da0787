"""The ids "7" and "7.0" are equivalent."""

import polars as pl
import pytest

from kinvec.data.id_normalization import (
    get_equivalent_id,
    normalize_id,
    normalize_ids_if_all_floats,
)
from kinvec.io.tabular.value_parsing import normalize_id_column


@pytest.mark.parametrize("key", ["7", "-7", "007"])
def test_integer_and_float_formats_are_equivalent(key):
    float_key = f"{key}.0"
    assert normalize_id(float_key) == normalize_id(key) == key
    assert (get_equivalent_id(key), get_equivalent_id(float_key)) == (float_key, key)
    assert normalize_id_column(pl.Series([float_key, key])).to_list() == [key, key]


@pytest.mark.parametrize("key", ["", "a", "v7.0", "7.00", "7.5", "1.7.0", ".0"])
def test_other_ids_have_no_equivalent(key):
    assert (normalize_id(key), get_equivalent_id(key)) == (key, None)
    assert normalize_id_column(pl.Series([key])).to_list() == [key]


def test_list_is_normalized_only_if_every_id_has_the_float_format():
    assert normalize_ids_if_all_floats(["7.0", "8.0"]) == ["7", "8"]
    assert normalize_ids_if_all_floats(["7.0", "7"]) == ["7.0", "7"]
