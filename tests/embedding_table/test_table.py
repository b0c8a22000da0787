"""Tests of `Table`."""

import copy
import inspect
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec import Table
from kinvec.embedding_table.schema import TABLE_OPTION_NAMES
from kinvec.errors import DivergedError, InputError, ModelFileError, TruncatedModelError
from tests.support.paths import FIXTURE_DIRECTORY


@pytest.fixture(params=["integer", "text"])
def make_ids(request):
    """Return a function that converts integers to ids of the parametrized type."""
    return lambda integer_ids: [i if request.param == "integer" else f"id {i}" for i in integer_ids]


def train_with_unit_gradients(table, ids):
    table.update(ids, np.ones((len(ids), table.dim)))


def test_lookup_allocates_rows_only_when_training(make_ids):
    table = Table(dim=4, optimizer="adagrad", lr=0.1)
    assert not table.lookup(make_ids([1, 2])).any()
    assert len(table) == 0
    vectors = table.lookup([*make_ids([1, 2, 1]), None], train=True)
    assert vectors.dtype == np.float32
    assert (len(table), vectors[0].tolist(), vectors[3].any()) == (2, vectors[2].tolist(), False)
    assert table.known(make_ids([2, 3])).tolist() == [True, False]
    assert (Table(4).lookup(make_ids([9, 2]), train=True)[1] == vectors[1]).all()
    assert (Table(4, seed=2).lookup(make_ids([2]), train=True) != vectors[1]).all()


def test_update_initializes_a_new_row_from_zeros():
    table = Table(2, "sgd", 0.5)
    table.update([7, 7, 8], [[1, 2], [1, 0], [0, 0]])
    assert table.lookup([7]).tolist() == [[-1, -1]]
    assert table.lookup([8]).all()


def test_missing_and_padding_ids_have_zero_embeddings():
    table = Table(3, "adam", padding=0)
    train_with_unit_gradients(table, [0, 1, None, float("nan")])
    train_with_unit_gradients(table, pl.Series([2, None]))
    assert table.keys().tolist() == [1, 2]
    assert not table.lookup(np.zeros((2, 5), int), train=True).any()
    assert table.lookup(np.zeros((2, 5), int)).shape == (2, 5, 3)


def test_ids_use_the_full_64_bit_range():
    table = Table(1)
    train_with_unit_gradients(table, [2**64 - 1, 2**63, 2**53 + 1, 2**53, 0])
    assert table.to_model().keys[:3] == [str(2**64 - 1), str(2**63), str(2**53 + 1)]
    assert (-1 in table, 2**64 - 1 in table, len(table)) == (False, True, 5)
    for ids in ([-1], ["1"], [1.5], [2.0**60], [2**64]):
        with pytest.raises(InputError):
            train_with_unit_gradients(table, ids)


def test_invalid_gradients_leave_the_table_unchanged():
    table = Table(2)
    with pytest.raises(DivergedError):
        table.update([1], [[np.nan, 0]])
    with pytest.raises(InputError, match=r"`grads` must have shape \(2, 2\)"):
        table.update([1, 2], np.ones((1, 4)))
    with pytest.raises(InputError, match="offsets"):
        table.update_bags([1, 2], [0, 3], np.ones((2, 2)))
    assert (len(table), table.steps) == (0, 0)


