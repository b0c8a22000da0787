"""The objects that a table can be read from."""

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, TypeGuard
from urllib.parse import quote

from kinvec.errors import InputError
from kinvec.io.tabular.files import is_sqlite_file
from kinvec.storage.urls import is_url, mask_passwords
from kinvec.typing import StrPath
from kinvec.validation import reject_unused_options


@dataclass(frozen=True, repr=False)
class DatabaseQuery:
    """The rows that the SQL `query` returns, or without one, those of the table in `url`."""

    url: str
    query: str | None = None

    def __repr__(self) -> str:
        return mask_passwords(self.url)


class DataFrameLike(Protocol):
    """A Polars, pandas or Arrow table, or an `InputTable`."""

    @property
    def columns(self) -> object: ...


class ArrowDataset(Protocol):
    """A pyarrow `Dataset` or `Scanner`."""

    def to_table(self) -> DataFrameLike: ...


# A file, directory, glob pattern or database URL; a data frame or an iterator of them; a mapping of
# names to columns; an iterable of rows; a sparse matrix or a graph; or a list of paths or frames.
type TableSource = StrPath | DatabaseQuery | DataFrameLike | ArrowDataset | Iterable[object]


class _PandasIndex(Protocol):
    names: Sequence[Hashable]


class PandasFrame(DataFrameLike, Protocol):
    """The part of `pandas.DataFrame` that the readers use. pandas is not a dependency."""

    index: _PandasIndex

    def items(self) -> Iterable[tuple[Hashable, Iterable[object]]]: ...

    def rename_axis(self, names: list[Hashable], /) -> Self: ...

    def reset_index(self, levels: list[Hashable], /) -> Self: ...

    def __contains__(self, name: Hashable, /) -> bool: ...


def is_pandas_frame(source: object) -> TypeGuard[PandasFrame]:
    """Return whether `source` is a pandas `DataFrame`, without importing pandas."""
    return hasattr(source, "iloc") and hasattr(source, "columns")


def is_path(source: object) -> TypeGuard[StrPath]:
    """Return whether `source` is a string or a path object."""
    return isinstance(source, str | os.PathLike)


def is_file_source(source: object) -> TypeGuard[StrPath]:
    """Return whether `source` is a path or a glob pattern, and not a database."""
    return is_path(source) and to_database_query(source) is None


def to_database_query(source: object) -> DatabaseQuery | None:
    """Return `source` as a `DatabaseQuery` if it is one, a URL or a SQLite file; otherwise None."""
    if isinstance(source, DatabaseQuery):
        return source
    if is_url(source):
        return DatabaseQuery(str(source).strip())
    if is_path(source) and is_sqlite_file(source):
        return DatabaseQuery(f"sqlite:///{quote(Path(source).as_posix(), safe='/: ')}")
    return None


def bind_query[Source](
    sources: Sequence[Source], query: str | None
) -> tuple[Source | DatabaseQuery, ...]:
    """Return `sources` with `query` attached to each database. At least one is required."""
    if query is None:
        return tuple(sources)
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"`query` must be the text of a SQL query; got {query!r:.60}.")
    databases = list(map(to_database_query, sources))
    if not any(databases):
        reject_unused_options(["query"], "without a database URL or a SQLite file")
    return tuple(
        source if database is None else DatabaseQuery(database.url, query)
        for source, database in zip(sources, databases, strict=True)
    )
