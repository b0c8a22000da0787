"""Tests of `export_similar` and `export_recommended`."""

import polars as pl
import pytest

import kinvec
from kinvec.formats import result_export


@pytest.fixture(scope="module", params=["als", "ease"])
def model(request, clustered_interactions):
    labels = pl.DataFrame({"item": ["a0i1", "a1i1"], "title": ["Tea", "Mug"]})
    return kinvec.train_log(clustered_interactions, method=request.param, labels=labels, dim=8)


def build_expected_rows(queries, results, *field_names):
    return [
        (query, rank, *fields)
        for query, hits in zip(queries, results, strict=True)
        for rank, fields in enumerate(
            zip(*(getattr(hits, name) or () for name in field_names), strict=True), 1
        )
    ]


@pytest.mark.parametrize("options", [{}, {"allow": ["a0i1", "a1i1", "a2i1"]}])
def test_exported_recommendations_equal_query_results(model, options, tmp_path):
    users, path = ["unknown", *model.users.keys[:50]], tmp_path / "out.parquet"
    assert kinvec.export_recommended(model, path, users, **options) == ["unknown"]
    results = model.recommend_many(users, **options)
    expected = build_expected_rows(users, results, "keys", "scores", "labels", "fallback")
    assert pl.read_parquet(path).rows() == expected


def test_exported_neighbors_equal_query_results(model, tmp_path):
    keys, path = [*model.keys[:50], "unknown", "Tea"], tmp_path / "out.parquet"
    assert kinvec.export_similar(model, path, keys) == ["unknown"]
    expected = build_expected_rows(keys, model.similar_many(keys), "keys", "scores", "labels")
    assert pl.read_parquet(path).rows() == expected


def test_iterator_filter_applies_to_every_batch(toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr(result_export, "_HITS_PER_BATCH", 1)
    kinvec.export_similar(toy_model, tmp_path / "out.parquet", deny=iter(["king"]))
    assert "king" not in pl.read_parquet(tmp_path / "out.parquet")["key"]
