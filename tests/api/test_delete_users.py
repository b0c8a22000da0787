"""`delete-users` and `export --without-users` leave no user data in the file's bytes."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.data.fingerprints import hash_ids, hash_user_ids
from kinvec.errors import InputError
from kinvec.model.integrity import verify_model
from tests.support.paths import FIXTURE_DIRECTORY

DELETED_USER = "alice@example.com"
DELETED_TIME = 1_700_000_123.0


@pytest.fixture(scope="module")
def events():
    """Return three orders for each of 40 users. Only `DELETED_USER` has the item "rare"."""
    rng = np.random.default_rng(0)
    rows = [
        (f"user{user}", f"item{item}", f"order{user}-{day}", 1_700_000_000.0 + 86_400 * day)
        for user in range(40)
        for day in range(3)
        for item in rng.choice(20, 2, replace=False)
    ]
    rows += [(DELETED_USER, item, "private", DELETED_TIME) for item in ("item1", "item2", "rare")]
    rows += [(None, item, "anonymous", 1_700_000_000.0) for item in ("item3", "item4")]
    return pl.DataFrame(rows, ["user", "item", "order", "time"], orient="row")


def train_model(events, method="svd", **options):
    settings = {"epochs": 2} if method in ("next-item", "als", "bpr", "item2vec") else {}
    return kinvec.train_log(events, method=method, threads=1, **settings, **options)


def test_deletion_removes_id_history_and_vector_from_the_file(events, run_cli, tmp_path):
    path, original_model = tmp_path / "m.kinvec", train_model(events)
    original_model.save(path)
    private_values = [DELETED_USER.encode(), original_model.users[DELETED_USER].tobytes()]
    private_values += [np.float64(DELETED_TIME).tobytes(), hash_ids(["private"]).tobytes()]
    private_values += [hash_user_ids([DELETED_USER]).tobytes()]
    is_private_row = original_model.arrays["applied.users"] == hash_user_ids([DELETED_USER])
    private_values += [
        value.tobytes() for value in original_model.arrays["applied.rows"][is_private_row]
    ]
    assert all(value in path.read_bytes() for value in private_values)
    result = run_cli("delete-users", path, DELETED_USER, "nobody")
    assert result.exit_code == 0
    assert "Users deleted: 1. Remaining: 40." in result.stderr and "'nobody'" in result.stderr
    assert not any(value in path.read_bytes() for value in private_values)
    filtered_model = kinvec.load(path)
    verify_model(filtered_model)
    assert filtered_model.together("rare").keys == []
    assert all(filtered_model.recommend(DELETED_USER).fallback)
    for user in filtered_model.users:
        assert filtered_model.recommend(user).keys == original_model.recommend(user).keys


@pytest.mark.parametrize(
    "method", ["next-item", "item2vec", "als", "bpr", "svd", "itemcf", "ease", "ratings"]
)
def test_update_succeeds_after_deleting_the_only_user_of_an_item(events, method):
    rated_events = events.with_columns(rating=4 + pl.int_range(pl.len()) % 2)
    model = kinvec.delete_users(train_model(rated_events, method), [DELETED_USER])
    new_events = rated_events.head(4).with_columns(user=pl.lit("newcomer"), order=pl.lit("new"))
    updated_model = kinvec.update(model, new_events, threads=1)
    verify_model(updated_model)
    assert updated_model.users.keys == [*model.users.keys, "newcomer"]


def test_deletion_keeps_quantized_vectors(events):
    original_model = kinvec.index(train_model(events), None, "int8")
    filtered_model = kinvec.delete_users(original_model, ["user0"])
    assert filtered_model.info["storage"] == original_model.info["storage"]
    np.testing.assert_array_equal(filtered_model.users["user1"], original_model.users["user1"])


@pytest.mark.parametrize(
    ("content", "expected_users"),
    [("1\n3\n", ["2"]), ("requests,user_id\n1,2.0\n", ["1", "3"]), ("9,1\n8,2\n", ["1", "2", "3"])],
)
def test_only_the_id_column_of_a_users_file_is_deleted(
    run_cli, write_file, tmp_path, content, expected_users
):
    path = tmp_path / "m.kinvec"
    train_model({"user": [1, 1, 2, 2, 3, 3], "item": list("abbcca")}).save(path)
    assert run_cli("delete-users", path, "--users", write_file(content)).exit_code == 0
    assert sorted(kinvec.load(path).users) == expected_users


def test_deleting_a_graph_node_removes_its_label_and_incoming_edges(tmp_path):
    edges = {"from": [DELETED_USER, "b", "c", "d", "b"], "to": ["b", "c", "d", DELETED_USER, "d"]}
    labels = {"id": [DELETED_USER, "c"], "name": ["Alice Smith", "Carol"]}
    original_model = kinvec.train_graph(edges, labels=labels, threads=1, walks=2, epochs=1)
    kinvec.delete_users(original_model, [DELETED_USER]).save(path := tmp_path / "m.kinvec")
    assert b"alice" not in path.read_bytes().lower()
    filtered_model = kinvec.load(path)
    verify_model(filtered_model)
    assert (
        sorted(filtered_model),
        filtered_model.get_label("c"),
        filtered_model.info["data"]["edges"],
    ) == (list("bcd"), "Carol", 3)
    np.testing.assert_array_equal(filtered_model["d"], original_model["d"])
    updated_model = kinvec.update(filtered_model, {"from": ["e"], "to": ["b"]})
    assert sorted(updated_model.recommend("e").keys) == ["c", "d"]
    with pytest.raises(InputError, match="delete-users"):
        kinvec.export(original_model, path, without_users=True)


@pytest.mark.parametrize("method", ["next-item", "als", "ease"])
def test_export_without_users_supports_history_queries(events, method, run_cli, tmp_path):
    source_path, path = tmp_path / "m.kinvec", tmp_path / "public.kinvec"
    original_model = train_model(events, method, where="user!=optout@example.com")
    original_model.save(source_path)
    assert run_cli("export", source_path, path, "--without-users").exit_code == 0
    file_bytes = path.read_bytes()
    assert b"example.com" not in file_bytes and b"user17" not in file_bytes
    assert original_model.users["user17"].tobytes() not in file_bytes
    for name in "history.time", "history.basket", "applied.rows", "digests":
        assert original_model.arrays[name][-1].tobytes() not in file_bytes
    filtered_model = kinvec.load(path)
    verify_model(filtered_model)
    assert (len(filtered_model.users), filtered_model.arrays["history.rows"].size) == (0, 0)
    query_arguments = "--history", "item1", "--history", "item5", "--explain"
    assert run_cli("recommend", path, *query_arguments) == run_cli(
        "recommend", source_path, *query_arguments
    )
    quantized_path = tmp_path / "small.kinvec"
    assert run_cli("index", path, "--storage", "int8", "-o", quantized_path).exit_code == 0
    assert "user data was removed" in run_cli("together", path, "item1").stderr
    with pytest.raises(InputError, match="must store its training events"):
        kinvec.update(filtered_model, events)


@pytest.mark.parametrize("name", ["format-1-als", "format-1-two-tower", "format-1-graph"])
def test_users_are_deleted_from_files_of_earlier_releases(name, tmp_path):
    original_model = kinvec.load(FIXTURE_DIRECTORY / f"{name}.kinvec")
    kinvec.delete_users(original_model, original_model.users.keys[:1]).save(tmp_path / "m.kinvec")
    filtered_model = kinvec.load(tmp_path / "m.kinvec")
    verify_model(filtered_model)
    assert filtered_model.users.keys == original_model.users.keys[1:]


def test_invalid_arguments_are_rejected(events, toy_model, run_cli, tmp_path):
    with pytest.raises(InputError, match="no users"):
        kinvec.delete_users(toy_model, ["king"])
    with pytest.raises(InputError, match="must be a list"):
        kinvec.delete_users(train_model(events), "user1")
    assert "--users FILE" in run_cli("delete-users", tmp_path / "m.kinvec").stderr
