"""Test databases: a SQLite file, and the servers in the KINVEC_<DIALECT>_URL variables."""

import os
import uuid
from contextlib import contextmanager

import pytest
import sqlalchemy

from kinvec.io.tabular.database import parse_database_url

DIALECTS = [
    "sqlite",
    pytest.param("postgresql", marks=pytest.mark.slow),
    pytest.param("mysql", marks=pytest.mark.slow),
]


class Database:
    """A database in which a test may create the table `table_name`."""

    def __init__(self, dialect, url):
        self.dialect, self.url = dialect, url
        self.table_name = f"t_{uuid.uuid4().hex}"
        self.table_url = f"{url}?table={self.table_name}"
        self._engine = sqlalchemy.create_engine(
            parse_database_url(url).url, poolclass=sqlalchemy.NullPool
        )

    def format_sql(self, statement):
        """Return `statement` with the table's name for $table, and the dialect's quotes."""
        statement = statement.replace("$table", self.table_name)
        return statement.replace('"', "`") if self.dialect == "mysql" else statement

    def execute(self, statement, parameters=None):
        """Run and commit `statement`, and return its rows, if any."""
        with self._engine.begin() as connection:
            result = connection.execute(sqlalchemy.text(self.format_sql(statement)), parameters)
            return list(map(tuple, result)) if result.returns_rows else None

    def create_table(self, column_definitions, rows):
        """Create the table, and insert `rows`."""
        self.execute(f"create table $table ({column_definitions})")
        self.insert_rows(rows)

    def insert_rows(self, rows):
        """Append the tuples `rows` to the table."""
        parameter_names = [f"value_{index}" for index in range(len(rows[0]))]
        self.execute(
            f"insert into $table values ({', '.join(f':{name}' for name in parameter_names)})",
            [dict(zip(parameter_names, row, strict=True)) for row in rows],
        )


@contextmanager
def open_database(dialect, directory):
    """Yield a `Database`, and drop its table afterwards. Skip if `dialect` has no server."""
    url = f"sqlite:///{directory / 'shop.db'}"
    if dialect != "sqlite":
        variable_name = f"KINVEC_{dialect.upper()}_URL"
        url = os.environ.get(variable_name) or pytest.skip(
            f"requires a server; set {variable_name}"
        )
    database = Database(dialect, url)
    database.execute("select 1")  # creates a SQLite file
    try:
        yield database
    finally:
        database.execute("drop table if exists $table")
