"""Baseline recommenders. Each `evaluate_*` returns `holdout.compute_metrics` of a fitted model."""

import time

import numpy as np
from harness import THREAD_COUNT, import_in_gensim_process
from holdout import compute_metrics
from implicit.als import AlternatingLeastSquares
from implicit.bpr import BayesianPersonalizedRanking
from threadpoolctl import threadpool_limits

TUNED_ALPHA = {"beauty": 20, "movielens": 3, "lastfm": 10}


def fit_implicit(method, user_items, **settings):
    """Return the fitted implicit model and the median seconds per iteration."""
    model_class = {"als": AlternatingLeastSquares, "bpr": BayesianPersonalizedRanking}[method]
    epoch_end_times = []
    with threadpool_limits(1, "blas"):  # as implicit recommends
        model = model_class(num_threads=THREAD_COUNT, random_state=1, **settings)
        model.fit(
            user_items,
            show_progress=False,
            callback=lambda *_: epoch_end_times.append(time.perf_counter()),
        )
    return model, float(np.median(np.diff(epoch_end_times)))


def fit_tuned_als(name, user_items):
    return fit_implicit("als", user_items, factors=128, regularization=30, alpha=TUNED_ALPHA[name])[
        0
    ]


def evaluate_implicit(model, user_items, relevant_items):
    users = np.array(list(relevant_items))
    return compute_metrics(model.recommend(users, user_items[users], N=10)[0], relevant_items)


def group_histories(train_events):
    return dict(train_events.group_by("user").agg("item").iter_rows())


def fit_gensim(sentences, dim=64, window=5, epochs=30, exponent=0.75):
    """Return a proxy of the item vectors, and the training time in seconds."""
    settings = {"vector_size": dim, "window": window, "epochs": epochs, "ns_exponent": exponent}
    settings |= {"sg": 1, "sample": 0, "min_count": 1, "workers": THREAD_COUNT}
    word2vec_class = import_in_gensim_process("gensim").models.Word2Vec
    time_call = import_in_gensim_process("harness").time_call
    model, duration_seconds = time_call(word2vec_class, list(sentences), **settings)
    return model.wv, duration_seconds


def evaluate_gensim(vectors, histories, relevant_items, history_length):
    """Rank items by cosine similarity with the mean of the last `history_length` items."""
    unit_vectors, keys, recommendations = (
        vectors.get_normed_vectors(),
        np.array(vectors.index_to_key),
        [],
    )
    rows_by_item = vectors.key_to_index
    for user in relevant_items:
        rows = [rows_by_item[item] for item in histories[user]]
        item_scores = unit_vectors @ unit_vectors[rows[-history_length:]].mean(axis=0)
        item_scores[rows] = -np.inf
        top_rows = np.argpartition(-item_scores, 10)[:10]
        recommendations.append(keys[top_rows[np.argsort(-item_scores[top_rows])]])
    return compute_metrics(recommendations, relevant_items)


def evaluate_ease(user_items, relevant_items, regularization=500):
    """Evaluate closed-form EASE (Steck 2019)."""
    inverse_gram_matrix = np.linalg.inv(
        (user_items.T @ user_items).toarray() + regularization * np.eye(user_items.shape[1])
    )
    rows = user_items[list(relevant_items)]
    item_scores = rows @ (inverse_gram_matrix / -inverse_gram_matrix.diagonal())
    item_scores[rows.nonzero()] = -np.inf
    return compute_metrics(np.argsort(-item_scores, axis=1)[:, :10], relevant_items)
