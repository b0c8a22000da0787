"""Recommendation quality at default settings, against baselines: HR@10, NDCG@10 and recall@10."""

import json
import os
import subprocess
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import BENCHMARK_DIRECTORY, THREAD_COUNT, measure_seconds, print_row, run_benchmarks
from holdout import (
    LOG_DIRECTORY,
    compute_metrics,
    encode_ids,
    evaluate_histories,
    evaluate_model,
    get_relevant_items,
    load_interactions,
    load_item_attributes,
    split_at_cutoff,
    split_by_mask,
    split_by_time,
    split_last_event,
    split_last_order,
    split_leave_one_out,
    split_randomly,
    to_user_item_matrix,
)
from recommender_baselines import (
    evaluate_ease,
    evaluate_gensim,
    evaluate_implicit,
    fit_gensim,
    fit_implicit,
    fit_tuned_als,
    group_histories,
)
from scipy.sparse import csr_matrix

import kinvec

RECTOOLS_ENVIRONMENT = Path(
    os.environ.get("KINVEC_RECTOOLS_ENVIRONMENT", BENCHMARK_DIRECTORY.parent / ".venv-rectools")
).resolve()
SEEDS = tuple(map(int, os.environ.get("KINVEC_SEEDS", "1,2,3").split(",")))
SASREC_TIMEOUT = float(os.environ.get("KINVEC_SASREC_TIMEOUT", 3600))  # seconds


def report_kinvec(name, train_events, relevant_items, seeds=SEEDS, evaluate=None, **options):
    """Print the mean metrics over `seeds`; by default of stored users, without repeats."""
    evaluate, models = evaluate or partial(evaluate_model, repeats=False), []

    def fit_next_seed():
        seed = seeds[len(models)]
        models.append(kinvec.train_log(train_events, seed=seed, threads=THREAD_COUNT, **options))

    duration_seconds = measure_seconds(fit_next_seed, len(seeds))
    method_names = ", ".join(dict.fromkeys(model.info["settings"]["method"] for model in models))
    mean_metrics = np.mean(
        [evaluate(model, relevant_items=relevant_items) for model in models], axis=0
    )
    print_row(
        name,
        f"kinvec {options.get('method', 'auto')} ({method_names})",
        *(f"{value:.4f}" for value in mean_metrics),
        f"{duration_seconds:.2f} s",
    )
    return models[0]


def report_implicit(name, label, fit_model, user_items, relevant_items):
    models = []
    duration_seconds = measure_seconds(lambda: models.append(fit_model()))
    print_row(
        name,
        label,
        *evaluate_implicit(models[0], user_items, relevant_items),
        f"{duration_seconds:.2f} s",
    )


def evaluate_popularity(train_events, relevant_items, prefer_repeats):
    """Evaluate most-popular; with `prefer_repeats`, the user's most ordered items rank first."""
    purchases = train_events.unique(["user", "item", "time"]).drop_nulls("user")
    purchase_counts = csr_matrix((np.ones(len(purchases)), purchases["user", "item"].to_numpy().T))
    item_popularity, recommendations = (
        np.asarray(purchase_counts.sum(axis=0))[0] / len(purchases),
        [],
    )
    for user in relevant_items:
        item_scores = (
            purchase_counts[user].toarray()[0] * (1 if prefer_repeats else -1) + item_popularity
        )
        recommendations.append(np.argsort(-item_scores)[:10])
    return compute_metrics(recommendations, relevant_items)


def report_leave_one_out(name, has_attributes=False):
    train_events, validation_events, test_events = split_leave_one_out(load_interactions(name))
    report_kinvec(
        f"{name} with attributes" if has_attributes else name,
        train_events,
        get_relevant_items(train_events, test_events, repeats=True),
        evaluate=partial(evaluate_histories, events=pl.concat([train_events, validation_events])),
        item_features=load_item_attributes(name) if has_attributes else None,
    )


def measure_beauty():
    """Amazon Beauty under the published leave-one-out protocol."""
    report_leave_one_out("beauty")


def measure_toys():
    """Amazon Toys under the published leave-one-out protocol."""
    report_leave_one_out("toys")


