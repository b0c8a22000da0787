"""Log and graph updates with repeated, overlapping, late, empty and filtered input."""

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.data.fingerprints import combine_hashes
from kinvec.errors import InputError
from kinvec.model.integrity import verify_model
from tests.support.paths import FIXTURE_DIRECTORY

START_TIME = 1_700_000_000
ORDER_HEADER = "user,item,order,quantity,date\n"
INITIAL_ORDERS = ORDER_HEADER + "".join(
    f"u{user},{item},o{user},2,2024-02-25\n" for user in range(3) for item in ("a", f"b{user}")
)


def train_model(source, **options):
    return kinvec.train_log(source, method="svd", threads=1, **options)


def get_histories(model):
    """Return each user's sorted (item, age, weight) events. An excluded item has the age -1."""
    stored_arrays = {name: model.arrays[f"history.{name}"] for name in ("rows", "ages", "weights")}
    event_ages = np.where(model.arrays["history.visits"] < 0, -1, stored_arrays["ages"])
    items = model.dictionary.get_keys(stored_arrays["rows"].tolist())
    events = list(zip(items, event_ages.tolist(), stored_arrays["weights"].tolist(), strict=True))
    offsets = model.arrays["history.offsets"]
    return {
        user: sorted(set(events[offsets[row] : offsets[row + 1]]))
        for row, user in enumerate(model.users)
    }


def get_counts(model):
    return dict(zip(model.keys, model.dictionary.counts.tolist(), strict=True))


def get_scores(hits):
    return {key: round(score, 6) for key, score in hits}


def assert_same_events(model, expected):
    verify_model(model)
    assert get_histories(model) == get_histories(expected)
    assert get_counts(model) == get_counts(expected)
    for item in expected.keys[:3]:
        assert get_scores(model.together(item, 99)) == get_scores(expected.together(item, 99))
    assert get_scores(model.recommend("nobody", 99)) == get_scores(expected.recommend("nobody", 99))


@pytest.fixture(scope="module")
def events():
    """Return 300 time-ordered rows, with anonymous orders and duplicate items in an order."""
    rng, rows = np.random.default_rng(0), []
    for order in range(75):
        user = None if order % 9 == 0 else f"u{rng.integers(12)}"
        for item in rng.integers(15, size=4):
            time = START_TIME + order * 50_000
            event = "buy" if len(rows) % 3 else "view"
            rows.append((user, f"i{item}", f"o{order:02}", time, len(rows) % 4 + 1, event))
    return pl.DataFrame(rows, ["user", "item", "order", "time", "quantity", "event"], orient="row")


COLUMN_LAYOUTS = [
    ["user", "item", "time"],
    ["user", "item", "order", "time", "quantity"],
    ["user", "item", "order", "time", "quantity", "event"],
    ["user", "item", "order", "quantity"],
]


def test_row_fingerprints_are_stable():
    # The first output of SplitMix64 with seed 0.
    assert combine_hashes([np.zeros(1, np.int64)]).view(np.uint64)[0] == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("columns", [*COLUMN_LAYOUTS, ["user", "item", "quantity"]])
def test_a_retried_update_leaves_the_file_unchanged(events, columns, run_cli, tmp_path):
    path, data_path = tmp_path / "m.kinvec", tmp_path / "day.csv"
    train_model(events[:200].select(columns)).save(path)
    events[200:].select(columns).write_csv(data_path)
    original_bytes = path.read_bytes()
    assert run_cli("update", path, data_path).exit_code == 0
    expected_bytes = path.read_bytes()
    assert expected_bytes != original_bytes
    result = run_cli("update", path, data_path)
    assert (result.exit_code, path.read_bytes()) == (0, expected_bytes)
    assert "already applied" in result.stderr and "The model is unchanged" in result.stderr
    assert run_cli("update", path, data_path, "-o", tmp_path / "copy.kinvec").exit_code == 0
    assert get_counts(kinvec.load(tmp_path / "copy.kinvec")) == get_counts(kinvec.load(path))


@pytest.mark.parametrize("columns", COLUMN_LAYOUTS)
def test_overlapping_exports_give_the_same_model_as_disjoint_ones(events, columns):
    event_frame = events.select(columns)
    base_model = train_model(event_frame[:150])  # each boundary splits an order
    disjoint_model = kinvec.update(
        kinvec.update(base_model, event_frame[150:222]), event_frame[222:]
    )
    overlapping_model = kinvec.update(
        kinvec.update(base_model, event_frame[101:222]), event_frame[47:]
    )
    np.testing.assert_array_equal(overlapping_model.matrix, disjoint_model.matrix)
    assert_same_events(overlapping_model, train_model(event_frame))
    assert_same_events(
        kinvec.update(base_model, event_frame[101:222], event_frame[47:]), overlapping_model
    )


