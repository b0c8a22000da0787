"""Quote handling in delimited text."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinvec.io.tabular import delimited
from tests.support.interaction_logs import get_baskets_by_user, read_dataset


@pytest.mark.parametrize("batch_length", [1 << 24, 1])
def test_unbalanced_quotes_are_literal_characters(write_file, monkeypatch, batch_length):
    monkeypatch.setattr(delimited, "_BATCH_LENGTH", batch_length)
    item_by_field = {
        '12" pizza': '12" pizza',
        '"Weird Al" Yankovic': '"Weird Al" Yankovic',
        '"open': '"open',
        "plain": "plain",
        'shut"': 'shut"',
        '"a,""b""\nc"': 'a,"b"\nc',
    }
    lines = [f"{user},{field}\n" for user, field in enumerate(item_by_field)]
    dataset = read_dataset(write_file("".join(["user,item\n", *lines])))
    expected = {str(user): [[item]] for user, item in enumerate(item_by_field.values())}
    assert get_baskets_by_user(dataset) == expected


@given(st.lists(st.text('ab ,;"\n中', min_size=1).map("x{}x".format), min_size=1, max_size=8))
def test_correctly_quoted_fields_round_trip(tmp_path_factory, items):
    path = tmp_path_factory.mktemp("cells") / "log.csv"
    pl.DataFrame({"user": range(len(items)), "item": items}).write_csv(path)
    expected = {str(user): [[item]] for user, item in enumerate(items)}
    assert get_baskets_by_user(read_dataset(path)) == expected
