"""Recommender speed: the baseline's time, kinvec's, their ratio, and the metrics of each."""

import time
from functools import cache

import numpy as np
from harness import (
    KINVEC_COMMAND,
    THREAD_COUNT,
    measure_process,
    measure_seconds,
    print_row,
    run_benchmarks,
)
from holdout import (
    encode_ids,
    evaluate_model,
    generate_interactions,
    get_relevant_items,
    load_interactions,
    split_last_event,
    to_user_item_matrix,
)
from recommender_baselines import (
    evaluate_gensim,
    evaluate_implicit,
    fit_gensim,
    fit_implicit,
    group_histories,
)

import kinvec


@cache
def load_split(dataset_name):
    is_generated = dataset_name == "generated"
    train_events, test_events = split_last_event(
        encode_ids(generate_interactions(5_000_000, 100_000, 30_000))
        if is_generated
        else load_interactions(dataset_name)
    )
    return train_events.select("user", "item", "time"), get_relevant_items(
        train_events, test_events.tail(5_000) if is_generated else test_events
    )


def fit_kinvec(train_events, **settings):
    """Return the trained model and the median seconds per epoch."""
    epoch_end_times = []

    def record_epoch_end(report):
        if report.loss is not None:
            epoch_end_times.append(time.perf_counter())

    model = kinvec.train_log(
        train_events, threads=THREAD_COUNT, repeats=False, progress=record_epoch_end, **settings
    )
    return model, float(np.median(np.diff(epoch_end_times)))


def print_comparison(row_label, baseline_seconds, kinvec_seconds, *metrics):
    formatted_metrics = (f"{hit_rate:.3f} / {ndcg:.3f}" for hit_rate, ndcg, _ in metrics)
    print_row(
        row_label,
        f"{baseline_seconds:.3g} s",
        f"{kinvec_seconds:.3g} s",
        f"{baseline_seconds / kinvec_seconds:.1f}x",
        *formatted_metrics,
    )


def time_matrix_factorization():
    """Time an ALS iteration, a BPR epoch and top-10 retrieval for all users, against implicit."""
    for dataset_name, dim in [("generated", 64), ("beauty", 128), ("movielens", 128)]:
        train_events, relevant_items = load_split(dataset_name)
        user_items = to_user_item_matrix(train_events)
        baseline_settings = {
            "bpr": {"iterations": 20 if dataset_name == "generated" else 100},
            "als": {
                "iterations": 10,
                "regularization": 30,
                "alpha": 3 if dataset_name == "movielens" else 20,
            },
        }
        for method, settings in baseline_settings.items():
            baseline_model, baseline_seconds = fit_implicit(
                method, user_items, factors=dim, **settings
            )
            shared_settings = {"alpha": settings["alpha"], "reg": 30} if method == "als" else {}
            model, kinvec_seconds = fit_kinvec(
                train_events,
                method=method,
                dim=dim,
                epochs=settings["iterations"],
                **shared_settings,
            )
            print_comparison(
                f"{dataset_name}, {method}",
                baseline_seconds,
                kinvec_seconds,
                evaluate_implicit(baseline_model, user_items, relevant_items),
                evaluate_model(model, relevant_items),
            )
        users = np.arange(user_items.shape[0])
        baseline_seconds = measure_seconds(
            lambda p=baseline_model, user_indices=users, c=user_items: p.recommend(
                user_indices, c, N=10
            ),
            3,
        )
        print_comparison(
            f"{dataset_name}, top 10",
            baseline_seconds,
            measure_seconds(
                lambda kinvec_model=model: kinvec_model.recommend_many(kinvec_model.users), 3
            ),
        )


def time_item2vec():
    """Time item2vec training on in-memory events, against gensim with the same settings."""
    for dataset_name, epochs in [("generated", 5), ("beauty", 30), ("movielens", 30)]:
        train_events, relevant_items = load_split(dataset_name)
        histories, models = group_histories(train_events), []
        vectors, baseline_seconds = fit_gensim(histories.values(), epochs=epochs)
        settings = {"method": "item2vec", "dim": 64, "window": 5, "epochs": epochs}
        kinvec_seconds = measure_seconds(
            lambda event_frame=train_events, s=settings, trained_models=models: (
                trained_models.append(fit_kinvec(event_frame, **s)[0])
            ),
            3,
        )
        baseline_metrics = (
            evaluate_gensim(vectors, histories, relevant_items, history_length)
            for history_length in (1, 3, 10)
        )
        print_comparison(
            dataset_name,
            baseline_seconds,
            kinvec_seconds,
            max(baseline_metrics, key=lambda result: result[0]),
            evaluate_model(models[0], relevant_items),
        )


def time_next_item():
    """Time next-item against a PyTorch implementation, excluding PyTorch's example preparation."""
    from torch_next_item import create_trainer, evaluate_torch

    for dataset_name in ("beauty", "movielens"):
        train_events, relevant_items = load_split(dataset_name)
        settings = {"dim": 128, "window": 12, "negative": 512, "epochs": 12}
        histories, models = group_histories(train_events), []
        baseline_model, train_baseline = create_trainer(histories, **settings)
        baseline_seconds = measure_seconds(train_baseline)
        settings["method"] = "next-item"
        kinvec_seconds = measure_seconds(
            lambda event_frame=train_events, s=settings, trained_models=models: (
                trained_models.append(fit_kinvec(event_frame, **s)[0])
            ),
            3,
        )
        print_comparison(
            dataset_name,
            baseline_seconds,
            kinvec_seconds,
            evaluate_torch(baseline_model, histories, relevant_items),
            evaluate_model(models[0], relevant_items),
        )


def time_large_logs():
    """Time the CLI process that trains one next-item epoch on a generated CSV log."""
    for event_count in (5_000_000, 50_000_000):
        generate_interactions(event_count, event_count // 25, event_count // 100).write_csv(
            "log.csv"
        )
        arguments = "--method", "next-item", "--epochs", 1, "--threads", THREAD_COUNT
        process_cost = measure_process(
            *KINVEC_COMMAND, "train", "log", "log.csv", "-o", "log.kinvec", *arguments
        )
        query_cost = measure_process(
            *KINVEC_COMMAND, "recommend", "log.kinvec", "--user", 7, repeat_count=3
        )
        print_row(
            f"{event_count:,}",
            f"{process_cost.seconds:.1f} s",
            f"{process_cost.megabytes:,.0f} MB",
            query_cost.seconds,
        )


if __name__ == "__main__":
    for method in ("auto", "bpr", "item2vec"):  # warms the kernel cache
        kinvec.train_log(load_interactions("movielens"), method=method)
    run_benchmarks(
        __doc__, [time_matrix_factorization, time_item2vec, time_next_item, time_large_logs]
    )
