"""Column type inference, and the encoding of tables and of single queries."""

import numpy as np
import polars as pl
import pytest

from kinvec.algorithms.side_features.encoding import encode_features, fit_feature_encoder
from kinvec.algorithms.side_features.neighbors import find_feature_neighbors
from kinvec.encoders.side_features import MAX_ROW_LENGTH
from kinvec.errors import InputError
from kinvec.io.readers.feature_tables import read_side_features

TABLE = pl.DataFrame(
    {
        "item": list("abcdef"),
        "name": [
            "Red wool hat",
            "Red wool <b>scarf</b>",
            "Blue hat",
            "绿茶 茶叶",
            "红茶 茶叶",
            None,
        ],
        "color": ["Dark Red", "dark red", "Blue", "Blue", "Blue", "Blue"],
        "tags": ["x|y", "y", "x|z", "z", None, "x"],
        "category": [7, 7, 300, 300, 12, 12],
        "price": [1.5, 1.5, 20.0, 20.0, None, 300.0],
        "added": ["2024-03-05"] * 3 + ["2025-01-01"] * 3,
    }
)


def read_features(table):
    return read_side_features(table, "item", None, None)


def test_column_types_are_inferred():
    encoder, _ = fit_feature_encoder(read_features(TABLE), "item_features")
    column_types = [column["type"] for column in encoder.columns]
    assert column_types == ["text", "category", "category", "category", "number", "number"]
    assert {"0:wool", "0:hat", "0:茶叶", "1:dark red", "2:x", "3:300"} <= set(encoder.terms)
    assert {"0:scarf", "0:b"}.isdisjoint(encoder.terms)


def test_query_is_encoded_as_its_table_row():
    encoder, matrix = fit_feature_encoder(read_features(TABLE), "item_features")
    for row, attributes in enumerate(TABLE.drop("item").to_dicts()):
        query, _ = encoder.encode_attributes(attributes)
        np.testing.assert_allclose(query.get_dense_row(0), matrix.get_dense_row(row), atol=1e-6)
        assert np.linalg.norm(query.weights) == pytest.approx(1)


def test_later_table_uses_the_fitted_vocabulary():
    encoder, matrix = fit_feature_encoder(read_features(TABLE), "item_features")
    later_matrix = encode_features(encoder, read_features(TABLE[2:3]))
    np.testing.assert_allclose(later_matrix.get_dense_row(0), matrix.get_dense_row(2), atol=1e-6)
    with pytest.raises(InputError, match="must have the model's columns, name, color"):
        encode_features(encoder, read_features(TABLE.drop("price")))


def test_long_rows_are_truncated():
    features = read_features({key: list(range(100)) for key in ("a1", "a2")})
    _, matrix = fit_feature_encoder(features, "item_features")
    assert np.diff(matrix.offsets).tolist() == [MAX_ROW_LENGTH] * 2


def test_neighbors_match_dense_cosines():
    matrix = fit_feature_encoder(read_features(TABLE), "item_features")[1].to_sparse()
    cosine_similarities = (matrix @ matrix.T).toarray() * (1 - np.eye(6))
    neighbor_matrix = find_feature_neighbors(matrix, 1, np.arange(6), np.arange(6)[::-1]).toarray()
    np.testing.assert_allclose(
        neighbor_matrix,
        cosine_similarities * (cosine_similarities == cosine_similarities.max(1)[:, None]),
        atol=1e-6,
    )
