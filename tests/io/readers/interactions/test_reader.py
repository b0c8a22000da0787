"""Weights, baskets and sessions of an interaction log."""

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from tests.support.interaction_logs import (
    CLEAN_CSV,
    get_baskets_by_user,
    get_item_weights,
    read_dataset,
)


def test_quantities_are_summed_and_invalid_rows_are_counted(write_file):
    lines = "1;a;2,5", "1;a;1", "1;b;-3", "1;c;0", "1;d;", "1;e;1.000,5", ";f;1"
    dataset = read_dataset(write_file("\n".join(["user;item;quantity", *lines])))
    assert get_item_weights(dataset) == {"a": 3.5, "e": 1000.5}
    assert dataset.read_stats["rows_merged"] == 1
    assert dataset.read_stats["rows_dropped"] == {
        DropReason.MISSING_USER: 1,
        DropReason.MISSING_WEIGHT: 1,
        DropReason.NEGATIVE_QUANTITY: 1,
        DropReason.ZERO_WEIGHT: 1,
    }


def test_event_type_determines_the_weight(write_file):
    path = write_file("user,item,action\n1,a,click\n1,b,Cart\n1,c,buy\n1,d,refund\n")
    assert get_item_weights(read_dataset(path)) == {"a": 1, "b": 2, "c": 4}
    dataset = read_dataset(path, event_weights="click=0.5,BUY=9")
    assert get_item_weights(dataset) == {"a": 0.5, "c": 9}


def test_views_require_no_quantity_or_rating(write_file):
    rows = "a,view,,", "b,view,0,", "c,Purchased,2,5", "d,order_cancelled,1,", "e,取消收藏,,"
    path = write_file("user,item,event,quantity,rating\n" + "".join(f"1,{row}\n" for row in rows))
    assert get_item_weights(read_dataset(path)) == {"a": 1, "b": 1, "c": 8}
    assert get_item_weights(read_dataset(path, rating="rating")) == {"c": 5}


@pytest.mark.parametrize(
    ("column", "positive", "negative"), [("rating", 5, 0), ("event", "buy", "dislike")]
)
def test_item_with_negative_feedback_is_not_recommended(column, positive, negative):
    feedback = [positive, negative, positive, positive, positive]
    interaction_log = {"user": [1, 1, 2, 2, 2], "item": list("abacb"), column: feedback}
    assert kinvec.train_log(interaction_log).recommend(1).keys == ["c"]


def test_order_is_one_basket_with_or_without_a_user(write_file):
    lines = "o1,1,b,5", "o1,1,a,6", "o2,1,c,2", "o3,,a,1", "o3,,c,1", "o4,,b,1", ",,b,1"
    dataset = read_dataset(write_file("\n".join(["order_id,user,item,time", *lines])))
    assert get_baskets_by_user(dataset) == {"1": [["c"], ["a", "b"]], 1: [["a", "c"]], 2: [["b"]]}
    assert dataset.read_stats["events_without_user"] == 3


def test_orders_with_the_same_date_are_separate_baskets():
    interaction_log = {
        "user": [1] * 4,
        "order": [1, 1, 2, 2],
        "item": list("abcd"),
        "date": ["2024-03-05"] * 4,
    }
    assert kinvec.train_log(interaction_log).together("a").keys == ["b"]


def test_baskets_without_timestamps_follow_the_row_order(write_file):
    lines = "9,u,a", "10,u,b", "2,u,c", "9,u,d"
    dataset = read_dataset(write_file("\n".join(["order_id,user,item", *lines])))
    assert get_baskets_by_user(dataset) == {"u": [["a", "d"], ["b"], ["c"]]}


def test_user_query_on_a_log_without_users_suggests_history(write_file, tmp_path):
    model = kinvec.train_log(write_file("订单号,货号\n1,a\n1,b\n2,a\n2,c\n"))
    with pytest.raises(InputError, match="`history`"):
        model.recommend(1)
    with pytest.raises(InputError, match="`history`"):
        kinvec.export_recommended(model, tmp_path / "o")


@pytest.mark.parametrize(
    ("gap", "expected_session_sizes"), [("5h", [1, 1, 1, 2, 2]), ("2w", [2, 1, 2, 2])]
)
def test_idle_time_above_gap_starts_a_session(write_file, gap, expected_session_sizes):
    session_ids = read_dataset(write_file(CLEAN_CSV), gap=gap).interactions.session_ids
    assert np.bincount(session_ids).tolist() == expected_session_sizes


def test_gap_requires_a_unit_if_the_times_are_dates(write_file):
    with pytest.raises(InputError, match="`gap` must be a duration such as 30m"):
        read_dataset(write_file(CLEAN_CSV), gap="30")


def test_later_rows_of_an_order_inherit_its_user_and_time(write_file):
    lines = "o1,ann,a,2024-03-05", "o1,,b,", "o2,,c,2024-03-06", "o2,,d,", ",,e,2024-03-07"
    dataset = read_dataset(write_file("\n".join(["order_id,user,item,date", *lines])))
    assert get_baskets_by_user(dataset) == {"ann": [["a", "b"]], 1: [["c", "d"]]}
