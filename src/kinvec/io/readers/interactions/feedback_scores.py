"""Scoring of interaction log columns for the weight, rating and event roles."""

import numpy as np

from kinvec.io.readers.interactions.event_types import EventType, classify_event, is_known_event
from kinvec.io.readers.schema.assignment import INFEASIBLE_SCORE
from kinvec.io.readers.schema.names import is_indicator_name
from kinvec.io.readers.schema.profile import ColumnProfile, ValueType

# A rating excludes a weight and an event type, so all of these scores compete.
_QUANTITY_SCORE = 1.0
_QUALIFIED_QUANTITY_SCORE = 0.9  # `qty_ordered`
_EVENT_SCORE = 0.85  # `event_type`, or event names under any column name
_COUNT_SCORE = 0.85  # `plays`
_RATING_SCORE = 0.8
_QUALIFIED_RATING_SCORE = 0.6  # `review_score`
_INDICATOR_SCORE = 0.6  # 0 and 1 under `is_click`
_LOW_CONFIDENCE_SCORE = 0.45

_MAX_EVENT_NAME_COUNT = 50
_MAX_MISSING_EVENT_FRACTION = 0.05
_REVERSAL_EVENT_TYPES = {EventType.RETURN, EventType.CANCELLATION}


def score_weight(profile: ColumnProfile) -> float:
    """Return the score of `profile` as a quantity, a count or a 0/1 indicator of a positive."""
    column_name = profile.name
    if is_indicator_column(profile):
        return _INDICATOR_SCORE * (1 - profile.missing_fraction) if profile.numbers.any() else 0.0
    if "quantity" not in column_name.tags or profile.type == ValueType.EMPTY:
        return 0.0
    is_count = column_name.is_weak("quantity")
    if column_name.has_only("quantity") and not column_name.has_parenthetical:
        return _COUNT_SCORE * _has_numbers(profile) if is_count else _QUANTITY_SCORE
    if not profile.is_numeric or "secondary" in column_name.tags:
        return 0.0
    if is_count:  # `play_count` counts events, but `review_count` and `item_weight` do not
        if not column_name.has_only(
            "quantity", "action", "feedback", "event"
        ) or column_name.has_word("review"):
            return 0.0
        score = _COUNT_SCORE if column_name.has_word("play", "播放") else _LOW_CONFIDENCE_SCORE
    elif column_name.has_only("quantity", "action", "item", "basket") or column_name.has_word(
        "line"
    ):
        score = _QUALIFIED_QUANTITY_SCORE
    elif column_name.has_only("quantity", "") and column_name.head.tag == "quantity":
        score = _LOW_CONFIDENCE_SCORE
    else:
        return 0.0
    return score * (1 - profile.missing_fraction / 2)


def is_indicator_column(profile: ColumnProfile) -> bool:
    """Return whether `profile` is a binary (0/1) indicator of positive feedback."""
    return is_indicator_name(profile.column) and profile.is_subset_of(0, 1)


def _has_numbers(profile: ColumnProfile) -> bool:
    """Return whether the values are numbers, or text such as "4 stars" that parsing will reject."""
    return profile.is_numeric or any(
        cell[0].isdigit() or cell.lower() in ("true", "false") for cell in profile.examples
    )


def score_rating(profile: ColumnProfile) -> float:
    """Return the score of `profile` as an explicit rating, or as -1 and 1 for dislike and like."""
    column_name = profile.name
    if is_indicator_name(profile.column) and profile.is_subset_of(-1, 1):
        return _INDICATOR_SCORE if len(profile.values) == 2 else 0.0
    if column_name.head.tag != "rating" or not _has_numbers(profile):
        return 0.0
    if column_name.has_only("rating") and not column_name.has_word("rate"):
        return (_RATING_SCORE - 0.1 * column_name.head.is_weak) * (1 - profile.missing_fraction / 2)
    if not profile.is_between(-10, 10) or (column_name.head.is_weak and profile.is_between(0, 1)):
        return 0.0
    if column_name.has_only("rating", "user", "item", "action"):
        return _QUALIFIED_RATING_SCORE - profile.missing_fraction
    is_rating = not column_name.head.is_weak and column_name.has_only("rating", "")
    return _LOW_CONFIDENCE_SCORE - profile.missing_fraction if is_rating else 0.0