@pytest.mark.parametrize(
    "options", [{}, {"gap": "3d", "basket": "none"}, {"visit": "order", "basket": "none"}]
)
def test_late_events_are_inserted_in_timestamp_order(events, options):
    is_late = pl.int_range(pl.len()) % 7 == 3
    model = kinvec.update(train_model(events.filter(~is_late), **options), events.filter(is_late))
    expected = train_model(events, **options)
    assert_same_events(model, expected)
    assert set(model.recommend("nobody", 99, active="3d").keys) == set(
        expected.recommend("nobody", 99, active="3d").keys
    )


def test_equal_rows_are_matched_one_to_one(write_file):
    model = train_model(write_file(INITIAL_ORDERS))
    updated_model = kinvec.update(
        model, write_file("Date;Quantity;Order;Item;User\n" + "2024/2/25;2.0;o0;a;u0\n" * 3)
    )
    assert ("a", 0, 6.0) in get_histories(updated_model)["u0"]


def test_a_cumulative_export_without_timestamps_counts_once(events):
    event_frame = events.select("user", "item", "quantity")
    updated_model = kinvec.update(train_model(event_frame[:200]), event_frame)
    assert get_histories(updated_model) == get_histories(train_model(event_frame))


def test_new_rating_replaces_a_stored_rating_without_timestamp():
    ratings = {"user": [1, 1, 2, 2, 2], "item": list("ababc"), "rating": [5, 4, 5, 1, 4]}
    new_ratings = {"user": [1, 2, 1], "item": list("abb"), "rating": [1, 5, 4]}
    histories = get_histories(kinvec.update(train_model(ratings), new_ratings))
    assert histories["1"] == [("a", -1, 0), ("b", 0, 4)]
    assert histories["2"] == [("a", 0, 5), ("b", 0, 5), ("c", 0, 4)]


@pytest.mark.parametrize("directed", [False, True])
def test_overlapping_edge_lists_add_each_edge_once(directed):
    edges = pl.DataFrame({"from": list("abcdeab"), "to": list("bcdeacf")})
    options = {"directed": directed, "threads": 1, "walks": 2, "epochs": 1}
    base_model = kinvec.train_graph(edges[:5], **options)
    updated_model, expected = (
        kinvec.update(base_model, edges[3:]),
        kinvec.train_graph(edges, **options),
    )
    assert get_histories(updated_model) == get_histories(expected)
    assert get_counts(updated_model) == get_counts(expected)
    assert kinvec.update(updated_model, edges[3:]) is updated_model
    assert kinvec.update(updated_model, edges[1:6]) is updated_model


def test_a_return_cancels_a_stored_purchase_once(write_file):
    model = train_model(write_file(INITIAL_ORDERS))
    partial_return = ORDER_HEADER + "u0,a,c1,-1,2024-02-26\n"
    model = kinvec.update(model, write_file(partial_return))
    model = kinvec.update(model, write_file(partial_return + "u1,a,c2,-2,2024-02-27\n"))
    histories = get_histories(model)
    assert histories["u0"] == [("a", 0, 1), ("b0", 0, 2)]
    assert histories["u1"] == [("a", -1, 0), ("b1", 0, 2)]
    assert "a" not in model.recommend("u1", repeats=True).keys
    model = kinvec.update(model, write_file(ORDER_HEADER + "u1,a,o9,1,2024-02-28\n"))
    assert "a" in model.recommend("u1", repeats=True).keys


def test_a_refund_event_cancels_the_purchase_and_keeps_the_view(write_file):
    header = "user,item,event,date\n"
    initial_csv = (
        header
        + "1,a,view,2024-01-01\n1,a,buy,2024-01-01\n1,b,buy,2024-01-02\n2,a,view,2024-01-02\n"
    )
    refund_rows = "1,a,refund,2024-01-05\n2,a,refund,2024-01-05\n"
    updated_model = kinvec.update(
        train_model(write_file(initial_csv)), write_file(header + refund_rows)
    )
    assert get_histories(updated_model) == get_histories(
        train_model(write_file(initial_csv + refund_rows))
    )


def test_stored_inferred_schema_applies_to_a_small_update():
    initial_events = pl.DataFrame(
        [(user, f"i{i}", 5 + i % 6, START_TIME + i) for user in "123" for i in range(6)]
        + [("0", f"i{i % 6}", 9, START_TIME) for i in range(90)],
        ["user", "item", "rating", "time"],
        orient="row",
    )
    new_events = {
        "user": ["4", "4", "0", "1"],
        "item": ["i1", "i2", "i1", "future"],
        "rating": [4, 9, 9, 9],
        "time": [START_TIME + 9] * 3 + [9_000_000_000],
    }
    updated_model = kinvec.update(train_model(initial_events), new_events)
    assert "0" not in updated_model.users
    assert get_histories(updated_model)["4"] == [("i1", -1, 0), ("i2", 0, 9)]
    active_items = updated_model.recommend("nobody", 99, active="1d").keys
    assert "i2" in active_items and "future" not in active_items


