"""Cold-start items, which have features but no events, in training and in updates."""

from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError

COLD_KEYS = [f"a{cluster}i25" for cluster in range(8)]
METHODS = ["next-item", "item2vec", "als", "bpr", "svd", "itemcf", "ease"]


def assert_cold_items_follow_clusters(model):
    results = model.recommend_many([f"u{user}" for user in range(80)], k=1, allow=COLD_KEYS)
    assert np.mean([hits.keys == [COLD_KEYS[user % 8]] for user, hits in enumerate(results)]) > 0.9
    for key in COLD_KEYS:
        assert all(neighbor[:2] == key[:2] for neighbor in model.similar(key, k=3).keys)
        assert all(hit[:2] == key[:2] for hit in model.recommend(history=[key], k=3).keys)


@pytest.mark.parametrize("method", METHODS)
def test_cold_start_items_follow_their_titles(method, clustered_interactions, item_table):
    settings = {"als": {"reg": 10}, "bpr": {"reg": 0.03}, "svd": {"dim": 8}}.get(method, {})
    if method in ("next-item", "item2vec"):
        settings = {"epochs": 5}
    model = kinvec.train_log(
        clustered_interactions, method=method, item_features=item_table, threads=1, **settings
    )
    assert_cold_items_follow_clusters(model)
    results = model.recommend_many([f"u{user}" for user in range(400)])
    cold_fraction = np.mean([key in COLD_KEYS for hits in results for key in hits.keys])
    assert 0 < cold_fraction < 0.11


@pytest.mark.slow
def test_auto_accepts_features(clustered_interactions, item_table):
    model = kinvec.train_log(clustered_interactions, item_features=item_table, threads=1, epochs=2)
    candidates = model.info["validation"]["ndcg"]
    assert "next-item" in candidates and ("two-tower" in candidates) == bool(find_spec("torch"))
    # A sequential model prefers a cluster's last item only after the items that precede it.
    for key in COLD_KEYS:
        history = [f"{key[:2]}i{i}" for i in (21, 22, 23)]
        assert model.recommend(history=history, k=1, allow=COLD_KEYS).keys == [key]


@pytest.mark.parametrize("method", ["next-item", "itemcf"])
@pytest.mark.parametrize("has_initial_features", [False, True])
def test_update_adds_items_without_new_events(
    method, has_initial_features, clustered_interactions, item_table
):
    is_cold = pl.col("item").is_in(COLD_KEYS)
    initial_table = item_table.filter(~is_cold) if has_initial_features else None
    settings = {"epochs": 5} if method == "next-item" else {}
    model = kinvec.train_log(
        clustered_interactions, method=method, item_features=initial_table, threads=1, **settings
    )
    new_table = item_table.filter(is_cold) if has_initial_features else item_table
    updated_model = kinvec.update(model, item_features=new_table, threads=1)
    assert updated_model.keys == [*model.keys, *COLD_KEYS]
    assert updated_model.info["data"]["items_added"] == 8
    np.testing.assert_array_equal(
        updated_model.arrays["history.rows"], model.arrays["history.rows"]
    )
    assert_cold_items_follow_clusters(updated_model)
    assert kinvec.update(updated_model, item_features=new_table) is updated_model


def test_features_persist_through_an_update_of_events(
    feature_model, clustered_interactions, tmp_path
):
    new_events = pl.DataFrame(clustered_interactions)[-2:]
    new_events = new_events.with_columns(user=pl.lit("new"), item=pl.Series(["a0i1", "unlisted"]))
    kinvec.update(feature_model, new_events, threads=1).save(tmp_path / "m")
    model = kinvec.load(tmp_path / "m")
    assert model.info["data"]["items_without_features"] == 1
    assert_cold_items_follow_clusters(model)
    assert model.recommend(attributes={"club": "Club2"}, k=1).keys[0].startswith("a2")


def test_cli_update_takes_only_features(run_cli, feature_model, write_file, tmp_path):
    feature_model.save(tmp_path / "m")
    features_path = write_file("item,title,price\nnew,Green tea,3\n", "new.csv")
    assert run_cli("update", tmp_path / "m", "--item-features", features_path)[0] == 0
    assert kinvec.load(tmp_path / "m").similar("new", k=1).keys[0].startswith("a0")
    assert "at least one file" in run_cli("update", tmp_path / "m").stderr


def test_model_vectors_serve_as_features(clustered_interactions, item_table):
    catalog_model = kinvec.train_catalog(item_table, text="title", min_count=2)
    model = kinvec.train_log(clustered_interactions, method="itemcf", item_features=catalog_model)
    assert_cold_items_follow_clusters(model)
    with pytest.raises(InputError, match="dimensional vectors"):
        kinvec.update(model, item_features=item_table[:3])


def test_column_that_does_not_predict_events_is_down_weighted(clustered_interactions, item_table):
    shelf_numbers = np.random.default_rng(0).integers(50, size=len(item_table))
    features = item_table.select(
        "item", "title", shelf=pl.Series(shelf_numbers).cast(pl.String) + "A"
    )
    model = kinvec.train_log(clustered_interactions, method="itemcf", item_features=features)
    assert_cold_items_follow_clusters(model)


def test_cold_start_items_get_their_labels(clustered_interactions, item_table):
    options = {"method": "itemcf", "item_features": item_table, "labels": item_table}
    assert (
        kinvec.train_log(clustered_interactions, **options).get_label("a0i25") == "Fine tea no. 25"
    )


def test_short_history_retrieves_a_cold_start_item_under_svd(clustered_interactions, item_table):
    model = kinvec.train_log(clustered_interactions, method="svd", dim=8, item_features=item_table)
    assert "a0i25" in model.recommend(history=["a0i1"], k=25).keys
