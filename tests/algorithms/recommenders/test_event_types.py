"""Event types: their storage, event weights, and the target event."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.algorithms.recommenders.event_weights import sample_repeat_counts
from kinvec.errors import InputError
from kinvec.metrics.splits import split_interactions
from tests.support.interaction_logs import read_dataset

METHOD_SETTINGS = {
    "next-item": {"epochs": 5},
    "item2vec": {"epochs": 10},
    "als": {"reg": 10, "dim": 8},
    "bpr": {"reg": 0.03, "epochs": 30},
    "svd": {"dim": 12},
    "itemcf": {},
    "ease": {},
}


def create_log(*rows):
    return pl.DataFrame(rows, ["user", "item", "event", "step"], orient="row")


@pytest.fixture(scope="module")
def funnel_log():
    """Return a log in which each user's view and buy events have independent item clusters."""
    rng, rows = np.random.default_rng(0), []
    for user in range(300):
        viewed_cluster, bought_cluster = rng.integers(5, size=2)
        events = [(f"v{viewed_cluster}i{i}", "view") for i in rng.permutation(15)[:5]]
        events += [(f"b{bought_cluster}i{i}", "buy") for i in rng.permutation(15)[:5]]
        rows += [(f"u{user}", *events[i], step) for step, i in enumerate(rng.permutation(10))]
    return create_log(*rows)


@pytest.mark.parametrize("method", METHOD_SETTINGS)
def test_event_weights_shift_the_recommendations(method, funnel_log):
    purchase_fractions = []
    for event_weights_text in ("view=8,buy=1", "view=1,buy=8"):
        settings = {"method": method, "threads": 1, **METHOD_SETTINGS[method]}
        model = kinvec.train_log(funnel_log, event_weights=event_weights_text, **settings)
        results = model.recommend_many(model.users.keys, k=5)
        purchase_fractions.append(np.mean([key[0] == "b" for hits in results for key in hits.keys]))
    assert purchase_fractions[1] > purchase_fractions[0] + 0.3


def test_repeat_counts_follow_the_weights_at_a_bounded_cost():
    assert sample_repeat_counts(np.float32([0.5, 2, 0.5]), 1).tolist() == [1, 4, 1]
    assert sample_repeat_counts(np.float32([1, 1e9] * 50), 1).sum() == 300


def test_merged_event_has_the_strongest_type():
    interaction_log = create_log(("u", "a", "Buy", 1), ("u", "a", "view", 1), ("u", "b", "cart", 2))
    dataset = read_dataset(interaction_log, target_event="BUY")
    assert dataset.read_stats["inferred"]["event_names"] == ["view", "cart", "buy"]
    assert dataset.interactions.histories.types.tolist() == [3, 2]
    assert dataset.interactions.histories.is_target.tolist() == [True, False]


def test_invalid_target_event_is_rejected(funnel_log):
    with pytest.raises(InputError, match="view, buy; got 'order'"):
        read_dataset(funnel_log, target_event="order")
    with pytest.raises(InputError, match="requires an event column"):
        read_dataset(funnel_log.drop("event"), target_event="buy")


def test_split_holds_out_the_last_target_and_drops_later_events():
    events = [("a", "view"), ("b", "buy"), ("a", "buy"), ("c", "view")]
    rows = [("u", *event, step) for step, event in enumerate(events)]
    interaction_log = create_log(*rows, ("w", "a", "view", 0), ("w", "b", "view", 1))
    split = split_interactions(
        read_dataset(interaction_log, target_event="buy").interactions, "last", 1
    )
    assert split.train.items.get_keys(split.train.item_rows.tolist()) == ["a", "b", "a", "b"]
    assert split.train.items.get_keys(split.target_item_rows.tolist()) == ["a"]
    assert split.is_repeat.tolist() == [False]


def test_repeat_rule_applies_only_to_the_target_event(funnel_log, tmp_path):
    repeated_views = funnel_log.filter(event="view").with_columns(pl.col("step") + 10)
    interaction_log = pl.concat([funnel_log, repeated_views])
    assert read_dataset(interaction_log).interactions.repeat_rate > 0.1
    kinvec.train_log(interaction_log, method="itemcf", target_event="buy").save(tmp_path / "m")
    model = kinvec.load(tmp_path / "m")
    bought_keys = set(interaction_log.filter(user="u0", event="buy")["item"])
    assert set(model.keys) - set(model.recommend("u0", k=1000).keys) == bought_keys
    assert len(model.recommend("u0", k=1000, repeats=True)) == len(model)


def test_update_keeps_the_target_event_and_the_type_codes(funnel_log):
    model = kinvec.train_log(funnel_log, method="itemcf", target_event="buy")
    viewed_key = funnel_log.filter(user="u0", event="view")["item"][0]
    new_log = create_log(("u0", viewed_key, "buy", 20), ("new", viewed_key, "cart", 20))
    model = kinvec.update(model, new_log)
    assert model.info["data"]["inferred"]["event_names"] == ["view", "buy", "cart"]
    assert viewed_key not in model.recommend("u0", k=1000).keys
    assert viewed_key in model.recommend("new", k=1000).keys


def test_return_in_an_update_clears_the_purchase_of_a_merged_event(funnel_log):
    merged_rows = create_log(("x", "b0i0", "view", 1), ("x", "b0i0", "buy", 1))
    interaction_log = pl.concat([funnel_log, merged_rows])
    model = kinvec.train_log(interaction_log, method="itemcf", target_event="buy")
    updated_model = kinvec.update(model, create_log(("x", "b0i0", "refund", 2)))
    assert updated_model.arrays["history.is_target"].sum() == len(funnel_log.filter(event="buy"))


def test_evaluation_counts_only_target_events(funnel_log):
    interaction_log = funnel_log.filter((pl.col("event") == "view") | (pl.col("user") < "u2"))
    result = kinvec.evaluate(interaction_log, method="itemcf", target_event="buy")
    assert result.users == interaction_log.filter(event="buy")["user"].n_unique()
    assert result["itemcf"].hr > 0.8


def test_together_is_limited_to_an_event(funnel_log, run_cli, tmp_path):
    model = kinvec.train_log(funnel_log, method="itemcf")
    expected = kinvec.train_log(funnel_log.filter(event="buy"), method="itemcf").together(
        "b0i0", 99
    )
    hits = model.together("b0i0", 99, event="buy")
    assert dict(zip(hits.keys, hits.counts, strict=True)) == dict(
        zip(expected.keys, expected.counts, strict=True)
    )
    assert len(model.together("b0i0", 99)) > len(hits)
    assert not model.together("v0i0", event="buy").keys
    model.save(tmp_path / "m")
    assert "--event must be" in run_cli("together", tmp_path / "m", "b0i0", "--event", "x").stderr
