"""Outlier timestamps, placeholder users, crawlers and rounded ids."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.io.readers.graph import read_graph
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import read_interactions
from kinvec.model_selection.score_adjustment import compute_repeat_propensities
from tests.support.interaction_logs import get_baskets_by_user, read_dataset

CSV_HEADER = "user,item,date\n"
# Users 1 to 40 each have three distinct items, over nine days. Item p0 is the most popular.
CSV_ROWS = "".join(
    f"{user},{item},2021-03-0{user % 7 + step + 1}\n"
    for user in range(1, 41)
    for step, item in enumerate(["p0", f"p{user % 4 + 1}", f"p{user % 3 + 5}"])
)


def create_repeat_rows(user, row_count):
    """Return rows in which `user` views item p1 once a minute."""
    return "".join(f"{user},p1,2021-03-09 {i // 60}:{i % 60:02}\n" for i in range(row_count))


@pytest.mark.parametrize("date", ["9999-12-31", "2042-01-01", "2021-09-01"])
def test_outlier_timestamp_does_not_change_the_reference_time(run_cli, write_file, tmp_path, date):
    path = write_file(f"{CSV_HEADER}{CSV_ROWS}1,odd,{date}\n")
    result = run_cli("train", "log", path, "--method", "itemcf", "-o", tmp_path / "m")
    assert "outlying timestamp, not counted as recent: 1." in result.stderr
    model = kinvec.load(tmp_path / "m")
    assert model.info["data"]["last_time"] == 1_615_248_000  # 2021-03-09
    active_keys = model.recommend("new user", active="30d").keys
    assert active_keys[0] == "p0"
    assert sorted(active_keys) == [f"p{i}" for i in range(8)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CSV_ROWS + "".join(f"{user},odd,9999-12-31\n" for user in range(1, 41)), 40),
        (CSV_ROWS + "1,odd,2042-01-01\n2,odd,9999-12-31\n3,odd,1970-01-01\n", 2),
        (CSV_ROWS + "".join(f"7,odd,2023-01-{day}\n" for day in range(10, 30)), 20),
        ("1,a,2021-03-01\n1,b,2021-03-02\n2,a,9999-12-31\n", 1),
        ("1,a,44256\n1,b,44257\n2,b,44258\n2,a,2958465\n", 1),
        (CSV_ROWS + CSV_ROWS.replace("2021", "2024"), 0),
        (CSV_ROWS.replace("2021", "2564"), 0),
        (CSV_ROWS + "1,odd,2021-03-30\n", 0),
        ("".join(f"1,a,{year}-01-01\n" for year in range(1990, 2020)), 0),
    ],
    ids=[
        "frequent sentinel",
        "several dates",
        "one user's clock",
        "tiny log",
        "spreadsheet serial",
        "two periods",
        "Buddhist calendar",
        "short gap",
        "yearly",
    ],
)
def test_outlier_timestamps_are_counted(write_file, content, expected):
    dataset = read_dataset(write_file(CSV_HEADER + content))
    assert dataset.interactions.has_timestamps
    assert dataset.read_stats["outlier_timestamps"] == expected


def test_outlier_step_does_not_change_the_reference_time():
    events = {"user": [1] * 31, "item": ["a"] * 30 + ["odd"], "time": [*range(30), 999_999]}
    assert read_dataset(events).interactions.compute_idle_times().tolist() == [0, np.inf]


@pytest.mark.parametrize(("date", "expected"), [("2042-01-01", 1), ("2022-01-01", 0)])
def test_update_detects_a_file_of_outlier_timestamps(write_file, date, expected):
    initial_dataset = read_dataset(write_file(CSV_HEADER + CSV_ROWS))
    dataset = read_interactions(
        [write_file(f"{CSV_HEADER}1,p7,{date}\n")],
        InteractionReadOptions(),
        previous_stats=initial_dataset.read_stats,
    )
    assert dataset.read_stats["outlier_timestamps"] == expected
    assert (dataset.read_stats["last_time"] == initial_dataset.read_stats["last_time"]) == bool(
        expected
    )


@pytest.mark.parametrize("user", ["guest", "0", "0.0", "-1", "Anonymous", "undefined", "游客"])
def test_placeholder_user_is_anonymous(write_file, user):
    dataset = read_dataset(write_file(CSV_HEADER + CSV_ROWS + create_repeat_rows(user, 1200)))
    assert dataset.read_stats["rows_dropped"] == {"placeholder user": 1200}
    assert dataset.read_stats["inferred"]["placeholder_users"] == [user]
    assert get_baskets_by_user(dataset) == get_baskets_by_user(
        read_dataset(write_file(CSV_HEADER + CSV_ROWS))
    )


def test_placeholder_orders_are_separate_histories(run_cli, write_file, tmp_path):
    path = write_file("order,user,item\n1,guest,a\n1,guest,b\n2,guest,a\n3,ann,b\n")
    assert get_baskets_by_user(read_dataset(path)) == {"ann": [["b"]], 1: [["a", "b"]], 2: [["a"]]}
    assert "anonymous: 'guest'." in run_cli("train", "log", path, "-o", tmp_path / "m").stderr


@pytest.mark.parametrize("user", ["0", "99", "guest_17", "unknown"])
def test_user_with_typical_event_count_is_not_a_placeholder(write_file, user):
    assert (
        user
        in read_dataset(
            write_file(CSV_HEADER + CSV_ROWS + create_repeat_rows(user, 10))
        ).interactions.users
    )


def test_update_uses_the_stored_placeholder_users(write_file):
    def get_update_drop_counts(initial_count, daily_count):
        initial_dataset = read_dataset(
            write_file(CSV_HEADER + CSV_ROWS + create_repeat_rows("0", initial_count))
        )
        daily_path = write_file(
            CSV_HEADER + "1,p7,2021-03-10\n" + create_repeat_rows("0.0", daily_count)
        )
        return read_interactions(
            [daily_path], InteractionReadOptions(), previous_stats=initial_dataset.read_stats
        ).read_stats["rows_dropped"]

    assert get_update_drop_counts(500, 1) == {"placeholder user": 1}
    assert get_update_drop_counts(3, 500) == {}


@pytest.mark.parametrize("row_count", [12, 1200])
def test_single_user_does_not_enable_repeats(write_file, row_count):
    model = kinvec.train_log(
        write_file(CSV_HEADER + CSV_ROWS + create_repeat_rows("bot", row_count)), method="ease"
    )
    assert (model.info["repeat_share"], model.info["rule"]["repeats"]) == (0, False)


def test_crawler_is_excluded_from_global_statistics(write_file):
    crawler_rows = "".join(f"bot,c{i},2021-03-09 {i // 60}:{i % 60:02}\n" for i in range(1200))
    repeating_rows = CSV_ROWS + CSV_ROWS.replace("-0", "-1").replace("-13-", "-03-")
    assert read_dataset(
        write_file(CSV_HEADER + repeating_rows + crawler_rows)
    ).interactions.repeat_rate == pytest.approx(0.6)

    basket_rows = "".join(f"{user},p{i},2021-03-01\n" for user in range(1, 41) for i in range(3))
    assert not read_dataset(
        write_file(CSV_HEADER + basket_rows + crawler_rows)
    ).interactions.is_sequential
    later_rows = basket_rows.replace("03-01", "03-02")
    interactions = read_dataset(
        write_file(CSV_HEADER + basket_rows + later_rows + crawler_rows)
    ).interactions
    assert len(np.unique(interactions.session_ids[interactions.is_inlier_event])) == 80

    interactions = read_dataset(
        write_file(CSV_HEADER + CSV_ROWS + create_repeat_rows("bot", 1200))
    ).interactions
    assert interactions.items.get_key(int(interactions.count_recent_events().argmax())) == "p0"
    assert compute_repeat_propensities(interactions).max() <= 1


@pytest.mark.parametrize("rounded_id", ["1.23457E+15", "1,23457E+15", "1.234568e+15"])
@pytest.mark.parametrize("column", ["user", "item", "order"])
def test_rounded_ids_are_dropped_and_counted(column, rounded_id):
    events = pl.DataFrame(
        {name: list(map(str, range(1, 301))) for name in ("user", "item", "order")}
    )
    events[0, column], events[1, column], events[2, column] = rounded_id, rounded_id, "NA"
    dataset = read_dataset(events, item="item")  # a row key is never inferred as the item
    assert dataset.read_stats["rows_dropped"]["id rounded by a spreadsheet"] == 2
    assert {*dataset.interactions.users, *dataset.interactions.items}.isdisjoint(
        [rounded_id, "NA", "1", "2"]
    )


def test_rounded_node_ids_are_dropped_and_counted():
    edges = {"source": [*map(str, range(100)), "1.23457E+15"], "target": ["hub"] * 101}
    dataset = read_graph([edges], dict.fromkeys(["source", "target", "weight"]), None, None, None)
    assert dataset.read_stats["rows_dropped"] == {"id rounded by a spreadsheet": 1}
    assert len(dataset.interactions.items) == 101
