"""Fitting a `SideFeatureEncoder` to a feature table or to vectors, and applying it."""

import logging

import numpy as np
import polars as pl

from kinvec.algorithms.side_features.column_weights import compute_column_weights
from kinvec.data.dictionary import Dictionary
from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.encoders.side_features import (
    MAX_ROW_LENGTH,
    SideFeatureEncoder,
    create_text_vectorizer,
    find_quantile_bins,
)
from kinvec.encoders.tfidf import compute_idf
from kinvec.errors import InputError
from kinvec.io.readers.feature_tables import FeatureTable, SideFeatures
from kinvec.io.tabular.value_parsing import cast_to_text, normalize_id_column
from kinvec.metadata import FeatureColumnSpec
from kinvec.typing import Array, FloatArray, IntArray

_QUANTILE_BIN_COUNT = 10
_MIN_TERM_COUNT = 2  # a term of one row relates it to no other, and may identify a user
_logger = logging.getLogger("kinvec")


def fit_feature_encoder(
    features: SideFeatures, prefix: str, related_pairs: IntArray | None = None
) -> tuple[SideFeatureEncoder, FeatureMatrix]:
    """Infer each column's type and fit the vocabulary; also return the matrix of `features`.

    `related_pairs` are co-occurring rows of `features`, used to estimate the column weights.
    """
    arrays: dict[str, Array] = {}
    if features.vectors is None:
        columns = [_infer_column(features.table, name) for name in features.table.feature_names]
    else:
        columns = [FeatureColumnSpec(name="vectors", type="vector")]
        arrays[f"{prefix}.projection"] = _fit_projection(features.vectors)
    entries = _extract_entries(features, columns, arrays.get(f"{prefix}.projection"))
    vocabulary = entries.group_by("term", "column").len().sort("column", "term")
    vocabulary = vocabulary.filter(pl.col("len") >= _MIN_TERM_COUNT)
    if vocabulary.is_empty():
        _logger.warning("No two rows of `%s` (%s) share a value.", prefix, features.table.name)
    arrays |= Dictionary(vocabulary["term"].to_list()).to_arrays(f"{prefix}.terms.")
    arrays[f"{prefix}.idf"] = compute_idf(vocabulary["len"].to_numpy(), len(features.ids))
    term_counts = np.bincount(vocabulary["column"].to_numpy(), minlength=len(columns))
    column_descriptions = [
        f"{column['name']} ({column['type']}, {term_count:,} terms)"
        for column, term_count in zip(columns, term_counts, strict=True)
    ]
    _logger.info("%s: %s.", prefix.replace("_", " ").capitalize(), ", ".join(column_descriptions))
    encoder = SideFeatureEncoder(columns, arrays, prefix)
    matrix = _build_matrix(encoder, entries, len(features.ids))
    if related_pairs is not None and len(columns) > 1:
        term_columns = vocabulary["column"].to_numpy()
        encoder.idf *= compute_column_weights(matrix.to_sparse(), term_columns, related_pairs)
        matrix = _build_matrix(encoder, entries, len(features.ids))
    return encoder, matrix


def encode_features(encoder: SideFeatureEncoder, features: SideFeatures) -> FeatureMatrix:
    """Return the matrix of `features`, which must have the columns that `encoder` was fitted on."""
    prefix, vectors = encoder.prefix, features.vectors
    projection = encoder.arrays.get(f"{prefix}.projection")
    if projection is None:
        expected_names = [column["name"] for column in encoder.columns]
    else:
        expected_names = [f"{len(projection) - 1}-dimensional vectors"]
    actual_names = features.table.feature_names
    if vectors is not None:
        actual_names = [f"{vectors.shape[1]}-dimensional vectors"]
    if not set(expected_names) <= set(actual_names):
        raise InputError(
            f"`{prefix}` must have the model's columns, {', '.join(expected_names)}, or list every "
            f"id that has features; got {', '.join(actual_names)}."
        )
    entries = _extract_entries(features, encoder.columns, projection)
    return _build_matrix(encoder, entries, len(features.ids))


