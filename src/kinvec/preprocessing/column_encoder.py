"""The fitted encoding of one column of a feature table."""

from dataclasses import dataclass, field
from typing import NotRequired, Self, TypedDict

import numpy as np
from scipy.sparse import csr_array

from kinvec.data.categorical_encoding import CategoricalEncoder, Hasher
from kinvec.data.column_stack import Matrix
from kinvec.data.dictionary import Dictionary
from kinvec.io.readers.feature_tables import FeatureTable
from kinvec.typing import Array, FloatArray, NamedArrays

_MAX_Z_SCORE = 6


class StoredColumn(TypedDict):
    """The JSON form of a `ColumnEncoder`. The keys are part of the file format."""

    name: str
    encoding: str
    dim: int
    separator: str | None
    mean: float
    spread: float  # the standard deviation
    style: str  # the number format
    buckets: NotRequired[int]  # for a hashed column


@dataclass(frozen=True)
class ColumnEncoder:
    """The fitted encoding of one column.

    Attributes:
        name: The column name.
        encoding: "number", "one-hot", "multi-hot", "index" or "embedding".
        dim: The number of input features for a network. For "index", it is the dimension of the
            embedding that the network learns.
        separator: The delimiter of multi-valued cells, or None for a single-valued column.
        mean: The mean of a numeric column.
        std: The standard deviation of a numeric column.
        categories: The dictionary or hasher of a categorical column.
        vectors: For "embedding", a matrix with one row per category.
        number_format: The decimal separator or date order of a numeric column, as returned by
            `FeatureTable.detect_number_format`.
    """

    name: str
    encoding: str
    dim: int = 1
    separator: str | None = None
    mean: float = 0.0
    std: float = 1.0
    categories: CategoricalEncoder = field(default_factory=lambda: Dictionary([]))
    vectors: FloatArray | None = None
    number_format: str = ""

    @property
    def parameter_count(self) -> int:
        """The number of parameters in the column's embedding matrix, or 0 if it has none."""
        return len(self.categories) * self.dim if self.encoding in ("index", "embedding") else 0

    def encode_indicators(self, table: FeatureTable) -> csr_array:
        """Return the one-hot or multi-hot matrix of this column of `table`."""
        values = table.parse_categorical_column(self.name, self.separator)
        if self.separator:
            return self.categories.multi_hot(values, self.separator)
        return self.categories.one_hot(values)

    def standardize_numbers(self, table: FeatureTable) -> FloatArray:
        """Return the z-scores of this column of `table`, clipped to ±`_MAX_Z_SCORE`.

        A missing value has the z-score 0.
        """
        values = table.parse_numeric_column(self.name, self.number_format)
        z_scores = np.nan_to_num((values - self.mean) / self.std)
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).astype(np.float32)

    def encode_block(self, table: FeatureTable) -> tuple[Matrix, int]:
        """Return the output columns for `table`, and the count of rows with no known value."""
        if self.encoding == "number":
            values = table.parse_numeric_column(self.name, self.number_format)
            return values[:, None], int(np.isnan(values).sum())
        if self.encoding == "index" and not self.separator:
            category_indices = self.categories.encode(table.frame[self.name])
            return category_indices[:, None], int((category_indices == 0).sum())
        block = self.encode_indicators(table)
        category_counts = np.diff(block.indptr)
        if self.vectors is not None:
            block = block @ self.vectors / category_counts.clip(1).astype(np.float32)[:, None]
        return block, int((category_counts == 0).sum())

    def get_output_names(self) -> list[str]:
        """Return the name of each column of `encode_block`."""
        if self.vectors is not None:
            return [f"{self.name}_{i}" for i in range(self.dim)]
        if self.encoding in ("number", "index") and not self.separator:
            return [self.name]
        if isinstance(self.categories, Dictionary):
            return [f"{self.name}={key}" for key in self.categories]
        return [f"{self.name}={index}" for index in range(1, len(self.categories) + 1)]

    def to_stored(self, prefix: str) -> tuple[StoredColumn, dict[str, Array]]:
        """Return the encoder's metadata, and its arrays under names that start with `prefix`."""
        metadata: StoredColumn = {
            "name": self.name,
            "encoding": self.encoding,
            "dim": self.dim,
            "separator": self.separator,
            "mean": self.mean,
            "spread": self.std,
            "style": self.number_format,
        }
        arrays: dict[str, Array] = {}
        if isinstance(self.categories, Dictionary):
            arrays = self.categories.to_arrays(prefix)
        else:
            metadata["buckets"] = len(self.categories)
        if self.vectors is not None:
            arrays[f"{prefix}vectors"] = self.vectors
        return metadata, arrays

    @classmethod
    def from_stored(cls, metadata: StoredColumn, arrays: NamedArrays, prefix: str) -> Self:
        """Deserialize the output of `to_stored`. Raise KeyError or ValueError if it is invalid."""
        categories: CategoricalEncoder
        if "buckets" in metadata:
            categories = Hasher(metadata["buckets"])
        else:
            categories = Dictionary.from_arrays(arrays, prefix)
        return cls(
            name=metadata["name"],
            encoding=metadata["encoding"],
            dim=metadata["dim"],
            separator=metadata["separator"],
            mean=metadata["mean"],
            std=metadata["spread"],
            categories=categories,
            vectors=arrays.get(f"{prefix}vectors"),
            number_format=metadata["style"],
        )
