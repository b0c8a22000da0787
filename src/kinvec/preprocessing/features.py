"""Fitting, applying and storing the encoding of a whole feature table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self, cast

import numpy as np
import polars as pl

from kinvec.data.categorical_encoding import CategoricalEncoder, Hasher
from kinvec.data.column_stack import Matrix, stack_columns
from kinvec.data.dictionary import Dictionary
from kinvec.errors import InputError
from kinvec.io.readers.feature_tables import FeatureTable, read_feature_table
from kinvec.io.tabular.sources import TableSource
from kinvec.model.model import Model
from kinvec.model.serialization import read_kinvec_file, write_kinvec_file
from kinvec.preprocessing.column_encoder import ColumnEncoder, StoredColumn
from kinvec.preprocessing.pca_embedding import compute_pca_embeddings
from kinvec.typing import Array, StrPath
from kinvec.validation import check_choice, check_integer

LARGE_COLUMN_ENCODINGS = ("index", "embedding", "one-hot")


class Features:
    """A fitted encoding of a feature table. Create one with `fit` or `load`.

    Indexing by column name returns that column's encoder.

    Args:
        columns: The encoder of each input column.
    """

    def __init__(self, columns: Iterable[ColumnEncoder]) -> None:
        self.columns = list(columns)

    @classmethod
    def fit(
        cls,
        source: TableSource,
        *,
        categorical: Iterable[str | int] = (),
        drop: Iterable[str | int] = (),
        max_one_hot: int = 20,
        large: str = "index",
        dim: int | None = None,
        min_count: int = 1,
        max_size: int | None = None,
        buckets: int | None = None,
        separator: str | None = None,
        vectors: Mapping[str, Model] | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Infer the type of each column, and fit its encoder.

        A numeric column passes through, unless it is in `categorical` or has an identifier-like
        name such as `user_id`.

        Args:
            source: A path, or a pandas, Polars, Arrow or NumPy table.
            categorical: The columns to treat as categorical even if they are numeric.
            drop: The columns to exclude.
            max_one_hot: The maximum cardinality of a column that is one-hot encoded.
            large: The encoding of a column of higher cardinality: "index", "one-hot", or
                "embedding", which is learned without labels from the other columns.
            dim: The embedding dimension. Defaults to the fourth root of the cardinality.
            min_count: The minimum frequency of a category. Rarer ones are treated as unknown.
            max_size: The maximum number of categories per column.
            buckets: If set, high-cardinality columns are hashed into this many buckets.
            separator: The delimiter of multi-valued cells. It is detected by default.
            vectors: A trained model for each column that is to use pretrained embeddings.
            encoding: The text encoding of a file. It is detected by default.

        Returns:
            The fitted encoding.

        Raises:
            InputError: If the table cannot be read, a named column does not exist, a numeric
                column contains a non-numeric value, or a parameter is out of range.
        """
        check_choice("large", large, LARGE_COLUMN_ENCODINGS)
        categorical, drop = _to_column_list(categorical), _to_column_list(drop)
        vectors = vectors or {}
        table = _to_feature_table(source, encoding, *categorical, *drop, *vectors)
        pretrained_models = {
            table.resolve_column(name, "vectors"): model for name, model in vectors.items()
        }
        categorical_names = {table.resolve_column(name, "categorical") for name in categorical}
        dropped_names = {table.resolve_column(name, "drop") for name in drop}

        def fit_column(name: str) -> ColumnEncoder:
            may_be_numeric = name not in categorical_names and name not in pretrained_models
            if may_be_numeric and (number_format := table.detect_number_format(name)) is not None:
                return _fit_numeric_column(table, name, number_format)
            delimiter = table.detect_category_separator(name, separator)
            values = table.parse_categorical_column(name, delimiter, is_fitting=True)
            if name in pretrained_models:
                return _create_pretrained_column(name, delimiter, pretrained_models[name])
            categories: CategoricalEncoder = _fit_dictionary(values, min_count, max_size, delimiter)
            is_high_cardinality = len(categories) > max_one_hot
            if is_high_cardinality and buckets is not None:
                categories = Hasher(buckets)
            if not is_high_cardinality or large == "one-hot":
                column_encoding = "multi-hot" if delimiter else "one-hot"
                return ColumnEncoder(
                    name, column_encoding, len(categories), delimiter, 0, 1, categories
                )
            default_dim = max(int(np.ceil(len(categories) ** 0.25)), 2)
            embedding_dim = default_dim if dim is None else check_integer("dim", dim)
            return ColumnEncoder(name, large, embedding_dim, delimiter, categories=categories)

        columns = [fit_column(name) for name in table.feature_names if name not in dropped_names]
        if not columns:
            raise InputError(
                f"`drop` removes every column of {table.name}: expected at least 1 remaining "
                f"column; got 0 of {len(table.feature_names):,}."
            )
        _fit_pca_embeddings(columns, table)
        return cls(columns)

    def read_cells(self, source: TableSource, encoding: str | None = None) -> FeatureTable:
        """Read a table, and match its columns to the fitted ones.

        Args:
            source: A path, or a pandas, Polars, Arrow or NumPy table.
            encoding: The text encoding of a file. It is detected by default.

        Returns:
            The table, with each column available under the name that it had in `fit`.

        Raises:
            InputError: If the table cannot be read, or lacks a fitted column.
        """
        column_names = [column.name for column in self.columns]
        if isinstance(source, np.ndarray) and re.fullmatch(r"x\d+", column_names[0]):
            source = {f"x{i}": values for i, values in enumerate(source.T)}  # scikit-learn's names
        table = _to_feature_table(source, encoding, *column_names)
        aliases = {
            column_name: pl.nth(
                table.frame.columns.index(table.resolve_column(column_name, "transform"))
            )
            for column_name in column_names
        }
        return table._replace(frame=table.frame.with_columns(**aliases))

    def transform(self, source: TableSource, sparse: bool = False) -> Matrix:
        """Encode a table. Unknown and missing categories give zeros; a missing number gives NaN.

        Args:
            source: A path, or a pandas, Polars, Arrow or NumPy table.
            sparse: Whether to return a SciPy CSR array instead of a NumPy array.

        Returns:
            A float64 matrix with one row per input row, and the columns of `names()`.

        Raises:
            InputError: If the table cannot be read, or lacks a fitted column.
        """
        table = self.read_cells(source)
        return stack_columns([column.encode_block(table)[0] for column in self.columns], sparse)

    def names(self) -> list[str]:
        """List the output features.

        Returns:
            The name of each column of `transform`, such as `age`, `sex=Male` or `country_0`.
        """
        return [column_name for column in self.columns for column_name in column.get_output_names()]

    def __getitem__(self, name: str) -> ColumnEncoder:
        return {column.name: column for column in self.columns}[name]

    def save(self, path: StrPath) -> None:
        """Write the encoding to a file, so that other tables can be encoded identically.

        Args:
            path: The output file. It is replaced atomically.
        """
        arrays: dict[str, Array] = {}
        stored_columns = []
        for i, column in enumerate(self.columns):
            metadata, column_arrays = column.to_stored(f"{i}.")
            stored_columns.append(metadata)
            arrays |= column_arrays
        write_kinvec_file(path, "feature encoder", arrays, {"columns": stored_columns})

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read an encoding that `save` wrote.

        Args:
            path: The input file.

        Returns:
            The fitted encoding.

        Raises:
            InputError: If the file does not contain a feature encoder.
            ModelFileError: If the file is corrupt.
        """
        file, arrays, info = read_kinvec_file(path, "feature encoder", memory_map=False)
        try:
            return cls(
                ColumnEncoder.from_stored(metadata, arrays, f"{i}.")
                for i, metadata in enumerate(cast(list[StoredColumn], info["columns"]))
            )
        except (KeyError, TypeError, ValueError) as error:
            raise file.create_corruption_error(str(error)) from None


def _to_feature_table(
    source: TableSource, encoding: str | None, *column_names: str | int
) -> FeatureTable:
    """Read `source`, unless it is already a `FeatureTable`. `column_names` identify the header."""
    if isinstance(source, FeatureTable):
        return source
    return read_feature_table(source, encoding, *column_names)


def _to_column_list(columns: Iterable[str | int] | int | None) -> list[str | int]:
    if isinstance(columns, str | int):
        return [columns]
    return [] if columns is None else list(columns)


def _fit_numeric_column(table: FeatureTable, column_name: str, number_format: str) -> ColumnEncoder:
    values = pl.Series(table.parse_numeric_column(column_name, number_format), nan_to_null=True)
    mean, std = cast(tuple[float | None, float | None], (values.mean(), values.std(ddof=0)))
    return ColumnEncoder(
        column_name, "number", mean=mean or 0.0, std=std or 1.0, number_format=number_format
    )


def _create_pretrained_column(
    column_name: str, separator: str | None, model: Model
) -> ColumnEncoder:
    categories, vectors = Dictionary(model.get_canonical_keys()), np.array(model.dense_matrix)
    return ColumnEncoder(
        column_name, "embedding", vectors.shape[1], separator, 0, 1, categories, vectors
    )


def _fit_dictionary(
    values: pl.Series, min_count: int, max_size: int | None, separator: str | None
) -> Dictionary:
    """Return `Dictionary.fit`, or an empty dictionary if `min_count` removes every value."""
    dictionary = Dictionary.fit(values, 1, max_size, separator)
    assert dictionary.counts is not None
    category_count = int(
        np.count_nonzero(dictionary.counts >= check_integer("min_count", min_count))
    )
    if category_count == len(dictionary):
        return dictionary
    return Dictionary(
        dictionary.get_keys(list(range(category_count))), dictionary.counts[:category_count]
    )


def _fit_pca_embeddings(columns: list[ColumnEncoder], table: FeatureTable) -> None:
    """Replace each "embedding" encoder in `columns` that has no vectors with a fitted one."""
    dim_by_column = {
        i: column.dim
        for i, column in enumerate(columns)
        if column.encoding == "embedding" and column.vectors is None
    }
    if not dim_by_column:
        return
    matrices = [
        column.standardize_numbers(table)[:, None]
        if column.encoding == "number"
        else column.encode_indicators(table)
        for column in columns
    ]
    for i, vectors in compute_pca_embeddings(matrices, dim_by_column):
        columns[i] = replace(columns[i], vectors=vectors)
