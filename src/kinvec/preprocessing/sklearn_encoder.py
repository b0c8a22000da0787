"""`Features` as a scikit-learn transformer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kinvec.data.column_stack import Matrix
from kinvec.io.tabular.sources import TableSource, is_pandas_frame
from kinvec.model.model import Model
from kinvec.preprocessing.features import Features


class FeatureEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer for mixed numeric and categorical features.

    Numeric columns pass through, low-cardinality columns are one-hot encoded, and high-cardinality
    columns become indices or embeddings. As in `ColumnTransformer`, `categorical` and `drop` take
    column names, zero-based indices, or a Boolean mask with one value per column.

    Args:
        categorical: The columns to treat as categorical even if they are numeric.
        drop: The columns to exclude.
        max_one_hot: The maximum cardinality of a column that is one-hot encoded.
        large: The encoding of a column of higher cardinality: "index", "embedding" or "one-hot".
        dim: The embedding dimension. Defaults to the fourth root of the cardinality.
        min_count: The minimum frequency of a category. Rarer ones are treated as unknown.
        max_size: The maximum number of categories per column.
        buckets: If set, high-cardinality columns are hashed into this many buckets.
        separator: The delimiter of multi-valued cells. It is detected by default.
        vectors: A trained model for each column that is to use pretrained embeddings.
        sparse_output: Whether `transform` returns a SciPy CSR array.

    Attributes:
        features_: The fitted `Features`.
    """

    def __init__(
        self,
        *,
        categorical: Sequence[str | int] = (),
        drop: Sequence[str | int] = (),
        max_one_hot: int = 20,
        large: str = "index",
        dim: int | None = None,
        min_count: int = 1,
        max_size: int | None = None,
        buckets: int | None = None,
        separator: str | None = None,
        vectors: Mapping[str, Model] | None = None,
        sparse_output: bool = False,
    ) -> None:
        self.categorical, self.drop = categorical, drop
        self.max_one_hot, self.large, self.dim = max_one_hot, large, dim
        self.min_count, self.max_size, self.buckets = min_count, max_size, buckets
        self.separator, self.vectors, self.sparse_output = separator, vectors, sparse_output

    def fit(self, X: TableSource, y: object = None) -> Self:
        """Fit an encoder for each column.

        Args:
            X: A pandas, Polars or Arrow table, or a 2-D array-like.
            y: Ignored, so the encoding cannot leak the target.

        Returns:
            This transformer.

        Raises:
            ValueError: If `X` or a parameter is invalid.
        """
        columns = self._extract_columns(X, reset=True)
        self.features_ = Features.fit(
            columns,
            categorical=_select_columns("categorical", self.categorical, list(columns)),
            drop=_select_columns("drop", self.drop, list(columns)),
            max_one_hot=self.max_one_hot,
            large=self.large,
            dim=self.dim,
            min_count=self.min_count,
            max_size=self.max_size,
            buckets=self.buckets,
            separator=self.separator,
            vectors=self.vectors,
        )
        return self

    def transform(self, X: TableSource) -> Matrix:
        """Encode a table. Unknown and missing categories give zeros.

        Args:
            X: A table with the columns that were passed to `fit`.

        Returns:
            A float64 matrix with one row per row of `X`.

        Raises:
            ValueError: If the transformer is not fitted, or if the columns of `X` differ.
        """
        check_is_fitted(self)
        return self.features_.transform(self._extract_columns(X, reset=False), self.sparse_output)

    def get_feature_names_out(
        self, input_features: Sequence[str] | None = None
    ) -> NDArray[np.object_]:
        """List the output features.

        Args:
            input_features: The input column names. Defaults to those seen in `fit`.

        Returns:
            Names such as `age`, `sex=Male` and `country_0`.

        Raises:
            ValueError: If `input_features` does not match the columns seen in `fit`.
        """
        check_is_fitted(self)
        fitted_names = self._get_input_names()
        input_names = fitted_names if input_features is None else list(input_features)
        # scikit-learn's estimator checks match the wording of these two messages.
        if hasattr(self, "feature_names_in_") and input_names != fitted_names:
            raise ValueError(
                f"input_features is not equal to feature_names_in_: expected {fitted_names[:20]}; "
                f"got {input_names[:20]}."
            )
        if len(input_names) != len(fitted_names):
            raise ValueError(
                f"input_features should have length equal to {len(fitted_names)}; got "
                f"{len(input_names)}."
            )
        name_mapping = dict(zip(fitted_names, input_names, strict=True))
        renamed_features = Features(
            replace(column, name=name_mapping[column.name]) for column in self.features_.columns
        )
        return np.array(renamed_features.names(), object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _get_input_names(self) -> list[str]:
        default_names = [f"x{i}" for i in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default_names))

    def _extract_columns(self, X: Any, reset: bool) -> dict[str, Iterable[object]]:
        """Return the columns of `X` by name. Record its schema if `reset`, or else validate it."""
        if hasattr(X, "column_names"):  # an Arrow table
            X = pl.DataFrame(X)
        if is_pandas_frame(X):
            columns = [values for _, values in X.items()]
        elif hasattr(X, "get_columns"):  # a Polars data frame
            columns = X.get_columns()
        else:
            dtype = object if isinstance(X, list) else None
            columns = list(check_array(X, dtype=dtype, ensure_all_finite=False).T)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return dict(zip(self._get_input_names(), columns, strict=True))


def _select_columns(
    parameter: str, selector: Sequence[str | int], column_names: list[str]
) -> list[str]:
    """Return the names of the columns that a name, an index, a list of them or a mask selects."""
    selector_entries: list[Any] = [selector] if np.isscalar(selector) else list(selector)
    column_count = len(column_names)
    boolean_count = sum(isinstance(entry, bool | np.bool_) for entry in selector_entries)
    if boolean_count:
        if not boolean_count == len(selector_entries) == column_count:
            raise ValueError(
                f"A Boolean mask needs one Boolean for each of the {column_count} columns; "
                f"got `{parameter}={selector_entries}`."
            )
        return list(compress(column_names, selector_entries))
    column_indices = [entry for entry in selector_entries if not isinstance(entry, str)]
    if any(not -column_count <= index < column_count for index in column_indices):
        raise ValueError(
            f"`{parameter}={selector_entries}` is out of range for {column_count} columns: "
            f"each index must be from {-column_count} to {column_count - 1}."
        )
    return [entry if isinstance(entry, str) else column_names[entry] for entry in selector_entries]