def test_update_filter_combines_with_the_stored_filter_and_is_not_persisted(write_file):
    header = "user,item,country,date\n"

    def write_day(day):
        rows = [("optout", "DE"), (f"de{day}", "DE"), (f"fr{day}", "FR")]
        return write_file(
            header
            + "".join(
                f"{user},{item},{country},2024-01-0{day}\n"
                for user, country in rows
                for item in "ab"
            )
        )

    model = train_model(write_day(1), where="user!=optout")
    model = kinvec.update(model, write_day(2), where="country=DE")
    assert sorted(model.users) == ["de1", "de2", "fr1"]
    model = kinvec.update(kinvec.update(model, write_day(3)), write_day(2))
    assert sorted(model.users) == ["de1", "de2", "de3", "fr1", "fr2", "fr3"]
    unfiltered_model = kinvec.update(train_model(write_day(1)), write_day(2), where="country=DE")
    assert "fr3" in kinvec.update(unfiltered_model, write_day(3)).users


@pytest.mark.parametrize(
    ("first_date", "expected"), [("25/02/2024", "03-05"), ("02/25/2024", "05-03")]
)
def test_the_stored_date_order_applies(write_file, first_date, expected):
    model = train_model(write_file(INITIAL_ORDERS.replace("2024-02-25", first_date)))
    model = kinvec.update(model, write_file(ORDER_HEADER + "u0,c,o7,1,2024-02-26\n"))
    model = kinvec.update(model, write_file(ORDER_HEADER + "u0,d,o8,1,05/03/2024\n"))
    assert model.info["data"]["last_time"] == np.datetime64(f"2024-{expected}", "s").astype(int)


@pytest.mark.parametrize("content", ["", "\r\n", "\ufeff", ORDER_HEADER, "[]"])
def test_an_empty_file_is_a_no_op(content, run_cli, write_file, tmp_path):
    path, empty_path = tmp_path / "m.kinvec", write_file(content, "empty.csv")
    train_model(write_file(INITIAL_ORDERS)).save(path)
    expected_bytes = path.read_bytes()
    result = run_cli("update", path, empty_path)
    assert (result.exit_code, path.read_bytes()) == (0, expected_bytes)
    assert "The model is unchanged" in result.stderr
    assert (
        run_cli(
            "update", path, empty_path, write_file(ORDER_HEADER + "u0,c,o7,1,2024-02-26\n")
        ).exit_code
        == 0
    )
    assert "c" in kinvec.load(path)


def test_a_file_without_a_valid_row_is_an_error(write_file):
    model = train_model(write_file(INITIAL_ORDERS))
    with pytest.raises(InputError, match="no item: 1"):
        kinvec.update(model, write_file(ORDER_HEADER + "u0,,o7,1,2024-02-26\n"))


def test_labels_apply_without_new_events(write_file):
    path = write_file(INITIAL_ORDERS)
    updated_model = kinvec.update(train_model(path), path, labels={"a": "Ale"})
    assert updated_model.get_label("a") == "Ale"
    assert kinvec.update(updated_model, path, labels={"a": "Ale"}) is updated_model


@pytest.mark.parametrize("name", ["als", "ease", "next-item", "ratings"])
def test_a_repeated_file_is_a_no_op_for_a_model_of_an_earlier_release(name, tmp_path):
    base_model = kinvec.load(FIXTURE_DIRECTORY / f"format-1-{name}.kinvec")
    values_by_role = {
        "user": base_model.users.keys[0],
        "item": "new",
        "time": "2024-01-01",
        "rating": 5,
    }
    columns = base_model.info["data"]["columns"]
    new_events = {
        column: [values_by_role[role]] for role, column in columns.items() if role in values_by_role
    }
    kinvec.update(base_model, new_events, label="none", threads=1).save(tmp_path / "m.kinvec")
    updated_model = kinvec.load(tmp_path / "m.kinvec")
    verify_model(updated_model)
    assert get_counts(updated_model) == get_counts(base_model) | {"new": 1}
    for user in base_model.users.keys[1:]:
        assert get_histories(updated_model)[user] == get_histories(base_model)[user]
    assert kinvec.update(updated_model, new_events) is updated_model


@pytest.mark.parametrize("options", [{}, {"gap": "3d", "basket": "none"}])
def test_an_export_may_overlap_events_stored_without_timestamps(events, options):
    event_frame = events.drop("event").drop_nulls("user")
    model = train_model(event_frame[:152], **options)
    omitted_prefixes = ("history.time", "history.basket", "applied.", "digests")
    stored_arrays = {
        name: array for name, array in model.arrays.items() if not name.startswith(omitted_prefixes)
    }
    legacy_model = model.copy_with(arrays=stored_arrays)
    updated_model = kinvec.update(kinvec.update(legacy_model, event_frame[100:200]), event_frame)
    assert get_histories(updated_model) == get_histories(train_model(event_frame, **options))
