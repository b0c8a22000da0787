"""Models with a ranker: its gain, the query contract, storage, and derived models."""

import pickle

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError, ModelFileError
from kinvec.model.user_data import remove_all_user_data
from kinvec.model_selection import ranker_selection
from kinvec.storage.tensor_file import TensorFile
from tests.support.paths import FIXTURE_DIRECTORY
from tests.support.ranker_logs import (
    GROUP_SIZE,
    ITEM_COUNT,
    create_chain_log,
    create_side_features,
    get_successor,
)

OPTIONS = {"method": "svd", "dim": 12, "repeats": False, "threads": 1}
USERS = [f"u{user}" for user in range(300)]


@pytest.fixture(scope="module")
def log():
    return create_chain_log(has_timestamps=True)


@pytest.fixture(scope="module")
def model(log):
    return kinvec.train_log(log, ranker=True, **OPTIONS, **create_side_features())


def compute_successor_rate(model):
    """Return the fraction of two-item histories whose top hit is the last item's successor."""
    items = range(0, ITEM_COUNT, 3)
    results = model.recommend_many(histories=[[f"i{i + 1}", f"i{i}"] for i in items], k=1)
    return np.mean(
        [hits.keys == [f"i{get_successor(i)}"] for i, hits in zip(items, results, strict=True)]
    )


def get_keys(model, users=USERS):
    return [hits.keys for hits in model.recommend_many(users)]


def test_the_ranker_learns_the_order_that_a_named_method_ignores(log, model):
    unranked_model = kinvec.train_log(log, **OPTIONS)
    assert unranked_model.recommender.ranker is None
    assert compute_successor_rate(unranked_model) < 0.4
    assert compute_successor_rate(model) > 0.8
    report = model.info["validation"]["ranker"]
    assert report["gain"] > report["gain_margin"]


@pytest.mark.parametrize("k", [1, 10, 40, 41, 200, 1000])
@pytest.mark.parametrize("allowed_count", [3, 100, ITEM_COUNT])
def test_any_k_gives_that_many_eligible_items(log, model, k, allowed_count):
    allowed = {f"i{item}" for item in range(allowed_count)}
    for user, hits in zip(
        USERS[:40], model.recommend_many(USERS[:40], k, allow=allowed), strict=True
    ):
        eligible = allowed - set(log.filter(user=user)["item"])
        assert len(set(hits.keys)) == len(hits) == min(k, len(eligible))
        assert set(hits.keys) <= eligible
        assert hits.scores == sorted(hits.scores, reverse=True)
        assert all(0 < score <= 1 for score in hits.scores)


def test_a_shorter_list_is_a_prefix_and_a_batch_equals_single_queries(model):
    assert [model.recommend(user, 250).keys[:10] for user in USERS[:40]] == get_keys(
        model, USERS[:40]
    )


def test_queries_without_candidates_or_history(model):
    assert len(model.recommend("u0", allow=[])) == 0
    assert model.recommend_many([]) == []
    assert model.recommend("unknown").fallback == [True] * 10
    assert model.recommend(history=["unknown"]).fallback == [True] * 10


def test_a_queried_model_can_be_pickled(model):
    expected = get_keys(model)
    assert get_keys(pickle.loads(pickle.dumps(model))) == expected


def test_repeats_make_own_items_eligible(log, model):
    own_items = set(log.filter(user="u0")["item"])
    assert set(model.recommend("u0", 20, repeats=True, allow=own_items).keys) == own_items


def test_a_transition_explains_its_hit(model):
    hits = model.recommend(history=["i200", "i0"], explain=True)
    assert hits.reasons[hits.keys.index(f"i{get_successor(0)}")][0] == "i0"


def test_a_one_off_query_imports_no_heavy_library_and_has_the_same_hits(
    model, tmp_path, run_python
):
    model.save(path := tmp_path / "m.kinvec")
    assert TensorFile(path).metadata["version"] == "3"
    script = (
        "import sys, kinvec; print(kinvec.load(sys.argv[1]).recommend('u7').keys, "
        "sys.modules.keys() & {'numba', 'lightgbm', 'scipy', 'polars', 'sklearn'})"
    )
    assert run_python("-c", script, path).stdout.strip() == f"{model.recommend('u7').keys} set()"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("trees.features", 10**6),
        ("trees.children", 0),
        ("trees.children", -100),
        ("trees.leaves", np.nan),
        ("graph.columns", ITEM_COUNT),
        ("transitions.offsets", -1),
        ("neighbors.columns", -1),
        ("audience.columns", 100),
        ("popular", ITEM_COUNT),
    ],
)
def test_an_invalid_array_is_rejected_before_use(model, name, value):
    array = model.arrays[f"ranker.{name}"].copy()
    array.flat[0] = value
    with pytest.raises(ModelFileError, match="corrupt"):
        model.copy_with(arrays={**model.arrays, f"ranker.{name}": array}).recommend("u0")


def test_deleting_users_changes_no_list_of_users_with_other_attributes(model):
    smaller_model = kinvec.delete_users(model, USERS[:3])
    assert len(smaller_model.arrays["user_features.idf"]) < len(model.arrays["user_features.idf"])
    assert get_keys(smaller_model, USERS[3:]) == get_keys(model, USERS[3:])


def test_a_model_without_users_ranks_histories_alike(model):
    anonymous_model, history = remove_all_user_data(model), ["i1", "i2"]
    assert not any("audience" in name for name in anonymous_model.arrays)
    assert anonymous_model.recommend(history=history) == model.recommend(history=history)


