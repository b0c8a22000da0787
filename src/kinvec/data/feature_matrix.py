"""User or item side features, as a sparse matrix that queries read without SciPy."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinvec.storage.csr import check_csr_indices, select_ranges
from kinvec.typing import Array, FloatArray, Int32Array, Int64Array, IntArray, NamedArrays

if TYPE_CHECKING:
    from scipy.sparse import csr_array

USER_FEATURES, ITEM_FEATURES = "user_features", "item_features"  # options, and array prefixes


class FeatureMatrix(NamedTuple):
    """A CSR matrix with sorted column indices, and a unit-norm or zero row per user or item."""

    offsets: Int64Array
    columns: Int32Array
    weights: FloatArray
    column_count: int

    @classmethod
    def from_sparse(cls, matrix: "csr_array") -> "FeatureMatrix":
        """Convert the SciPy CSR array `matrix` to a `FeatureMatrix`."""
        offsets, column_indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
        return cls(offsets, column_indices, matrix.data.astype(np.float32), matrix.shape[1])

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, prefix: str) -> "FeatureMatrix | None":
        """Return the matrix in a model's stored `arrays` after checking its indices, or None."""
        if f"{prefix}.offsets" not in arrays:
            return None
        offsets, column_indices = arrays[f"{prefix}.offsets"], arrays[f"{prefix}.columns"]
        column_count = len(arrays[f"{prefix}.idf"])
        check_csr_indices(column_indices, offsets, column_count)
        return cls(offsets, column_indices, arrays[f"{prefix}.weights"], column_count)

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        """Return the CSR arrays by stored name, each with the name prefix `prefix`."""
        return {
            f"{prefix}.offsets": self.offsets,
            f"{prefix}.columns": self.columns,
            f"{prefix}.weights": self.weights,
        }

    def to_sparse(self) -> "csr_array":
        """Return the matrix as a SciPy array."""
        from scipy.sparse import csr_array

        shape = len(self.offsets) - 1, self.column_count
        return csr_array((self.weights, self.columns, self.offsets), shape)

    def compute_row_ids(self) -> Int64Array:
        """Return the row index of each nonzero element."""
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    def select_rows(self, rows: IntArray) -> "FeatureMatrix":
        """Return the rows at the indices `rows`. The index -1 gives a zero row."""
        offsets, nonzero_indices = select_ranges(self.offsets, rows)
        return FeatureMatrix(
            offsets, self.columns[nonzero_indices], self.weights[nonzero_indices], self.column_count
        )

    def get_dense_row(self, row: int) -> FloatArray:
        """Return the row at index `row` as a vector."""
        row_slice, dense_row = (
            slice(*self.offsets[row : row + 2]),
            np.zeros(self.column_count, np.float32),
        )
        dense_row[self.columns[row_slice]] = self.weights[row_slice]
        return dense_row
