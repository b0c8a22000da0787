"""Computation of each log row's weight from its event type, quantity, returns and rating."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.event_codes import encode_event_types, list_event_names
from kinvec.io.readers.interactions.event_types import DEFAULT_WEIGHTS, EventType, classify_event
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.rating_scale import (
    RatingScale,
    infer_rating_scale,
    reject_unrated_markers,
)
from kinvec.io.readers.interactions.returns import match_returns
from kinvec.io.readers.row_set import RowSet
from kinvec.io.readers.schema.names import is_indicator_name, parse_column_name
from kinvec.io.readers.schema.profile import BOOLEAN_NUMBERS
from kinvec.io.tabular.column_names import normalize_column_name
from kinvec.io.tabular.value_parsing import cast_to_text, factorize_column, parse_numbers
from kinvec.metadata import InferredSchema
from kinvec.typing import (
    BoolArray,
    Float64Array,
    FloatArray,
    Int8Array,
    Int32Array,
    IntArray,
    NamedArrays,
)
from kinvec.validation import check_number

_MAX_EVENT_WEIGHT = 1_000_000_000
_MAX_STORED_EVENT_NAME_COUNT = 200
_MAX_LOGGED_EVENT_NAME_COUNT = 20
_BOOLEAN_DIGITS = {word: f"{number:g}" for word, number in BOOLEAN_NUMBERS.items()}
_logger = logging.getLogger("kinvec")


class UnmatchedReturns(NamedTuple):
    """The returns, or parts of returns, that match no purchase in the same log."""

    row_indices: IntArray
    quantities: Float64Array
    is_cancellation: BoolArray


_NO_UNMATCHED_RETURNS = UnmatchedReturns(np.zeros(0, np.intp), np.zeros(0), np.zeros(0, np.bool_))


@dataclass
class RowWeights:
    """The result of `compute_row_weights`. Each array has an element for each row."""

    values: FloatArray
    is_excluded: BoolArray  # a dropped row whose item must not be recommended to its user
    quantities: FloatArray | None = None  # the purchased quantities; None if they equal `values`
    type_columns: NamedArrays = field(default_factory=dict)  # see `encode_event_types`
    inferred_schema: InferredSchema = field(default_factory=InferredSchema)
    unmatched_returns: UnmatchedReturns = _NO_UNMATCHED_RETURNS


def compute_row_weights(
    rows: RowSet,
    columns: NamedArrays,
    options: InteractionReadOptions,
    keep_low_ratings: bool,
    schema: InferredSchema,
) -> RowWeights:
    """Compute the weights, and drop the `rows` that are not positive feedback.

    `columns` has the user, item, basket, session and time arrays that `match_returns` requires.
    Event weights and a rating scale in `schema`, from an earlier log, override inference.
    """
    row_count, roles = len(rows.keep_mask), rows.column_roles.keys()
    weights = RowWeights(np.ones(row_count, np.float32), np.zeros(row_count, np.bool_))
    event_types = np.full(row_count, EventType.PURCHASE.value, np.int8)
    if "event" in roles:
        event_types = _apply_event_weights(rows, weights, options, schema)
    elif options.event_weights is not None:
        raise InputError(
            f"`event_weights` requires an event column; got columns for {', '.join(roles)}. Pass "
            "`event`."
        )
    elif options.target_event is not None:
        raise InputError(
            f"`target_event` requires an event column; got columns for {', '.join(roles)}. Pass "
            "`event`."
        )
    if "event" in roles or "weight" in roles:
        quantities = _apply_quantities(rows, weights, columns, event_types)
        if "event" in roles or "rating" in roles:
            is_purchase = event_types == EventType.PURCHASE.value
            weights.quantities = (quantities * is_purchase).astype(np.float32)
    if "rating" in roles:
        ratings = weights.values
        ratings[:] = parse_numbers(rows.pop_column("rating"), rows.create_cell_locator("rating"))
        rows.drop_rows(np.isnan(ratings), DropReason.MISSING_RATING)
        scale = _resolve_rating_scale(rows, ratings, columns["user"], schema)
        if scale is not None and options.rating is None and options.min_weight is None:
            reject_unrated_markers(ratings[rows.keep_mask], scale, rows.column_roles["rating"])
        weights.inferred_schema["rating_scale"] = None if scale is None else list(scale)
        if not keep_low_ratings:
            _exclude_rows(rows, weights, ratings <= 0, DropReason.NONPOSITIVE_RATING)
        if scale is not None and options.min_weight is None:
            weights.inferred_schema["rating_threshold"] = scale.threshold
            if not keep_low_ratings:
                _exclude_rows(rows, weights, ratings < scale.threshold, DropReason.LOW_RATING)
    if options.min_weight is not None:
        if roles.isdisjoint(["weight", "rating", "event"]):
            raise InputError(
                "`min_weight` requires a `weight`, `rating` or `event` column; got columns for "
                f"{', '.join(roles)}."
            )
        is_below_minimum = weights.values < options.min_weight
        _exclude_rows(rows, weights, is_below_minimum, DropReason.BELOW_MIN_WEIGHT)
    return weights


def parse_event_weights(event_weights: str | Mapping[str, float]) -> dict[str, float]:
    """Return the weight of each normalized event name in the option `event_weights`."""
    try:
        if isinstance(event_weights, str):
            name_weight_pairs = [entry.split("=") for entry in event_weights.split(",")]
            weight_by_name = {event_name: float(weight) for event_name, weight in name_weight_pairs}
        else:
            weight_by_name = {
                str(event_name): float(weight) for event_name, weight in event_weights.items()
            }
    except ValueError:
        raise InputError(
            f"`event_weights` must have the format click=1,buy=5; got {event_weights!r}."
        ) from None
    return {
        normalize_column_name(event_name): check_number(
            "event_weights", weight, 0, _MAX_EVENT_WEIGHT
        )
        for event_name, weight in weight_by_name.items()
    }


def _exclude_rows(rows: RowSet, weights: RowWeights, mask: BoolArray, reason: DropReason) -> None:
    """Drop the rows in `mask`, and mark their items as not recommendable to their users."""
    weights.is_excluded |= mask & rows.keep_mask
    rows.drop_rows(mask, reason)


def _resolve_rating_scale(
    rows: RowSet, ratings: FloatArray, user_codes: Int32Array, schema: InferredSchema
) -> RatingScale | None:
    """Return the scale in `schema` if it has one, and otherwise infer it from `ratings`."""
    if "rating_scale" in schema:
        scale_bounds = schema["rating_scale"]
        return None if scale_bounds is None else RatingScale(*scale_bounds)
    if not rows.keep_mask.any():
        return None
    return infer_rating_scale(ratings[rows.keep_mask], user_codes[rows.keep_mask])


def _apply_event_weights(
    rows: RowSet,
    weights: RowWeights,
    options: InteractionReadOptions,
    schema: InferredSchema,
) -> Int8Array:
    """Set `weights` by event name, and return each row's `EventType` value.

    Rows of weight 0 are dropped, except for returns and cancellations.
    """
    event_values, event_codes = factorize_column(rows.pop_column("event"))
    normalized_names = [normalize_column_name(value or "") for value in event_values]
    event_types = [classify_event(value or "") for value in event_values]
    if "status" in parse_column_name(rows.column_roles["event"]).tags:
        # The status "refunded" cancels its own order, and not an earlier one.
        event_types = [
            EventType.CANCELLATION if event_type == EventType.RETURN else event_type
            for event_type in event_types
        ]
    stored_weights = schema.get("event_weights", {})
    if options.event_weights is None:
        name_weights = [
            stored_weights.get(event_name, DEFAULT_WEIGHTS.get(event_type, 0.0))
            for event_name, event_type in zip(normalized_names, event_types, strict=True)
        ]
    else:
        explicit_weights = parse_event_weights(options.event_weights)
        name_weights = [explicit_weights.get(event_name, 0.0) for event_name in normalized_names]
    weight_by_name = {
        event_name: weight
        for event_name, weight in zip(normalized_names, name_weights, strict=True)
        if event_name
    }
    formatted_weights = [
        f"{event_name}={weight:g}" for event_name, weight in sorted(weight_by_name.items())
    ]
    _logger.info("Event weights: %s.", ",".join(formatted_weights[:_MAX_LOGGED_EVENT_NAME_COUNT]))
    all_weights = list((stored_weights | weight_by_name).items())
    stored_weights = dict(all_weights[:_MAX_STORED_EVENT_NAME_COUNT])
    event_names = list_event_names(schema.get("event_names", ()), stored_weights)
    weights.inferred_schema |= {"event_weights": stored_weights, "event_names": event_names}
    weights.type_columns = encode_event_types(
        normalized_names, event_codes, event_names, options.target_event
    )

    # An explicit positive weight overrides a name's negative meaning.
    event_types = [
        EventType.OTHER if weight > 0 and event_type not in DEFAULT_WEIGHTS else event_type
        for event_type, weight in zip(event_types, name_weights, strict=True)
    ]
    row_types = np.array([event_type.value for event_type in event_types], np.int8)[event_codes]
    weights.values = np.array(name_weights, np.float32)[event_codes]
    weights.is_excluded |= (row_types == EventType.DISLIKE.value) & rows.keep_mask
    is_ignored = (weights.values <= 0) & ~_is_return_type(row_types)
    rows.drop_rows(is_ignored, DropReason.ZERO_EVENT_WEIGHT)
    return row_types


def _is_return_type(event_types: Int8Array) -> BoolArray:
    is_return = event_types == EventType.RETURN.value
    return np.asarray(is_return | (event_types == EventType.CANCELLATION.value))


def _apply_quantities(
    rows: RowSet, weights: RowWeights, columns: NamedArrays, event_types: Int8Array
) -> Float64Array:
    """Multiply `weights` by each row's quantity, net of returns, and return those quantities."""
    is_return_event = _is_return_type(event_types) & rows.keep_mask
    is_indicator = is_indicator_name(rows.column_roles.get("weight", ""))
    if "weight" in rows.column_roles:
        column = rows.pop_column("weight")
        if is_indicator:
            column = cast_to_text(column).str.to_lowercase().replace(_BOOLEAN_DIGITS)
        quantities = parse_numbers(column, rows.create_cell_locator("weight")).copy()
    elif is_return_event.any():
        quantities = np.full(len(event_types), np.nan)
    else:
        return np.ones(len(event_types))
    is_purchase = event_types == EventType.PURCHASE.value
    is_return = is_return_event | (is_purchase & (quantities < 0) & rows.keep_mask)
    rows.drop_rows(is_return_event, DropReason.RETURN_EVENT)
    rows.drop_rows(quantities < 0, DropReason.NEGATIVE_QUANTITY)
    if "event" in rows.column_roles and not is_indicator:  # a view has no quantity
        is_missing = np.isnan(quantities) | (quantities == 0)
        quantities[is_missing] = np.where(is_return[is_missing], np.nan, 1)
    rows.drop_rows(np.isnan(quantities), DropReason.MISSING_WEIGHT)
    rows.drop_rows(quantities == 0, DropReason.ZERO_WEIGHT)
    if is_return.any():
        is_cancellation = event_types == EventType.CANCELLATION.value
        is_purchase &= rows.keep_mask
        balances = match_returns(columns, quantities, is_purchase, is_return, is_cancellation)
        _apply_returns(rows, weights, quantities, is_cancellation, balances)
    weights.values *= quantities
    return quantities


def _apply_returns(
    rows: RowSet,
    weights: RowWeights,
    quantities: Float64Array,
    is_cancellation: BoolArray,
    balances: pl.DataFrame,
) -> None:
    """Write `balances` from `match_returns` to `quantities`, and drop fully returned purchases."""
    unmatched_returns = balances.filter("is_return", pl.col("quantity") > 0)
    return_indices = unmatched_returns["index"].to_numpy()
    weights.unmatched_returns = UnmatchedReturns(
        return_indices, unmatched_returns["quantity"].to_numpy(), is_cancellation[return_indices]
    )
    purchases = balances.filter(~pl.col("is_return"))
    purchase_indices = purchases["index"].to_numpy()
    quantities[purchase_indices] = purchases["quantity"].to_numpy()
    # An item stays recommendable to a user who did not return all of it.
    is_fully_returned = purchases.select(pl.col("quantity").max().over("user", "item") == 0)
    weights.is_excluded[purchase_indices] = is_fully_returned.to_series().to_numpy()
    rows.drop_rows(quantities == 0, DropReason.RETURNED_PURCHASE)
