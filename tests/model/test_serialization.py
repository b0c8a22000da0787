"""Saving and loading `.kinvec` model files."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import kinvec
from kinvec.errors import InputError, ModelFileError, ModelTooNewError, TruncatedModelError
from kinvec.storage.tensor_file import TensorFile, write_tensors
from tests.support.paths import FIXTURE_DIRECTORY


@pytest.fixture
def model_path(toy_model, tmp_path):
    toy_model.save(tmp_path / "m.kinvec")
    return tmp_path / "m.kinvec"


def read_json_fixture(name):
    return json.loads((FIXTURE_DIRECTORY / name).read_text(encoding="utf-8"))


@pytest.mark.parametrize("method", ["next-item", "als", "ease", "ratings"])
def test_a_version_1_recommender_returns_its_recorded_results(method):
    model = kinvec.load(FIXTURE_DIRECTORY / f"format-1-{method}.kinvec")
    results = (
        model.recommend("u1", 3, explain=True),
        model.recommend(history=["i0", "Item 1"], k=3, repeats=False, active="9d"),
        model.together("i0", 2),
        model.users.similar("u0", 2),
    )
    recorded_results = read_json_fixture("format-1-logs.json")[method]
    for hits, recorded_result in zip(results, recorded_results, strict=True):
        expected = [
            hit | {"score": pytest.approx(hit["score"], abs=1e-4)}
            for hit in recorded_result["hits"]
        ]
        assert hits.to_dict()["hits"] == expected


def test_a_version_1_file_loads_its_metadata_counts_and_vectors():
    model = kinvec.load(FIXTURE_DIRECTORY / "format-1.kinvec")
    expected = read_json_fixture("format-1.json")
    assert model.info == expected["info"]
    assert model.dictionary.counts.tolist() == expected["counts"]
    assert {key: model[key].tolist() for key in expected["vectors"]} == expected["vectors"]
    assert model.keys == list(expected["vectors"])
    assert model.similar("CAT", k=2).keys == expected["near cat"]


@pytest.mark.parametrize(
    ("fixture_name", "class_name", "stored_name"),
    [
        ("als", "Model", "vectors"),
        ("words", "WordModel", "words"),
        ("lda", "ContentModel", "content"),
        ("tfidf", "SparseModel", "sparse"),
    ],
)
def test_the_class_is_inferred_for_an_earlier_file_and_stored_on_saving(
    tmp_path, fixture_name, class_name, stored_name
):
    source_path = FIXTURE_DIRECTORY / f"format-1-{fixture_name}.kinvec"
    assert "class" not in TensorFile(source_path).metadata
    model = kinvec.load(source_path)
    model.save(path := tmp_path / "m.kinvec")
    assert TensorFile(path).metadata["class"] == stored_name
    assert type(model).__name__ == type(kinvec.load(path)).__name__ == class_name


@pytest.mark.parametrize(
    ("stored_name", "error_type", "message"),
    [
        ("content", ModelFileError, "class 'content' requires encoders=True"),
        ("sparse", ModelFileError, "class 'sparse' requires encoders=True"),
        ("future", ModelTooNewError, "unknown model class 'future'"),
    ],
)
def test_an_invalid_stored_class_is_rejected(model_path, stored_name, error_type, message):
    tensor_file, path = TensorFile(model_path), model_path.with_name("edited.kinvec")
    write_tensors(path, tensor_file.read_arrays(), tensor_file.metadata | {"class": stored_name})
    with pytest.raises(error_type, match=message):
        kinvec.load(path)


def test_loading_and_saving_preserves_every_array(tmp_path):
    source_path, output_path = FIXTURE_DIRECTORY / "format-1.kinvec", tmp_path / "copy.kinvec"
    kinvec.load(source_path).save(output_path)
    assert list(tmp_path.iterdir()) == [output_path]
    expected, actual = map(safetensors.numpy.load_file, [source_path, output_path])
    array_names = [name for name in expected if "padding" not in name]
    assert all(np.array_equal(actual[name], expected[name]) for name in array_names)


def test_a_model_file_is_valid_safetensors_with_aligned_arrays(model_path, toy_model):
    assert np.array_equal(safetensors.numpy.load_file(model_path)["vectors"], toy_model.matrix)
    assert kinvec.load(model_path).matrix.ctypes.data % 64 == 0


@given(st.lists(st.text(max_size=6), min_size=1, max_size=20, unique=True))
def test_arbitrary_keys_round_trip(tmp_path_factory, keys):
    keys = [*keys, "plumless", "buckeroo"]  # these two have the same CRC-32
    path = tmp_path_factory.mktemp("keys") / "m.kinvec"
    kinvec.Model(keys, np.arange(len(keys))[:, None]).save(path)
    model = kinvec.load(path)
    assert [model[key][0] for key in keys] == list(range(len(keys)))
    assert "not a key" not in model
    assert model.keys == keys


def test_truncation_at_every_length_is_reported(model_path, write_file):
    file_bytes = model_path.read_bytes()
    for prefix_length in range(len(file_bytes)):
        with pytest.raises(TruncatedModelError, match="truncated"):
            kinvec.load(write_file(file_bytes[:prefix_length], "prefix.kinvec"))


@pytest.mark.parametrize(
    ("original_bytes", "replacement_bytes", "error_type", "message"),
    [
        (b'"version": "1"', b'"version": "9"', ModelTooNewError, "version 9.*Upgrade"),
        (b'"kinvec"', b'"others"', InputError, "not a kinvec model"),
        (b'"vectors"', b'"victors"', ModelFileError, "is corrupt"),
        (b'"shape": [6, 4]', b'"shape": [4, 6]', ModelFileError, "is corrupt"),
        (b'"dtype"', b"'dtype'", ModelFileError, "is corrupt"),
    ],
)
def test_an_invalid_header_raises_a_specific_error(
    model_path, write_file, original_bytes, replacement_bytes, error_type, message
):
    with pytest.raises(error_type, match=message):
        kinvec.load(write_file(model_path.read_bytes().replace(original_bytes, replacement_bytes)))


def test_a_failed_save_keeps_the_existing_file_and_no_temporary_file(model_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    expected = model_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"m\.kinvec"):
        kinvec.Model(["x"], [[1]]).save(model_path)
    assert model_path.read_bytes() == expected
    assert list(model_path.parent.iterdir()) == [model_path]


def test_a_killed_save_keeps_the_existing_file(model_path, run_python):
    expected = model_path.read_bytes()
    script_source = """import os, sys, kinvec
os.fsync = lambda descriptor: os._exit(9)
kinvec.Model(["x"], [[1]]).save(sys.argv[1])"""
    assert run_python("-c", script_source, model_path).exit_code == 9
    assert model_path.read_bytes() == expected


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace a mapped file")
def test_overwriting_a_file_keeps_its_open_model_and_permissions(model_path):
    model_path.chmod(0o600)
    model = kinvec.load(model_path)
    kinvec.load(model_path, limit=2).save(model_path)
    assert model["woman"].tolist() == [0, 3, 0, 0]
    assert kinvec.load(model_path).keys == ["king", "queen"]
    assert model_path.stat().st_mode & 0o777 == 0o600
