"""Incremental updates against full retraining."""

from itertools import pairwise

import numpy as np
import polars as pl
from harness import DATA_DIRECTORY, print_row, run_benchmarks, time_call

import kinvec
from kinvec.search.norms import normalize_rows

HOLDOUT_OFFSETS = (0, *range(2, 11))  # from a user's last event; offset 1 was the validation split


def compute_ndcg(model, test_events):
    """Return the NDCG@10 of the users' held-out items."""
    relevant_items = test_events.group_by("user").agg("item")
    rank_discounts, user_ndcgs = 1 / np.log2(np.arange(10) + 2), []
    for hits, items in zip(
        model.recommend_many(relevant_items["user"]), relevant_items["item"], strict=True
    ):
        user_ndcgs.append(
            rank_discounts[: len(hits)]
            @ np.isin(hits.keys, items)
            / rank_discounts[: len(items)].sum()
        )
    return np.mean(user_ndcgs)


def compute_mean_cosine(previous_model, updated_model):
    """Return the mean cosine similarity of the existing keys' vectors across an update."""
    return np.mean(
        np.sum(
            normalize_rows(previous_model.matrix)
            * normalize_rows(updated_model.matrix[: len(previous_model)]),
            axis=1,
        )
    )


def compare_update(name, train_model, splits, **options):
    kinvec.update(train_model(splits[0][0], **options), splits[0][1])  # JIT warm-up
    split_results = []
    for seed, (initial_events, new_events, test_events) in enumerate(splits, 1):
        previous_model = train_model(initial_events, seed=seed, **options)
        retrained_model, retraining_seconds = time_call(
            train_model, pl.concat([initial_events, new_events]), seed=seed, **options
        )
        updated_model, update_seconds = time_call(kinvec.update, previous_model, new_events)
        split_results.append(
            [
                *(
                    compute_ndcg(model, test_events)
                    for model in (previous_model, updated_model, retrained_model)
                ),
                update_seconds,
                retraining_seconds,
                compute_mean_cosine(previous_model, updated_model),
            ]
        )
    previous_ndcg, updated_ndcg, retrained_ndcg, update_seconds, retraining_seconds, mean_cosine = (
        np.mean(split_results, axis=0).tolist()
    )
    formatted_scores = (f"{score:.4f}" for score in (previous_ndcg, updated_ndcg, retrained_ndcg))
    print_row(
        name,
        *formatted_scores,
        f"{updated_ndcg / retrained_ndcg:.0%}",
        update_seconds,
        retraining_seconds,
        f"{update_seconds / retraining_seconds:.0%}",
        mean_cosine,
    )


def print_header():
    print_row(
        "",
        "NDCG before",
        "updated",
        "retrained",
        "ratio",
        "update s",
        "retrain s",
        "ratio",
        "cosine",
    )


def split_events(events, offset):
    """Hold out each user's event at `offset`, and split the earlier ones 90:10 by time."""
    events = events.sort("time", maintain_order=True)
    event_age = pl.int_range(pl.len()).reverse().over("user")
    test_events, training_events = (
        events.filter(event_age == offset),
        events.filter(event_age > offset),
    )
    cutoff_index = len(training_events) * 9 // 10
    return training_events[:cutoff_index], training_events[cutoff_index:], test_events


def read_ratings():
    table = pl.read_csv(DATA_DIRECTORY / "logs" / "movielens" / "ratings.csv")
    user, item = (pl.col(name).cast(pl.String) for name in ("userId", "movieId"))
    return table.select(user=user, item=item, time="timestamp")


def compare_movielens():
    """Compare updating with retraining on MovieLens, averaged over the `HOLDOUT_OFFSETS` splits."""
    print_header()
    splits = [split_events(read_ratings(), offset) for offset in HOLDOUT_OFFSETS]
    for method in "auto", "next-item", "als", "bpr", "item2vec", "itemcf", "svd":
        compare_update(method, kinvec.train_log, splits, method=method)


def compare_beauty():
    """Compare retraining with ten next-item updates that add half of Amazon Beauty's events."""
    events = pl.read_csv(DATA_DIRECTORY / "logs" / "amazon_beauty.csv").rename({"step": "time"})
    events = events.with_columns(pl.col("user", "item").cast(pl.String)).sort("time", "user")
    is_last = pl.col("user").is_last_distinct()
    test_events, training_events = events.filter(is_last), events.filter(~is_last)
    offsets = np.random.default_rng(0).random(len(training_events))
    training_events = training_events.with_columns(offset=offsets)
    relative_position = (pl.int_range(pl.len()) + pl.col("offset").first()) / pl.len()
    partition_indices = training_events.select(
        (20 * relative_position.over("user")).floor().clip(9) - 9
    ).to_series()
    partitions = [
        training_events.drop("offset").filter(partition_indices == index) for index in range(11)
    ]
    models = [kinvec.train_log(partitions[0], method="next-item")]
    for partition in partitions[1:]:
        models.append(kinvec.update(models[-1], partition))
    updated_ndcg = compute_ndcg(models[-1], test_events)
    retrained_ndcg = compute_ndcg(
        kinvec.train_log(pl.concat(partitions), method="next-item"), test_events
    )
    mean_cosine = float(
        np.mean(
            [
                compute_mean_cosine(previous_model, updated_model)
                for previous_model, updated_model in pairwise(models)
            ]
        )
    )
    print_row("", "updated", "retrained", "ratio", "cosine")
    print_row(
        "next-item",
        f"{updated_ndcg:.4f}",
        f"{retrained_ndcg:.4f}",
        f"{updated_ndcg / retrained_ndcg:.0%}",
        mean_cosine,
    )


def compare_blogcatalog():
    """Compare updating with retraining on BlogCatalog: 10% test edges and 10% update edges."""
    path, column_names = DATA_DIRECTORY / "graphs" / "blogcatalog_edges.tsv.gz", ["user", "item"]
    edges = pl.read_csv(
        path, separator="\t", has_header=False, new_columns=column_names, infer_schema=False
    )
    edges = edges.sample(fraction=1, shuffle=True, seed=0)
    test_events, new_events, initial_events = (
        edges[: len(edges) // 10],
        edges[len(edges) // 10 : len(edges) // 5],
        edges[len(edges) // 5 :],
    )
    print_header()
    compare_update("graph", kinvec.train_graph, [(initial_events, new_events, test_events)] * 3)


if __name__ == "__main__":
    run_benchmarks(__doc__, [compare_movielens, compare_beauty, compare_blogcatalog])
