"""A synthetic shop log with many fields, from which tests compose the layouts of real exports."""

import random
import uuid
from datetime import UTC, datetime, timedelta
from functools import cache

import polars as pl

_NOUNS = ["mug", "lamp", "chair", "kettle", "scarf", "boots", "candle", "rug", "vase", "clock"]
_ADJECTIVES = ["Red", "Oak", "Small", "Linen", "Steel", "Round"]
_START_TIME = datetime(2024, 1, 14, tzinfo=UTC)


def _create_user(index):
    return {
        "user": 1000 + index,
        "email": f"person{index}@example.com",
        "person": f"{['Ann', 'Bo', 'Cy', 'Di', 'Ed', 'Flo'][index % 6]} {chr(65 + index // 6)}son",
        "cookie": str(uuid.UUID(int=(index + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC8)),
        "login": 1000 + index if index % 3 == 0 else None,
        "city": ["Paris", "Leeds", "Austin", "Osaka"][index % 4],
        "signup": f"2021-{index % 12 + 1:02}-{index % 28 + 1:02}",
        "age": 18 + index * 7 % 50,
    }


def _create_item(index):
    title = f"{_ADJECTIVES[index % 6]} {_NOUNS[index // 6]}"
    return {
        "item": 5000 + 13 * index,
        "sku": f"SK-{index * 7:04}",
        "title": title,
        "handle": title.lower().replace(" ", "-"),
        "body": f"{title} made by hand in a small workshop, sold in a gift box with a card.",
        "url": f"https://cdn.example.com/{'assets/' * 12}{index}.jpg?width=1024",
        "brand": ["Acme", "Nordic", "Tao"][index % 3],
        "category": 900 + index % 7,
        "price": f"{3 + index * 1.25:.2f}",
        "released": f"2019-{index % 12 + 1:02}-{index % 27 + 1:02}",
    }


def _create_time_fields(time):
    return {
        "time": f"{time:%Y-%m-%d %H:%M:%S}",
        "iso": f"{time:%Y-%m-%dT%H:%M:%S}.277Z",
        "date": f"{time:%Y-%m-%d}",
        "us_date": f"{time:%m/%d/%Y}",
        "compact_date": f"{time:%Y%m%d}",
        "clock": f"{time:%H:%M:%S}",
        "unix": int(time.timestamp()),
        "unix_us": int(time.timestamp()) * 1_000_000,
        "paid": f"{time:%Y-%m-%d %H:%M:%S}" if time.second % 3 else None,
        "shipped": f"{time + timedelta(days=3):%Y-%m-%d %H:%M:%S}",
    }


@cache
def create_fields(order_count=150, seed=0):
    """Return a row for each order line, in which 50 users buy 60 items."""
    rng, rows, time = random.Random(seed), [], _START_TIME
    for order_index in range(order_count):
        time += timedelta(seconds=rng.randrange(600, 90_000))
        order_fields = {
            "order": 70_000 + order_index,
            "order_name": f"#{1001 + order_index}",
            "session": f"s{order_index * 7919 % 100_003:x}",
            "status": rng.choices(["completed", "cancelled", "refunded"], [8, 1, 1])[0],
            "device": rng.choice(["mobile", "desktop", "tablet"]),
            "other_user": rng.randrange(1000, 1050),
            **_create_user(rng.randrange(50)),
            **_create_time_fields(time),
        }
        for line_number, item_index in enumerate(rng.sample(range(60), rng.randint(1, 4)), 1):
            line_fields = {
                "row": len(rows) + 1,
                "line": line_number,
                "offset": 40_000 * line_number + rng.randrange(30_000),
                "quantity": rng.choice([1, 1, 2, 3]),
                "stars": rng.randint(1, 5),
                "ten": rng.randint(1, 10),
                "half": rng.randint(1, 8) / 2,
                "binary": rng.randrange(2),
                "event": rng.choices(["view", "buy", "refund"], [6, 3, 1])[0],
                "short_event": rng.choices(["pv", "cart", "fav", "buy"], [7, 1, 1, 1])[0],
                "zh_event": rng.choices(["浏览", "加购", "购买"], [7, 2, 1])[0],
                "other_item": 5000 + 13 * rng.randrange(60),
                "noise": rng.randrange(100_000),
                "fraction": f"{rng.random():.4f}",
                "comment": f"Took {rng.randrange(999)} hours but works as well as I had hoped too",
                "exported": "2025-01-01 03:00:00",
                "zero": 0,
                "empty": None,
            }
            rows.append(order_fields | _create_item(item_index) | line_fields)
    return pl.DataFrame(rows, infer_schema_length=None)


def create_export(layout, fields=None):
    """Return the table for `layout`, such as "Email=email,SKU=sku" or, unnamed, "email,sku"."""
    fields = create_fields() if fields is None else fields
    layout_entries = [entry.rpartition("=") for entry in layout.split(",")]
    return fields.select(
        pl.col(field).alias(name or str(position))
        for position, (name, _, field) in enumerate(layout_entries, 1)
    )


def format_export(layout, fields=None):
    """Return the table for `layout` as CSV."""
    return create_export(layout, fields).write_csv(include_header="=" in layout)


def parse_roles(roles):
    """Return "user=Email,item=SKU" as a dictionary."""
    return dict(entry.split("=") for entry in roles.split(","))
