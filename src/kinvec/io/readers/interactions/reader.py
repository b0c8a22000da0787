"""Reading of an interaction log into `Interactions`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import polars as pl

from kinvec.data.dictionary import Dictionary, select_frequent
from kinvec.data.fingerprints import HashArray, combine_hashes, hash_ids
from kinvec.data.interactions import Interactions
from kinvec.data.outliers import find_max_valid_time
from kinvec.errors import InputError
from kinvec.io.readers.column_mapping import create_column_name_predicate
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.applied_rows import (
    AppliedRows,
    drop_applied_rows,
    hash_id_column,
    hash_numbers,
    hash_value_column,
)
from kinvec.io.readers.interactions.event_codes import get_type_weights
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.placeholder_users import find_placeholder_users
from kinvec.io.readers.interactions.schema_inference import infer_interaction_roles
from kinvec.io.readers.interactions.sequence_files import FIRST_FIELD, read_sequence_table
from kinvec.io.readers.interactions.sessions import GROUP_ROLES, arrange_events
from kinvec.io.readers.interactions.weights import UnmatchedReturns, compute_row_weights
from kinvec.io.readers.labels import (
    LabelsById,
    align_labels,
    read_labels,
    select_most_frequent_labels,
)
from kinvec.io.readers.row_set import RowSet
from kinvec.io.readers.schema.names import is_date_name, is_seconds_name
from kinvec.io.tabular.containers import is_padded_sequence_frame
from kinvec.io.tabular.durations import parse_duration
from kinvec.io.tabular.input_table import open_tables, translate_polars_errors
from kinvec.io.tabular.sources import TableSource
from kinvec.io.tabular.timestamps import (
    DATE_ORDERS,
    Timestamps,
    combine_date_and_time,
    parse_timestamps,
)
from kinvec.io.tabular.value_parsing import parse_numbers
from kinvec.metadata import DataStats, InferredSchema
from kinvec.typing import Array, BoolArray, Int32Array, NamedArrays
from kinvec.validation import check_choice


class InteractionDataset(NamedTuple):
    """Interactions with their item labels, read statistics, and the data that an update needs."""

    interactions: Interactions
    labels: list[str | None]
    read_stats: DataStats
    # The user row and item id of each excluded pair whose item has no positive event.
    excluded_unknown_items: Sequence[tuple[int, str]] = ()
    unmatched_returns: pl.DataFrame | None = None  # see `_tabulate_unmatched_returns`
    event_details: NamedArrays = MappingProxyType({})  # see `stored_interactions.DETAIL_COLUMNS`
    applied_rows: AppliedRows = AppliedRows()
    labels_by_id: LabelsById | None = None  # also has the ids without events
    feature_arrays: NamedArrays = MappingProxyType({})  # the stored side features and encoders


class _DistinctIds(NamedTuple):
    """The ids that the codes of the "user", "item", "visit" and "basket" columns index."""

    users: pl.Series
    items: pl.Series
    group_hashes: dict[str, HashArray]  # for each of `GROUP_ROLES` that the log has


@translate_polars_errors()
def read_interactions(
    sources: Sequence[TableSource],
    options: InteractionReadOptions,
    min_count: int = 1,
    keep_low_ratings: bool = False,
    previous_stats: DataStats | None = None,
    applied_rows: AppliedRows | None = None,
) -> InteractionDataset:
    """Read `sources` as one log, without the items that have fewer than `min_count` rows.

    In an update, `previous_stats` are those of the stored log: its inferred schema applies, and the
    result may have no events. Rows that `applied_rows` holds are dropped.
    """
    has_layout = options.sequences is not None or any(options.get_role_columns().values())
    if sources and not has_layout and all(map(is_padded_sequence_frame, sources)):
        options = replace(options, sequences=True)
    is_update = previous_stats is not None
    previous_stats = previous_stats or DataStats()
    schema = previous_stats.get("inferred", InferredSchema()).copy()
    previous_roles = previous_stats.get("columns", {})
    if options.sequences and previous_roles.get("user") == FIRST_FIELD:
        options = replace(options, user=options.user or FIRST_FIELD)
    rows = _open_rows(sources, options, keep_low_ratings, previous_roles, allow_empty=is_update)
    # Some exports write an order's customer and time only in its first row.
    rows.fill_continuation_rows("basket", ("user", "time", "day"))
    item_ids, item_codes = rows.pop_ids("item")
    rows.drop_rows(item_codes < 0, DropReason.MISSING_ITEM)
    label_column = rows.pop_column("label") if "label" in rows.column_roles else None
    user_ids, group_hashes, columns = _parse_sequence_columns(rows, schema, is_update)
    ids, columns["item"] = _DistinctIds(user_ids, item_ids, group_hashes), item_codes
    has_timestamps = False
    if "time" in rows.column_roles:
        columns["time"], has_timestamps, date_order = _parse_time_column(rows, options.date_order)
        if date_order is not None:
            schema.setdefault("date_order", date_order)
    elif options.gap is not None:
        raise InputError(
            f"`gap` requires a time column; got `gap={options.gap!r}` without one. Pass `time`."
        )
    elif options.date_order is not None and not (options.where or is_update):
        raise InputError(
            f"`date_order` requires a time column; got {options.date_order!r} without one. "
            "Pass `time`."
        )

    previous_keep_mask = rows.keep_mask.copy()
    applied_rows = _drop_duplicate_rows(rows, columns, ids, options, applied_rows)
    if options.sequences and options.user and "last_time" in previous_stats:
        # A known user's new items follow the stored ones.
        time_shift = previous_stats["last_time"] + 1 - columns["time"].min(initial=0)
        columns["time"] = columns["time"] + time_shift
    labels_by_id: LabelsById = {}
    if options.labels is not None:
        item_column = rows.column_roles["item"]
        labels_by_id = read_labels(options.labels, item_column, options.label, options.encoding)
    elif label_column is not None:  # a duplicate row must not restore an outdated label
        item_codes = np.where(previous_keep_mask & ~rows.keep_mask, np.int32(-1), item_codes)
        labels_by_id = select_most_frequent_labels(
            item_ids, item_codes, label_column, is_inferred=options.label is None
        )
    del label_column, item_codes, previous_keep_mask

    weights = compute_row_weights(rows, columns, options, keep_low_ratings, schema)
    schema.update(weights.inferred_schema)
    unmatched_returns = _tabulate_unmatched_returns(weights.unmatched_returns, columns, ids)
    columns["weight"], is_excluded = weights.values, weights.is_excluded
    columns |= weights.type_columns
    if weights.quantities is not None:
        columns["quantity"] = weights.quantities
        columns["purchase_weight"] = weights.values * (weights.quantities > 0)
    del weights

    excluded_item_codes = columns["item"][is_excluded]
    users, items = _convert_codes_to_rows(rows, columns, ids, is_excluded, min_count)
    excluded_pairs = np.stack([columns["user"][is_excluded], columns["item"][is_excluded]])
    is_unknown_item = (excluded_pairs[0] >= 0) & (excluded_pairs[1] < 0)
    unknown_item_users = excluded_pairs[0, is_unknown_item].tolist()
    unknown_item_ids = ids.items.gather(excluded_item_codes[is_unknown_item])
    events = pl.DataFrame(columns).filter(rows.keep_mask)
    del columns

    session_gap = None
    if options.gap is not None and len(events):  # without rows, the time unit is unknown
        session_gap = parse_duration(options.gap, "gap", has_timestamps)
    has_ratings = "rating" in rows.column_roles
    event_arrays, event_details = arrange_events(
        events, len(users), session_gap, has_ratings, ids.group_hashes
    )
    interactions = Interactions(
        users,
        items,
        **event_arrays,
        has_timestamps=has_timestamps,
        has_ratings=has_ratings,
        type_weights=get_type_weights(schema),
        excluded_pairs=excluded_pairs[:, (excluded_pairs >= 0).all(axis=0)],
    )
    read_stats = DataStats(
        columns=rows.column_roles,
        rows_read=len(rows.keep_mask),
        rows_dropped=rows.drop_counts,
        rows_merged=len(events) - len(interactions),
    )
    read_stats.update(interactions.summarize_sizes())
    read_stats.update({"options": options.to_stored(), "inferred": schema})
    interactions = _mark_outlier_times(interactions, previous_stats.get("last_time"), read_stats)
    return InteractionDataset(
        interactions,
        align_labels(interactions.items, labels_by_id),
        read_stats,
        list(zip(unknown_item_users, unknown_item_ids, strict=True)),
        unmatched_returns,
        event_details,
        applied_rows,
        labels_by_id,
    )


def build_frequency_dictionary(
    ids: pl.Series, codes: Int32Array, min_count: int, plural_noun: str
) -> tuple[Dictionary, Int32Array]:
    """Return the `ids` that `codes` reference `min_count` times, by decreasing frequency.

    Also return a lookup table from code to dictionary row, which maps -1 and omitted ids to -1.
    `plural_noun` names the ids in an error message.
    """
    id_counts = np.bincount(codes + 1, minlength=len(ids) + 1)[1:]
    frequent_codes = select_frequent(id_counts, min_count, plural_noun)
    rows_by_code = np.full(len(ids) + 1, -1, np.int32)
    rows_by_code[frequent_codes] = np.arange(len(frequent_codes))
    return Dictionary(ids.gather(frequent_codes).to_list(), id_counts[frequent_codes]), rows_by_code


def _open_rows(
    sources: Sequence[TableSource],
    options: InteractionReadOptions,
    requires_ratings: bool,
    stored_roles: Mapping[str, str],
    allow_empty: bool,
) -> RowSet:
    if options.date_order is not None:
        check_choice("date_order", options.date_order, DATE_ORDERS)
    if options.sequences:
        sequence_table, column_roles = read_sequence_table(sources, options)
        return RowSet(
            [sequence_table], lambda _: column_roles, options.where, allow_empty=allow_empty
        )
    is_column_name = create_column_name_predicate(*options.get_role_columns().values())
    return RowSet(
        open_tables(sources, options.encoding, is_column_name, skip_empty=allow_empty),
        lambda table: infer_interaction_roles(table, options, requires_ratings, stored_roles),
        options.where,
        options.date_order,
        allow_empty,
    )


def _parse_sequence_columns(
    rows: RowSet, schema: InferredSchema, is_update: bool
) -> tuple[pl.Series, dict[str, HashArray], dict[str, Array]]:
    """Return the user ids, the hashes of the session and basket ids, and each column's codes.

    A placeholder user is recorded in `schema` and gets the code -1, like a missing one. A row with
    no user, session or basket is dropped.
    """
    row_count = len(rows.keep_mask)
    user_ids, user_codes = pl.Series([], dtype=pl.String), np.full(row_count, -1, np.int32)
    if "user" in rows.column_roles:
        user_ids, user_codes = rows.pop_ids("user")
    known_placeholders = schema.get("placeholder_users", []) if is_update else None
    is_placeholder = find_placeholder_users(user_ids, user_codes, known_placeholders)
    group_hashes, group_codes = {}, {}
    has_no_group = np.ones(row_count, np.bool_)
    for role in GROUP_ROLES:
        if role in rows.column_roles:
            group_ids, group_codes[role] = rows.pop_ids(role)
            group_hashes[role] = hash_ids(group_ids)
            has_no_group &= group_codes[role] < 0
    rows.drop_rows(has_no_group & (user_codes < 0), DropReason.MISSING_USER)
    if is_placeholder.any():
        user_codes = np.where(is_placeholder[user_codes], np.int32(-1), user_codes)
        rows.drop_rows(has_no_group & (user_codes < 0), DropReason.PLACEHOLDER_USER)
    placeholder_ids = {*(known_placeholders or ()), *user_ids.filter(is_placeholder)}
    schema["placeholder_users"] = sorted(placeholder_ids)
    return user_ids, group_hashes, {"user": user_codes, **group_codes}


def _parse_time_column(rows: RowSet, date_order: str | None) -> Timestamps:
    """Parse the time column, with any separate date or offset, and drop rows without a time."""
    time_column = rows.pop_column("time")
    if "day" in rows.column_roles:
        time_column = combine_date_and_time(rows.pop_column("day"), time_column)
    expects_dates = is_date_name(rows.column_roles["time"])
    timestamps = parse_timestamps(
        time_column, rows.create_cell_locator("time"), date_order, expects_dates
    )
    rows.drop_rows(np.isnan(timestamps.values), DropReason.MISSING_TIME)
    if "offset" not in rows.column_roles:
        return timestamps
    time_offsets = parse_numbers(rows.pop_column("offset"), rows.create_cell_locator("offset"))
    units_per_second = 1 if is_seconds_name(rows.column_roles["offset"]) else 1000
    return timestamps._replace(
        values=timestamps.values + np.nan_to_num(time_offsets) / units_per_second
    )


def _drop_duplicate_rows(
    rows: RowSet,
    columns: NamedArrays,
    ids: _DistinctIds,
    options: InteractionReadOptions,
    applied_rows: AppliedRows | None,
) -> AppliedRows:
    """Compute each row's fingerprint, and return the result of `drop_applied_rows`."""
    user_hashes = hash_id_column(ids.users, columns["user"])

    def iter_hash_columns() -> Iterator[HashArray]:
        yield user_hashes
        yield hash_id_column(ids.items, columns["item"])
        if "time" in columns:
            yield hash_numbers(columns["time"])
        for role, hashes in ids.group_hashes.items():
            yield np.append(hashes, 0)[columns[role]]
        for role in ("event", "weight", "rating"):
            if role in rows.column_roles:
                yield hash_value_column(rows.get_column(role))

    fingerprints = combine_hashes(iter_hash_columns())
    if options.sequences or columns.keys().isdisjoint(["time", *GROUP_ROLES]):
        return drop_applied_rows(rows, fingerprints, None, applied_rows)
    return drop_applied_rows(rows, fingerprints, user_hashes.astype(np.int32), applied_rows)