def measure_attributes():
    """Amazon Beauty and Toys with item attributes, under the same protocol."""
    report_leave_one_out("beauty", has_attributes=True)
    report_leave_one_out("toys", has_attributes=True)


def measure_retail():
    """Online Retail: each customer's first order in the 30 days from 2011-11-09, with repeats."""
    train_events, test_events = split_at_cutoff(
        load_interactions("retail"), datetime(2011, 11, 9), timedelta(30)
    )
    relevant_items = get_relevant_items(train_events, test_events, repeats=True)
    report_kinvec("retail", train_events, relevant_items, evaluate=evaluate_model)


def measure_small_logs():
    """MovieLens and Diginetica by leave-one-out; Last.fm, which has no order, by a random fifth."""
    report_leave_one_out("movielens")
    report_leave_one_out("diginetica")
    train_events, test_events = split_randomly(load_interactions("lastfm"))
    report_kinvec("lastfm", train_events, get_relevant_items(train_events, test_events))


def measure_sasrec():
    """RecTools' SASRec on the split of `measure_beauty`, with one thread."""
    train_events, validation_events, test_events = split_leave_one_out(load_interactions("beauty"))
    events_by_role = {"train": train_events, "validation": validation_events, "test": test_events}
    events = pl.concat(
        frame.with_columns(role=pl.lit(role)) for role, frame in events_by_role.items()
    )
    events.write_csv("events.csv")
    python_path = RECTOOLS_ENVIRONMENT / ("Scripts/python" if os.name == "nt" else "bin/python")
    command = python_path, BENCHMARK_DIRECTORY / "rectools_sasrec.py", "events.csv", "sasrec.json"
    subprocess.run([*command, f"--timeout={SASREC_TIMEOUT}"], check=True)
    report = json.loads(Path("sasrec.json").read_text())
    relevant_items = get_relevant_items(train_events, test_events, repeats=True)
    recommendations = [report["items"].get(str(user), []) for user in relevant_items]
    print_row(
        "beauty",
        "RecTools SASRec",
        *(f"{value:.4f}" for value in compute_metrics(recommendations, relevant_items)),
        f"{report['cpu_seconds']:.0f} CPU s",
        f"{report['epochs']} epochs",
        "converged" if report["has_converged"] else "timed out",
    )


def compare_next_item():
    """Amazon Beauty and MovieLens: each user's last event, then the next after a time cutoff."""
    for dataset_name in ("beauty", "movielens"):
        for split_events in (split_last_event, split_by_time):
            train_events, test_events = split_events(load_interactions(dataset_name))
            relevant_items, user_items = (
                get_relevant_items(train_events, test_events),
                to_user_item_matrix(train_events),
            )
            row_label = f"{dataset_name}, {split_events.__name__}, {len(relevant_items):,} users"
            print_row(
                row_label,
                "most popular",
                *evaluate_popularity(train_events, relevant_items, prefer_repeats=False),
            )
            histories = group_histories(train_events)
            vectors, _ = fit_gensim(histories.values())
            candidate_metrics = (
                evaluate_gensim(vectors, histories, relevant_items, history_length)
                for history_length in (1, 3, 10)
            )
            print_row(
                row_label, "gensim item2vec", *max(candidate_metrics, key=lambda result: result[1])
            )
            report_implicit(
                row_label,
                "implicit BPR",
                lambda c=user_items: fit_implicit("bpr", c)[0],
                user_items,
                relevant_items,
            )
            report_implicit(
                row_label,
                "implicit tuned ALS",
                lambda c=user_items, dataset_key=dataset_name: fit_tuned_als(dataset_key, c),
                user_items,
                relevant_items,
            )
            report_kinvec(row_label, train_events, relevant_items, method="als")
            report_kinvec(row_label, train_events, relevant_items, ranker=False)


