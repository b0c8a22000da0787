"""Interaction data sets, splits and ranking metrics, implemented independently of kinvec's."""

import json
import lzma
from functools import cache

import numpy as np
import polars as pl
from harness import DATA_DIRECTORY
from scipy.sparse import csr_matrix

LOG_DIRECTORY = DATA_DIRECTORY / "logs"


def encode_ids(event_frame):
    """Encode users and items as 0-based indices, as the baselines require, and sort by time."""
    event_frame = event_frame.with_columns(pl.col("user", "item").rank("dense").cast(pl.Int32) - 1)
    return (
        event_frame.sort("time", maintain_order=True)
        if "time" in event_frame.columns
        else event_frame
    )


def read_file(name):
    """Return the bytes of a log file, which may be compressed with xz."""
    path = LOG_DIRECTORY / name
    if path.exists():
        return path.read_bytes()
    return lzma.decompress(path.with_name(f"{name}.xz").read_bytes())


def load_item_attributes(name):
    """Return the attribute ids of each item of `load_interactions("beauty")` or of "toys"."""
    attributes = json.loads(read_file(f"amazon_{name}_attributes.json"))
    items = pl.read_csv(read_file(f"amazon_{name}.csv"))["item"].unique().sort()
    return {str(index): attributes[str(item)] for index, item in enumerate(items)}


@cache
def load_interactions(name):
    if name in ("beauty", "toys"):
        event_frame = pl.read_csv(read_file(f"amazon_{name}.csv")).rename({"step": "time"})
    elif name == "diginetica":
        event_frame = pl.read_csv(
            read_file("diginetica_sample.csv"), separator=";", infer_schema=False
        )
        event_frame = event_frame.select(
            user=pl.col("session_id").cast(int),
            item=pl.col("item_id").cast(int),
            time=pl.col("timeframe").cast(int).rank("ordinal").over("session_id"),
        )
    elif name == "movielens":
        event_frame = pl.read_csv(LOG_DIRECTORY / "movielens/ratings.csv")
        # As a weight, a low rating is still an interaction, as it is for the baselines.
        event_frame.columns = "user", "item", "weight", "time"
    elif name == "lastfm":
        event_frame = pl.read_csv(LOG_DIRECTORY / "lastfm/user_artists.dat", separator="\t")
        event_frame.columns = "user", "item", "weight"
    else:
        event_frame = pl.read_csv(read_file("online_retail.csv"), infer_schema=False).select(
            user="CustomerID",
            item="StockCode",
            basket="InvoiceNo",
            weight=pl.col("Quantity").cast(int),
            time=pl.col("InvoiceDate").str.to_datetime(),
        )
        event_frame = event_frame.filter(pl.col("weight") > 0)
    return encode_ids(event_frame)


def split_by_mask(event_frame, test_mask):
    """Return the training split, and the `test_mask` rows of users in the training split."""
    test_mask = event_frame.select(test_mask.fill_null(False)).to_series()
    train_events = event_frame.filter(~test_mask)
    return train_events, event_frame.filter(test_mask).join(train_events, "user", how="semi")


def split_last_event(event_frame):
    return split_by_mask(event_frame, pl.col("user").is_last_distinct())


def split_leave_one_out(event_frame):
    """Return the leave-one-out training, validation and test splits.

    A user with at least three events has the second-last in validation and the last in test.
    """
    event_count = pl.len().over("user")
    later_count = event_count - 1 - pl.int_range(pl.len()).over("user")
    is_test_user = event_count >= 3
    return (
        event_frame.filter(~is_test_user | (later_count >= 2)),
        event_frame.filter(is_test_user & (later_count == 1)),
        event_frame.filter(is_test_user & (later_count == 0)),
    )


def split_at_cutoff(event_frame, cutoff_time, test_duration):
    """Split at `cutoff_time`; the test split is each user's first order within `test_duration`."""
    train_events = event_frame.filter(pl.col("time") < cutoff_time)
    later_events = event_frame.filter(
        pl.col("time").is_between(cutoff_time, cutoff_time + test_duration, "left")
    )
    first_orders = later_events.filter(pl.col("basket") == pl.col("basket").first().over("user"))
    return train_events, first_orders.join(train_events, "user", how="semi")


