"""Replacing a model file on a system that, like Windows, locks memory-mapped files."""

import sys

import numpy as np
import polars as pl
import pytest

import kinvec
import kinvec.gensim
from kinvec.server import model_reloader, versions
from tests.support import windows_file_locking
from tests.support.server_process import run_server, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")


@pytest.fixture(autouse=True)
def lock_mapped_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    windows_file_locking.lock_mapped_files(monkeypatch.setattr)


def create_model(key_count, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(key_count, 16))
    return kinvec.Model(range(key_count), vectors)


def create_corrupt_bytes(tmp_path):
    """Return a model file that can be opened and mapped, but fails verification."""
    create_model(700).save(path := tmp_path / "corrupt.kinvec")
    return path.read_bytes()[:-9_999] + bytes(9_999)


def test_only_a_model_loaded_without_a_memory_map_can_be_saved_in_place(toy_model):
    toy_model.save("m.kinvec")
    with pytest.raises(PermissionError):
        kinvec.load("m.kinvec").save("m.kinvec")
    toy_model.save("other.kinvec")
    model = kinvec.load("other.kinvec", memory_map=False)
    model.select_first_keys(2).save("other.kinvec")
    assert kinvec.load("other.kinvec").keys == ["king", "queen"]
    assert (model.keys, model.matrix.tolist()) == (toy_model.keys, toy_model.matrix.tolist())
    assert (model.matrix.ctypes.data % 64, model.matrix.flags.writeable) == (0, False)


def test_index_command_overwrites_the_model_file(run_cli):
    create_model(1200).save("m.kinvec")
    result = run_cli("index", "m.kinvec")
    assert result.exit_code == 0, result.stderr
    assert "index" in kinvec.load("m.kinvec").info


def test_update_replaces_its_model(run_cli, clustered_interactions):
    kinvec.train_log(clustered_interactions, method="svd", dim=8).save("m.kinvec")
    pl.DataFrame(clustered_interactions)[:24].with_columns(item=pl.lit("new")).write_csv(
        "events.csv"
    )
    result = run_cli("update", "m.kinvec", "events.csv")
    assert result.exit_code == 0, result.stderr
    assert "new" in kinvec.load("m.kinvec")


def test_align_replaces_its_model(run_cli, tmp_path):
    reference_model = create_model(100)
    reference_model.save("reference.kinvec")
    kinvec.Model(reference_model.keys, -reference_model.matrix).save("m.kinvec")
    result = run_cli("align", "m.kinvec", "reference.kinvec", "-o", tmp_path / "m.kinvec")
    assert result.exit_code == 0, result.stderr
    np.testing.assert_allclose(kinvec.load("m.kinvec").matrix, reference_model.matrix, atol=1e-4)


def test_a_model_is_still_mapped_when_the_output_is_another_file(run_cli, toy_model, monkeypatch):
    def record_mapped_paths(model, *_):
        mapped_paths.update(windows_file_locking.list_mapped_paths())
        return model

    mapped_paths = set()
    toy_model.save("mapped.kinvec")
    monkeypatch.setattr(kinvec, "index", record_mapped_paths)
    assert run_cli("index", "mapped.kinvec", "-o", "other.kinvec").exit_code == 0
    assert any(path.endswith("/mapped.kinvec") for path in mapped_paths)


@pytest.mark.parametrize("class_name", ["Word2Vec", "FastText"])
def test_a_gensim_model_is_loaded_and_saved_in_place(topic_sentences, class_name):
    model_class = getattr(kinvec.gensim, class_name)
    model_class(topic_sentences[:200], vector_size=16, epochs=1).save("m.kinvec")
    for loader_class in model_class, kinvec.gensim.KeyedVectors:
        loaded_model = loader_class.load("m.kinvec")
        loaded_model.save("m.kinvec")
        assert "t1w1" in kinvec.load("m.kinvec")


def test_a_table_is_loaded_and_saved_in_place():
    table = kinvec.Table(8)
    table.update([1, 2], np.ones((2, 8)))
    table.save("table.kinvec")
    table = kinvec.Table.load("table.kinvec")
    table.update([3], np.ones((1, 8)))
    table.save("table.kinvec")
    assert len(kinvec.Table.load("table.kinvec")) == 3


@pytest.mark.slow
def test_serve_reloads_and_deletes_its_old_copies(tmp_path):
    def wait_for_health(**expected):
        wait_until(lambda: expected.items() <= client.get("/health").json().items())

    create_model(500).save(path := tmp_path / "m.kinvec")
    with run_server(path, launcher=[windows_file_locking.__file__]) as client:
        create_model(600).save(path)
        wait_for_health(keys=600, refused=False)
        path.write_bytes(create_corrupt_bytes(tmp_path))
        wait_for_health(keys=600, refused=True)
        kinvec.export(create_model(800), path, "word2vec")
        wait_for_health(keys=800, refused=False)
        assert len(client.get("/similar?key=799").json()["hits"]) == 10
        wait_until(lambda: len(list(tmp_path.glob("m-scratch/**/*.kinvec"))) == 1)


def test_serve_reports_a_corrupt_model_and_deletes_its_copy(run_cli, tmp_path, monkeypatch):
    pytest.importorskip("fastapi")
    (tmp_path / "m.kinvec").write_bytes(create_corrupt_bytes(tmp_path))
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    result = run_cli("serve", "m.kinvec", "--port", 0)
    assert (result.exit_code, "is corrupt" in result.stderr) == (1, True), result.stderr
    assert not list(temporary_directory.iterdir())


def test_a_starting_worker_skips_a_version_that_was_just_deleted(tmp_path, monkeypatch):
    def publish_model(key_count):
        create_model(key_count).save(path := writer.create_path("m.kinvec"))
        writer.publish_version(path)
        writer.delete_unused_versions()

    def supersede_and_find_version(directory, version):
        if version == 1:
            publish_model(30)
        return versions.find_version_path(directory, version)

    writer = versions.VersionWriter(tmp_path)
    publish_model(20)
    monkeypatch.setattr(model_reloader, "find_version_path", supersede_and_find_version)
    assert len(model_reloader.ModelReloader(tmp_path).model) == 30
