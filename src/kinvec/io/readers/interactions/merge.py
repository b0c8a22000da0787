"""Merging of a model's stored events with newly read ones, for an incremental update."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinvec.data.dictionary import Dictionary
from kinvec.data.interactions import RECENT_FRACTION, RECENT_SECONDS, Interactions
from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.reader import InteractionDataset
from kinvec.io.readers.interactions.reconciliation import (
    IS_NEW_EVENT,
    PAIR_COLUMNS,
    apply_returns,
    merge_excluded_pairs,
    reconcile_events,
)
from kinvec.io.readers.interactions.sessions import GROUP_ROLES, arrange_events, encode_group_hashes
from kinvec.io.readers.interactions.stored_interactions import (
    MIN_REAL_TIME,
    StoredInteractions,
    create_event_frame,
)
from kinvec.io.tabular.durations import parse_duration
from kinvec.metadata import DataStats
from kinvec.typing import BoolArray, Float64Array, Int32Array


@dataclass(frozen=True, kw_only=True)
class MergedInteractions(Interactions):
    """Stored and new events. Stored users and items retain their row indices."""

    is_new_event: BoolArray  # whether each event is new, or has gained weight
    changed_users: Int32Array  # the rows of users whose history has changed
    # If some events have no timestamp, these fields override the values computed from `times`.
    recent_counts: Float64Array | None = None
    idle_times: Float64Array | None = None

    def mask_events(self, event_mask: BoolArray) -> Interactions:
        masked_log = super().mask_events(event_mask)
        assert isinstance(masked_log, MergedInteractions)
        is_new_event = self.is_new_event[event_mask]
        return replace(masked_log, is_new_event=is_new_event, recent_counts=None, idle_times=None)

    def append_keys(self, user_keys: list[str], item_keys: list[str]) -> Interactions:
        extended_log = super().append_keys(user_keys, item_keys)
        assert isinstance(extended_log, MergedInteractions)
        if self.recent_counts is None or self.idle_times is None:
            return extended_log
        return replace(
            extended_log,
            recent_counts=np.pad(self.recent_counts, (0, len(item_keys))),
            idle_times=np.pad(self.idle_times, (0, len(item_keys)), constant_values=np.inf),
        )

    def count_recent_events(self) -> Float64Array:
        if self.recent_counts is None:
            return super().count_recent_events()
        return self.recent_counts + self.item_counts / len(self)

    def compute_idle_times(self) -> Float64Array | None:
        return super().compute_idle_times() if self.idle_times is None else self.idle_times


def merge_interactions(
    stored_log: StoredInteractions, dataset: InteractionDataset, min_count: int = 1
) -> tuple[InteractionDataset, bool]:
    """Return `dataset` with `MergedInteractions`, and whether any user's history has changed.

    A new item with fewer than `min_count` rows is dropped.
    """
    new_log, read_stats = dataset.interactions, dataset.read_stats.copy()
    _validate_time_unit(stored_log, new_log)
    session_gap = None
    if (gap_option := read_stats.get("options", {}).get("gap")) is not None:
        session_gap = parse_duration(gap_option, "gap", stored_log.has_timestamps)
    items, item_rows = _extend_dictionary(stored_log.items, new_log.items, min_count)
    users, user_rows = items, item_rows
    if not stored_log.is_graph:
        users, user_rows = _extend_dictionary(stored_log.users, new_log.users)
    anonymous_count = new_log.sequence_count - len(new_log.users)
    user_rows = np.append(user_rows, np.full(anonymous_count, -1, np.int32))

    new_events = create_event_frame(
        user_rows[new_log.sequence_ids],
        item_rows[new_log.item_rows],
        new_log.weights,
        dataset.event_details,
        is_new=True,
    ).filter(pl.col("item") >= 0)
    new_excluded_pairs = _translate_excluded_pairs(dataset, items, user_rows, item_rows)
    events, duplicate_pairs = reconcile_events(
        stored_log, stored_log.get_events(session_gap), new_events, new_excluded_pairs
    )
    events, returned_purchases = apply_returns(
        events, dataset.unmatched_returns, users, items, new_log.has_ratings
    )
    if events.is_empty():
        raise InputError(
            "The new data cancels every event of the model: expected at least 1 remaining event; "
            f"got 0 after {len(returned_purchases):,} returned purchases. Train a new model."
        )
    excluded_pairs, added_excluded_pairs = merge_excluded_pairs(
        stored_log, new_excluded_pairs, returned_purchases, events
    )
    changed_frames = [events.filter(IS_NEW_EVENT), returned_purchases, added_excluded_pairs]
    changed_users = pl.concat([frame["user"] for frame in changed_frames]).unique().to_numpy()
    users, items = _correct_key_counts(
        stored_log, users, items, duplicate_pairs, returned_purchases
    )

    group_hashes = {role: events[role].to_numpy() for role in GROUP_ROLES if role in events.columns}
    event_arrays, event_details = arrange_events(
        encode_group_hashes(events), len(users), session_gap, new_log.has_ratings, group_hashes
    )
    if "quantity" not in dataset.event_details and "history.quantity" not in stored_log.arrays:
        del event_details["quantity"], event_details["purchase_weight"]
    merged_log = MergedInteractions(
        users,
        items,
        **event_arrays,
        has_timestamps=stored_log.has_timestamps,
        has_ratings=new_log.has_ratings,
        type_weights=new_log.type_weights,
        excluded_pairs=np.stack([excluded_pairs[name].to_numpy() for name in PAIR_COLUMNS]),
        is_new_event=event_details.pop("new_count") > 0,
        changed_users=changed_users[changed_users >= 0],
    )
    if merged_log.times is not None:
        new_last_time = new_log.last_time if len(new_log) else -math.inf
        merged_log = _update_recency(merged_log, stored_log, new_last_time, read_stats)

    duplicate_count = int(duplicate_pairs["row_count"].sum())
    if stored_log.is_undirected_graph:
        duplicate_count //= 2
    drop_counts = Counter(read_stats["rows_dropped"])
    drop_counts[DropReason.ALREADY_APPLIED.value] += duplicate_count
    drop_counts[DropReason.NEW_ITEM_BELOW_MIN_COUNT.value] += len(new_log) - len(new_events)
    read_stats["rows_dropped"] = dict(+drop_counts)
    read_stats["stored_purchases_returned"] = len(returned_purchases)
    read_stats.update(_summarize_sizes(merged_log, stored_log))
    dataset = dataset._replace(
        interactions=merged_log, read_stats=read_stats, event_details=event_details
    )
    return dataset, len(changed_users) > 0


def _validate_time_unit(stored_log: StoredInteractions, new_log: Interactions) -> None:
    """Raise InputError if one log has dates and the other has step numbers."""
    if new_log.times is None or not len(new_log):
        return
    if new_log.has_timestamps != stored_log.has_timestamps:
        stored_unit, new_unit = (
            "dates" if log.has_timestamps else "step numbers" for log in (stored_log, new_log)
        )
        raise InputError(
            f"The model's times are {stored_unit}, but the new `time` column holds {new_unit}."
        )


def _extend_dictionary(
    stored_keys: Dictionary, new_keys: Dictionary, min_count: int = 1
) -> tuple[Dictionary, Int32Array]:
    """Append the `new_keys` that reach `min_count` to `stored_keys`, and sum their counts.

    Also return the row of each of `new_keys` in the result, or -1.
    """
    assert new_keys.counts is not None
    keys = list(new_keys)
    stored_rows = [
        stored_keys.find_id_row(key) if row is None else row
        for key, row in zip(keys, stored_keys.find_rows(keys), strict=True)
    ]
    rows = np.array([-1 if row is None else row for row in stored_rows], np.int32)
    added_indices = np.flatnonzero((rows < 0) & (new_keys.counts >= min_count))
    rows[added_indices] = len(stored_keys) + np.arange(len(added_indices))
    key_counts = np.zeros(len(stored_keys) + len(added_indices), np.int64)
    if stored_keys.counts is not None:
        key_counts[: len(stored_keys)] = stored_keys.counts
    np.add.at(key_counts, rows[rows >= 0], new_keys.counts[rows >= 0])
    return Dictionary([*stored_keys, *new_keys.get_keys(added_indices.tolist())], key_counts), rows


def _translate_excluded_pairs(
    dataset: InteractionDataset, items: Dictionary, user_rows: Int32Array, item_rows: Int32Array
) -> pl.DataFrame:
    """Return the excluded pairs of `dataset` as rows of the merged dictionaries."""
    sequence_ids, new_item_rows = dataset.interactions.excluded_pairs
    excluded_pairs = pl.DataFrame(
        {"user": user_rows[sequence_ids], "item": item_rows[new_item_rows]}
    )
    resolved_pairs = [
        (int(user_rows[sequence_id]), items.find_id_row(item_id))
        for sequence_id, item_id in dataset.excluded_unknown_items
    ]
    excluded_pairs = pl.concat(
        [excluded_pairs, pl.DataFrame(resolved_pairs, excluded_pairs.schema, orient="row")]
    )
    return excluded_pairs.filter(pl.col("item") >= 0)


def _correct_key_counts(
    stored_log: StoredInteractions,
    users: Dictionary,
    items: Dictionary,
    duplicates: pl.DataFrame,
    returned_purchases: pl.DataFrame,
) -> tuple[Dictionary, Dictionary]:
    """Return `users` and `items` without the counts of duplicate rows and removed purchases."""
    items = _subtract_counts(items, duplicates["item"], duplicates["row_count"])
    items = _subtract_counts(items, returned_purchases["item"], returned_purchases["is_removed"])
    if not stored_log.is_graph:
        return _subtract_counts(users, duplicates["user"], duplicates["row_count"]), items
    if not stored_log.is_undirected_graph:
        items = _subtract_counts(items, duplicates["user"], duplicates["row_count"])
    return items, items


def _subtract_counts(keys: Dictionary, rows: pl.Series, decrements: pl.Series) -> Dictionary:
    """Return `keys` with the counts at `rows` reduced by `decrements`. Row -1 is ignored."""
    if rows.is_empty():
        return keys
    assert keys.counts is not None
    total_decrements = np.bincount(rows.to_numpy() + 1, decrements.to_numpy(), len(keys) + 1)[1:]
    return Dictionary(keys, (keys.counts - total_decrements).clip(0))


def _summarize_sizes(merged_log: Interactions, stored_log: StoredInteractions) -> DataStats:
    size_stats = DataStats(items_added=len(merged_log.items) - len(stored_log.items))
    if stored_log.is_graph:
        out_degrees = np.diff(merged_log.histories.offsets)
        size_stats["nodes"] = len(merged_log.items)
        size_stats["edges"] = len(merged_log) // (2 if stored_log.is_undirected_graph else 1)
        size_stats["dead_ends"] = int(np.count_nonzero(out_degrees == 0))
    else:
        size_stats.update(merged_log.summarize_sizes())
        size_stats["users_added"] = len(merged_log.users) - len(stored_log.users)
    return size_stats


def _update_recency(
    merged_log: MergedInteractions,
    stored_log: StoredInteractions,
    new_last_time: float,
    read_stats: DataStats,
) -> MergedInteractions:
    """Return `merged_log` with its recency fields set, and add the last times to `read_stats`."""
    event_times, stored_stats = merged_log.times, stored_log.read_stats
    assert event_times is not None
    is_real_time = event_times > MIN_REAL_TIME
    if "last_time" in stored_stats:
        stored_last_time = stored_stats["last_time"]
    else:
        stored_last_time = event_times[is_real_time].min() if is_real_time.any() else 0.0
    last_time = read_stats["last_time"] = float(max(new_last_time, stored_last_time))
    max_valid_time = last_time if event_times.max() > last_time else math.inf
    merged_log = replace(merged_log, max_valid_time=max_valid_time)
    if is_real_time.all():
        return merged_log
    if "history.time" in stored_log.arrays:
        legacy_last_time = stored_stats.get("legacy_last_time")
    else:
        legacy_last_time = stored_stats.get("last_time")
    if legacy_last_time is not None:
        read_stats["legacy_last_time"] = legacy_last_time
    return _decay_stored_recency(merged_log, stored_log, last_time, last_time - stored_last_time)


def _decay_stored_recency(
    merged_log: MergedInteractions,
    stored_log: StoredInteractions,
    last_time: float,
    elapsed_time: float,
) -> MergedInteractions:
    """Return `merged_log` with estimated `recent_counts` and `idle_times`.

    The stored events have no timestamps, so their recent counts decay linearly over the recency
    window.
    """
    assert merged_log.times is not None
    stored_counts, item_count = stored_log.count_item_events(), len(merged_log.items)
    is_new = merged_log.is_new_event & (merged_log.times <= last_time)
    item_rows, event_times = merged_log.item_rows[is_new], merged_log.times[is_new]
    if merged_log.has_timestamps:
        elapsed_fraction, window_start = elapsed_time / RECENT_SECONDS, last_time - RECENT_SECONDS
    else:
        elapsed_fraction = len(item_rows) / (RECENT_FRACTION * len(merged_log))
        window_start = -math.inf
        if elapsed_fraction > 1:
            window_start = float(np.quantile(event_times, 1 - 1 / elapsed_fraction))
    is_recent = (event_times >= window_start) & merged_log.is_inlier_event[is_new]
    recent_counts = np.bincount(item_rows[is_recent], minlength=item_count).astype(np.float64)
    tie_breakers = stored_counts / stored_counts.sum()
    stored_recent_counts = (stored_log.count_recent_events() - tie_breakers).clip(0)
    recent_counts[: len(stored_counts)] += stored_recent_counts * max(1 - elapsed_fraction, 0)
    idle_times = np.full(item_count, np.inf)
    idle_times[: len(stored_counts)] = stored_log.arrays["idle"] + elapsed_time
    np.minimum.at(idle_times, item_rows, last_time - event_times)
    return replace(merged_log, recent_counts=recent_counts, idle_times=idle_times)