def _tabulate_unmatched_returns(
    returns: UnmatchedReturns, columns: NamedArrays, ids: _DistinctIds
) -> pl.DataFrame:
    """Return a row for each return, or part of one, that matches no purchase in this log.

    "user" and "item" are ids, and an anonymous user is null. "visit" and "basket" are hashes.
    """
    user_codes = pl.Series(columns["user"][returns.row_indices]).replace(-1, None)
    return_columns = {
        "user": ids.users.gather(user_codes),
        "item": ids.items.gather(columns["item"][returns.row_indices]),
        "quantity": returns.quantities,
        "is_cancellation": returns.is_cancellation,
    }
    for role, hashes in ids.group_hashes.items():
        return_columns[role] = np.append(hashes, 0)[columns[role][returns.row_indices]]
    if "time" in columns:
        return_columns["time"] = columns["time"][returns.row_indices]
    return pl.DataFrame(return_columns)


def _convert_codes_to_rows(
    rows: RowSet,
    columns: dict[str, Array],
    ids: _DistinctIds,
    is_excluded: BoolArray,
    min_count: int,
) -> tuple[Dictionary, Dictionary]:
    """Return the user and item dictionaries, and replace the codes in `columns` with their rows.

    Rows whose item is below `min_count` are dropped. A user with only excluded rows is retained.
    """
    items, item_rows = build_frequency_dictionary(
        ids.items, columns["item"][rows.keep_mask], min_count, "items"
    )
    columns["item"] = item_rows[columns["item"]]
    rows.drop_rows(columns["item"] < 0, DropReason.ITEM_BELOW_MIN_COUNT)
    users, user_rows = build_frequency_dictionary(
        ids.users, columns["user"][rows.keep_mask | is_excluded], 1, "users"
    )
    columns["user"] = user_rows[columns["user"]]
    return users, items


def _mark_outlier_times(
    interactions: Interactions, previous_last_time: float | None, read_stats: DataStats
) -> Interactions:
    """Return `interactions` with `max_valid_time` set, and add the time fields to `read_stats`."""
    times = interactions.times
    if times is None or not len(interactions):
        return interactions
    max_valid_time = find_max_valid_time(
        times, interactions.sequence_ids, interactions.has_timestamps, previous_last_time
    )
    interactions = replace(interactions, max_valid_time=max_valid_time)
    read_stats["outlier_timestamps"] = int(np.count_nonzero(times > max_valid_time))
    read_stats["last_time"] = interactions.last_time
    return interactions
