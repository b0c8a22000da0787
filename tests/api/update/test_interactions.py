"""Incremental updates of recommenders and graph models."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.algorithms.recommenders import registry
from kinvec.data.interactions import Histories
from kinvec.errors import InputError
from kinvec.search.norms import normalize_rows
from tests.support.paths import FIXTURE_DIRECTORY

UPDATABLE_METHODS = [name for name, spec in registry.METHODS.items() if not spec.uses_pytorch]


@pytest.fixture(scope="module")
def daily_events(clustered_interactions):
    """Return two daily event batches; the second has later events, 40 new users and 8 new items."""
    events = pl.DataFrame(clustered_interactions)
    is_second_day = pl.col("user").str.slice(1).cast(int) >= 360
    is_second_day |= (pl.col("time") >= 10) | pl.col("item").str.ends_with("i7")
    return events.filter(~is_second_day), events.filter(is_second_day).with_columns(
        pl.col("time") + 12
    )


def compute_item_cosines(base_model, updated_model):
    return np.sum(
        normalize_rows(base_model.matrix) * normalize_rows(updated_model.matrix[: len(base_model)]),
        axis=1,
    )


def get_histories(model):
    """Return each user's sorted (item, age, weight) events, independent of row order."""
    history_arrays = Histories.from_arrays(model.arrays).to_arrays().values()
    offsets, rows, ages, weights = (array.tolist() for array in history_arrays)
    events = list(zip(model.dictionary.get_keys(rows), ages, weights, strict=True))
    return {user: sorted(events[offsets[i] : offsets[i + 1]]) for i, user in enumerate(model.users)}


@pytest.mark.slow
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("method", UPDATABLE_METHODS)
def test_update_embeds_new_users_and_items_in_the_existing_space(
    daily_events, method, freeze, tmp_path
):
    kinvec.train_log(daily_events[0], method=method, threads=1).save(tmp_path / "m.kinvec")
    base_model = kinvec.load(tmp_path / "m.kinvec")
    kinvec.update(base_model, daily_events[1], freeze=freeze, threads=1).save(tmp_path / "m.kinvec")
    updated_model = kinvec.load(tmp_path / "m.kinvec")
    assert (updated_model.keys[:192], updated_model.users.keys[:360]) == (
        base_model.keys,
        base_model.users.keys,
    )
    item_counts = pl.concat(daily_events)["item"].value_counts()
    assert dict(zip(updated_model, updated_model.dictionary.counts, strict=True)) == dict(
        item_counts.iter_rows()
    )
    if freeze:
        np.testing.assert_array_equal(updated_model.matrix[:192], base_model.matrix)
    if method == "ratings":  # the planted ratings are noise, so it learns no clusters
        assert 4 <= updated_model.predict("u399", "a7i7") <= 5
        return
    assert compute_item_cosines(base_model, updated_model).mean() > 0.85
    for cluster in range(8):
        assert updated_model.similar(f"a{cluster}i7", 1).keys[0][:2] == f"a{cluster}"
    seen_items = set(pl.concat(daily_events).filter(user="u399")["item"])
    hits = updated_model.recommend("u399", 3)
    assert {key[:2] for key in hits.keys} == {"a7"}
    assert seen_items.isdisjoint(hits.keys)


@pytest.mark.parametrize(
    "options", [{}, {"time": "none", "rating": "none", "weight": "rating"}, {"min_weight": 5}]
)
def test_two_updates_store_the_same_events_as_retraining(daily_events, options):
    early_events, late_events = (
        daily_events[1].filter(pl.col("time") < 20),
        daily_events[1].filter(pl.col("time") >= 20),
    )
    repeat_events = early_events[:9].with_columns(time=pl.col("time") + 99)
    event_batches = [daily_events[0], early_events, pl.concat([late_events, repeat_events])]
    retrained_model = kinvec.train_log(pl.concat(event_batches), method="svd", **options)
    model = kinvec.train_log(event_batches[0], method="svd", **options)
    model = kinvec.update(kinvec.update(model, event_batches[1]), event_batches[2])
    if "min_weight" in options:  # a low rating only excludes its item, and has no basket age
        initial_items = kinvec.train_log(event_batches[0], method="svd", **options).keys
        for user in retrained_model.users.keys[:200]:
            actual = model.recommend(user, 999, allow=initial_items).keys
            expected = retrained_model.recommend(user, 999, allow=initial_items).keys
            assert sorted(actual) == sorted(expected)
        return
    assert get_histories(model) == get_histories(retrained_model)
    assert sorted(model.together("a1i7", 99).counts) == sorted(
        retrained_model.together("a1i7", 99).counts
    )


def test_popularity_and_active_items_follow_the_latest_timestamp(write_file):
    def create_rows(day, item):
        return "".join(
            f"u{user},{key},2024-{day}\n" for user in range(9) for key in (item, f"x{user % 3}")
        )

    model = kinvec.train_log(
        write_file("user,item,date\n" + create_rows("01-01", "skis") + create_rows("01-02", "skis"))
    )
    updated_model = kinvec.update(
        model, write_file("Date;Item;User\n2024/7/1;fan;u1\n2024/7/1;fan;u2\n")
    )
    assert model.recommend("nobody", 1).keys == ["skis"]
    assert updated_model.recommend("nobody", 1).keys == ["fan"]
    assert updated_model.recommend("u5", active="30d").keys == ["fan"]
    assert "skis" in updated_model.recommend("nobody", active="200d").keys
    with pytest.raises(InputError, match="dates, but the new `time` column holds step numbers"):
        kinvec.update(model, write_file("user,item,date\nu1,fan,3\n"))


