"""Train-test splits and ranking metrics."""

import math

import numpy as np
import pytest

from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import read_interactions
from kinvec.metrics.ranking import evaluate_rankings
from kinvec.metrics.splits import split_interactions


def create_interactions(rows):
    records = [dict(zip(("user", "item", "time"), row, strict=True)) for row in rows]
    return read_interactions([records], InteractionReadOptions()).interactions


def get_target_pairs(split):
    users, items = split.train.users, split.train.items
    target_pairs = zip(split.target_sequence_ids, split.target_item_rows, strict=True)
    return {
        (users.get_key(sequence_id), items.get_key(row) if row >= 0 else "?")
        for sequence_id, row in target_pairs
    }


ROWS = [("x", "a", 1), ("x", "b", 2), ("x", "a", 9), ("x", "c", 9), ("x", "d", 10)]
ROWS += [("y", "c", 1), ("y", "a", 3), ("y", "b", 3), *(("z", item, 2) for item in "abcefghij")]


def test_last_split_holds_out_the_complete_last_basket():
    split = split_interactions(create_interactions(ROWS), "last", 1)
    assert get_target_pairs(split) == {("x", "?"), ("y", "a"), ("y", "b")}
    assert len(split.train) == len(ROWS) - 3


def test_temporal_split_trains_only_on_events_before_the_cutoff():
    split = split_interactions(create_interactions(ROWS), "time", 1)
    assert split.train.times.max() == 3
    assert get_target_pairs(split) == {("x", "a"), ("x", "c")}
    assert get_target_pairs(split.select_targets(repeats=False)) == {("x", "c")}


def test_ranking_metrics_match_manual_calculation():
    split = split_interactions(create_interactions(ROWS), "last", 1)
    row_a, row_b, row_c = map(split.train.items.find_row, "abc")
    ranked_rows = np.array([[row_a, -1, -1], [row_c, row_b, -1]])
    actual = evaluate_rankings(split, ranked_rows).compute_metrics()
    rank_discount = 1 / math.log2(3)
    expected = {"hr": 1, "recall": 0.5, "ndcg": rank_discount / (1 + rank_discount), "mrr": 0.5}
    assert {name: values[1] for name, values in actual.items()} == pytest.approx(expected)
    assert not any(values[0] for values in actual.values())
