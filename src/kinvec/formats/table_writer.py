"""Writers for result tables and encoded features: CSV, JSON Lines, Parquet, `.npy` and `.npz`."""

import io
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import polars as pl

from kinvec.errors import InputError
from kinvec.io.tabular.files import is_sqlite_file
from kinvec.storage.atomic import get_format_suffix, write_atomically, write_compressed_atomically
from kinvec.storage.urls import reject_url
from kinvec.typing import StrPath

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from kinvec.data.column_stack import Matrix

_CELLS_PER_BLOCK = 1 << 24
_MAX_DENSE_CELLS = 2_000_000_000
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".json", ".tsv")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def write_frames(path: StrPath, empty_frame: pl.DataFrame, frames: Iterable[pl.DataFrame]) -> None:
    """Write `frames`, with the schema of `empty_frame`, in the format of the suffix or as CSV."""
    reject_url(path)
    suffix = get_format_suffix(path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"Cannot write {path}: the table formats are .csv, .jsonl and .parquet; got suffix "
            f"{suffix!r}."
        )
    if suffix in _SQLITE_SUFFIXES or is_sqlite_file(path):
        raise InputError(
            f"Cannot write {path}: a SQLite database requires a URL with a table name, such as "
            f"sqlite:///{path}?table=recommendations."
        )
    if suffix in _JSON_LINES_SUFFIXES:
        with write_compressed_atomically(path) as file:
            for frame in frames:
                file.write(frame.write_ndjson().encode())
        return
    if suffix == ".parquet":
        with write_atomically(path) as file:
            pl.concat([empty_frame, *frames]).write_parquet(file)
        return
    header = pl.DataFrame([empty_frame.columns], orient="row")  # escaped like any other row
    with write_compressed_atomically(path) as file:
        for frame in itertools.chain([header], frames):
            buffer = io.BytesIO()
            escaped_frame = frame.with_columns(_escape_formulas(pl.col(pl.String)))
            escaped_frame.write_csv(buffer, include_header=False)
            file.write(buffer.getvalue())


def _escape_formulas(cell_text: pl.Expr) -> pl.Expr:
    """Prevent CSV injection: prefix an apostrophe to `cell_text` that a spreadsheet
    would evaluate.
    """
    is_formula = cell_text.str.contains(r"(?s)^'*(\s*[=+\-@].|[\t\r])")
    is_negative_number = cell_text.str.contains(r"^-[0-9]+(\.[0-9]+)?$")
    return (
        pl.when(is_formula & ~is_negative_number)
        .then("'" + cell_text)
        .otherwise(cell_text)
        .name.keep()
    )


def write_encoded_features(
    path: StrPath, column_names: list[str], blocks: Sequence["Matrix"]
) -> None:
    """Write the horizontal concatenation of `blocks`. `.npz` is CSR; other formats are dense."""
    from kinvec.data.column_stack import stack_columns

    suffix, row_count = get_format_suffix(path), blocks[0].shape[0]
    if suffix != ".npz" and row_count * len(column_names) > _MAX_DENSE_CELLS:
        raise InputError(
            f"{row_count:,} rows of {len(column_names):,} columns exceed the limit of "
            f"{_MAX_DENSE_CELLS:,} cells for dense output. Write a sparse .npz file instead."
        )
    if suffix in (".npy", ".npz"):
        matrix = stack_columns(blocks, sparse=suffix == ".npz")
        with write_atomically(path) as file:
            if suffix == ".npz":
                _write_npz(file, matrix)
            else:
                np.save(file, matrix)
        return
    if len(set(column_names)) < len(column_names):
        raise InputError(
            f"The encoded columns have duplicate names: expected {len(column_names):,} distinct "
            f"names; got {len(set(column_names)):,}. Rename an input column, or write an .npz file."
        )

    def build_frame(start: int, stop: int) -> pl.DataFrame:
        row_slices = (block[start:stop] for block in blocks)
        dense_blocks = (
            block if isinstance(block, np.ndarray) else block.astype(np.uint8).toarray()
            for block in row_slices
        )
        columns = (column for block in dense_blocks for column in block.T)
        return pl.DataFrame(dict(zip(column_names, columns, strict=True)), nan_to_null=True)

    block_size = _CELLS_PER_BLOCK // max(len(column_names), 1) + 1
    frames = (build_frame(start, start + block_size) for start in range(0, row_count, block_size))
    write_frames(path, build_frame(0, 0), frames)


def _write_npz(file: BinaryIO, matrix: "csr_array") -> None:
    """Write `matrix` to `file` in SciPy's `save_npz` format, at compression level 1 for speed."""
    import zipfile

    arrays = {
        "data": matrix.data,
        "indices": matrix.indices,
        "indptr": matrix.indptr,
        "shape": matrix.shape,
        "format": b"csr",
        "_is_array": True,
    }
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
