"""Row filtering with `where`."""

from datetime import datetime

import polars as pl
import pytest

from kinvec.errors import InputError
from tests.support.interaction_logs import (
    CLEAN_CSV,
    read_dataset,
)


@pytest.mark.parametrize(
    ("where", "expected_items"),
    [
        ("land=Fr", "ab"),
        (["land!=DE", "price > 1"], "a"),
        ("price>=2", "ac"),
        ("day>2024-01-15", "b"),
    ],
)
def test_conditions_select_rows(write_file, where, expected_items):
    path = write_file(
        "user,item,land,price,day\n1,a,FR,2,2024-01-02\n1,b,fr,0,2024-02-03\n1,c,DE,10,\n"
    )
    dataset = read_dataset(path, where=where, time="none")
    assert sorted(dataset.interactions.items) == list(expected_items)


@pytest.mark.parametrize(
    ("where", "expected_items"),
    [
        ("date>=20240201", "c"),
        ("date<=2024-01-31", "ab"),
        ("date=2024-01-31", "b"),
        ("date<2024-01-31 09:00", "a"),
        ("price!=0", "bc"),
        ('land!="UK"', "c"),
    ],
)
def test_condition_selects_the_same_rows_of_a_frame_and_its_csv(write_file, where, expected_items):
    dates = [datetime(2024, 1, 2), datetime(2024, 1, 31, 15), datetime(2024, 2, 1)]
    frame = pl.DataFrame({"item": list("abc"), "date": dates, "price": ["0.00", "1.50", "2"]})
    frame = frame.with_columns(user=1, land=pl.Series(["UK", "uk", "FR"]))
    for source in (frame, write_file(frame.write_csv(datetime_format="%d/%m/%Y %H:%M"))):
        dataset = read_dataset(source, where=where, date_order="dmy")
        assert sorted(dataset.interactions.items) == list(expected_items)


def test_condition_without_an_operator_is_rejected(write_file):
    with pytest.raises(InputError, match=r"`where` must be a comparison .* got 'user_id'"):
        read_dataset(write_file(CLEAN_CSV), where="user_id")


def test_dropping_every_row_is_an_error(write_file):
    with pytest.raises(InputError, match="All 1 rows were dropped"):
        read_dataset(write_file("user,item,qty\n1,a,-1\n"))
