"""Ratings below the midpoint of their scale are not positive feedback."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import read_interactions
from tests.support.interaction_logs import get_item_weights, read_dataset


def create_ratings(values, user_count=1):
    """Return a log with one rating per user and entry of `values`; the item id is the rating."""
    rows = [(user + 1, str(value), float(value)) for user in range(user_count) for value in values]
    return pl.DataFrame(rows, ["user", "item", "rating"], orient="row")


@pytest.fixture(scope="module")
def genre_ratings():
    """Return a log in which each user rates items of one genre 5 and of the other genre 1."""
    rng, rows = np.random.default_rng(0), []
    for user in range(120):
        liked_genre, disliked_genre = ("horror", "comedy") if user % 2 else ("comedy", "horror")
        rows += [(f"u{user}", f"{liked_genre}{i}", 5) for i in rng.choice(10, 6, replace=False)]
        rows += [(f"u{user}", f"{disliked_genre}{i}", 1) for i in rng.choice(10, 2, replace=False)]
    rows += [("ann", f"horror{i}", 1) for i in range(3)] + [("ann", "comedy0", 5)]
    return pl.DataFrame(rows, ["user", "item", "rating"], orient="row")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3, 4, 5], [3, 4, 5]),
        ([0.5, 2.5, 3, 4], [3, 4]),
        ([3, 4, 5], [3, 4, 5]),
        ([0, 1, 5, 6, 9], [6, 9]),
        ([20, 49, 50, 95], [50, 95]),
        ([0.2, 0.5, 0.9], [0.5, 0.9]),
        ([1], [1]),
        ([0, 1], [1]),
        ([-1, 1], [1]),
        ([-9, -1, 2, 10], [2, 10]),
        ([1, 2, 3, 4000], [1, 2, 3, 4000]),
        ([*range(1, 12), 70], [*range(1, 12), 70]),
    ],
)
def test_threshold_is_the_midpoint_of_the_scale(values, expected):
    dataset = read_dataset(create_ratings(values))
    assert sorted(get_item_weights(dataset)) == sorted(map(str, expected))


def test_one_user_does_not_change_the_scale():
    outlier_ratings = create_ratings([10] * 500).with_columns(user=pl.lit(999, pl.Int64))
    dataset = read_dataset(pl.concat([create_ratings([1, 3, 5], 12), outlier_ratings]))
    assert dataset.read_stats["inferred"]["rating_scale"] == [1, 5]


def test_min_weight_replaces_the_threshold():
    dataset = read_dataset(create_ratings([1, 2, 5]), min_weight=2)
    assert sorted(get_item_weights(dataset)) == ["2", "5"]


def test_update_uses_the_stored_scale():
    initial_dataset = read_dataset(create_ratings([1, 10]))
    dataset = read_interactions(
        [create_ratings([2, 4])],
        InteractionReadOptions(),
        previous_stats=initial_dataset.read_stats,
    )
    assert dataset.read_stats["rows_dropped"] == {DropReason.LOW_RATING: 2}
    assert sorted(item for _, item in dataset.excluded_unknown_items) == ["2", "4"]


def test_low_ratings_are_not_positive(run_cli, genre_ratings, write_file, tmp_path):
    result = run_cli("train", "log", write_file(genre_ratings.write_csv()), "-o", tmp_path / "m")
    assert "low rating: 243" in result.stderr
    assert "Rating scale: 1 to 5. Ratings below 3 " in result.stderr
    keys = kinvec.load(tmp_path / "m").recommend("ann", k=20).keys
    assert all(key.startswith("comedy") for key in keys[:9])
    assert sorted(keys[9:]) == [f"horror{i}" for i in range(3, 10)]


def test_ratings_method_learns_from_low_ratings(genre_ratings):
    model = kinvec.train_log(genre_ratings, method="ratings", threads=1)
    assert model.info["data"]["rows_dropped"] == {}
    evaluation = kinvec.evaluate(genre_ratings, method=["ratings", "ease"], k=4, threads=1)
    assert evaluation["ratings"].rmse == pytest.approx(model.info["validation"]["rmse"])
    assert evaluation["ease"].ndcg > 1.5 * evaluation["most popular"].ndcg


@pytest.mark.parametrize("values", [[0, 2, 6, 9, 10], [-1, 2, 6, 9, 10], [0, 2, 3, 4, 5]])
def test_frequent_unrated_marker_requires_a_decision(values):
    ratings = create_ratings(values, 12)
    with pytest.raises(InputError, match=r"20% .* unrated .*`rating='none'`.* dislikes"):
        read_dataset(ratings)
    assert len(get_item_weights(read_dataset(ratings, rating="none"))) == 5
    assert len(get_item_weights(read_dataset(ratings, rating="rating"))) == 3