def _infer_column(table: FeatureTable, name: str) -> FeatureColumnSpec:
    number_format = None if table.has_category_name(name) else table.detect_number_format(name)
    if number_format is not None:
        numeric_values = table.parse_numeric_column(name, number_format)
        quantiles = np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT
        bin_edges = np.unique(np.nanquantile(numeric_values, quantiles, method="nearest")).tolist()
        return {"name": name, "type": "number", "format": number_format, "edges": bin_edges}
    separator = table.detect_category_separator(name, None)
    if table.is_text_column(name, separator):
        return {"name": name, "type": "text"}
    return {"name": name, "type": "category", "separator": separator}


def _fit_projection(vectors: FloatArray) -> FloatArray:
    """Return the principal axes of `vectors`, and a last row that centers the components."""
    mean_vector = vectors.mean(axis=0)
    centered_vectors = vectors - mean_vector
    principal_axes = np.linalg.eigh(centered_vectors.T @ centered_vectors)[1][:, -MAX_ROW_LENGTH:]
    return np.vstack([principal_axes, -mean_vector @ principal_axes]).astype(np.float32)


def _extract_entries(
    features: SideFeatures, columns: list[FeatureColumnSpec], projection: FloatArray | None
) -> pl.DataFrame:
    """Return the "row", "column", "term" and "frequency" of each term of each cell."""
    frames = []
    for column_index, column in enumerate(columns):
        if features.vectors is not None and projection is not None:
            tokens = _project_vectors(features.vectors, projection)
        else:
            tokens = _tokenize_column(features.table, column)
        frames.append(
            tokens.select(
                pl.col("row").cast(pl.Int64),
                pl.col("frequency").cast(pl.Float32),
                column=pl.lit(column_index, pl.Int64),
                term=f"{column_index}:" + pl.col("token").cast(pl.String),
            )
        )
    return pl.concat(frames)


def _project_vectors(vectors: FloatArray, projection: FloatArray) -> pl.DataFrame:
    """Return each nonzero vector's principal components, as the frequencies of their indices."""
    components = (vectors @ projection[:-1] + projection[-1]) * vectors.any(axis=1, keepdims=True)
    rows, axis_indices = components.nonzero()
    return pl.DataFrame(
        {"row": rows, "token": axis_indices, "frequency": components[rows, axis_indices]}
    )


def _tokenize_column(table: FeatureTable, column: FeatureColumnSpec) -> pl.DataFrame:
    """Return the "row", "token" and "frequency" of each distinct token of each cell."""
    name = column["name"]
    if column["type"] == "text":
        term_counts, words, _ = create_text_vectorizer().count_terms(
            [(table.parse_texts(name), 1.0)]
        )
        entries = term_counts.tocoo()
        tokens = words.gather(entries.col)
        return pl.DataFrame({"row": entries.row, "token": tokens, "frequency": entries.data})
    if column["type"] == "number":
        numeric_values = table.parse_numeric_column(name, column["format"])
        rows = np.flatnonzero(~np.isnan(numeric_values))
        bin_ids = find_quantile_bins(numeric_values[rows], column["edges"])
        return pl.DataFrame({"row": rows, "token": bin_ids}).with_columns(frequency=1)
    cells = table.parse_categorical_column(name, column["separator"], is_fitting=True)
    if column["separator"] and cells.dtype != pl.List:
        cells = cast_to_text(cells).str.split(column["separator"])
    frame = pl.DataFrame({"token": cells}).with_row_index("row")
    if cells.dtype == pl.List:
        frame = frame.explode("token")
    tokens = normalize_id_column(cast_to_text(frame["token"].rename(name))).str.to_lowercase()
    frame = frame.with_columns(token=tokens, frequency=1)
    return frame.filter(pl.col("token") != "").unique(maintain_order=True)


def _build_matrix(
    encoder: SideFeatureEncoder, entries: pl.DataFrame, row_count: int
) -> FeatureMatrix:
    entries = entries.with_columns(term_id=encoder.terms.encode(entries["term"]) - 1)
    entries = entries.filter(pl.col("term_id") >= 0).sort("row", "term_id")
    columns = (entries[name].to_numpy() for name in ("row", "column", "term_id", "frequency"))
    return encoder.build_matrix(row_count, *columns)
