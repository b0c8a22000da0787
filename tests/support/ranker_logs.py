"""A planted log whose order a ranker can learn, but a method that ignores order cannot."""

import numpy as np
import polars as pl

ITEM_COUNT = 300
GROUP_SIZE = 30


def get_successor(item):
    """Return the item that usually follows `item`, which is in the same group."""
    return item // GROUP_SIZE * GROUP_SIZE + (item + 7) % GROUP_SIZE


def create_chain_log(user_count=300, event_count=12, has_timestamps=False, seed=0):
    """Return events of which 60% are the previous item's successor, and the rest in its group."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(user_count):
        item, start_time = int(rng.integers(ITEM_COUNT)), int(rng.integers(10**7))
        for step in range(event_count):
            time = 1_700_000_000 + start_time + 86_400 * step if has_timestamps else step
            rows.append((f"u{user}", f"i{item}", time))
            random_item = item // GROUP_SIZE * GROUP_SIZE + int(rng.integers(GROUP_SIZE))
            item = get_successor(item) if rng.random() < 0.6 else random_item
    return pl.DataFrame(rows, schema=["user", "item", "time"], orient="row")


def create_side_features(user_count=300):
    """Return `train_log` options: each item's group, and a unique and a shared value per user."""
    items, users = range(ITEM_COUNT), range(user_count)
    return {
        "item_features": {
            "item": [f"i{item}" for item in items],
            "group": [f"g{item // GROUP_SIZE}" for item in items],
        },
        "user_features": {
            "user": [f"u{user}" for user in users],
            "city": ["rare" if user < 3 else f"town{user % 5}" for user in users],
        },
    }
