"""Read latency of a synthetic interaction log for each file format and database."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import measure_seconds, print_row, run_benchmarks

import kinvec
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import read_interactions

ROW_COUNT = 1_000_000
WORKBOOK_ROW_COUNT = 50_000
PARTITION_COUNT = 200
REPEAT_COUNT = 5


def create_events():
    rng = np.random.default_rng(0)
    columns = {
        "user_id": rng.integers(50_000, size=ROW_COUNT),
        "item_id": rng.integers(10_000, size=ROW_COUNT),
        "timestamp": 1_700_000_000 + 30 * np.arange(ROW_COUNT),
    }
    return pl.DataFrame(columns)


def print_read_time(name, source, repeat_count=REPEAT_COUNT):
    read_log = partial(read_interactions, [source], InteractionReadOptions())
    print_row(name, measure_seconds(read_log, repeat_count))


def time_files():
    """Time reading 1,000,000 events per file format, or 50,000 from an Excel workbook."""
    events = create_events()
    priced_events = events.with_columns(price=pl.col("item_id") / 4)
    events.write_csv("log.csv")
    chinese_events = events.with_columns(item_id=pl.format("乌龙茶{}", "item_id"))
    Path("gb18030.csv").write_bytes(chinese_events.write_csv().encode("gb18030"))
    events.write_parquet("log.parquet")
    events.write_ndjson("log.jsonl")
    priced_events.write_ndjson("decimals.jsonl")
    workbook_events = priced_events.head(WORKBOOK_ROW_COUNT)
    workbook_events.with_columns(pl.col("price").replace(0, None)).write_excel("log.xlsx")
    Path("parts").mkdir()
    for index, partition in enumerate(events.iter_slices(ROW_COUNT // PARTITION_COUNT)):
        partition.write_csv(f"parts/{index:03}.csv")
    for path in sorted(Path().iterdir()):
        print_read_time(path.name, path)


def time_partitions():
    """Time reading 1,000,000 events from 200 Hive partitions."""
    partition_index = pl.int_range(pl.len()) // (ROW_COUNT // PARTITION_COUNT)
    create_events().with_columns(batch=partition_index).write_parquet("lake", partition_by="batch")
    print_read_time("Parquet", "lake")


def time_databases():
    """Time writing 1,000,000 result rows to a database table, and reading them as events.

    A server is included if KINVEC_POSTGRESQL_URL or KINVEC_MYSQL_URL is set.
    """
    import sqlalchemy

    from kinvec.io.tabular.database import connect_database, parse_database_url
    from kinvec.io.tabular.sources import DatabaseQuery

    matrix = np.random.default_rng(0).normal(size=(1000, 8))
    model = kinvec.Model(list(map(str, range(1000))), matrix)
    server_urls = map(os.environ.get, ("KINVEC_POSTGRESQL_URL", "KINVEC_MYSQL_URL"))
    for url in filter(None, ["sqlite:///shop.db", *server_urls]):
        database_address, table_name = parse_database_url(url), f"benchmark_{os.urandom(8).hex()}"
        dialect = database_address.url.get_backend_name()
        export_hits = partial(kinvec.export_similar, model, f"{url}?table={table_name}", k=1000)
        print_row(f"write {dialect}", measure_seconds(export_hits))
        query = f"select t.query as user_id, t.key as item_id, t.rank as time from {table_name} t"
        print_read_time(f"read {dialect}", DatabaseQuery(url, query), 1)
        with connect_database(database_address, "write") as connection:
            connection.execute(sqlalchemy.text(f"drop table {table_name}"))
            connection.commit()


if __name__ == "__main__":
    run_benchmarks(__doc__, [time_files, time_partitions, time_databases])