def test_aligned_and_quantized_models_keep_the_ranker(log, model):
    aligned_model = kinvec.align(model, kinvec.train_log(log, seed=2, **OPTIONS)).model
    assert compute_successor_rate(aligned_model) > 0.8
    assert compute_successor_rate(kinvec.index(model, storage="int8")) > 0.8


def test_an_update_keeps_the_trees_and_learns_new_transitions(log, model):
    rows = [
        (f"new{user}", item, log["time"].max() + 86_400 * step)
        for user in range(15)
        for step, item in enumerate([f"i{user + 100}", "added", "i5"])
    ]
    updated_model = kinvec.update(model, pl.DataFrame(rows, log.columns, orient="row"))
    name = "ranker.trees.leaves"
    np.testing.assert_array_equal(updated_model.arrays[name], model.arrays[name])
    assert updated_model.recommend(history=["added"], k=1).keys == ["i5"]


def test_a_cold_start_item_is_recommended_for_its_group(log):
    cold_items = [f"i{item}" for item in range(0, ITEM_COUNT, 10)]
    warm_log = log.filter(~pl.col("item").is_in(cold_items))
    item_features = create_side_features()["item_features"]
    model = kinvec.train_log(warm_log, item_features=item_features, ranker=True, **OPTIONS)
    hit_counts = []
    for start in range(0, ITEM_COUNT, GROUP_SIZE):
        hits = model.recommend(history=[f"i{start + 1}", f"i{start + 2}"], k=GROUP_SIZE - 2)
        hit_counts.append(len({f"i{start + offset}" for offset in (0, 10, 20)} & set(hits.keys)))
    assert np.mean(hit_counts) > 2


def test_user_attributes_feed_the_ranker():
    """Each user's second item depends only on the user's city."""
    rng, users = np.random.default_rng(0), np.arange(1500)
    items = np.stack([rng.integers(20, size=len(users)), 20 + users % 5], axis=1)
    log = {"user": users.repeat(2), "item": items.ravel(), "time": np.tile([0, 1], len(users))}
    features = {"user": users, "city": [f"town{user % 5}" for user in users]}
    test_log = pl.DataFrame(log).filter((pl.col("user") >= 50) | (pl.col("time") == 0))
    model = kinvec.train_log(test_log, user_features=features, ranker=True, **OPTIONS)
    top_keys = [hits.keys[0] for hits in model.recommend_many(range(50))]
    assert top_keys == [str(20 + user % 5) for user in range(50)]


def test_a_viewed_item_is_ranked_first_for_the_target_event():
    """Users buy the item that they put in the cart, among several that they viewed."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        items, cart_index = rng.choice(100, 5, replace=False).tolist(), rng.integers(5)
        rows += [
            (user, item, "cart" if i == cart_index else "view", i) for i, item in enumerate(items)
        ]
        if user >= 30:
            rows.append((user, items[cart_index], "buy", 5))
    log = pl.DataFrame(rows, ["user", "item", "event", "time"], orient="row")
    model = kinvec.train_log(log, target_event="buy", ranker=True, **OPTIONS)
    expected = [str(item) for item in log.filter(event="cart")["item"][:30]]
    assert [hits.keys[0] for hits in model.recommend_many(range(30))] == expected


@pytest.mark.parametrize("has_gain", [True, False])
def test_validation_keeps_only_a_ranker_with_a_gain(log, monkeypatch, has_gain):
    for name in ("_MIN_EVENT_COUNT", "_MIN_HELD_OUT_TARGETS", "_MIN_HELD_OUT_SEQUENCES"):
        monkeypatch.setattr(ranker_selection, name, 0)
    monkeypatch.setattr(
        "kinvec.model_selection.auto.get_candidate_methods",
        lambda interactions, settings, method: {"itemcf": settings},
    )
    if not has_gain:  # each item has one partner, so retrieval already ranks every target first
        users, steps = np.divmod(np.arange(1200), 2)
        log = {"user": users, "item": users % 20 * 2 + steps, "time": steps}
    model = kinvec.train_log(log, threads=1, repeats=False)
    assert (model.info["validation"]["ranker"]["gain"] > 0) == has_gain
    assert (model.recommender.ranker is not None) == has_gain


def test_auto_does_not_try_a_ranker_on_a_small_log():
    assert "ranker" not in kinvec.train_log(create_chain_log(30), threads=1).info["validation"]


def test_evaluation_includes_the_ranker(log):
    unranked, ranked = (kinvec.evaluate(log, ranker=ranker, **OPTIONS) for ranker in (False, True))
    assert ranked["svd"].ndcg > unranked["svd"].ndcg + 0.1


def test_a_ranker_that_cannot_be_trained_is_an_error(log):
    with pytest.raises(InputError, match="`ranker=True` requires held-out events"):
        kinvec.train_log({"user": [1, 1], "item": ["a", "b"]}, method="itemcf", ranker=True)
    with pytest.raises(InputError, match="`ranker` must be False with `method='ratings'`"):
        kinvec.train_log(
            log.with_columns(rating=3 + pl.col("time") % 3), method="ratings", ranker=True
        )


def test_a_stored_ranker_returns_its_recorded_scores():
    """This fails if a feature changes its index or meaning, which needs a new format version."""
    model = kinvec.load(FIXTURE_DIRECTORY / "format-3-ranker.kinvec")
    for hits, expected in (
        (model.recommend("u1000", 3), {"i13": 0.21596, "i22": 0.09464, "i4": 0.0715}),
        (
            model.recommend(history=["i1", "i2"], k=3),
            {"i9": 0.49721, "i25": 0.05153, "i18": 0.04007},
        ),
    ):
        assert dict(zip(hits.keys, hits.scores, strict=True)) == pytest.approx(expected, abs=1e-4)
