"""Matching of returns and cancellations to the purchases that they reverse."""

import numpy as np
import polars as pl

from kinvec.typing import BoolArray, Float64Array, NamedArrays

_QUANTITY_DECIMALS = 6  # rounding removes the floating-point error of cumulative sums
_QUANTITY = pl.col("quantity")


def match_returns(
    columns: NamedArrays,
    quantities: Float64Array,
    is_purchase: BoolArray,
    is_return: BoolArray,
    is_cancellation: BoolArray,
) -> pl.DataFrame:
    """Subtract each return from earlier purchases of its item by its user, latest first.

    `columns` has codes (-1 if missing) under "user" and "item", and optionally "basket", "visit"
    and "time". Purchases in the same order match first, then those of equal quantity, then the
    others. A return with a NaN quantity reverses one whole purchase. A return that
    `is_cancellation` and has an order id matches only that order.

    The result has a row for each purchase or return of a (user, item) pair with a return: its
    "index" in `columns`, "user", "item", "is_return", and the "quantity" that remains unmatched.
    """
    pair_codes = (columns["user"].astype(np.int64) << 32) | columns["item"].astype(np.uint32)
    has_return = pl.Series(pair_codes).is_in(pl.Series(pair_codes[is_return]).implode()).to_numpy()
    row_indices = np.flatnonzero(has_return & (is_purchase | is_return))
    missing_codes = np.full(len(row_indices), -1)
    events = pl.DataFrame(
        {"basket": missing_codes, "visit": missing_codes, "time": np.zeros(len(row_indices))}
        | {name: column[row_indices] for name, column in columns.items()}
        | {"index": row_indices, "quantity": np.abs(quantities[row_indices])}
        | {"is_return": is_return[row_indices], "is_cancellation": is_cancellation[row_indices]},
        nan_to_null=True,
    ).sort("time", "is_return", "index")

    has_user, has_basket = pl.col("user") >= 0, pl.col("basket") >= 0
    last_quantity = pl.when(~pl.col("is_return")).then(_QUANTITY).forward_fill()
    default_quantity = pl.coalesce(
        last_quantity.over("user", "item", "basket"), last_quantity.over("user", "item"), 1.0
    )
    events = events.with_columns(_QUANTITY.fill_null(default_quantity))
    # An anonymous user is identified by the session.
    events = events.with_columns(visit=pl.when(has_user).then(0).otherwise("visit"))
    may_cross_orders = (pl.col("visit") >= 0) & ~(pl.col("is_cancellation") & has_basket)
    events = _match_in_groups(events, has_basket, ["basket"])
    events = _match_in_groups(events, may_cross_orders, ["visit", "quantity"])
    events = _match_in_groups(events, may_cross_orders, ["visit"])
    return events.select("index", "user", "item", "is_return", "quantity")


def _match_in_groups(
    events: pl.DataFrame, is_eligible: pl.Expr, key_columns: list[str]
) -> pl.DataFrame:
    """Reduce "quantity" by last-in, first-out matching among eligible `events` with equal
    `key_columns`.

    The balance is a group's cumulative signed quantity. The remainder of a purchase is the minimum
    subsequent balance minus the previous balance. The remainder of a return is the amount by which
    it reduces the minimum balance below 0.
    """
    group_keys = ["user", "item", *key_columns]
    signed_quantity = pl.when("is_return").then(-_QUANTITY).otherwise(_QUANTITY)
    events = events.with_columns(delta=pl.when(is_eligible).then(signed_quantity).otherwise(0.0))
    events = events.with_columns(balance=pl.col("delta").cum_sum().over(group_keys))
    balance = pl.col("balance")
    previous_balance = balance - pl.col("delta")
    purchase_remainder = balance.cum_min(reverse=True).over(group_keys) - previous_balance
    return_remainder = previous_balance.cum_min().over(group_keys) - balance
    remainder = pl.when("is_return").then(return_remainder).otherwise(purchase_remainder)
    remainder = remainder.clip(0).round(_QUANTITY_DECIMALS)
    return events.with_columns(quantity=pl.when(is_eligible).then(remainder).otherwise(_QUANTITY))