def is_same_measure(first_profile: ColumnProfile, second_profile: ColumnProfile) -> bool:
    """Return whether `first_profile` and `second_profile` have equal values in every sample row."""
    return first_profile.values == second_profile.values and np.array_equal(
        first_profile.codes, second_profile.codes
    )


def _list_event_types(profile: ColumnProfile) -> set[EventType]:
    """Return the known event types in `profile`; empty above `_MAX_EVENT_NAME_COUNT` values."""
    if profile.type != ValueType.SHORT_TEXT or len(profile.values) > _MAX_EVENT_NAME_COUNT:
        return set()
    return {classify_event(value) for value in profile.values if is_known_event(value)}


def has_event_values(profile: ColumnProfile) -> bool:
    """Return whether a few event names fill most rows, or include purchases and another kind."""
    if profile.type != ValueType.SHORT_TEXT or not any(map(is_known_event, set(profile.examples))):
        return False
    event_types = _list_event_types(profile)
    if not event_types or (EventType.PURCHASE in event_types and len(event_types) > 1):
        return bool(event_types)
    is_known = np.array(list(map(is_known_event, profile.values)))
    return bool(2 * profile.counts[is_known].sum() > profile.counts.sum())


def score_event(profile: ColumnProfile) -> float:
    """Return the score of `profile` as the event type."""
    column_name = profile.name
    if "event" in column_name.tags and column_name.has_only("event", "type", "name", "user"):
        if profile.type in (ValueType.EMPTY, ValueType.DATE) or column_name.has_word("label"):
            return 0.0
        if has_event_values(profile):
            return _EVENT_SCORE + 0.15
        if column_name.has_only("event", "type") and not column_name.words[0].is_weak:
            return _EVENT_SCORE
        is_categorical = profile.type == ValueType.SHORT_TEXT and profile.has_few_categories
        return _LOW_CONFIDENCE_SCORE if is_categorical else 0.0
    if column_name.has_tag("other", "item", "url", "source", "secondary"):
        # With such a name, all values must be known events that include views and purchases.
        is_funnel = (
            has_event_values(profile)
            and _list_event_types(profile) >= {EventType.OTHER, EventType.PURCHASE}
            and all(map(is_known_event, profile.values))
        )
        if not is_funnel:
            return 0.0
    if "status" in column_name.tags:
        # A status column scores only if it has a reversal, or both view and intent events.
        event_types = _list_event_types(profile)
        has_actions = event_types >= {EventType.OTHER, EventType.INTENT}
        score = _LOW_CONFIDENCE_SCORE if event_types & _REVERSAL_EVENT_TYPES or has_actions else 0.0
    elif column_name.head.tag in ("id", "text") or not has_event_values(profile):
        return 0.0
    elif len(_list_event_types(profile)) > 1:
        score = _EVENT_SCORE + 0.08 * (column_name.head.tag == "type")
    else:
        score = _LOW_CONFIDENCE_SCORE if column_name.tags <= {"type"} else 0.0
    return score if score and profile.missing_fraction <= _MAX_MISSING_EVENT_FRACTION else 0.0


def score_entity_with_number(entity_profile: ColumnProfile, profile: ColumnProfile) -> float:
    """Return `INFEASIBLE_SCORE` if `profile` is a numeric attribute of `entity_profile`, or
    else 0.
    """
    column_name = profile.name
    is_unambiguous = len(column_name.words) == 1 and not column_name.has_word("weight", "score")
    return INFEASIBLE_SCORE if not is_unambiguous and entity_profile.determines(profile) else 0.0


def score_entity_with_event(entity_profile: ColumnProfile, event_profile: ColumnProfile) -> float:
    """Rule out a column that describes the user or item `entity_profile`, such as a
    product `type`.
    """
    is_unambiguous = "event" in event_profile.name.tags and not event_profile.is_subset_of(0, 1)
    return (
        INFEASIBLE_SCORE if not is_unambiguous and entity_profile.determines(event_profile) else 0.0
    )
