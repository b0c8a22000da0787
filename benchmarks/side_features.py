"""Side features and cold start: HR@10, NDCG@10 and recall@10."""

import json

import numpy as np
import polars as pl
from harness import THREAD_COUNT, measure_seconds, print_row, run_benchmarks
from holdout import (
    LOG_DIRECTORY,
    compute_metrics,
    evaluate_model,
    get_relevant_items,
    split_last_event,
)
from sklearn.feature_extraction.text import TfidfVectorizer

import kinvec

ATTRIBUTES_PATH = LOG_DIRECTORY / "amazon_beauty_attributes.json"


def load_split():
    return split_last_event(
        pl.read_csv(LOG_DIRECTORY / "amazon_beauty.csv").rename({"step": "time"})
    )


def train_two_tower(train, **options):
    models = []
    options |= {"method": "two-tower", "threads": THREAD_COUNT}
    duration = measure_seconds(lambda: models.append(kinvec.train_log(train, **options)))
    return models[0], f"{duration:.0f} s"


def evaluate_tfidf(train, relevant_items, history_length, allowed_items=None):
    """Rank items by TF-IDF attribute similarity with the last `history_length` items."""
    attributes = json.loads(ATTRIBUTES_PATH.read_text())
    documents = [attributes.get(str(item), []) for item in range(max(map(int, attributes)) + 1)]
    vectors = TfidfVectorizer(analyzer=list).fit_transform(documents)
    histories, recommendations = dict(train.group_by("user").agg("item").iter_rows()), []
    bias = np.random.default_rng(0).random(len(documents)) * 1e-9  # breaks ties randomly
    if allowed_items is not None:
        bias[np.isin(np.arange(len(bias)), allowed_items, invert=True)] = -np.inf
    for user in relevant_items:
        item_scores = (
            vectors @ vectors[histories[user][-history_length:]].toarray().sum(axis=0) + bias
        )
        item_scores[histories[user]] = -np.inf
        recommendations.append(np.argsort(-item_scores)[:10])
    return compute_metrics(recommendations, relevant_items)


def measure_two_tower():
    """Evaluate two-tower with and without attributes, with every item in the training split."""
    train, test = load_split()
    for name, features in (("ids alone", None), ("with attributes", ATTRIBUTES_PATH)):
        model, duration = train_two_tower(train, item_features=features)
        print_row(name, *evaluate_model(model, get_relevant_items(train, test)), duration)


def measure_new_items(methods=("next-item", "auto")):
    """Withhold 5% of the items from training, and evaluate on users whose last item is withheld."""
    train, test = load_split()
    items = train["item"].unique().sort().to_numpy()
    cold_items = np.random.default_rng(0).choice(items, len(items) // 20, replace=False).tolist()
    train = train.filter(~pl.col("item").is_in(cold_items))
    test = test.join(train, "user", how="semi")
    relevant_items = get_relevant_items(train, test.filter(pl.col("item").is_in(cold_items)))
    candidate_sets = {"among all items": None, "among the withheld": cold_items}
    for name, allowed_items in candidate_sets.items():
        baseline_metrics = (
            evaluate_tfidf(train, relevant_items, history_length, allowed_items)
            for history_length in (1, 3, 10, 1000)
        )
        print_row("TF-IDF", name, *max(baseline_metrics, key=lambda result: result[0]))
    for method in methods:
        model = kinvec.train_log(
            train, method=method, item_features=ATTRIBUTES_PATH, threads=THREAD_COUNT
        )
        for name, allowed_items in candidate_sets.items():
            print_row(method, name, *evaluate_model(model, relevant_items, allow=allowed_items))
        print_row(method, "all users", *evaluate_model(model, get_relevant_items(train, test)))


def measure_new_users():
    """Last.fm without a fifth of its users, whose attributes are their friends' ids, or random."""
    plays = pl.read_csv(LOG_DIRECTORY / "lastfm/user_artists.dat", separator="\t")
    plays.columns = "user", "item", "weight"
    friendships = pl.read_csv(LOG_DIRECTORY / "lastfm/user_friends.dat", separator="\t")
    friends = friendships.group_by(user="userID").agg(friends="friendID").sort("user")
    random_values = np.random.default_rng(0).choice(list("ABCDEFGH"), len(friends))
    is_new = pl.col("user") % 5 == 0
    train = plays.filter(~is_new)
    relevant_items = get_relevant_items(train, plays.filter(is_new))
    popular_items = train["item"].value_counts(sort=True)["item"][:10]
    print_row(
        "most popular", *compute_metrics([popular_items] * len(relevant_items), relevant_items)
    )
    for features in (friends, friends.select("user", random=pl.Series(random_values))):
        model = kinvec.train_log(train, method="itemcf", user_features=features.filter(~is_new))
        attributes = features.rows_by_key("user", named=True, unique=True)
        results = [model.recommend(attributes=attributes[user]).keys for user in relevant_items]
        print_row(features.columns[1], *compute_metrics(results, relevant_items))


if __name__ == "__main__":
    run_benchmarks(__doc__, [measure_two_tower, measure_new_items, measure_new_users])
