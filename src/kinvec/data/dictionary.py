"""The bidirectional mapping between string keys and integer indices."""

import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kinvec.data.categorical_encoding import CategoricalEncoder
from kinvec.data.id_normalization import get_equivalent_id
from kinvec.data.keys import to_key
from kinvec.errors import InputError, ModelFileError, create_corruption_error
from kinvec.typing import Array, Int32Array, Int64Array, NamedArrays, UInt8Array
from kinvec.validation import check_integer

if TYPE_CHECKING:
    from kinvec.data.key_index import KeyIndex

_KEY_TERMINATOR = b"\xff"  # never occurs in UTF-8
_MIN_VECTORIZED_KEYS = 64  # from this batch size, NumPy is faster than a Python loop
_MAX_DECODED_KEYS = 1 << 17  # about 20 MB as Python strings
_LOOKUP_COST_IN_DECODED_KEYS = 16  # one lookup in the stored arrays costs this many key decodes
_STORED_DTYPES = {"keys.text": "u1", "keys.offsets": "i8", "keys.hashes": "u4", "keys.order": "i8"}


class Dictionary(CategoricalEncoder):
    """A vocabulary: distinct string keys in a fixed order, with optional frequency counts.

    A key's *index* starts at 1, because 0 is reserved for unknown and missing values. Its *row*
    in an embedding matrix is its index minus one.

    Args:
        keys: The distinct keys, in row order.
        counts: The frequency of each key, if known.

    Attributes:
        counts: The frequency of each key as an int64 array, or None.

    Raises:
        InputError: If a key is duplicated, or if `counts` has a different length than `keys`.
    """

    _lookup_count = 0  # the number of lookups in the stored arrays

    def __init__(self, keys: Iterable[str], counts: ArrayLike | None = None) -> None:
        self._keys = list(keys)
        self._size = len(self._keys)
        if len(set(self._keys)) != self._size:
            duplicate_key = Counter(self._keys).most_common(1)[0][0]
            raise InputError(f"`keys` must be distinct; {duplicate_key!r} occurs more than once.")
        self.counts = None if counts is None else np.asarray(counts, np.int64)
        if self.counts is not None and self.counts.shape != (self._size,):
            raise InputError(
                f"`counts` must have shape ({self._size},), one per key; got {self.counts.shape}."
            )

    @classmethod
    def fit(
        cls,
        values: Iterable[object],
        min_count: int = 1,
        max_size: int | None = None,
        separator: str | None = None,
    ) -> Self:
        """Build a dictionary of the distinct values of a column.

        Args:
            values: A list, or a NumPy, pandas, Polars or Arrow column.
            min_count: The minimum frequency of a key.
            max_size: The maximum number of keys; the most frequent are kept.
            separator: The delimiter of multi-valued cells such as "Comedy|Drama". With a
                separator, a cell may also be a list.

        Returns:
            A dictionary ordered by descending frequency, and then by first occurrence.

        Raises:
            InputError: If `values` is not a column, or if `min_count` removes every value.
        """
        return cls([], []).grow(values, min_count, max_size, separator)

    def grow(
        self,
        values: Iterable[object],
        min_count: int = 1,
        max_size: int | None = None,
        separator: str | None = None,
    ) -> Self:
        """Extend a copy of the dictionary with the new values of a column.

        Args:
            values: A list, or a NumPy, pandas, Polars or Arrow column.
            min_count: The minimum frequency in `values` of a new key.
            max_size: The size above which no key is added. Existing keys are never removed.
            separator: The delimiter of multi-valued cells. Defaults to the one used in fitting.

        Returns:
            A dictionary in which each existing key keeps its index, followed by the new keys in
            the order of `fit`.

        Raises:
            InputError: If `values` is not a column, or if a limit is not a positive integer.
        """
        return self._add_values(values, min_count, max_size, separator)[0]

    @classmethod
    def fit_encode(
        cls, values: Iterable[object], min_count: int = 1, max_size: int | None = None
    ) -> tuple[Self, Int32Array]:
        """Run `fit` and `encode` in a single pass.

        Args:
            values: A list, or a NumPy, pandas, Polars or Arrow column.
            min_count: The minimum frequency of a key.
            max_size: The maximum number of keys; the most frequent are kept.

        Returns:
            The dictionary, and the index of each of `values`.

        Raises:
            InputError: If `values` is not a column, or if `min_count` removes every value.
        """
        from kinvec.kernels.hash_index import remap_rows

        dictionary, value_codes, key_codes = cls([], [])._add_values(
            values, min_count, max_size, None
        )
        index_by_code = np.zeros(value_codes.max(initial=0) + 2, np.int32)
        index_by_code[key_codes + 1] = np.arange(1, len(key_codes) + 1, dtype=np.int32)
        remap_rows(value_codes, index_by_code)
        return dictionary, value_codes

    def _add_values(
        self, values: Iterable[object], min_count: int, max_size: int | None, separator: str | None
    ) -> tuple[Self, Int32Array, NDArray[np.intp]]:
        """Return the extended dictionary, and the codes of `values` and of its keys.

        Codes number the distinct values in order of first occurrence, before any is filtered out.
        """
        from kinvec.data.key_batches import split_bags
        from kinvec.data.key_index import KeyIndex
        from kinvec.kernels.hash_index import count_rows

        check_integer("min_count", min_count)
        if max_size is not None:
            check_integer("max_size", max_size)
        separator = separator or self.separator
        if separator:
            values = split_bags(values, separator)[0]
        key_index, old_size = KeyIndex.from_packed_keys(*self._packed_keys), self._size
        value_codes = key_index.find_text_rows(values, add=True)
        value_counts = np.zeros(key_index.row_count + 1, np.int64)
        count_rows(value_codes, value_counts)
        value_counts = value_counts[1:]  # element 0 counts the missing values
        new_codes = np.zeros(0, np.intp)
        if not old_size or (value_counts[old_size:] >= min_count).any():
            new_codes = old_size + select_frequent(value_counts[old_size:], min_count, "values")
        if max_size is not None:
            new_codes = new_codes[: max(max_size - old_size, 0)]
        key_codes = np.append(np.arange(old_size), new_codes)
        dictionary = self._from_packed_keys(key_index.pack_keys(key_codes), len(key_codes))
        dictionary.separator = separator
        if self.counts is not None:
            dictionary.counts = value_counts[key_codes]
            dictionary.counts[:old_size] += self.counts
        return dictionary, value_codes, key_codes

    @classmethod
    def _from_packed_keys(cls, packed_keys: tuple[UInt8Array, Int64Array], key_count: int) -> Self:
        dictionary = cls.__new__(cls)
        dictionary._packed_keys, dictionary._size, dictionary.counts = packed_keys, key_count, None
        return dictionary

    def encode(self, values: Iterable[object]) -> Int32Array:
        """Convert values to indices.

        Args:
            values: A list, or a NumPy, pandas, Polars or Arrow column.

        Returns:
            The index of each value, or 0 for an unknown or missing value.

        Raises:
            InputError: If `values` is not a one-dimensional column of scalars.
        """
        indices = self._key_index.find_text_rows(values)
        indices += 1
        return indices

    def decode(self, indices: Iterable[int]) -> list[str | None]:
        """Convert indices to keys.

        Args:
            indices: Integers from 0 to `len(self)`.

        Returns:
            The key at each index, or None for index 0.

        Raises:
            InputError: If `indices` is not one-dimensional, or if an index is out of range.
        """
        index_array = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        is_integer_vector = index_array.dtype.kind in "iu" and index_array.ndim == 1
        if index_array.size and not (
            is_integer_vector and index_array.min() >= 0 and index_array.max() <= self._size
        ):
            received_values = f"dtype {index_array.dtype} and shape {index_array.shape}"
            if is_integer_vector:
                received_values = f"values from {index_array.min():,} to {index_array.max():,}"
            raise InputError(
                f"`indices` must be a 1-D list of integers from 0 to {self._size:,}; "
                f"got {received_values}."
            )
        keys = iter(self.get_keys((index_array[index_array > 0] - 1).tolist()))
        return [next(keys) if index else None for index in index_array.tolist()]

    def find_row(self, value: object) -> int | None:
        """Look up the row of `value`. A memory-mapped dictionary is searched without being decoded.

        Args:
            value: A key, or a number or other scalar that is converted to one.

        Returns:
            The row of `value`, or None if it is unknown or missing.
        """
        key = value if type(value) is str else to_key(value)
        if self._should_use_decoded_keys(1) or key is None:
            return None if key is None else self._row_by_key.get(key)
        sorted_hashes, rows = self._hash_views
        key_hash = zlib.crc32(key.encode(errors="surrogatepass"))
        hash_index = bisect_left(sorted_hashes, key_hash)
        while hash_index < self._size and sorted_hashes[hash_index] == key_hash:
            if self.get_key(rows[hash_index]) == key:
                return rows[hash_index]
            hash_index += 1
        return None

    def find_rows(self, values: Sequence[object]) -> list[int | None]:
        """Look up the row of each of `values`.

        Args:
            values: Keys, or scalars that are converted to keys.

        Returns:
            The row of each value, or None for an unknown or missing value.
        """
        if len(values) < _MIN_VECTORIZED_KEYS:
            return list(map(self.find_row, values))
        if self._should_use_decoded_keys(len(values)):
            get_row = self._row_by_key.get
            return [
                get_row(value) if type(value) is str else self.find_row(value) for value in values
            ]
        value_hashes = [zlib.crc32(str(value).encode(errors="surrogatepass")) for value in values]
        hash_indices = self._stored_arrays["keys.hashes"].searchsorted(np.array(value_hashes, "u4"))
        candidate_rows = self._stored_arrays["keys.order"].take(hash_indices, mode="clip").tolist()
        return [
            row if type(value) is str and value == key else self.find_row(value)
            for value, row, key in zip(
                values, candidate_rows, self.get_keys(candidate_rows), strict=True
            )
        ]

    def find_id_row(self, value: object) -> int | None:
        """Look up an id, falling back from "7" to "7.0" and from "7.0" to "7".

        Args:
            value: A key, or a scalar that is converted to one.

        Returns:
            The row of `value` or of its equivalent id, or None.
        """
        if (row := self.find_row(value)) is not None or (key := to_key(value)) is None:
            return row
        equivalent_id = get_equivalent_id(key)
        return None if equivalent_id is None else self.find_row(equivalent_id)

    def get_keys(self, rows: Sequence[int]) -> list[str]:
        """Convert rows to keys.

        Args:
            rows: Integers from 0 to `len(self) - 1`.

        Returns:
            The key of each row.

        Raises:
            ModelFileError: If the stored keys are corrupt.
        """
        if "_keys" in self.__dict__ or len(rows) > self._size // 4:
            keys = self._keys
            return [keys[row] for row in rows]
        text_view, offset_view = self._packed_key_views
        try:
            if len(rows) < _MIN_VECTORIZED_KEYS:
                encoded_keys = [
                    text_view[offset_view[row] : offset_view[row + 1] - 1] for row in rows
                ]
                return [str(encoded_key, "utf-8", "surrogatepass") for encoded_key in encoded_keys]
            text_bytes, offsets = self._packed_keys
            start_offsets, end_offsets = offsets.take(np.array(rows) + np.array([[0], [1]]))
            if end_offsets.max() > len(text_bytes) or start_offsets.min() < 0:
                raise IndexError(f"offsets from {start_offsets.min():,} to {end_offsets.max():,}")
            key_lengths = end_offsets - start_offsets
            index_shifts = np.repeat(end_offsets - key_lengths.cumsum(), key_lengths)
            return decode_keys(
                text_bytes.take(index_shifts + np.arange(len(index_shifts))), len(rows)
            )
        except ModelFileError:
            raise
        except (IndexError, ValueError) as error:
            raise create_corruption_error(
                f"array 'keys.offsets' must delimit {self._size:,} UTF-8 keys in the "
                f"{len(text_view):,} bytes of 'keys.text'; got {type(error).__name__}: {error}"
            ) from None

    def get_key(self, row: int) -> str:
        """Convert one row to its key.

        Args:
            row: An integer from 0 to `len(self) - 1`.

        Returns:
            The key of `row`.
        """
        return self.get_keys([row])[0]

    def _should_use_decoded_keys(self, key_count: int) -> bool:
        """Return whether to look up `key_count` keys in a dict instead of the stored arrays.

        A small stored dictionary is decoded once the lookups have amortized that cost.
        """
        if "_keys" in self.__dict__ or "_stored_arrays" not in self.__dict__:
            return True
        self._lookup_count += key_count
        amortized_size = _LOOKUP_COST_IN_DECODED_KEYS * self._lookup_count
        return self._size <= min(_MAX_DECODED_KEYS, amortized_size)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, value: object) -> bool:
        return self.find_row(value) is not None

    def __repr__(self) -> str:
        return f"Dictionary({self._size:,} keys)"

    def to_arrays(self, prefix: str = "") -> dict[str, Array]:
        """Serialize the dictionary.

        Args:
            prefix: A prefix for each array name.

        Returns:
            The keys' UTF-8 bytes and offsets, their sorted CRC-32 hashes for binary search, and
            the counts, if any.
        """
        arrays = self._stored_arrays | ({} if self.counts is None else {"keys.counts": self.counts})
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, prefix: str = "") -> Self:
        """Deserialize a dictionary in constant time, without reading the array contents.

        Args:
            arrays: The result of `to_arrays`, possibly among other arrays.
            prefix: The prefix that was passed to `to_arrays`.

        Returns:
            A dictionary backed by `arrays`.

        Raises:
            ValueError: If an array has an unexpected dtype or shape.
        """
        key_arrays = {name: arrays[prefix + name] for name in _STORED_DTYPES}
        text_bytes, key_count = key_arrays["keys.text"], key_arrays["keys.order"].size
        dictionary = cls._from_packed_keys((text_bytes, key_arrays["keys.offsets"]), key_count)
        dictionary._stored_arrays = key_arrays
        counts = dictionary.counts = arrays.get(f"{prefix}keys.counts")
        expected_layout = [
            (np.dtype(dtype), (length,))
            for dtype, length in zip(
                _STORED_DTYPES.values(),
                (text_bytes.size, key_count + 1, key_count, key_count),
                strict=True,
            )
        ]
        for (name, array), (dtype, shape) in zip(key_arrays.items(), expected_layout, strict=True):
            if (array.dtype, array.shape) != (dtype, shape):
                raise ValueError(
                    f"array {prefix + name!r} must have dtype {dtype} and shape {shape}; "
                    f"got {array.dtype} and {array.shape}"
                )
        if counts is not None and counts.shape != (key_count,):
            raise ValueError(
                f"array '{prefix}keys.counts' must have shape ({key_count},); got {counts.shape}"
            )
        return dictionary

    def validate_arrays(self) -> None:
        """Read all stored keys, and verify that a lookup of each returns its row.

        Raises:
            ValueError: If the keys cannot be decoded, or do not match their offsets or hashes.
        """
        text_bytes = self._packed_keys[0]
        rebuilt_dictionary = self._from_packed_keys(
            (text_bytes, find_key_offsets(text_bytes)), self._size
        )
        decode_keys(text_bytes, self._size)
        for array_name, expected_array in rebuilt_dictionary._stored_arrays.items():
            if not np.array_equal(expected_array, self._stored_arrays[array_name]):
                raise ValueError(
                    _describe_mismatch(array_name, expected_array, self._stored_arrays[array_name])
                )

    def __getstate__(self) -> dict[str, object]:
        return {
            "_packed": self._packed_keys,
            "_size": self._size,
            "counts": self.counts,
            "separator": self.separator,
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(
            _packed_keys=state["_packed"],
            _size=state["_size"],
            counts=state["counts"],
            separator=state["separator"],
        )

    # A constructor sets `_keys` or `_packed_keys`; the other representations are derived lazily.
    @cached_property
    def _keys(self) -> list[str]:
        return decode_keys(self._packed_keys[0], self._size)

    @cached_property
    def _packed_keys(self) -> tuple[UInt8Array, Int64Array]:
        encoded_keys = [key.encode(errors="surrogatepass") for key in self._keys]
        text_bytes = np.frombuffer(_KEY_TERMINATOR.join([*encoded_keys, b""]), np.uint8)
        return text_bytes, find_key_offsets(text_bytes)

    @cached_property
    def _packed_key_views(self) -> tuple[memoryview, ...]:
        """Memory views, whose scalar indexing is several times faster than NumPy's."""
        return tuple(np.ascontiguousarray(array).data for array in self._packed_keys)

    @cached_property
    def _hash_views(self) -> tuple[memoryview, ...]:
        return self._stored_arrays["keys.hashes"].data, self._stored_arrays["keys.order"].data

    @cached_property
    def _row_by_key(self) -> dict[str, int]:
        return dict(zip(self._keys, range(self._size), strict=True))

    @cached_property
    def _key_index(self) -> "KeyIndex":
        from kinvec.data.key_index import KeyIndex

        text_bytes, offsets = self._packed_keys
        # The kernels have no bounds checks, so offsets from a file are validated first.
        is_stored = "_stored_arrays" in vars(self)
        if is_stored and not np.array_equal(offsets, find_key_offsets(text_bytes)):
            reason = _describe_mismatch("keys.offsets", find_key_offsets(text_bytes), offsets)
            raise create_corruption_error(reason)
        return KeyIndex.from_packed_keys(text_bytes, offsets)

    @cached_property
    def _stored_arrays(self) -> dict[str, Array]:
        encoded_keys = self._packed_keys[0].tobytes().split(_KEY_TERMINATOR)
        key_hashes = np.fromiter(map(zlib.crc32, encoded_keys), np.uint32, self._size)
        sort_order = np.argsort(key_hashes, kind="stable").astype(np.int64)
        return dict(
            zip(
                _STORED_DTYPES,
                (*self._packed_keys, key_hashes[sort_order], sort_order),
                strict=True,
            )
        )


def _describe_mismatch(name: str, expected_array: Array, stored_array: Array) -> str:
    """Return the first difference of `stored_array`, named `name`, from `expected_array`."""
    requirement = f"array {name!r} must match the keys in 'keys.text'"
    if stored_array.shape != expected_array.shape:
        return f"{requirement}: expected shape {expected_array.shape}; got {stored_array.shape}"
    mismatch_index = np.argmax(stored_array != expected_array)
    return (
        f"{requirement}: expected {expected_array[mismatch_index]} at index {mismatch_index}; "
        f"got {stored_array[mismatch_index]}"
    )


def find_key_offsets(text_bytes: UInt8Array) -> Int64Array:
    """Return the start offset of each 0xff-terminated key, followed by the last end offset."""
    return np.append(np.int64(0), np.flatnonzero(text_bytes == _KEY_TERMINATOR[0]) + 1)


def decode_keys(text_bytes: UInt8Array, key_count: int) -> list[str]:
    """Decode `key_count` 0xff-terminated keys. Raise ModelFileError if they are corrupt."""
    try:
        if text_bytes.all():  # no key contains NUL, so one call decodes them all
            delimited_bytes = text_bytes.tobytes().replace(_KEY_TERMINATOR, b"\0")
            keys = delimited_bytes.decode(errors="surrogatepass").split("\0")
        else:
            encoded_keys = text_bytes.tobytes().split(_KEY_TERMINATOR)
            keys = [key.decode(errors="surrogatepass") for key in encoded_keys]
        del keys[-1]
    except UnicodeDecodeError as error:
        raise create_corruption_error(
            f"array 'keys.text' must be UTF-8; got byte {error.object[error.start]:#04x} "
            f"({error.reason})"
        ) from None
    if len(keys) != key_count:
        raise create_corruption_error(
            f"array 'keys.text' must contain {key_count:,} keys; got {len(keys):,}"
        )
    return keys


def select_frequent(counts: Int64Array, min_count: int, plural_noun: str) -> NDArray[np.intp]:
    """Return the indices of the `counts` of at least `min_count`, in stable descending order.

    Raise InputError if `min_count` removes every key; `plural_noun` names the keys in its message.
    """
    frequent_indices = np.flatnonzero(counts >= max(min_count, 1))
    max_count = counts.max(initial=0)
    if counts.any() and not len(frequent_indices):
        raise InputError(
            f"`min_count={min_count}` removed all {np.count_nonzero(counts):,} {plural_noun}; the "
            f"highest frequency is {max_count:,}. Pass `min_count={max_count}`"
            + (" or less." if max_count > 1 else ".")
        )
    # NumPy uses radix sort for dtypes of up to 16 bits.
    sort_keys = (max_count - counts[frequent_indices]).astype(np.min_scalar_type(max_count))
    return frequent_indices[np.argsort(sort_keys, kind="stable")]
