"""Conversion of lists and NumPy, pandas, Polars and Arrow columns to a `KeyBatch`."""

import reprlib
from collections.abc import Buffer, Iterable, Iterator
from contextlib import suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeGuard

import numpy as np

from kinvec.data.keys import COLLECTION_TYPES, require_iterable, to_key
from kinvec.errors import InputError
from kinvec.kernels.hash_index import KeyBatch, hash_keys
from kinvec.typing import Array, BoolArray, Int64Array, IntArray, UInt64Array

if TYPE_CHECKING:
    import polars as pl

EMPTY_TEXT = np.frombuffer(b"", np.uint8)
EMPTY_MISSING_MASK = np.zeros(0, np.bool_)  # means that no key is missing

_MAX_PYTHON_BATCH_SIZE = 2_000  # up to this many values, a Python loop is faster than Polars
_ARROW_OFFSET_DTYPES = {"string": np.int32, "large_string": np.int64}


class ArrowStringArray(Protocol):
    """The members of a PyArrow string array that are used here. PyArrow is not a dependency."""

    type: object
    offset: int
    null_count: int

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[object]: ...

    def __getitem__(self, rows: slice) -> Self: ...

    def buffers(self) -> tuple[Buffer | None, Buffer, Buffer | None]: ...

    def is_null(self) -> Array: ...


type Column = list[object] | Array | pl.Series | ArrowStringArray


def normalize_column(values: Any) -> Column:
    """Return `values` as a list, a 1-D NumPy array, a Polars series or an Arrow string array.

    pandas and Arrow objects are detected by their attributes, so that neither is imported.
    """
    if isinstance(values, list):
        return values
    if isinstance(values, np.ndarray):
        if values.ndim != 1:
            raise InputError(
                f"`values` must be a 1-D column; got an array of shape {values.shape}."
            )
        return values
    if hasattr(values, "columns"):
        raise InputError(f"`values` must be a 1-D column; got a {type(values).__name__}.")
    if hasattr(values, "iloc") and getattr(values.dtype, "storage", "") != "pyarrow":
        return np.asarray(values.to_numpy(None if isinstance(values.dtype, np.dtype) else object))
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        import polars as pl

        if hasattr(values, "iloc"):
            values = values.array.__arrow_array__()
        if _is_arrow_string_array(values) or isinstance(values, pl.Series):
            return values
        return pl.Series(values)
    if hasattr(values, "__array__") and hasattr(values, "shape"):
        return normalize_column(np.asarray(values))
    return list(require_iterable(values, "values"))


def _is_arrow_string_array(values: object) -> TypeGuard[ArrowStringArray]:
    return str(getattr(values, "type", "")) in _ARROW_OFFSET_DTYPES


def compute_stable_hashes(keys: KeyBatch) -> UInt64Array:
    """Return the unsalted hashes of `keys`, which are equal on all machines and in all releases."""
    key_hashes = np.empty(keys.key_count, np.uint64)
    hash_keys(keys, 0, key_hashes)
    return key_hashes


def pack_text_keys(values: Iterable[object]) -> KeyBatch:
    """Return `values` as a batch of strings, each formatted as by `to_key`."""
    column = normalize_column(values)
    if _is_arrow_string_array(column):
        return _pack_arrow_strings(column)
    if (
        len(column) > _MAX_PYTHON_BATCH_SIZE
        and (string_series := _cast_to_strings(column)) is not None
    ):
        return _pack_polars_strings(string_series)
    cells = column.to_list() if hasattr(column, "to_list") else column
    if any(isinstance(cell, COLLECTION_TYPES) for cell in cells[:100]):
        cell_type = next(type(cell) for cell in cells if isinstance(cell, COLLECTION_TYPES))
        raise InputError(
            f"`values` must be a column of scalars; got a cell of type {cell_type.__name__}. "
            "Encode multi-valued cells with `multi_hot` or `lookup_bags`."
        )
    keys = list(map(to_key, cells))
    encoded_keys = [(key or "").encode(errors="surrogatepass") for key in keys]
    offsets = np.cumsum([0, *map(len, encoded_keys)], dtype=np.int64)
    missing_mask = EMPTY_MISSING_MASK
    if None in keys:
        missing_mask = np.array([key is None for key in keys], np.bool_)
    return KeyBatch(offsets, np.frombuffer(b"".join(encoded_keys), np.uint8), missing_mask, True)


def _pack_polars_strings(series: "pl.Series") -> KeyBatch:
    import polars as pl

    offsets = np.zeros(len(series) + 1, np.int64)
    np.cumsum(series.str.len_bytes().fill_null(0).to_numpy(), out=offsets[1:])
    missing_mask = EMPTY_MISSING_MASK
    if series.has_nulls():
        missing_mask = series.is_null().to_numpy(writable=True)
    text_bytes = np.frombuffer(series.str.join("").cast(pl.Binary)[0], np.uint8)
    return KeyBatch(offsets, text_bytes, missing_mask, True)


def _pack_arrow_strings(array: ArrowStringArray) -> KeyBatch:
    """Wrap the data buffer of `array` without copying: Arrow has the layout of a `KeyBatch`."""
    if hasattr(array, "chunks") and hasattr(array, "combine_chunks"):
        chunks = array.chunks
        array = chunks[0] if len(chunks) == 1 else array.combine_chunks()
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.zeros(1, np.int64)
    if len(array):
        offset_dtype = np.dtype(_ARROW_OFFSET_DTYPES[str(array.type)])
        all_offsets = np.frombuffer(offset_buffer, offset_dtype, array.offset + len(array) + 1)
        offsets = all_offsets[array.offset :].astype(np.int64)
    text_bytes = np.frombuffer(memoryview(data_buffer or b"").toreadonly(), np.uint8)
    missing_mask = np.array(array.is_null(), np.bool_) if array.null_count else EMPTY_MISSING_MASK
    return KeyBatch(offsets - offsets[0], text_bytes[offsets[0] : offsets[-1]], missing_mask, True)