def compare_play_counts():
    """Last.fm's raw play counts, a fifth held out at random."""
    train_events, test_events = split_randomly(load_interactions("lastfm"))
    relevant_items, play_count_matrix, binary_matrix = (
        get_relevant_items(train_events, test_events),
        to_user_item_matrix(train_events, weighted=True),
        to_user_item_matrix(train_events),
    )
    report_implicit(
        "lastfm",
        "implicit ALS",
        lambda: fit_implicit("als", play_count_matrix)[0],
        binary_matrix,
        relevant_items,
    )
    report_implicit(
        "lastfm",
        "implicit tuned ALS, 0 or 1",
        lambda: fit_tuned_als("lastfm", binary_matrix),
        binary_matrix,
        relevant_items,
    )
    report_kinvec("lastfm", train_events, relevant_items, method="als")
    report_kinvec("lastfm", train_events, relevant_items)


def compare_next_basket():
    """Online Retail, each customer's whole last order held out."""
    train_events, test_events = split_last_order(load_interactions("retail"))
    new_items, all_items = (
        get_relevant_items(train_events, test_events),
        get_relevant_items(train_events, test_events, repeats=True),
    )
    print_row("new items", "EASE", *evaluate_ease(to_user_item_matrix(train_events), new_items))
    model = report_kinvec("new items", train_events, new_items, ranker=False)
    print_row(
        "with repeats",
        "buy again",
        *evaluate_popularity(train_events, all_items, prefer_repeats=True),
    )
    print_row("with repeats", "kinvec auto", *evaluate_model(model, all_items))

    basket_items = train_events.drop_nulls("user").select(
        user=pl.col("basket").rank("dense"), item="item"
    )
    basket_item_matrix = to_user_item_matrix(basket_items)
    cooccurrence_counts = (basket_item_matrix.T @ basket_item_matrix).toarray()
    np.fill_diagonal(cooccurrence_counts, -1)
    rng, precisions = np.random.default_rng(0), []
    for items in (
        test_events.sort("basket").group_by("basket", maintain_order=True).agg("item")["item"]
    ):
        item = rng.choice(items)
        if items.n_unique() > 1 and item < len(cooccurrence_counts) and item in model:
            recommendations = (
                np.argsort(-cooccurrence_counts[item])[:10],
                list(map(int, model.together(item).keys)),
            )
            precisions.append(
                [np.isin(neighbors, items).sum() / 10 for neighbors in recommendations]
            )
    for name, precision in zip(
        ("plain counts", "kinvec"), np.mean(precisions, axis=0), strict=True
    ):
        print_row("together, precision@10", name, precision)


def compare_link_prediction():
    """Last.fm's friendships, a fifth held out at random."""
    edges = pl.read_csv(LOG_DIRECTORY / "lastfm/user_friends.dat", separator="\t")
    edges.columns = "user", "item"
    edges = encode_ids(edges).filter(pl.col("user") < pl.col("item"))
    test_mask = np.random.default_rng(0).random(len(edges)) < 0.2
    symmetric_edges = pl.concat([edges, edges.select(user="item", item="user")])
    train_events, test_events = split_by_mask(symmetric_edges, pl.lit(np.tile(test_mask, 2)))
    relevant_items, adjacency_matrix = (
        get_relevant_items(train_events, test_events),
        to_user_item_matrix(train_events).toarray(),
    )
    item_scores = adjacency_matrix / np.log(
        adjacency_matrix.sum(axis=0).clip(2)
    ) @ adjacency_matrix - 1e9 * (adjacency_matrix + np.eye(len(adjacency_matrix)))
    print_row(
        "friends",
        "Adamic-Adar",
        *compute_metrics(np.argsort(-item_scores[list(relevant_items)])[:, :10], relevant_items),
    )
    models = (
        kinvec.train_graph(train_events, seed=seed, threads=THREAD_COUNT) for seed in (1, 2, 3)
    )
    print_row(
        "friends",
        "kinvec",
        *np.mean([evaluate_model(model, relevant_items) for model in models], axis=0),
    )


if __name__ == "__main__":
    kinvec.train_log(load_interactions("movielens")[:20_000])  # warms the kernel cache
    run_benchmarks(
        __doc__,
        [
            *(measure_beauty, measure_toys, measure_attributes, measure_retail),
            *(measure_small_logs, measure_sasrec, compare_next_item, compare_play_counts),
            *(compare_next_basket, compare_link_prediction),
        ],
    )
