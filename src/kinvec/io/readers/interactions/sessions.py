"""Sorting of events, and their grouping into sequences, sessions and baskets.

The session column is named "visit", after the public option.
"""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np
import polars as pl

from kinvec.data.fingerprints import HashArray
from kinvec.data.interactions import compute_run_ids, find_run_starts
from kinvec.data.outliers import find_outlier_sequences
from kinvec.typing import (
    Array,
    BoolArray,
    Float64Array,
    FloatArray,
    Int32Array,
    IntArray,
    NamedArrays,
    UInt8Array,
)

GROUP_ROLES = ("visit", "basket")  # outermost first
_ADDITIVE_COLUMNS = ("quantity", "purchase_weight", "new_count")
TYPE_COLUMNS = ("types", "is_target")


class EventArrays(TypedDict):
    """The constructor arguments of `Interactions` that describe its events."""

    sequence_count: int
    sequence_ids: Int32Array
    item_rows: Int32Array
    weights: FloatArray
    basket_ids: Int32Array
    session_ids: Int32Array
    times: Float64Array | None
    event_types: UInt8Array | None
    is_target: BoolArray | None


def encode_group_hashes(events: pl.DataFrame) -> pl.DataFrame:
    """Replace each session and basket hash with the index of its first row, or -1 for hash 0."""
    row_index = pl.int_range(pl.len(), dtype=pl.Int32)
    group_codes = {
        role: pl.when(pl.col(role) != 0).then(pl.col("row_index").min().over(role)).otherwise(-1)
        for role in GROUP_ROLES
        if role in events.columns
    }
    return events.with_columns(row_index=row_index).with_columns(**group_codes).drop("row_index")


def arrange_events(
    events: pl.DataFrame,
    user_count: int,
    gap: float | None,
    has_ratings: bool,
    group_hashes: Mapping[str, HashArray],
) -> tuple[EventArrays, dict[str, Array]]:
    """Sort and group `events`; return the arrays of `Interactions` and each event's details.

    The rows of one item in one basket are merged. An idle time above `gap` starts a session.
    `group_hashes` has the hash of each session and basket code.
    """
    group_roles = [role for role in GROUP_ROLES if role in events.columns]
    if group_roles and (events["user"] < 0).any():
        events = _assign_anonymous_sequences(events, group_roles, user_count)
    events, basket_keys = _sort_events(events, group_roles)
    columns = {
        column_name: events.drop_in_place(column_name).to_numpy() for column_name in events.columns
    }
    is_basket_start = find_run_starts(*(columns[key] for key in basket_keys))
    is_session_start = _find_session_starts(columns, group_roles, is_basket_start, gap)
    first_indices = np.flatnonzero(is_basket_start | find_run_starts(columns["item"]))
    if len(first_indices) < len(is_basket_start):
        columns = _merge_duplicate_events(columns, first_indices, has_ratings)
        is_basket_start = is_basket_start[first_indices]
        is_session_start = is_session_start[first_indices]
    detail_names = "time", *_ADDITIVE_COLUMNS, *TYPE_COLUMNS
    event_details = {
        column_name: columns[column_name] for column_name in detail_names if column_name in columns
    }
    event_details |= {role: np.append(group_hashes[role], 0)[columns[role]] for role in group_roles}
    event_arrays = EventArrays(
        sequence_count=max(int(columns["user"].max(initial=-1)) + 1, user_count),
        sequence_ids=columns["user"],
        item_rows=columns["item"],
        weights=columns["weight"],
        basket_ids=compute_run_ids(is_basket_start),
        session_ids=compute_run_ids(is_session_start & is_basket_start),
        times=columns.get("time"),
        event_types=columns.get("types"),
        is_target=columns["is_target"].view(np.bool_) if "is_target" in columns else None,
    )
    return event_arrays, event_details


def _assign_anonymous_sequences(
    events: pl.DataFrame, group_roles: list[str], user_count: int
) -> pl.DataFrame:
    """Return `events` with a "user" value from `user_count` upward for each anonymous group."""
    group_code = pl.coalesce(
        pl.when(pl.col(role) >= 0).then(2 * pl.col(role).cast(pl.Int64) + i)
        for i, role in enumerate(group_roles)
    )
    group_rank = pl.when(pl.col("user") < 0).then(group_code).rank("dense").cast(pl.Int32)
    return events.with_columns(user=pl.coalesce(group_rank + (user_count - 1), pl.col("user")))


def _sort_events(events: pl.DataFrame, group_roles: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """Sort `events` by user, session, basket, time and item; also return the keys of a basket.

    Groups are ordered by their earliest time, or without times by their first row. All events of a
    basket get its earliest time.
    """
    has_times = "time" in events.columns
    if group_roles and not has_times:  # inside `over`, a range expression restarts in each group
        events = events.with_columns(position=pl.int_range(pl.len(), dtype=pl.Int32))
    event_order = pl.col("time" if has_times else "position")
    group_starts = {
        f"{role}_start": pl.when(pl.col(role) >= 0)
        .then(event_order.min().over("user", role))
        .otherwise(event_order if has_times else 0)
        for role in group_roles
    }
    if group_starts:
        events = events.with_columns(**group_starts)
    basket_keys = ["user"] + [key for role in group_roles for key in (f"{role}_start", role)]
    if has_times and "basket" in group_roles:
        events = events.with_columns(time="basket_start")
    elif has_times:
        basket_keys.append("time")
    return events.sort([*basket_keys, "item"]), basket_keys


def _find_session_starts(
    columns: NamedArrays, group_roles: list[str], is_basket_start: BoolArray, gap: float | None
) -> BoolArray:
    """Return a Boolean mask of the sorted events that start a session.

    Without `gap` and `group_roles`, each basket is a session, or each user if baskets are small.
    """
    if gap is not None:
        is_start = find_run_starts(*(columns[key] for key in ("user", "visit") if key in columns))
        is_start[1:] |= np.diff(columns["time"]) > gap
        return is_start
    if group_roles:
        group_codes = columns[group_roles[0]]
        is_start = find_run_starts(columns["user"], group_codes)
        is_start |= is_basket_start & (group_codes < 0)
        return is_start
    if _has_multi_item_baskets(columns["user"], is_basket_start):
        return is_basket_start
    return find_run_starts(columns["user"])


def _has_multi_item_baskets(sequence_ids: Int32Array, is_basket_start: BoolArray) -> bool:
    """Return whether the mean basket has over two events, ignoring outlier sequences."""
    event_counts = np.bincount(sequence_ids)
    is_inlier_event = np.repeat(~find_outlier_sequences(event_counts), event_counts)
    inlier_starts = is_basket_start[is_inlier_event]
    return bool(2 * np.count_nonzero(inlier_starts) < len(inlier_starts))


def _merge_duplicate_events(
    columns: NamedArrays, first_indices: IntArray, has_ratings: bool
) -> dict[str, Array]:
    """Merge the runs that start at `first_indices`. Weights are summed, and ratings averaged.

    A merged event has the highest type code of its run.
    """
    merged_columns = {
        column_name: np.add.reduceat(values, first_indices)
        if column_name == "weight" or column_name in _ADDITIVE_COLUMNS
        else values[first_indices]
        for column_name, values in columns.items()
    }
    for column_name in columns.keys() & TYPE_COLUMNS:
        merged_columns[column_name] = np.maximum.reduceat(columns[column_name], first_indices)
    if has_ratings:
        merged_columns["weight"] /= np.diff(first_indices, append=len(columns["weight"]))
    return merged_columns
