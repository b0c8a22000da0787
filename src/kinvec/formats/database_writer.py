"""Replacement of a database table's rows with batch results, in one transaction."""

from collections.abc import Iterable

import polars as pl
import sqlalchemy

from kinvec.errors import InputError
from kinvec.io.tabular.database import DatabaseAddress, connect_database, parse_database_url

_REQUIRED_COLUMN_COUNT = 4  # every result table starts with query, rank, key and score
_INDEX_PREFIX_LENGTH = 191  # MySQL indexes only a prefix of a text column
_INSERT_ROW_COUNT = 20_000


def replace_table_rows(url: str, schema: pl.Schema, frames: Iterable[pl.DataFrame]) -> None:
    """Replace the rows of the table in `url` with `frames`, and create the table if necessary.

    An existing table is cleared instead of dropped. It thereby retains its indexes, privileges and
    views, readers see the previous rows until the commit, and MySQL too can roll back.
    """
    address = parse_database_url(url)
    if address.table is None:
        raise InputError(
            f"Cannot write {address.name}: the URL parameter `table` is missing. Append "
            "?table=NAME to the URL, or "
            "&table=NAME after another parameter."
        )
    if address.file_path is not None and not (
        address.file_path.name and address.file_path.parent.is_dir()
    ):
        raise InputError(
            f"Cannot write {address.name}: expected the path of a file in an existing directory; "
            f"got {str(address.file_path)!r:.200}."
        )
    columns = (sqlalchemy.Column(name, _get_sql_type(dtype)) for name, dtype in schema.items())
    table = sqlalchemy.Table(address.table, sqlalchemy.MetaData(), *columns, schema=address.schema)
    with connect_database(address, "write") as connection:
        if sqlalchemy.inspect(connection).has_table(table.name, table.schema):
            _delete_table_rows(connection, table, address)
        else:
            prefix_length = _INDEX_PREFIX_LENGTH
            sqlalchemy.Index(
                None, table.columns[0], mysql_length=prefix_length, mariadb_length=prefix_length
            )
            table.create(connection)
        for frame in frames:
            _insert_rows(connection, table, frame)
        connection.commit()


def _get_sql_type(
    dtype: pl.DataType,
) -> sqlalchemy.Integer | sqlalchemy.Double[float] | sqlalchemy.Boolean | sqlalchemy.Text:
    if dtype.is_integer():
        return sqlalchemy.Integer()
    if dtype.is_float():
        return sqlalchemy.Double()
    return sqlalchemy.Boolean() if dtype == pl.Boolean else sqlalchemy.Text()


def _delete_table_rows(
    connection: sqlalchemy.Connection, table: sqlalchemy.Table, address: DatabaseAddress
) -> None:
    """Delete the rows of a result table, and add the columns of `table` that it lacks."""
    existing_columns = sqlalchemy.inspect(connection).get_columns(table.name, table.schema)
    existing_names = [column["name"] for column in existing_columns]
    required_names = table.columns.keys()[:_REQUIRED_COLUMN_COUNT]
    if not set(required_names) <= set(existing_names):
        raise InputError(
            f"Cannot write {address.name}: the table has the columns {', '.join(existing_names)}, "
            f"and a table is replaced only if it has {', '.join(required_names)}. Pass another "
            "`table` in the URL, or drop this table."
        )
    table_name = connection.dialect.identifier_preparer.format_table(table)
    if connection.dialect.name == "postgresql":  # concurrent exports would both add their rows
        connection.exec_driver_sql(f"LOCK TABLE {table_name} IN EXCLUSIVE MODE")
    for column in table.columns:
        if column.name not in existing_names:
            column_definition = sqlalchemy.schema.CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {table_name} ADD COLUMN {column_definition}")
    connection.execute(table.delete())


def _insert_rows(
    connection: sqlalchemy.Connection, table: sqlalchemy.Table, frame: pl.DataFrame
) -> None:
    if connection.dialect.driver == "psycopg":  # COPY is many times faster than INSERT
        preparer = connection.dialect.identifier_preparer
        copy_target = (
            f"{preparer.format_table(table)} ({', '.join(map(preparer.quote, frame.columns))})"
        )
        statement = f"COPY {copy_target} FROM STDIN (FORMAT csv)".replace("%%", "%")
        with connection.connection.cursor().copy(statement) as stream:
            stream.write(frame.write_csv(include_header=False))
        return
    # The cast through text stores the score 0.1 as 0.1, instead of 0.10000000149.
    frame = frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
    for rows in frame.iter_slices(_INSERT_ROW_COUNT):
        connection.execute(table.insert(), rows.to_dicts())
