"""Automatic selection of the method and score weights, and option validation."""

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError

pytestmark = pytest.mark.slow


def test_auto_selects_and_logs_the_best_validation_ndcg(sequential_events, caplog):
    with caplog.at_level("INFO", "kinvec"):
        model = kinvec.train_log(sequential_events)
    validation_report = model.info["validation"]
    assert model.info["settings"]["method"] == max(
        validation_report["ndcg"], key=validation_report["ndcg"].get
    )
    assert f"Selected {model.info['settings']['method']}" in caplog.text
    assert validation_report["ndcg"].keys() == {"als", "ease", "next-item"}
    assert model.info["rule"]["repeats"] is False


def test_next_item_predicts_from_the_most_recent_items(sequential_events):
    model = kinvec.train_log(sequential_events, method="next-item")
    assert model.recommend(history=[4, 5, 6], k=1).keys == ["7"]
    assert model.recommend(history=[54, 55, 5, 6], k=1).keys[0] in ("4", "7")


def test_auto_boosts_trending_items():
    """Each month has five distinct top items, and the first month has the most events."""
    rng = np.random.default_rng(0)
    event_months = np.sort(rng.choice(4, 6000, p=[0.55, 0.15, 0.15, 0.15]))
    items = np.where(rng.random(6000) < 0.5, 5 * event_months + rng.integers(5, size=6000), 0)
    items = np.where(items > 0, items, rng.integers(20, 300, size=6000))
    timestamps = 1.7e9 + 86_400 * 35 * (event_months + rng.random(6000) / 2)
    events = {"user": rng.integers(1000, size=6000), "item": items, "time": timestamps}
    model = kinvec.train_log(events, repeats=False, threads=1)
    top_item_months = [int(hits.keys[0]) // 5 for hits in model.recommend_many(model.users, k=1)]
    assert model.info["rule"]["trend"] > 0
    assert np.bincount(top_item_months).argmax() == 3


def test_item_with_higher_repeat_propensity_ranks_first():
    rows = [(user, "milk", day) for user in range(60) for day in range(4)]
    rows += [(user, f"tool{day}", day) for user in range(60) for day in range(4)]
    model = kinvec.train_log(rows, user=1, item=2, time=3)
    keys = model.recommend(history=[["milk", "tool0", "tool1", "tool2", "tool3"]]).keys
    assert keys[0] == "milk"


def test_high_repeat_rate_enables_repeats_by_default(repeat_purchase_events):
    model, repeat_items = (
        kinvec.train_log(repeat_purchase_events),
        {str(row["item"]) for row in repeat_purchase_events[:2]},
    )
    assert set(model.recommend(0, k=2).keys) == repeat_items
    assert repeat_items.isdisjoint(model.recommend(0, repeats=False).keys)
    assert repeat_items.isdisjoint(
        kinvec.train_log(repeat_purchase_events, repeats=False).recommend(0).keys
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"method": "ease", "lr": 0.1}, "`lr` has no effect with the method ease"),
        ({"method": "magic"}, "`method` must be one of auto, "),
        ({"min_count": 10_000}, "removed all"),
        ({"method": "ratings"}, "with `rating`"),
        ({"item": "user", "user": "item", "where": "time=0", "min_weight": 1}, "`min_weight`"),
        ({"where": "time=0"}, "no items co-occur"),
    ],
)
def test_invalid_option_is_rejected(sequential_events, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        kinvec.train_log(sequential_events, **options)


def test_unknown_keyword_is_rejected(sequential_events):
    with pytest.raises(TypeError, match="unexpected keyword argument 'dims'"):
        kinvec.train_log(sequential_events, dims=8)
