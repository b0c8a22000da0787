"""Reconciliation of new and stored events: duplicates, replaced ratings and returns.

Fingerprints have already removed the duplicates that they can identify. Every frame of events has
the columns of `create_event_frame`.
"""

import time

import numpy as np
import polars as pl

from kinvec.data.dictionary import Dictionary
from kinvec.io.readers.interactions.returns import match_returns
from kinvec.io.readers.interactions.sessions import GROUP_ROLES, TYPE_COLUMNS, encode_group_hashes
from kinvec.io.readers.interactions.stored_interactions import MIN_REAL_TIME, StoredInteractions

PAIR_COLUMNS = ["user", "item"]

_ORDERING_ROLES = ("time", *GROUP_ROLES)
_MIN_CUMULATIVE_COVERAGE = 0.9  # the fraction of stored pairs that a cumulative export repeats
_MIN_WEIGHT = 1e-6  # a smaller remainder is float32 rounding error
_WEIGHT, _STORED_WEIGHT, _QUANTITY = pl.col("weight"), pl.col("stored_weight"), pl.col("quantity")
IS_NEW_EVENT = pl.col("new_count") > 0


def reconcile_events(
    stored_log: StoredInteractions,
    stored_events: pl.DataFrame,
    new_events: pl.DataFrame,
    new_excluded_pairs: pl.DataFrame,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the union of the events, and the pair and "row_count" of each omitted duplicate."""
    column_roles = stored_log.read_stats["columns"]
    ordering_columns = [
        column_name
        for column_name in _ORDERING_ROLES
        if column_name in stored_events.columns and column_name in new_events.columns
    ]
    if ordering_columns:
        new_events, duplicate_events = _split_legacy_duplicates(
            stored_log, stored_events, new_events
        )
        if "rating" in column_roles:
            stored_events = _remove_matches(
                stored_events, new_events, PAIR_COLUMNS + ordering_columns
            )
    elif "rating" in column_roles:
        duplicate_events = new_events.join(stored_events, [*PAIR_COLUMNS, "weight"], how="semi")
        new_events = _remove_matches(new_events, duplicate_events, PAIR_COLUMNS)
        replaced_pairs = pl.concat([new_events.select(PAIR_COLUMNS), new_excluded_pairs])
        stored_events = _remove_matches(stored_events, replaced_pairs, PAIR_COLUMNS)
    else:
        is_unweighted_graph = stored_log.is_graph and "weight" not in column_roles
        new_events, duplicate_events = _subtract_stored_weights(
            stored_events, new_events, is_unweighted_graph
        )
    events = _fill_missing_groups(pl.concat([stored_events, new_events], how="diagonal"))
    events = events.with_columns(pl.col("^types$").fill_null(0))
    is_weight_a_row_count = column_roles.keys().isdisjoint(["weight", "rating", "event"])
    row_count = _WEIGHT if is_weight_a_row_count else pl.ones(pl.len())
    return events, duplicate_events.select(*PAIR_COLUMNS, row_count=row_count)


def _remove_matches(
    frame: pl.DataFrame, rows_to_remove: pl.DataFrame, key_columns: list[str]
) -> pl.DataFrame:
    """Return the rows of `frame`, in order, whose `key_columns` do not occur
    in `rows_to_remove`.
    """
    return frame.join(rows_to_remove, key_columns, how="anti", maintain_order="left")


def _fill_missing_groups(events: pl.DataFrame) -> pl.DataFrame:
    """Replace null session and basket hashes in `events` with 0."""
    return events.with_columns(
        pl.col(role).fill_null(0) for role in GROUP_ROLES if role in events.columns
    )


def _subtract_stored_weights(
    stored_events: pl.DataFrame, new_events: pl.DataFrame, is_unweighted_graph: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split the weights of `new_events` into an increment and a duplicate of `stored_events`.

    Without timestamps, a repeated pair is a new event, unless the export is cumulative or
    `is_unweighted_graph`.
    """
    stored_weights = stored_events.select(*PAIR_COLUMNS, stored_weight="weight")
    joined_events = new_events.join(stored_weights, PAIR_COLUMNS, how="left", maintain_order="left")
    covered_count = len(joined_events.filter(_WEIGHT >= _STORED_WEIGHT))
    if not is_unweighted_graph and covered_count < _MIN_CUMULATIVE_COVERAGE * len(stored_events):
        return new_events, new_events.clear()
    duplicate_events = joined_events.drop_nulls("stored_weight")
    duplicate_events = duplicate_events.with_columns(
        weight=pl.min_horizontal(_WEIGHT, _STORED_WEIGHT)
    )
    weight_increment = _WEIGHT - _STORED_WEIGHT.fill_null(0)
    incremental_events = joined_events.with_columns(
        pl.col("quantity", "purchase_weight") * (weight_increment / _WEIGHT),
        weight=weight_increment,
    )
    return incremental_events.filter(_WEIGHT > _MIN_WEIGHT).drop("stored_weight"), duplicate_events


def _split_legacy_duplicates(
    stored_log: StoredInteractions, stored_events: pl.DataFrame, new_events: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split `new_events` into additions, and duplicates of events stored without a fingerprint.

    A pair's first events duplicate its stored ones if they are not later than the last stored
    timestamp or, where that is missing or in the future, if the export is cumulative.
    """
    read_stats, has_fingerprints = stored_log.read_stats, "applied.rows" in stored_log.arrays
    if "time" in stored_events.columns:
        legacy_events = stored_events.filter(pl.col("time") < MIN_REAL_TIME)
    else:
        legacy_events = stored_events.clear() if has_fingerprints else stored_events
    if legacy_events.is_empty():
        return new_events, new_events.clear()
    stored_counts = legacy_events.group_by(PAIR_COLUMNS).len("stored_count")
    if has_fingerprints:
        last_time = read_stats.get("legacy_last_time")
    else:
        last_time = read_stats.get("last_time")
    if stored_log.has_timestamps and last_time is not None and last_time <= time.time():
        is_candidate = pl.col("time") <= last_time
    else:
        covered_count = len(stored_counts.join(new_events, PAIR_COLUMNS, how="semi"))
        if covered_count < _MIN_CUMULATIVE_COVERAGE * len(stored_counts):
            return new_events, new_events.clear()
        is_candidate = IS_NEW_EVENT
    joined_events = new_events.join(stored_counts, PAIR_COLUMNS, how="left", maintain_order="left")
    candidate_rank = is_candidate.cum_sum().over(PAIR_COLUMNS)
    has_stored_copy = candidate_rank <= pl.col("stored_count").fill_null(0)
    is_duplicate = joined_events.select(is_candidate & has_stored_copy).to_series()
    return new_events.filter(~is_duplicate), new_events.filter(is_duplicate)


def apply_returns(
    events: pl.DataFrame,
    return_events: pl.DataFrame | None,
    users: Dictionary,
    items: Dictionary,
    has_ratings: bool,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Subtract `return_events`, a dataset's `unmatched_returns`, from the purchases among `events`.

    Return the remaining events, and a row for each reduced purchase: its pair, whether its event
    "is_removed", and whether the pair "is_fully_returned".
    """
    schema = {"user": pl.Int32, "item": pl.Int32, "is_removed": pl.Int8, "is_fully_returned": bool}
    if return_events is None or return_events.is_empty():
        return events, pl.DataFrame(schema=schema)
    user_rows = [-1 if key is None else users.find_id_row(key) for key in return_events["user"]]
    return_events = return_events.with_columns(
        user=pl.Series(user_rows, dtype=pl.Int32),
        item=pl.Series(list(map(items.find_id_row, return_events["item"])), dtype=pl.Int32),
    ).drop_nulls(PAIR_COLUMNS)
    events = events.with_row_index("event_index")
    purchases = events.filter(_QUANTITY > 0)
    purchases = purchases.join(return_events, PAIR_COLUMNS, how="semi", maintain_order="left")
    net_quantity = pl.col("net_quantity")
    purchases = purchases.with_columns(
        net_quantity=_compute_net_quantities(purchases, return_events)
    )
    purchases = purchases.with_columns(is_fully_returned=net_quantity.max().over(PAIR_COLUMNS) == 0)
    purchases = purchases.filter(net_quantity < _QUANTITY - _MIN_WEIGHT)
    unit_weight = pl.col("purchase_weight") / _QUANTITY
    returned_weight = unit_weight * (_QUANTITY - net_quantity)
    purchases = purchases.with_columns(
        weight=_WEIGHT * (net_quantity > 0) if has_ratings else _WEIGHT - returned_weight,
        purchase_weight=pl.col("purchase_weight") - returned_weight,
        quantity=net_quantity,
    )
    is_removed = net_quantity == 0 if has_ratings else _WEIGHT <= _MIN_WEIGHT
    purchases = purchases.with_columns(is_removed=is_removed.cast(pl.Int8))
    # What remains of a fully returned purchase, such as a merged view, has an unspecified type.
    type_updates = [
        pl.when(net_quantity > 0).then(column_name).otherwise(0).cast(events.schema[column_name])
        for column_name in TYPE_COLUMNS
        if column_name in events.columns
    ]
    event_updates = purchases.select(
        "event_index", "weight", "purchase_weight", "quantity", *type_updates
    )
    events = events.update(event_updates, on="event_index")
    events = _remove_matches(events, purchases.filter(pl.col("is_removed") > 0), ["event_index"])
    return events.drop("event_index"), purchases.select(*schema)


def _compute_net_quantities(purchases: pl.DataFrame, return_events: pl.DataFrame) -> pl.Series:
    """Return the quantity of each of `purchases` that remains after `return_events`."""
    events = _fill_missing_groups(pl.concat([purchases, return_events], how="diagonal_relaxed"))
    is_cancellation = pl.col("is_cancellation").fill_null(False)
    if "time" in events.columns:  # a file from an earlier release has no order ids to match
        is_cancellation &= pl.col("time").min().over(PAIR_COLUMNS) > MIN_REAL_TIME
    events = encode_group_hashes(events.with_columns(is_cancellation))
    columns = {
        column_name: events[column_name].to_numpy()
        for column_name in (*PAIR_COLUMNS, *_ORDERING_ROLES)
        if column_name in events.columns
    }
    is_return = np.arange(len(events)) >= len(purchases)
    quantities = events["quantity"].to_numpy().astype(np.float64)
    balances = match_returns(
        columns, quantities, ~is_return, is_return, events["is_cancellation"].to_numpy()
    )
    quantities[balances["index"].to_numpy()] = balances["quantity"].to_numpy()
    return pl.Series(quantities[~is_return], dtype=pl.Float32)


def merge_excluded_pairs(
    stored_log: StoredInteractions,
    new_pairs: pl.DataFrame,
    returned_purchases: pl.DataFrame,
    events: pl.DataFrame,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return all excluded (user, item) pairs, and the subset that is not in `stored_log`."""
    read_stats, stored_pairs = stored_log.read_stats, stored_log.get_excluded_pairs()
    column_roles = read_stats["columns"]
    returned_pairs = returned_purchases.filter("is_fully_returned", pl.col("user") >= 0)
    new_pairs = pl.concat([new_pairs, returned_pairs.select(PAIR_COLUMNS)])
    purchases = events.filter(_QUANTITY > 0).select(*PAIR_COLUMNS, "new_count")
    has_threshold = "rating" in column_roles or "min_weight" in read_stats.get("options", {})
    if not has_threshold or column_roles.keys().isdisjoint(_ORDERING_ROLES):
        # A new purchase, or a rating that replaces a low one, ends an exclusion.
        stored_pairs = stored_pairs.join(purchases.filter(IS_NEW_EVENT), PAIR_COLUMNS, how="anti")
    if not stored_log.is_graph and not has_threshold and "event" not in column_roles:
        # Only returns cause exclusions here, and only if the user returned the entire quantity.
        new_pairs = new_pairs.join(purchases, PAIR_COLUMNS, how="anti")
    added_pairs = new_pairs.unique().join(stored_pairs, PAIR_COLUMNS, how="anti")
    return pl.concat([stored_pairs, added_pairs]), added_pairs