def test_update_merges_anonymous_baskets_labels_and_float_ids(write_file):
    header = "order,customer,sku,name\n"
    model = kinvec.train_log(write_file(header + "1,7.0,a,Ale\n1,7.0,b,Bun\n2,,a,Ale\n2,,c,Cod\n"))
    updated_model = kinvec.update(
        model, write_file(header + "1,7,d,Dip\n3,8,a,Pale ale\n2,,c,Cod\n2,,d,Dip\n")
    )
    assert updated_model.users.keys == ["7.0", "8"]
    assert list(map(updated_model.get_label, "abd")) == ["Pale ale", "Bun", "Dip"]
    assert sorted(updated_model.together("d").keys) == [
        "a",
        "b",
        "c",
    ]  # orders 1 and 2 span both files
    assert updated_model.recommend("7").keys == ["c"]


def test_unlabeled_items_are_reported_once(write_file, run_cli, tmp_path):
    header, path = "user,item,name\n", tmp_path / "m.kinvec"
    kinvec.train_log(write_file(header + "1,a,Ale\n1,b,\n2,a,Ale\n2,c,Cod\n"), method="svd").save(
        path
    )
    stderr = run_cli("update", path, write_file(header + "1,d,\n3,a,Ale\n3,c,\n")).stderr
    label_lines = [line for line in stderr.splitlines() if "without a label" in line]
    assert label_lines == ["Items without a label: 2."]


def test_new_sequence_lines_get_new_user_ids(write_file):
    model = kinvec.train_log(write_file("a b c\nb c d\n"), sequences=True, method="itemcf")
    updated_model = kinvec.update(model, write_file("d e\n"))
    event_counts = {user: len(events) for user, events in get_histories(updated_model).items()}
    assert event_counts == {"1": 3, "2": 3, "3": 2}


def test_duplicate_events_are_counted_once(daily_events):
    model = kinvec.update(kinvec.train_log(daily_events[0], method="svd"), pl.concat(daily_events))
    assert get_histories(model) == get_histories(
        kinvec.train_log(pl.concat(daily_events), method="svd")
    )


@pytest.mark.slow
@pytest.mark.parametrize("freeze", [False, True])
def test_graph_update_adds_nodes_and_edges(freeze):
    rng = np.random.default_rng(0)
    edges = [
        (f"c{cluster}n{source}", f"c{cluster}n{target}")
        for cluster in range(4)
        for source, target in rng.integers(20, size=(90, 2))
    ]
    edge_frame = pl.DataFrame(edges, ["from", "to"], orient="row")
    base_model = kinvec.train_graph(edge_frame, threads=1)
    new_edges = {"from": ["new"] * 3, "to": ["c2n1", "c2n2", "c2n3"]}
    updated_model = kinvec.update(base_model, new_edges, freeze=freeze, threads=1)
    assert updated_model.keys == [*base_model.keys, "new"] == updated_model.users.keys
    assert updated_model.info["data"]["edges"] == base_model.info["data"]["edges"] + 3
    assert compute_item_cosines(base_model, updated_model).mean() > (0.999999 if freeze else 0.9)
    for hits in updated_model.similar("new", 3), updated_model.recommend("new", 3):
        assert {key[:2] for key in hits.keys} == {"c2"}
    assert {"new", *new_edges["to"]}.isdisjoint(updated_model.recommend("new", 99).keys)


@pytest.mark.parametrize("name", ["als", "ease", "next-item", "ratings"])
def test_format_1_models_can_be_updated(name):
    base_model = kinvec.load(FIXTURE_DIRECTORY / f"format-1-{name}.kinvec")
    values_by_role = {
        "user": "newcomer",
        "item": base_model.keys[0],
        "time": "2030-01-01",
        "rating": 5,
    }
    row = {
        column: [values_by_role[role]]
        for role, column in base_model.info["data"]["columns"].items()
        if role in values_by_role
    }
    updated_model = kinvec.update(base_model, row, label="none")
    assert base_model.keys[0] not in updated_model.recommend("newcomer", repeats=False).keys
    assert updated_model.users.keys == [*base_model.users.keys, "newcomer"]


def test_incomplete_model_and_inapplicable_options_are_rejected(daily_events, toy_model):
    model = kinvec.train_log(daily_events[0], method="svd")
    for base_model in toy_model, model.select_first_keys(5), model.users:
        with pytest.raises(
            InputError, match=r"lacks the training state|must store its training events"
        ):
            kinvec.update(base_model, daily_events[1])
    for invalid_options in {"window": 3}, {"epochs": 3}:
        with pytest.raises(InputError, match=next(iter(invalid_options))):
            kinvec.update(model, daily_events[1], **invalid_options)
    with pytest.raises(TypeError, match="dim"):
        kinvec.update(model, daily_events[1], dim=3)


def test_cli_updates_in_place_and_preserves_quantization(daily_events, run_cli, tmp_path):
    path, data_path = tmp_path / "m.kinvec", tmp_path / "more.csv"
    kinvec.index(kinvec.train_log(daily_events[0], method="als"), None, "int8").save(path)
    original_bytes = path.read_bytes()
    data_path.write_text("who,what\n1,2\n")
    assert (run_cli("update", path, data_path).exit_code, path.read_bytes()) == (1, original_bytes)
    daily_events[1].write_csv(data_path)
    assert "Users added: 40. Items added: 8." in run_cli("update", path, data_path).stderr
    assert (len(kinvec.load(path)), kinvec.load(path).info["storage"]["type"]) == (200, "int8")
