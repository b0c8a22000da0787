"""Tests of `export`, and of the file formats of batch results."""

import csv
import gzip
import json

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError


@pytest.fixture
def model():
    keys = ["new york", "new_york", "new\tyork", "a\nb", "", '"猫"', "a\u3000b"]
    return kinvec.Model(keys, np.random.default_rng(0).normal(size=(7, 3)) * [1e-9, 1, 1e9])


SANITIZED_KEYS = ["new_york_2", "new_york", "new_york_3", "a_b", "_", '"猫"', "a\u3000b"]


@pytest.mark.parametrize(
    "file_name", ["v.txt", "v.bin", "v.glove", "v.VEC.gz", "v.bin.xz", "v.txt.bz2"]
)
def test_vector_files_round_trip_exactly_with_distinct_keys(model, tmp_path, file_name, caplog):
    kinvec.export(model, tmp_path / file_name)
    reloaded_model = kinvec.load(tmp_path / file_name)
    assert reloaded_model.keys == SANITIZED_KEYS
    assert np.array_equal(reloaded_model.matrix, model.matrix)
    assert "whitespace: 4" in caplog.text


@pytest.mark.parametrize("file_name", ["v.txt", "v.bin", "v.glove", "v.txt.gz"])
def test_gensim_reads_exported_vector_files(gensim, model, tmp_path, file_name):
    load_with_gensim = gensim.models.KeyedVectors.load_word2vec_format
    kinvec.export(model, tmp_path / file_name)
    gensim_vectors = load_with_gensim(
        str(tmp_path / file_name), binary="bin" in file_name, no_header="glove" in file_name
    )
    assert gensim_vectors.index_to_key == SANITIZED_KEYS
    assert np.array_equal(gensim_vectors.vectors, model.matrix)


def test_parquet_and_npy_preserve_keys(model, tmp_path):
    kinvec.export(model, tmp_path / "v.parquet")
    kinvec.export(model, tmp_path / "v.npy")
    table = pl.read_parquet(tmp_path / "v.parquet")
    assert table["key"].to_list() == json.loads((tmp_path / "v.keys.json").read_bytes())
    assert table["key"].to_list() == model.keys
    assert np.array_equal(table["vector"].to_numpy(), model.matrix)
    assert np.array_equal(np.load(tmp_path / "v.npy"), model.matrix)


def test_projector_export_writes_one_label_per_vector(model, tmp_path):
    kinvec.export(model, tmp_path / "logs", "projector")
    labels = (tmp_path / "logs/metadata.tsv").read_bytes().decode().split("\n")
    assert labels == ["new york", "new_york", "new_york_2", "a_b", "_", '"猫"', "a\u3000b", ""]
    assert np.array_equal(np.loadtxt(tmp_path / "logs/vectors.tsv", "f4"), model.matrix)
    assert '"vectors.tsv"' in (tmp_path / "logs/projector_config.pbtxt").read_text()


def test_unknown_suffix_error_lists_supported_formats(model, tmp_path):
    with pytest.raises(InputError, match="word2vec-binary"):
        kinvec.export(model, tmp_path / "v.xyz")
    assert not list(tmp_path.iterdir())


def test_export_similar_writes_parquet(toy_model, tmp_path):
    assert kinvec.export_similar(toy_model, tmp_path / "n.parquet", ["king", "x"], k=2) == ["x"]
    assert pl.read_parquet(tmp_path / "n.parquet").rows() == [
        ("king", 1, "man", pytest.approx(0.5**0.5)),
        ("king", 2, "queen", pytest.approx(0.5)),
    ]


def test_export_similar_escapes_csv_formulas(tmp_path):
    keys = ["=1+1", "@SUM(A1)", "-2+3", "'=x", "-5", "'tis", 'a,"b"\nc']
    kinvec.export_similar(kinvec.Model(keys, np.ones((7, 2))), tmp_path / "n.csv.gz", k=1)
    with gzip.open(tmp_path / "n.csv.gz", "rt", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["query", "rank", "key", "score"]
    assert [row[0] for row in rows] == [f"'{key}" for key in keys[:4]] + keys[4:]
    assert rows[1][1:3] == ["1", "'=1+1"]


def test_model_path_is_accepted_and_never_overwritten(toy_model, tmp_path, write_file):
    toy_model.save(path := tmp_path / "m.kinvec")
    kinvec.export(path, tmp_path / "v.txt")
    assert kinvec.index(tmp_path / "v.txt", storage="int8").keys == toy_model.keys
    assert kinvec.export_similar(path, tmp_path / "s.csv", ["king", "lion"]) == ["lion"]
    assert kinvec.evaluate_pairs(path, write_file("king man 9\nking apple 1\n")).covered == 2
    for export_function in kinvec.export, kinvec.export_similar, kinvec.export_recommended:
        with pytest.raises(InputError, match="also an input"):
            export_function(path, path)
    with pytest.raises(InputError, match="Model or a path; got a dict"):
        kinvec.index({})
