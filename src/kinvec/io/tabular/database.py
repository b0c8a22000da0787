"""Database connections through SQLAlchemy, and reading of query results in batches.

No exception that leaves this module chains the driver's exception, which may hold the password.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from types import NoneType
from typing import NamedTuple

import polars as pl
import sqlalchemy

from kinvec.errors import InputError, KinvecError, MissingExtraError
from kinvec.io.tabular.columnar import format_uuids, is_uuid_column
from kinvec.io.tabular.records import create_series
from kinvec.io.tabular.sources import DatabaseQuery
from kinvec.storage.urls import mask_passwords

_BATCH_ROW_COUNT = 20_000
_TABLE_PARAMETER = "table"
_DRIVER_NAMES = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_DRIVER_DISTRIBUTIONS = {
    "psycopg": '"psycopg[binary]"',
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
}
_READ_ONLY_STATEMENTS = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
}
_URL_PARAMETER_PATTERN = re.compile(r"\?\w+=")


class DatabaseAddress(NamedTuple):
    """A parsed database URL. `table` and `schema` come from its parameter `table`."""

    url: sqlalchemy.URL
    schema: str | None
    table: str | None
    name: str  # for messages: the URL without its password

    @property
    def file_path(self) -> Path | None:
        """The path of a SQLite database, unless the URL is in SQLite's own URI syntax."""
        if self.url.get_backend_name() != "sqlite" or "uri" in self.url.query:
            return None
        return Path(self.url.database or "")


def parse_database_url(url_text: str) -> DatabaseAddress:
    """Parse a SQLAlchemy URL, with the optional parameter table=NAME or table=SCHEMA.NAME."""
    try:
        url = sqlalchemy.make_url(url_text.strip())
    except (sqlalchemy.exc.ArgumentError, ValueError):  # the message may quote the password
        url = None
    if url is None or _is_password_split(url):
        raise InputError(
            "The database URL is invalid; expected DIALECT://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with %40 for each @ in the password."
        )
    schema, _, table = "".join(url.normalized_query.get(_TABLE_PARAMETER, ())[-1:]).rpartition(".")
    url = url.difference_update_query([_TABLE_PARAMETER])
    url = url.set(drivername=_DRIVER_NAMES.get(url.drivername, url.drivername))
    return DatabaseAddress(url, schema or None, table or None, mask_passwords(url_text.strip()))


def _is_password_split(url: sqlalchemy.URL) -> bool:
    """Return whether an unescaped "@" in the password of `url` was parsed as a host separator."""
    if url.password is None:
        return False
    url_components = [url.host, url.database, *url.query]
    return any("@" in (url_component or "") for url_component in url_components) or bool(
        _URL_PARAMETER_PATTERN.search(url.password)
    )


@contextmanager
def connect_database(address: DatabaseAddress, action: str) -> Iterator[sqlalchemy.Connection]:
    """Yield a connection, whose transaction is rolled back unless the block commits it.

    A database error becomes an InputError that starts with "Cannot `action`".
    """
    is_sqlite = address.url.get_backend_name() == "sqlite"
    is_connected = False
    translated_error: KinvecError
    try:
        engine = sqlalchemy.create_engine(
            address.url,
            poolclass=sqlalchemy.NullPool,
            connect_args={"autocommit": False} if is_sqlite else {},  # for transactional DDL
        )
        with engine.connect() as connection:
            is_connected = True
            yield connection
        return
    except Exception as error:
        if is_connected and not _is_database_error(error, engine):
            raise
        translated_error = _translate_error(error, address, action)
    try:
        raise translated_error
    finally:
        translated_error.__context__ = None


def _is_database_error(error: Exception, engine: sqlalchemy.Engine) -> bool:
    return isinstance(error, sqlalchemy.exc.SQLAlchemyError | engine.dialect.loaded_dbapi.Error)


def _translate_error(error: Exception, address: DatabaseAddress, action: str) -> KinvecError:
    if isinstance(error, ImportError):
        module_name = (error.name or address.url.get_driver_name()).partition(".")[0]
        return MissingExtraError(
            f"{address.name} requires the database driver {module_name}, which is not installed. "
            f"Run: python -m pip install {_DRIVER_DISTRIBUTIONS.get(module_name, module_name)}"
        )
    if isinstance(error, sqlalchemy.exc.NoSuchModuleError):
        reason = (
            f"the scheme {address.url.drivername!r} is not a database dialect, such as postgresql, "
            "mysql or sqlite. A remote file must be downloaded first"
        )
    elif isinstance(error, UnicodeError):  # its message quotes a character of the password
        reason = "the driver cannot encode a character of the URL"
    else:
        cause = error.orig if isinstance(error, sqlalchemy.exc.StatementError) else error
        reason = mask_passwords(str(cause).strip().partition("\n")[0]).rstrip(".")
    return InputError(f"Cannot {action} {address.name}: {reason}.")


def read_query_batches(source: DatabaseQuery) -> Iterator[pl.DataFrame]:
    """Yield the rows of `source` as frames of text, from a cursor in a read-only transaction."""
    address = parse_database_url(source.url)
    if (source.query is None) == (address.table is None):
        raise InputError(
            f"{address.name} requires either `query` or a table in its URL, as in "
            f"sqlite:///shop.db?table=orders; got {'both' if address.table else 'neither'}."
        )
    if address.file_path is not None and not address.file_path.is_file():  # SQLite would create it
        raise InputError(f"Cannot read {address.name}: there is no file {address.file_path}.")
    with connect_database(address, "read") as connection:
        if statement := _READ_ONLY_STATEMENTS.get(connection.dialect.name):
            connection.exec_driver_sql(statement)
        # Without parameters, "%" and ":" in the query are not placeholders.
        connection.execution_options(stream_results=True, no_parameters=True)
        if source.query is None:
            table = sqlalchemy.table(str(address.table), schema=address.schema)
            query_result = connection.execute(
                sqlalchemy.select(sqlalchemy.text("*")).select_from(table)
            )
        else:
            query_result = connection.exec_driver_sql(source.query)
        with query_result:
            column_names = _make_names_unique(list(query_result.keys()))
            for rows in query_result.partitions(_BATCH_ROW_COUNT):
                yield pl.DataFrame(
                    list(map(_convert_values, column_names, zip(*rows, strict=True)))
                )


def _make_names_unique(column_names: list[str]) -> list[str]:
    """Return `column_names` with the 1-based position appended to each duplicate column name."""
    return [
        f"{column_name} ({index + 1})" if column_name in column_names[:index] else column_name
        for index, column_name in enumerate(column_names)
    ]


def _convert_values(column_name: str, values: Sequence[object]) -> pl.Series:
    """Return `values` as text, so that ids lose no precision and all batches have one dtype."""
    value_types = set(map(type, values)) - {NoneType}
    if value_types <= {str}:
        return pl.Series(column_name, values, pl.String)
    if value_types == {int}:
        return pl.Series(column_name, values, pl.Int128).cast(pl.String)
    if value_types == {bytes} and is_uuid_column(
        binary_column := pl.Series(column_name, values, pl.Binary)
    ):
        return format_uuids(binary_column)
    if value_types & {Decimal, dict}:
        values = list(map(_format_value, values))
    return create_series(column_name, values)


def _format_value(value: object) -> object:
    if isinstance(value, Decimal):
        return format(value, "f")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
