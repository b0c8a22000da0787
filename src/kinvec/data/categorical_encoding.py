"""Index, one-hot and multi-hot encoding of categorical columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from kinvec.typing import Int32Array, IntArray
from kinvec.validation import check_integer

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class CategoricalEncoder(ABC):
    """Maps each value to an index from 1 to `len(self)`, or to 0 if it is unknown or missing.

    Attributes:
        separator: The delimiter of multi-valued cells that the encoder was fitted with, if any.
    """

    separator: str | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def encode(self, values: Iterable[object]) -> Int32Array:
        """Return the index of each of `values`, or 0 for an unknown or missing value."""

    def one_hot(self, values: Iterable[object]) -> "csr_array":
        """One-hot encode a column.

        Args:
            values: A list, or a NumPy, pandas, Polars or Arrow column.

        Returns:
            A SciPy CSR array of shape `(len(values), len(self))`. The row of an unknown or
            missing value is zero.

        Raises:
            InputError: If `values` is not a one-dimensional column of scalars.
        """
        indices = self.encode(values)
        return self._build_indicator_matrix(indices, np.arange(len(indices) + 1))

    def multi_hot(self, values: Iterable[object], separator: str | None = None) -> "csr_array":
        """Multi-hot encode a column of multi-valued cells.

        Args:
            values: A column whose cells are lists, or delimited strings such as "Comedy|Drama".
            separator: The delimiter. Defaults to the one used in fitting, or else to "|".

        Returns:
            A SciPy CSR array of shape `(len(values), len(self))`, with a 1 for each known
            category of a cell.

        Raises:
            InputError: If `values` is not a one-dimensional column.
        """
        from kinvec.data.key_batches import split_bags

        categories, offsets = split_bags(values, separator or self.separator or "|")
        return self._build_indicator_matrix(self.encode(categories), offsets)

    def _build_indicator_matrix(self, indices: Int32Array, offsets: IntArray) -> "csr_array":
        """Return a binary matrix whose row i marks `indices[offsets[i]:offsets[i + 1]]`."""
        from scipy.sparse import csr_array

        is_known = indices > 0
        row_offsets = np.append(0, is_known.cumsum())[offsets].astype(np.int32)
        indicator_values = np.ones(row_offsets[-1], np.float32)
        shape = len(row_offsets) - 1, len(self)
        matrix = csr_array((indicator_values, indices[is_known] - 1, row_offsets), shape)
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix


class Hasher(CategoricalEncoder):
    """Feature hashing: a stateless encoder that needs no fitting, but whose indices may collide.

    A value has the same index on every machine and in every release.

    Args:
        buckets: The number of hash buckets, from 1 to 2**31 - 1.

    Raises:
        InputError: If `buckets` is out of range.
    """

    def __init__(self, buckets: int) -> None:
        self._bucket_count = check_integer("buckets", buckets, maximum=2**31 - 1)

    def __len__(self) -> int:
        return self._bucket_count

    def __repr__(self) -> str:
        return f"Hasher({self._bucket_count:,} buckets)"

    def encode(self, values: Iterable[object]) -> Int32Array:
        """Hash each value to an index.

        Args:
            values: A list, or a NumPy, pandas, Polars or Arrow column.

        Returns:
            An index from 1 to `buckets` for each value, or 0 for a missing value.

        Raises:
            InputError: If `values` is not a one-dimensional column of scalars.
        """
        from kinvec.data.key_batches import compute_stable_hashes, pack_text_keys

        key_batch = pack_text_keys(values)
        bucket_indices = compute_stable_hashes(key_batch) % np.uint64(self._bucket_count)
        indices = bucket_indices.astype(np.int32) + np.int32(1)
        indices[np.flatnonzero(key_batch.missing_mask)] = 0
        return indices
