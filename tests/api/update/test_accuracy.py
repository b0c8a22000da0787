"""Consecutive next-item updates reach 97% of the NDCG@10 of full retraining."""

import numpy as np
import polars as pl
import pytest

import kinvec

SETTINGS = {"method": "next-item", "dim": 32, "negative": 128, "epochs": 10, "threads": 1}


def compute_ndcg(model, test_events):
    top_k = model.rank_recommended_rows(test_events["user"].to_list(), 10)[0]
    target_rows = [
        -1 if row is None else row for row in model.dictionary.find_rows(list(test_events["item"]))
    ]
    is_hit = top_k.rows == np.array(target_rows)[:, None]
    return np.mean(is_hit @ (1 / np.log2(np.arange(10) + 2)))


@pytest.mark.slow
def test_ten_updates_reach_97_percent_of_retrained_ndcg(data_directory):
    """Use the 1,000 most frequent items of Amazon Beauty; the benchmark uses all of them."""
    events = pl.read_csv(data_directory / "logs" / "amazon_beauty.csv").rename({"step": "time"})
    item_counts = events["item"].value_counts().sort("count", "item")
    events = events.join(item_counts.tail(1000), "item", how="semi").sort("user", "time")
    events = events.filter(pl.len().over("user") >= 3)
    is_last = pl.col("user").is_last_distinct()
    test_events, train_events = events.filter(is_last), events.filter(~is_last)
    relative_position = ((pl.int_range(pl.len()) + pl.col("user") % 20 / 20) / pl.len()).over(
        "user"
    )
    partition_indices = train_events.select(
        (20 * relative_position).floor().clip(9) - 9
    ).to_series()
    model = kinvec.train_log(train_events.filter(partition_indices == 0), **SETTINGS)
    for index in range(1, 11):
        model = kinvec.update(model, train_events.filter(partition_indices == index), threads=1)
    retrained_model = kinvec.train_log(train_events, **SETTINGS)
    assert compute_ndcg(model, test_events) >= 0.97 * compute_ndcg(retrained_model, test_events)
