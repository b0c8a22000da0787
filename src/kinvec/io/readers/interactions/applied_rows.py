"""Fingerprints of a model's training rows and files, which make updates idempotent."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from kinvec.data.fingerprints import EMPTY_HASHES, HashArray, hash_ids, hash_strings
from kinvec.data.interactions import find_run_starts
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.row_set import RowSet
from kinvec.io.tabular.value_parsing import factorize_column
from kinvec.typing import Array, BoolArray, Float64Array, Int32Array, NamedArrays

_EMPTY_USER_HASHES = np.zeros(0, np.int32)


class AppliedRows(NamedTuple):
    """The digest of each training file, and the fingerprint and user id hash of each row.

    Rows without a timestamp, basket or session have no fingerprint, since equal ones may be
    distinct events.
    """

    digests: HashArray = EMPTY_HASHES
    fingerprints: HashArray = EMPTY_HASHES
    user_hashes: Int32Array = _EMPTY_USER_HASHES

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        """Deserialize a model's `arrays`. The result is empty if they have no fingerprints."""
        if "applied.rows" not in arrays:
            return cls()
        return cls(arrays["digests"], arrays["applied.rows"], arrays["applied.users"])

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to store in a model."""
        return {
            "digests": self.digests,
            "applied.rows": self.fingerprints,
            "applied.users": self.user_hashes,
        }


def hash_id_column(ids: pl.Series, codes: Int32Array) -> HashArray:
    """Return the hash of the element of `ids` at each of `codes`, or 0 where the code is -1."""
    return np.append(hash_ids(ids.to_list()), 0)[codes]


def hash_value_column(column: pl.Series) -> HashArray:
    """Return a hash of each cell of `column` that ignores letter case and number formatting."""
    values, codes = factorize_column(column)
    lowercase_values = values.fill_null("").str.to_lowercase()
    numeric_values = lowercase_values.str.replace(",", ".", literal=True).cast(
        pl.Float64, strict=False
    )
    hashes = hash_numbers(numeric_values.fill_null(0).to_numpy())
    hashes[numeric_values.is_null().to_numpy()] = hash_strings(
        lowercase_values.filter(numeric_values.is_null())
    )
    return hashes[codes]


def hash_numbers(numeric_values: Float64Array) -> HashArray:
    """Return the bits of `numeric_values`, rounded to 3 decimals: milliseconds, for a timestamp."""
    return (np.round(numeric_values, 3) + 0.0).view(np.int64)  # adding 0.0 converts -0.0 to 0.0


def drop_applied_rows(
    rows: RowSet,
    fingerprints: HashArray,
    user_hashes: Int32Array | None,
    applied_rows: AppliedRows | None,
) -> AppliedRows:
    """Drop the `rows` that are in `applied_rows` or in an earlier file; return the extended record.

    Equal rows are matched one to one: a file with three copies of an applied row adds two. Without
    `user_hashes`, only whole files are matched. In the initial training, `applied_rows` is None and
    no row is dropped.
    """
    is_update = applied_rows is not None
    previously_applied_rows = applied_rows or AppliedRows()
    digests, known_digests = (
        previously_applied_rows.digests.tolist(),
        set(previously_applied_rows.digests.tolist()),
    )
    known_fingerprints = np.sort(previously_applied_rows.fingerprints)
    is_duplicate = np.zeros(len(fingerprints), np.bool_)
    for file_slice in rows.get_file_slices():
        keep_mask = rows.keep_mask[file_slice]
        if not keep_mask.any():
            continue
        digest = int(fingerprints[file_slice].sum(where=keep_mask))  # independent of the row order
        if digest in known_digests:
            is_duplicate[file_slice] = is_update
            continue
        digests.append(digest)
        known_digests.add(digest)
        if is_update and user_hashes is not None:
            row_indices = file_slice.start + np.flatnonzero(keep_mask)
            is_duplicate[row_indices] = _match_multiset(
                fingerprints[row_indices], known_fingerprints
            )
            new_fingerprints = np.sort(fingerprints[row_indices[~is_duplicate[row_indices]]])
            insertion_indices = known_fingerprints.searchsorted(new_fingerprints)
            known_fingerprints = np.insert(known_fingerprints, insertion_indices, new_fingerprints)
    rows.drop_rows(is_duplicate, DropReason.ALREADY_APPLIED)
    previously_applied_rows = previously_applied_rows._replace(digests=np.array(digests, np.int64))
    if user_hashes is None:
        return previously_applied_rows
    return previously_applied_rows._replace(
        fingerprints=np.append(previously_applied_rows.fingerprints, fingerprints[rows.keep_mask]),
        user_hashes=np.append(previously_applied_rows.user_hashes, user_hashes[rows.keep_mask]),
    )


def _match_multiset(values: HashArray, sorted_multiset: HashArray) -> BoolArray:
    """Return a Boolean mask of the `values` that match `sorted_multiset`, without replacement."""
    sort_order = np.argsort(values, kind="stable")
    sorted_values, positions = values[sort_order], np.arange(len(values))
    run_offsets = positions - np.maximum.accumulate(positions * find_run_starts(sorted_values))
    multiplicities = sorted_multiset.searchsorted(sorted_values, "right")
    multiplicities -= sorted_multiset.searchsorted(sorted_values, "left")
    is_matched = np.empty(len(values), np.bool_)
    is_matched[sort_order] = run_offsets < multiplicities
    return is_matched
