"""Identifiers of the reasons for which an input row is dropped."""

from collections.abc import Mapping
from enum import StrEnum

from kinvec.errors import InputError


class DropReason(StrEnum):
    """The reason for which an input row was dropped.

    Each value is a key of `info["data"]["rows_dropped"]` in model files, so it must never change.
    To reword a message, edit `_DESCRIPTIONS`.
    """

    MISSING_ID = "no id"
    MISSING_ITEM = "no item"
    MISSING_NODE = "no node"
    MISSING_RATING = "no rating"
    MISSING_TIME = "no time"
    MISSING_USER = "no user"
    MISSING_WEIGHT = "no weight"
    ROUNDED_ID = "id rounded by a spreadsheet"
    DUPLICATE_ID = "repeated id"
    PLACEHOLDER_USER = "placeholder user"
    ALREADY_APPLIED = "already applied"
    UNREADABLE_FILE = "unreadable"

    FAILED_CONDITION = "failed --where"
    BELOW_MIN_WEIGHT = "below --min-weight"
    ITEM_BELOW_MIN_COUNT = "item below --min-count"
    NEW_ITEM_BELOW_MIN_COUNT = "new item below --min-count"

    ZERO_WEIGHT = "zero weight"
    ZERO_EVENT_WEIGHT = "event of no weight"
    NEGATIVE_QUANTITY = "returned (negative weight)"
    RETURN_EVENT = "return or cancellation"
    RETURNED_PURCHASE = "purchase that was returned"
    NONPOSITIVE_RATING = "rating of 0 or less"
    LOW_RATING = "low rating"

    NONPOSITIVE_EDGE_WEIGHT = "no weight above 0"
    SELF_LOOP = "self-loop"


# The row lacks a required value, as opposed to being valid and filtered out.
INVALID_ROW_REASONS = frozenset(
    {
        DropReason.MISSING_ITEM,
        DropReason.MISSING_NODE,
        DropReason.MISSING_RATING,
        DropReason.MISSING_TIME,
        DropReason.MISSING_USER,
        DropReason.MISSING_WEIGHT,
        DropReason.ROUNDED_ID,
    }
)

# The display text of each reason whose stored value names a CLI flag instead of a parameter.
_DESCRIPTIONS: dict[str, str] = {
    DropReason.FAILED_CONDITION: "failed `where`",
    DropReason.BELOW_MIN_WEIGHT: "below `min_weight`",
    DropReason.ITEM_BELOW_MIN_COUNT: "item below `min_count`",
    DropReason.NEW_ITEM_BELOW_MIN_COUNT: "new item below `min_count`",
}


def format_drop_counts(drop_counts: Mapping[str, int]) -> str:
    """Return text such as "no item: 3; low rating: 1,200". An unknown reason appears as stored."""
    return "; ".join(
        f"{_DESCRIPTIONS.get(reason, reason)}: {row_count:,}"
        for reason, row_count in drop_counts.items()
    )


def create_no_rows_error(row_count: int, drop_counts: Mapping[str, int]) -> InputError:
    """Return the error for an input whose `row_count` rows were all dropped."""
    return InputError(f"All {row_count:,} rows were dropped ({format_drop_counts(drop_counts)}).")