def _cast_to_strings(column: Column) -> "pl.Series | None":
    """Return `column` as Polars strings, or None if Polars would format it unlike `to_key`."""
    import polars as pl

    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iuf":
            column = pl.Series(column)
        elif column.dtype.kind in "OUT":
            column = column.tolist()
    if isinstance(column, list):
        first_type = type(column[0])
        with suppress(TypeError, ValueError, OverflowError):
            if first_type is str:
                column = pl.Series(column, dtype=pl.String, strict=True)
            elif first_type is int and set(map(type, column)) == {int}:
                column = pl.Series(column, dtype=pl.Int64, strict=True)
    if not isinstance(column, pl.Series):
        return None
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if ((column == column.floor()) & (column.abs() <= 2**53)).all():
            column = column.cast(pl.Int64)
    if column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    return None


def pack_integer_keys(values: Iterable[object]) -> tuple[KeyBatch, bool] | None:
    """Return `values` as a batch of int64 keys, or None if they are not integers.

    Unsigned values from 2**63 wrap around to negative ones. The returned flag reports wraparound.
    """
    if type(values) is np.ndarray and values.dtype == np.int64 and values.ndim == 1:  # fast path
        return KeyBatch(np.ascontiguousarray(values), EMPTY_TEXT, EMPTY_MISSING_MASK, False), False
    column, missing_mask = normalize_column(values), EMPTY_MISSING_MASK
    if not isinstance(column, list | np.ndarray):
        import polars as pl

        if not isinstance(column, pl.Series):  # an Arrow string array
            return None
        if not column.dtype.is_numeric() and column.null_count() < len(column):
            return None
        column = column.to_list() if column.has_nulls() else column.to_numpy()
    if not (isinstance(column, np.ndarray) and column.dtype.kind in "iu"):
        if (integers_and_mask := _convert_to_integers(column)) is None:
            return None
        column, missing_mask = integers_and_mask
    integer_ids = np.ascontiguousarray(column, np.int64)
    has_wraparound = column.dtype.kind == "u" and integer_ids.min(initial=0) < 0
    return KeyBatch(integer_ids, EMPTY_TEXT, missing_mask, False), bool(has_wraparound)


def _convert_to_integers(column: list[object] | Array) -> tuple[IntArray, BoolArray] | None:
    """Return `column` as 64-bit integers with a mask of missing values, or None if non-numeric."""
    max_exact_float = 2**24 if getattr(column, "dtype", None) == np.float32 else 2**53
    values = column.tolist() if isinstance(column, np.ndarray) else column
    if values and isinstance(values[0], str):
        return None
    value_types = set(map(type, values))
    if any(issubclass(value_type, str | bytes) for value_type in value_types):
        return None
    missing_mask = EMPTY_MISSING_MASK
    if value_types != {int}:
        missing_mask = np.array(
            [not isinstance(value, COLLECTION_TYPES) and to_key(value) is None for value in values],
            np.bool_,
        )
        integer_values = []
        for value, is_missing in zip(values, missing_mask, strict=True):
            if is_missing:
                integer_values.append(0)
            elif isinstance(value, float | np.floating):
                if value % 1 != 0 or abs(float(value)) > max_exact_float:
                    raise InputError(
                        f"The id {value!r} is a float that does not represent an integer exactly. "
                        "Pass ids as integers or strings."
                    )
                integer_values.append(int(value))
            elif isinstance(value, Integral):
                integer_values.append(int(value))
            else:
                return None
        values = integer_values
    for dtype in (np.int64, np.uint64):
        with suppress(OverflowError):
            return np.array(values, dtype), missing_mask
    value_range = np.sort(np.array(values, object))[[0, -1]].tolist()
    raise InputError(
        "Integer ids must all fit in int64 or all fit in uint64; got values in the range "
        f"{reprlib.repr(value_range)}. Pass them as strings."
    )


def split_bags(values: Iterable[object], separator: str) -> tuple["pl.Series", Int64Array]:
    """Split multi-valued cells: lists, or strings such as "Comedy|Drama".

    Return the distinct categories of each cell, concatenated, and the offsets of the cells.
    """
    import polars as pl

    column = normalize_column(values)
    if _is_arrow_string_array(column):
        column = pl.Series(column)
    if isinstance(column, pl.Series) and column.dtype in (pl.String, pl.List):
        category_lists = column.str.split(separator) if column.dtype == pl.String else column
    else:
        key_lists = [
            list(map(to_key, cell))
            if isinstance(cell, COLLECTION_TYPES)
            else (to_key(cell) or "").split(separator)
            for cell in (column.to_list() if isinstance(column, pl.Series) else column)
        ]
        category_lists = pl.Series(key_lists, dtype=pl.List(pl.String))
    category_expression = pl.element().cast(pl.String).str.strip_chars()
    category_lists = category_lists.list.eval(
        category_expression.filter(category_expression != "").unique(maintain_order=True)
    )
    bag_sizes = category_lists.list.len().fill_null(0).to_numpy()
    bag_offsets = np.append(0, bag_sizes.cumsum(dtype=np.int64))
    return category_lists.filter(bag_sizes > 0).explode().drop_nulls(), bag_offsets