@pytest.mark.parametrize("options", [{"dim": 0}, {"optimizer": "x"}, {"lr": -1}])
def test_invalid_settings_are_rejected(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Table(**{"dim": 2} | options)


def test_unknown_setting_is_rejected():
    with pytest.raises(TypeError, match="size"):
        Table(2, size=3)


def test_from_model_has_the_options_and_defaults_of_the_constructor():
    expected = inspect.signature(Table).parameters
    actual = inspect.signature(Table.from_model).parameters
    assert list(expected) == ["dim", *TABLE_OPTION_NAMES]
    assert all(actual[name].default == expected[name].default for name in TABLE_OPTION_NAMES)


def test_id_is_admitted_after_the_occurrence_threshold(make_ids):
    table = Table(2, admit_after=3)
    table.lookup(make_ids([1, 1, 1]), train=True)
    train_with_unit_gradients(table, make_ids([1, 2, 2, 2, 3]))
    train_with_unit_gradients(table, make_ids([1, 2]))
    assert list(table.keys()) == make_ids([2])
    table = copy.deepcopy(table)
    train_with_unit_gradients(table, make_ids([3, 1]))
    assert list(table.keys()) == make_ids([2, 1])


def test_unused_rows_expire(make_ids):
    table = Table(2, "sgd", 1, expire_after=3)
    for step in range(10):
        train_with_unit_gradients(table, make_ids([-1, step]))
    assert list(table.keys()) == make_ids([-1, 7, 8, 9])
    assert table.lookup(make_ids([-1, 6, 7]))[:, 0].tolist() == [-10, 0, -1]
    table.expire(1)
    table.remove(make_ids([-1, 55]))
    assert list(table.keys()) == make_ids([9])


@pytest.mark.parametrize("max_rows", [150, 5000])
def test_max_rows_evicts_least_recently_updated_rows(make_ids, max_rows):
    table = Table(2, "adagrad", 1, max_rows=max_rows)
    for start in range(0, 12_000, 100):
        train_with_unit_gradients(table, make_ids([-1, *range(start, start + 100)]))
        assert min(start, 0.9 * max_rows) <= len(table) <= max_rows
    assert make_ids([-1])[0] in table
    assert (
        table.lookup(make_ids(range(11_900, 12_000))) == -1
    ).all()  # reused rows have no stale state
    assert not table.known(make_ids(range(5000))).any()


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise-adagrad", "adam"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_resumed_training_equals_uninterrupted_training(make_ids, tmp_path, optimizer, dtype):
    rng = np.random.default_rng(0)
    batches = [
        (make_ids(rng.integers(3000, size=2500).tolist()), rng.normal(size=(2500, 5)))
        for _ in range(4)
    ]
    table = Table(5, optimizer, dtype=dtype, admit_after=2, max_rows=2000)
    for batch in batches[:2]:
        table.update(*batch)
    table.save(tmp_path / "t")
    restored_table = Table.load(tmp_path / "t", folder=tmp_path)
    for batch in batches[2:]:
        table.update(*batch)
        restored_table.update(*batch)
    assert list(restored_table.keys()) == list(table.keys())
    assert (restored_table.lookup(table.keys()) == table.lookup(table.keys())).all()
    assert [path.name for path in tmp_path.iterdir()] == ["t"] or sys.platform == "win32"


def test_checkpoint_is_intact_after_sigkill_during_save(tmp_path):
    script_source = """
import sys, numpy as np, kinvec
table, ids = kinvec.Table(64, "sgd", 1), np.arange(50_000)
while True:
    table.update(ids, np.ones((len(ids), 64)))
    table.save(sys.argv[1])
    print(flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script_source, tmp_path / "t"], stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        while process.poll() is None and not list(tmp_path.glob(".*.tmp")):
            time.sleep(0.001)
        process.kill()
    table = Table.load(tmp_path / "t")
    assert (table.lookup(np.arange(50_000)) == -table.steps).all()


def test_int8_export_reduces_size_with_bounded_error(make_ids, tmp_path):
    table, ids = Table(64, "adam"), make_ids(range(500))
    vectors = table.lookup(ids, train=True)
    table.export_int8(tmp_path / "int8")
    assert (tmp_path / "int8").stat().st_size < vectors.nbytes / 2.8
    assert Table.load(tmp_path / "int8").lookup(ids) == pytest.approx(vectors, abs=0.05 / 250)


def test_wrong_type_corrupt_and_truncated_files_raise_distinct_errors(toy_model, tmp_path):
    path = tmp_path / "t"
    Table.from_model(toy_model).save(path)
    with pytest.raises(InputError, match=r"Table\.load"):
        kinvec.load(path)
    file_bytes = path.read_bytes()
    path.write_bytes(file_bytes.replace(b"king\xff", b"king?"))
    with pytest.raises(ModelFileError, match="corrupt"):
        Table.load(path)
    path.write_bytes(file_bytes[:-9])
    with pytest.raises(TruncatedModelError):
        Table.load(path)


def test_model_conversion_round_trips(toy_model):
    model = Table.from_model(toy_model).to_model()
    assert (model.keys, model.similar("king")) == (toy_model.keys, toy_model.similar("king"))
    assert Table.from_model(kinvec.Model(["7.0"], [[3]])).lookup(np.array([7])).tolist() == [[3]]


def test_concurrent_updates_are_not_lost_during_growth():
    table = Table(8, "sgd", 1)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda i: train_with_unit_gradients(table, np.arange(i * 2000)), range(1, 21))
        )
    assert (table.lookup(np.arange(40_000))[:, 0] == np.arange(40_000) // 2000 - 20).all()


def test_result_is_independent_of_thread_count(make_ids):
    rng, tables = np.random.default_rng(0), [Table(5, threads=i, padding=3) for i in (1, 3)]
    for step in range(4):
        ids, gradients = (
            np.array(make_ids(rng.zipf(1.1, 20_000) % 10**6)),
            rng.normal(size=(20_000, 5)),
        )
        for table in tables:
            table.lookup(ids, train=step % 2)
            table.update(ids, gradients)
    assert list(tables[0].keys()) == list(tables[1].keys())
    assert (tables[0].to_model().matrix == tables[1].to_model().matrix).all()


def test_lookup_cache_is_invalidated_by_compaction_and_changed_ids():
    table, ids = Table(1, "sgd", 1, init=0, max_rows=3), np.array([7, 8])
    table.lookup(np.array([1, 2]), train=True)
    table.lookup(ids, train=True)
    train_with_unit_gradients(table, ids)
    table.lookup(ids)
    ids[0] = 2
    train_with_unit_gradients(table, ids)
    assert table.lookup([2, 7, 8]).ravel().tolist() == [-1, -1, -2]


def test_format_version_1_table_loads_and_trains():
    table = Table.load(FIXTURE_DIRECTORY / "format-1-table.kinvec")
    table.update(["猫", "b"], [[4, 4], [1, 1]])
    assert table.keys() == ["猫", "b"]
    assert table.lookup(["猫", "b"]) == pytest.approx(np.array([[-1.8, -1.8], [-1, -1]]), abs=1e-3)
