"""Operations on the offsets and indices of a CSR layout, without SciPy."""

import numpy as np

from kinvec.errors import create_corruption_error
from kinvec.typing import Int64Array, IntArray


def select_ranges(offsets: Int64Array, rows: IntArray) -> tuple[Int64Array, Int64Array]:
    """Return the new offsets of `rows`, and the indices of their elements. Row -1 is empty."""
    start_offsets = offsets[rows]
    row_lengths = (offsets[rows + 1] - start_offsets).clip(0)
    new_offsets = np.append(0, row_lengths.cumsum())
    index_shifts = np.repeat(start_offsets - new_offsets[:-1], row_lengths)
    return new_offsets, np.arange(new_offsets[-1]) + index_shifts


def check_csr_indices(column_indices: IntArray, offsets: IntArray, column_count: int) -> None:
    """Raise ModelFileError if one of the stored `offsets` or `column_indices` is out of range."""
    has_valid_offsets = (
        offsets[0] == 0
        and offsets[-1] == len(column_indices)
        and (offsets[1:] >= offsets[:-1]).all()
    )
    has_valid_columns = (
        column_indices.min(initial=0) >= 0 and column_indices.max(initial=-1) < column_count
    )
    if not has_valid_offsets:
        raise create_corruption_error(
            f"the CSR `offsets` must be non-decreasing from 0 to {len(column_indices):,}; got "
            f"{offsets[0]:,} to {offsets[-1]:,} with "
            f"{np.count_nonzero(offsets[1:] < offsets[:-1]):,} decreases"
        )
    if not has_valid_columns:
        raise create_corruption_error(
            f"the CSR `column_indices` must be from 0 to {column_count - 1:,}; got "
            f"{column_indices.min(initial=0):,} to {column_indices.max(initial=-1):,}"
        )
