"""A product return cancels the matching purchase event."""

import numpy as np
import pytest

import kinvec
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import read_interactions
from tests.support.interaction_logs import (
    get_baskets_by_user,
    get_item_weights,
    read_dataset,
)


def list_purchases(dataset, item="a"):
    """Return the (time, weight) of each remaining event of `item`."""
    interaction_log = dataset.interactions
    events = zip(
        interaction_log.item_rows,
        interaction_log.times.tolist(),
        interaction_log.weights.tolist(),
        strict=True,
    )
    return [
        (time, weight) for row, time, weight in events if interaction_log.items.get_key(row) == item
    ]


def read_quantities(quantities):
    """Read a log in which one user has `quantities` of item "a" at times 0, 1, ..."""
    rows = [
        {"user": 1, "item": "a", "time": time, "quantity": quantity}
        for time, quantity in enumerate(quantities)
    ]
    return read_dataset([{"user": 1, "item": "b", "time": 0, "quantity": 1.0}, *rows[::-1]])


@pytest.mark.parametrize(
    ("quantities", "expected", "unmatched_quantity"),
    [
        ([5, -5], [], 0),
        ([5, -2], [(0, 3)], 0),
        ([5, -2, -3], [], 0),
        ([5, -7], [], 2),
        ([-5, 5], [(1, 5)], 5),
        ([5, -5, 5], [(2, 5)], 0),
        ([5, 5, -5], [(0, 5)], 0),
        ([10, 2, -10], [(1, 2)], 0),
        ([4, 3, -5], [(0, 2)], 0),
        ([-1, 4, -6, 3, -1], [(3, 2)], 3),
        ([0.1, 0.2, -0.3], [], 0),
    ],
)
def test_return_cancels_the_matching_purchase(quantities, expected, unmatched_quantity):
    dataset = read_quantities(list(map(float, quantities)))
    assert list_purchases(dataset) == expected
    assert dataset.unmatched_returns["quantity"].sum() == unmatched_quantity
    dropped_count = sum(dataset.read_stats["rows_dropped"].values())
    assert dataset.read_stats["rows_read"] == len(dataset.interactions) + dropped_count


def test_remaining_quantity_equals_a_sequential_reference():
    rng = np.random.default_rng(0)
    interaction_log = {"user": rng.integers(1, 20, 600), "item": rng.integers(4, size=600)}
    interaction_log |= {"time": np.arange(600), "quantity": rng.choice([2, 4, 6, -1, -3, -5], 600)}
    expected = np.zeros((20, 4))
    for user, item, quantity in zip(
        interaction_log["user"], interaction_log["item"], interaction_log["quantity"], strict=True
    ):
        expected[user, item] = max(expected[user, item] + quantity, 0)
    interactions = read_dataset(interaction_log).interactions
    matrix_indices = np.ix_(list(map(int, interactions.users)), list(map(int, interactions.items)))
    assert np.array_equal(interactions.interaction_matrix.toarray(), expected[matrix_indices])


@pytest.mark.parametrize("event_name", ["refund", "order_cancelled", "退货"])
def test_return_event_cancels_only_the_purchase(write_file, event_name):
    rows = f"1,a,view,0\n1,a,buy,1\n1,a,{event_name},2\n2,a,buy,3\n"
    dataset = read_dataset(write_file("user,item,event,time\n" + rows))
    assert list_purchases(dataset) == [(0, 1), (3, 4)]
    expected = {DropReason.RETURN_EVENT: 1, DropReason.RETURNED_PURCHASE: 1}
    assert dataset.read_stats["rows_dropped"] == expected


@pytest.mark.parametrize(
    ("row", "expected"),
    [("refund,", 0), ("refund,1", 8), ("refund,-1", 8), ("buy,-1", 8), ("remove_from_cart,-1", 12)],
)
def test_return_event_uses_its_quantity(write_file, row, expected):
    dataset = read_dataset(
        write_file(f"user,item,event,quantity\n1,a,{row}\n1,a,buy,3\n1,b,view,\n")
    )
    assert get_item_weights(dataset).get("a", 0) == expected


def test_order_id_selects_the_purchase(write_file):
    rows = "o1,1,a,buy,0\no2,1,a,buy,1\no1,1,a,refund,2\no3,1,a,cancelled,3\n"
    dataset = read_dataset(write_file("order,user,item,event,time\n" + rows))
    assert list_purchases(dataset) == [(1, 4)]


def test_anonymous_return_matches_only_its_own_order(write_file):
    rows = "o1,,a,1\no1,,b,1\no2,,a,1\no2,,c,1\no2,,c,-1\nc3,,a,-1\n"
    dataset = read_dataset(write_file("order,user,item,quantity\n" + rows))
    assert get_baskets_by_user(dataset) == {0: [["a", "b"]], 1: [["a"]]}


def test_fully_returned_item_is_not_recommended():
    rows = [(user, item, day, 1) for user in range(2, 9) for day in range(3) for item in "ab"]
    rows += [(1, "a", 0, 9), (1, "a", 1, -9), (9, "a", 0, 2), (9, "a", 1, 1), (9, "a", 2, -1)]
    model = kinvec.train_log(rows, user="1", item="2", time="3", weight="4", method="itemcf")
    assert model.info["rule"]["repeats"]
    assert model.recommend(1).keys == ["b"]
    assert "a" in model.recommend(9).keys


def test_update_with_only_returns_lists_them_as_unmatched():
    initial_dataset = read_dataset(
        {"user": [1], "item": ["a"], "time": [0], "quantity": [2], "title": ["Jar"]}
    )
    new_rows = {"user": [1], "item": ["a"], "time": [5], "quantity": [-2], "title": ["Jar"]}
    dataset = read_interactions(
        [new_rows], InteractionReadOptions(gap="3"), previous_stats=initial_dataset.read_stats
    )
    assert len(dataset.interactions) == 0
    assert dataset.unmatched_returns["user", "item", "quantity", "time"].rows() == [
        ("1", "a", 2, 5)
    ]


def test_update_may_drop_every_row():
    new_rows = {"user": [1], "item": ["a"], "date": ["2024-03-01"], "rating": [5]}
    dataset = read_interactions(
        [new_rows], InteractionReadOptions(where="user>1", gap="1h"), previous_stats={}
    )
    assert len(dataset.interactions) == 0
    assert dataset.read_stats["rows_dropped"] == {DropReason.FAILED_CONDITION: 1}


@pytest.mark.slow
def test_cancelled_order_in_online_retail_is_excluded(data_directory):
    interaction_log = read_dataset(data_directory / "logs/online_retail.csv.xz").interactions
    user_row = interaction_log.users.find_id_row("12346")
    assert user_row not in interaction_log.sequence_ids
    excluded_rows = interaction_log.excluded_pairs[1, interaction_log.excluded_pairs[0] == user_row]
    assert [interaction_log.items.get_key(row) for row in excluded_rows] == ["23166"]