def split_last_order(event_frame):
    time_column = pl.col("time")
    is_latest = (time_column == time_column.max().over("user")) & (
        time_column > time_column.min().over("user")
    )
    return split_by_mask(event_frame, is_latest & pl.col("user").is_not_null())


def split_by_time(event_frame):
    """Return a temporal split: the first 80% of events, and each user's next basket."""
    is_training = event_frame["time"] <= event_frame["time"][len(event_frame) * 4 // 5]
    train_events, test_events = event_frame.filter(is_training), event_frame.filter(~is_training)
    next_events = test_events.filter(pl.col("time") == pl.col("time").min().over("user"))
    return train_events, next_events.join(train_events, "user", how="semi")


def split_randomly(event_frame, seed=0):
    return split_by_mask(
        event_frame, pl.lit(np.random.default_rng(seed).random(len(event_frame)) < 0.2)
    )


def get_relevant_items(train_events, test_events, repeats=False):
    """Return each test user's held-out items; exclude training items unless `repeats`."""
    test_events = (
        test_events if repeats else test_events.join(train_events, ["user", "item"], how="anti")
    )
    return {
        user: set(items) for user, items in test_events.group_by("user").agg("item").iter_rows()
    }


def compute_metrics(recommendations, relevant_items):
    """Return HR@10, NDCG@10 and recall@10 of one item list per user in `relevant_items`."""
    rank_discounts, user_metrics = 1 / np.log2(np.arange(2, 12)), []
    for items, expected in zip(recommendations, relevant_items.values(), strict=True):
        hit_ranks = [rank for rank, item in enumerate(items) if int(item) in expected]
        ndcg = rank_discounts[hit_ranks].sum() / rank_discounts[: len(expected)].sum()
        user_metrics.append((bool(hit_ranks), ndcg, len(hit_ranks) / len(expected)))
    return np.mean(user_metrics, axis=0)


def evaluate_model(model, relevant_items, **options):
    return compute_metrics(
        [hits.keys for hits in model.recommend_many(relevant_items, **options)], relevant_items
    )


def evaluate_histories(model, events, relevant_items):
    """Return the ranking metrics of `model`, with each user's `events` as the query history."""
    histories = dict(events.group_by("user").agg("item").iter_rows())
    results = model.recommend_many(histories=[histories[user] for user in relevant_items])
    return compute_metrics([hits.keys for hits in results], relevant_items)


def to_user_item_matrix(train_events, weighted=False):
    """Return the CSR user-item matrix that implicit requires."""
    train_events = train_events.drop_nulls("user")
    event_weights = train_events["weight"] if weighted else np.ones(len(train_events))
    matrix = csr_matrix(
        (np.asarray(event_weights), train_events["user", "item"].to_numpy().T), dtype=np.float32
    )
    matrix.data[:] = matrix.data if weighted else 1
    return matrix


def generate_interactions(event_count, user_count, item_count, seed=0):
    """Return events with skewed activity and popularity; each user has three item clusters."""
    rng = np.random.default_rng(seed)
    user_indices = (
        (user_count * rng.random(event_count, np.float32) ** 1.5)
        .astype(np.int32)
        .clip(max=user_count - 1)
    )
    cluster_indices = rng.integers(500, size=(user_count, 3), dtype=np.int16)[
        user_indices, rng.integers(3, size=event_count)
    ]
    popularity_rank = (item_count // 500 * rng.random(event_count, np.float32) ** 3).astype(
        np.int32
    )
    item_indices = popularity_rank.clip(max=item_count // 500 - 1) * 500 + cluster_indices
    timestamps = 1_700_000_000 + (np.arange(event_count) * (3e7 / event_count)).astype(np.int32)
    return pl.DataFrame({"user": user_indices, "item": item_indices, "time": timestamps})
