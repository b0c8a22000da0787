"""Parsing of dates, Unix times and step numbers."""

from datetime import datetime, timedelta

import pytest

from kinvec import Features
from kinvec.errors import InputError
from tests.support.interaction_logs import (
    CLEAN_CSV,
    EXPECTED_BASKETS,
    START_TIME,
    create_rows,
    format_csv,
    get_baskets_by_user,
    read_dataset,
)


@pytest.mark.parametrize(
    "format_time",
    [
        lambda time: int(time.timestamp()),
        lambda time: int(time.timestamp()) * 1000,
        lambda time: time.timestamp(),
        lambda time: time.isoformat(),
        lambda time: f"{time + timedelta(hours=8):%Y-%m-%dT%H:%M}+08:00",
        lambda time: f"{time:%Y%m%d%H%M%S}",
        lambda time: f"{time.year}/{time.month}/{time.day} {time.hour}:{time:%M}",
        lambda time: f"{time.year}年{time.month}月{time.day}日 {time.hour}时{time.minute}分",
        lambda time: f"{time.month}/{time.day}/{time.year} {time:%I:%M %p}",
        lambda time: f"{time:%d.%m.%Y %H:%M}",
        lambda time: f"{time:%d %b %Y %H:%M}",
        lambda time: f"{time:%B %d, %Y %H:%M}",
    ],
)
def test_events_are_sorted_chronologically_in_every_time_format(write_file, format_time):
    dataset = read_dataset(write_file(format_csv(create_rows(format_time), ";")))
    assert get_baskets_by_user(dataset) == EXPECTED_BASKETS
    assert dataset.interactions.times.min() == START_TIME.timestamp()


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y%m%d%H",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%SZ",
        "%a %b %d %H:%M:%S +0000 %Y",
        "[%d/%b/%Y:%H:%M:%S +0000]",
        "%Y-%m-%d %H:%M PST",
        "%Y-%m-%d,%H:%M",
    ],
)
def test_compact_and_server_log_formats_are_parsed(write_file, time_format):
    times = datetime(2024, 3, 5, 9), datetime(2024, 3, 6, 8)
    header = "user,item," + ("date,time" if "," in time_format else "time")
    lines = [f"1,{item},{time:{time_format}}" for item, time in enumerate(times)]
    dataset = read_dataset(write_file("\n".join([header, *lines])))
    assert dataset.interactions.times.tolist() == [1_709_629_200, 1_709_712_000]


@pytest.mark.parametrize("separator", [",", ".", " ", "\xa0", "'"])
def test_unix_times_may_have_thousands_separators(write_file, separator):
    rows = create_rows(lambda time: f"{time.timestamp():,.0f}".replace(",", separator))
    actual = read_dataset(write_file(format_csv(rows, ";"))).interactions.times
    expected = read_dataset(write_file(CLEAN_CSV)).interactions.times
    assert actual.tolist() == expected.tolist()


def test_ambiguous_dates_require_a_date_order(write_file):
    path = write_file("user,item,date\n1,a,01/02/2024\n1,b,02/01/2024\n")
    with pytest.raises(InputError, match="`date_order='mdy'` or `date_order='dmy'`"):
        read_dataset(path)
    assert get_baskets_by_user(read_dataset(path, date_order="dmy")) == {"1": [["b"], ["a"]]}
    assert get_baskets_by_user(read_dataset(path, date_order="mdy")) == {"1": [["a"], ["b"]]}
    with pytest.raises(InputError, match=r"is ambiguous.* `categorical='date'`"):
        Features.fit(path)


def test_serial_dates_are_distinguished_from_step_numbers():
    def read_log(time_column, times, **options):
        columns = {"user": [1, 1], "item": ["a", "b"], time_column: times}
        return read_dataset(columns, **options).interactions

    assert read_log("time", ["45356.379861111", "45357"]).times[0] == START_TIME.timestamp()
    assert read_log("date", [45356, 45357]).has_timestamps
    assert not read_log("step", [45356, 45357]).has_timestamps
    assert list(read_log("day", [45356, 45357], where="day>2024-03-05").items) == ["b"]
    with pytest.raises(InputError, match="column of numbers"):
        read_log("day", [1, 2], where="day>2024-03-05")


@pytest.mark.parametrize("date", ["3/25/24", "25-Mar-24", "Mar 25, 2024", "Monday, March 25, 2024"])
def test_date_is_detected_in_features_conditions_and_headerless_logs(write_file, date):
    assert Features.fit({"d": [date]}).transform({"d": [date]}).tolist() == [[1_711_324_800]]
    path = write_file(f"1\ta\t{date}\n")
    assert read_dataset(path, where=f"3={date}").interactions.times.tolist() == [1_711_324_800]


def test_version_numbers_are_not_dates():
    columns = {"user": [1, 1], "item": ["a", "b"], "app": ["1.2.3", "1.2.4"]}
    assert list(read_dataset(columns, where="app=1.2.3").interactions.items) == ["a"]
    assert Features.fit(columns)["app"].encoding == "one-hot"


@pytest.mark.parametrize(
    ("cell", "expected_message"),
    [("soon", "line 9, timestamp: 'soon' is not a date"), ("2024-02-30", "line 9")],
)
def test_invalid_date_error_has_the_line_number(write_file, cell, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_dataset(write_file(f"{CLEAN_CSV}4,p1,{cell}\n"))
