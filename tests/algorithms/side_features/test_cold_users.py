"""A new user's attributes at query time, and their removal as user data."""

import json

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.model.user_data import remove_all_user_data
from tests.support.server_process import run_server


def test_attributes_select_the_items_of_similar_users(feature_model):
    for cluster in range(8):
        hits = feature_model.recommend(attributes={"club": f"club{cluster}"})
        assert all(key.startswith(f"a{cluster}") for key in hits.keys)
        assert not any(hits.fallback)


def test_stored_user_without_events_is_scored_by_attributes(feature_model):
    expected_hits = feature_model.recommend(attributes=["club=Club3", "age=70"])
    results = feature_model.recommend_many(["u1", "u403", "nobody"])
    assert results[1].keys == expected_hits.keys == feature_model.recommend("u403").keys
    assert results[0].keys == feature_model.recommend("u1", attributes="club=Club3").keys
    assert all(results[2].fallback)
    assert feature_model.recommend("nobody", attributes="club=Club3").keys[0].startswith("a3")


def test_filters_apply_to_an_attribute_query(feature_model):
    hits = feature_model.recommend(attributes="club=Club3", allow=["a1i1", "a3i1"])
    assert hits.keys == ["a3i1", "a1i1"]


def test_uninformative_attributes_give_the_most_popular_items(clustered_interactions, user_table):
    team_names = np.random.default_rng(0).choice(list("ABCD"), len(user_table))
    features = user_table.select("user", team=pl.Series(team_names))
    model = kinvec.train_log(clustered_interactions, method="itemcf", user_features=features)
    hits = model.recommend(attributes={"team": "A"})
    assert hits.keys == model.keys[:10]
    assert all(hits.fallback)


def test_unknown_value_is_reported(feature_model):
    hits = feature_model.recommend(attributes={"club": "chess", "age": None})
    assert hits.ignored == ["club=chess"]
    assert hits.keys == feature_model.recommend(history=[]).keys


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"city": "Oslo"}, "club, age, email; got 'city'"),
        ({"age": "old"}, "age must be a number"),
        ("club", "COLUMN=VALUE"),
        (7, "COLUMN=VALUE"),
    ],
)
def test_invalid_attributes_are_rejected(feature_model, attributes, message):
    with pytest.raises(InputError, match=message):
        feature_model.recommend(attributes=attributes)


def test_cli_and_http_match_python(feature_model, run_cli, tmp_path):
    expected = feature_model.recommend(attributes={"club": "Club5", "age": 31}).to_dict()
    feature_model.save(tmp_path / "m")
    cli_flags = "--attributes", "club=Club5", "--attributes", "age=31", "--json"
    assert json.loads(run_cli("recommend", tmp_path / "m", *cli_flags).stdout) == expected
    pytest.importorskip("fastapi")
    from kinvec.server.queries import RecommendQuery

    for attributes in ({"club": "Club5", "age": 31}, ["club=Club5", "age=31"]):
        query = RecommendQuery.model_validate({"attributes": attributes})
        assert query.execute_batch(feature_model, [query]) == [expected]


@pytest.mark.slow
def test_attribute_query_imports_only_numpy(
    clustered_interactions, user_table, run_python, tmp_path
):
    options = {"method": "svd", "dim": 8, "user_features": user_table}
    kinvec.train_log(clustered_interactions, **options).save(tmp_path / "m")
    script = "import sys, kinvec; kinvec.load(sys.argv[1]).recommend(attributes='age=31'); "
    script += "print(sorted({'numba', 'polars', 'scipy'} & sys.modules.keys()))"
    assert run_python("-c", script, tmp_path / "m").stdout == "[]\n"


@pytest.mark.slow
def test_server_accepts_attributes_in_a_url(feature_model, tmp_path):
    feature_model.save(tmp_path / "m")
    with run_server(tmp_path / "m") as client:
        hits = client.get("/recommend?attributes=club=Club5&attributes=age=31").json()["hits"]
        assert client.post("/recommend", json={"attributes": {"city": 1}}).is_client_error
    assert [hit["key"][:2] for hit in hits] == ["a5"] * 10


def test_deleted_users_leave_no_attributes(feature_model, tmp_path):
    kinvec.delete_users(feature_model, [f"u{user}" for user in range(0, 408, 8)]).save(
        tmp_path / "m"
    )
    file_bytes, model = (tmp_path / "m").read_bytes(), kinvec.load(tmp_path / "m")
    assert b"club1" in file_bytes and b"club0" not in file_bytes and b"@example" not in file_bytes
    assert model.recommend(attributes="club=Club0").ignored == ["club=Club0"]
    assert all(key.startswith("a1") for key in model.recommend("u401", k=5).keys)


def test_model_without_users_has_only_item_features(feature_model, tmp_path):
    remove_all_user_data(feature_model).save(tmp_path / "m")
    file_bytes, model = (tmp_path / "m").read_bytes(), kinvec.load(tmp_path / "m")
    assert b"club" not in file_bytes and b"user_features" not in file_bytes
    assert model.recommend(history=["a2i25"], k=1).keys[0].startswith("a2")
    with pytest.raises(InputError, match="stores `user_features`"):
        model.recommend(attributes="club=Club1")
