"""Queries on a model trained on interactions."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.errors import AmbiguousLabelError, InputError, UnknownKeyError

LABELS = {"100": "Tea", "200": "Milk", "300": "Mug", "400": "Mug", "500": "=1+1"}
ORDERS = [
    ("1.0", "2024-01-01", [100, 200]),
    ("1.0", "2024-03-01", [100, 300]),
    ("2.0", "2024-01-02", [100, 200, 400]),
    ("3.0", "2024-03-02", [300, 500]),
    (None, "2024-01-03", [100, 200]),
    (None, "2024-01-03", [600]),
]


@pytest.fixture(scope="module")
def order_model():
    rows = [
        {"order": order_id, "user": user, "date": date, "item": item}
        for order_id, (user, date, items) in enumerate(ORDERS)
        for item in items
    ]
    return kinvec.train_log(rows, labels=LABELS, repeats=False)


def test_an_integer_id_is_not_a_row_index(order_model):
    with pytest.raises(UnknownKeyError):
        order_model.similar(1)
    assert order_model.recommend(1) == order_model.recommend("1.0")


def test_labels_are_returned_and_accepted_as_queries(order_model):
    hits = order_model.similar("tea")
    assert hits == order_model.similar(100)
    assert hits.labels == list(map(LABELS.get, hits.keys))
    assert order_model.select_first_keys(2).get_label(100) == "Tea"
    with pytest.raises(AmbiguousLabelError, match="300, 400"):
        order_model.similar("Mug")
    with pytest.raises(UnknownKeyError, match="'Milk'"):
        order_model.similar("Mlik")


def test_together_counts_user_and_anonymous_baskets(order_model):
    hits = order_model.together("Tea")
    assert dict(zip(hits.keys, hits.counts, strict=True)) == {"200": 3, "300": 1, "400": 1}
    assert hits.keys[0] == "200"
    assert not order_model.together(600)


def test_a_cold_start_query_returns_recently_popular_items_as_fallback(order_model):
    for query in ({"user": "nobody"}, {"history": ["nobody"]}):
        hits = order_model.recommend(k=2, **query)
        assert (hits.keys, hits.fallback, hits.ignored) == (["300", "100"], [True] * 2, ["nobody"])
    assert order_model.recommend(history=[]).to_dict()["hits"][0]["fallback"] is True


def test_a_batch_may_mix_known_and_unknown_queries(order_model):
    users = ["x", 3, "y", 1]
    results = order_model.recommend_many(users, explain=True)
    assert [hits.keys for hits in results] == [order_model.recommend(user).keys for user in users]
    assert order_model.recommend(history=["Tea", "x"]).ignored == ["x"]
    assert order_model.recommend_many([]) == []


def test_allow_deny_and_active_filter_the_hits(order_model):
    def recommend_keys(user=3, **options):
        return sorted(order_model.recommend(user, **options).keys)

    assert recommend_keys() == ["100", "200", "400", "600"]
    assert recommend_keys(allow=["Mug", 600, "absent"]) == ["400", "600"]
    assert recommend_keys(allow=["Mug"], repeats=True) == ["300", "400"]
    assert recommend_keys("unknown user", allow=["Mug"]) == ["300", "400"]
    assert recommend_keys(deny=["Tea"], allow=[100, 200]) == ["200"]
    assert recommend_keys(active="7d") == ["100"]
    assert recommend_keys(allow=[]) == []


def test_a_low_rating_is_not_positive_feedback_and_excludes_its_item():
    rows = [(1, "a", 5), (1, "b", 1), (2, "a", 4), (2, "b", 5), (2, "c", 5), (3, "c", 1)]
    model = kinvec.train_log(rows, user=1, item=2, rating=3, min_weight=4)
    assert model.recommend(1).keys == ["c"]
    assert "b" not in model.recommend(1, repeats=True).keys
    assert model.together("a").counts == [1, 1]
    hits = model.recommend(3, explain=True)
    assert (hits.keys, hits.fallback, hits.ignored) == (["a", "b"], [True, True], [])


def test_held_out_ratings_are_predicted():
    rng = np.random.default_rng(0)
    users, items = np.indices((80, 60)).reshape(2, -1)
    ratings = 3 + np.where(users % 2 == items % 2, 1.5, -1.5) + rng.normal(0, 0.2, len(users))
    is_train = (rng.random(len(users)) < 0.7) & ((users > 0) | (items > 1))
    interactions = {"user": users[is_train], "item": items[is_train], "rating": ratings[is_train]}
    model = kinvec.train_log(interactions, method="ratings")
    assert [model.predict(0, item) for item in (0, 1)] == pytest.approx([4.5, 1.5], abs=0.5)
    metrics = model.info["validation"]
    assert metrics["rmse"] < 0.6 < 1.4 < metrics["rmse_of_mean"]


def test_export_recommended_writes_all_users(order_model, tmp_path):
    for name, read_table in [("all.csv", pl.read_csv), ("all.parquet", pl.read_parquet)]:
        assert kinvec.export_recommended(order_model, tmp_path / name, k=9, explain=True) == []
        table = read_table(tmp_path / name)
        assert table.columns == ["query", "rank", "key", "score", "label", "fallback", "reasons"]
        user_rows = table.filter(pl.col("query").cast(str) == "1.0")
        assert user_rows["key"].cast(str).to_list() == order_model.recommend(1).keys
        assert ("'=1+1" if name == "all.csv" else "=1+1") in user_rows["label"]


def test_vector_exports_include_labels(order_model, tmp_path):
    kinvec.export(order_model, tmp_path / "items.parquet")
    assert dict(pl.read_parquet(tmp_path / "items.parquet")["key", "label"].rows())["200"] == "Milk"
    kinvec.export(order_model, tmp_path / "projector", "projector")
    assert (tmp_path / "projector/metadata.tsv").read_text().startswith("key\tlabel\n100\tTea\n")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "exactly one of `user` and `history`; got none"),
        ({"history": "Tea"}, "`history` must be a list"),
        ({"user": 1, "deny": "Tea"}, "`deny` must be a list"),
        ({"user": 1, "k": 0}, "at least 1"),
        ({"user": 1, "active": "soon"}, "such as 30m"),
        ({"user": 1, "where": "a=b"}, "`where` requires a content model"),
    ],
)
def test_an_invalid_query_raises_a_specific_error(order_model, query, message):
    with pytest.raises(InputError, match=message):
        order_model.recommend(**query)


def test_an_unsupported_query_names_its_requirement(toy_model, order_model):
    with pytest.raises(InputError, match="no users"):
        toy_model.recommend(history=["king"])
    with pytest.raises(InputError, match="`method='ratings'`"):
        order_model.predict(1, "Tea")


@pytest.mark.parametrize("basket_type", [tuple, set, frozenset, np.array])
def test_recommenders_and_content_models_accept_the_same_basket_types(order_model, basket_type):
    catalog = {"id": ["100", "200", "300"], "text": ["green tea", "milk jug", "tea with milk"]}
    for model in order_model, kinvec.train_catalog(catalog, id="id", text="text"):
        expected = model.recommend(history=[["100", "200"]])
        assert expected
        assert model.recommend(history=[basket_type(["100", "200"])]) == expected


def test_together_accepts_filters_and_one_user_can_be_exported(
    clustered_interactions, run_cli, write_file, tmp_path
):
    model = kinvec.train_log(clustered_interactions, method="svd")
    model.save(model_path := tmp_path / "m.kinvec")
    (top_key, _), *other_hits = model.together("a1i1", 5)
    assert list(model.together("a1i1", 4, deny=[top_key])) == other_hits
    result = run_cli("together", model_path, "a1i1", "--allow", write_file(top_key))
    assert [line.split()[0] for line in result.stdout.splitlines()] == [top_key]
    output_path = tmp_path / "u.csv"
    assert run_cli("recommend", model_path, "--user", "u1", "-o", output_path).exit_code == 0
    assert output_path.read_text().count("\nu1,") == 10
