"""Scoring of interaction log columns for the item, user, basket, session and label roles."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kinvec.io.readers.interactions.feedback_scores import score_event
from kinvec.io.readers.interactions.time_scores import score_time
from kinvec.io.readers.schema.assignment import INFEASIBLE_SCORE
from kinvec.io.readers.schema.names import UNAMBIGUOUS_NAME_SCORE
from kinvec.io.readers.schema.profile import ID_TYPES, ColumnProfile, ValueType

# These are on the same scale as the results of `ColumnName.score_entity`.
_TITLE_SCORE = 0.5  # a log without item ids may name its items
_HASH_NUMBER_SCORE = 0.5  # values such as #1001 are order numbers
_URL_SCORE = 0.42
_EMAIL_SCORE = 0.42  # addresses under an unknown name
_UNKNOWN_ID_SCORE = 0.35  # `pizza_id`
_MIN_NAMED_SCORE = 0.3  # unless a column has this score, those with unknown names are candidates
_UNKNOWN_NAME_SCORE = 0.25  # `pizza`
_EMPTY_COLUMN_SCORE = 0.1  # later rows or updates may have values
_LABEL_SCORE = 0.02  # too low to affect the other roles

_EMAIL_ADDRESS_PATTERN = re.compile(r"[^@\s]+@[^@\s]+")
_MAX_LINE_NUMBER = 1000
_TIME_TYPES = (ValueType.DATE, ValueType.TIME_OF_DAY)


class IdScorer:
    """Computes id role scores that depend on the other column `profiles` of the table.

    `has_group` is whether the caller specified a basket or session column.
    """

    def __init__(self, profiles: Sequence[ColumnProfile], has_group: bool) -> None:
        self._profiles = profiles
        self._item_profiles = [profile for profile in profiles if profile.name.score_entity("item")]
        self._user_profiles = [profile for profile in profiles if profile.name.score_entity("user")]
        self.has_group = has_group or any(
            max(self.score_basket(profile), score_visit(profile)) >= _MIN_NAMED_SCORE
            for profile in profiles
        )

    def score_item(self, profile: ColumnProfile) -> float:
        """Return the score of `profile` as the item id."""
        column_name = profile.name
        if score := column_name.score_entity("item"):
            if column_name.is_weak("item") and profile.has_few_categories:
                score /= 2  # `app` and `variant` may be categories
            elif column_name.head.tag == "item" and score < UNAMBIGUOUS_NAME_SCORE:
                score *= profile.type != ValueType.FREE_TEXT  # `review_content`
        elif column_name.has_only("name", "text"):
            score = _TITLE_SCORE
        elif (
            column_name.head.tag == "url"
            and column_name.has_only("url", "")
            and not self._has_named_item
        ):
            score = _URL_SCORE
        elif not self._has_named_item and (column_name.head.tag == "id" or not self._item_profiles):
            score = _score_unknown_name("item", profile)
        if not score or profile.missing_fraction == 1 or profile.type in _TIME_TYPES:
            return 0.0
        # Without another entity column, such as an order id, the rows may be one user's items.
        may_be_row_key = (
            score < UNAMBIGUOUS_NAME_SCORE or len(self._item_profiles) > 1 or self.has_group
        )
        if (may_be_row_key and profile.is_row_key) or self._is_line_number(profile):
            return 0.0
        if profile.is_unique:  # the table is too small to prove that this is a row key
            score *= 0.6 if profile.is_ascending else 0.7
        return score * (1 - profile.missing_fraction / 2)

    @cached_property
    def _has_named_item(self) -> bool:
        return any(self.score_item(profile) >= _MIN_NAMED_SCORE for profile in self._item_profiles)

    def _is_line_number(self, profile: ColumnProfile) -> bool:
        """Return whether `profile` holds order line numbers, such as 1, 2, 3 or 10, 20, 30.

        Its minimum must equal its mode. It is also independent of another item column, or
        has a name such as `line_no` and increments by a constant step between resets.
        """
        if profile.type != ValueType.INTEGER or not profile.is_between(0, _MAX_LINE_NUMBER):
            return False
        min_value, min_value_count = profile.numbers.min(), profile.counts[profile.numbers.argmin()]
        if min_value > 10 or min_value_count < profile.counts.max():
            return False
        if 10 * min_value_count >= profile.row_count and any(
            len(other_profile.values) >= len(profile.values)
            and not other_profile.is_nested_with(profile)
            for other_profile in self._item_profiles
        ):
            return True
        if min_value_count <= 2 or not profile.name.has_word("number", "no", "num", "nr", "line"):
            return False
        row_values = profile.numbers[profile.codes]
        is_in_sequence = (np.diff(row_values) == max(min_value, 1)) | (row_values[1:] == min_value)
        return bool(is_in_sequence.mean() > 0.95)

    def score_user(self, profile: ColumnProfile) -> float:
        """Return the score of `profile` as the user id."""
        score = profile.name.score_entity("user")
        if not score and profile.name.has_only("user", "") and _has_email_addresses(profile):
            score = 0.0 if profile.has_few_categories else _EMAIL_SCORE
        if not (score or self.has_group or self._has_named_user):
            is_order = profile.is_row_key or self._determines_time(profile)
            score = 0.0 if is_order else _score_unknown_name("user", profile)
        if not score or profile.type in _TIME_TYPES:
            return 0.0
        if profile.type == ValueType.EMPTY:
            return _EMPTY_COLUMN_SCORE * score if score >= UNAMBIGUOUS_NAME_SCORE else 0.0
        if profile.name.is_weak("user") and profile.has_few_categories:
            score = 0.0 if self.has_group else score / 2  # `client` may be a browser
        return score * (1 - 0.7 * profile.missing_fraction)

    @cached_property
    def _has_named_user(self) -> bool:
        return any(self.score_user(profile) >= _MIN_NAMED_SCORE for profile in self._user_profiles)

    def score_basket(self, profile: ColumnProfile) -> float:
        """Return the score of `profile` as the order id, also under a name such as `Ref`."""
        column_name = profile.name
        if column_name.score_entity("basket"):
            return _score_group("basket", profile)
        is_generic_name = column_name.has_only("id", "name") or (
            column_name.has_only("", "id") and column_name.head.tag
        )
        if not is_generic_name or profile.type not in ID_TYPES:
            return 0.0
        if all(cell[0] == "#" and cell[-1].isdigit() for cell in profile.examples):
            return _HASH_NUMBER_SCORE
        if 2 * sum(any(map(str.isdigit, cell)) for cell in profile.examples) < len(
            profile.examples
        ):
            return 0.0
        if not self._determines_time(profile):
            return 0.0
        has_one_user = not self._user_profiles or any(
            profile.determines(user_profile) and not user_profile.may_determine(profile)
            for user_profile in self._user_profiles
        )
        return _MIN_NAMED_SCORE if has_one_user else 0.0

    def _determines_time(self, profile: ColumnProfile) -> bool:
        return any(map(profile.determines, self._time_profiles))

    @cached_property
    def _time_profiles(self) -> list[ColumnProfile]:
        return [
            profile
            for profile in self._profiles
            if not profile.name.has_tag("secondary", "user", "item") and score_time(profile) > 0
        ]


def score_visit(profile: ColumnProfile) -> float:
    """Return the score of `profile` as the session id."""
    return _score_group("visit", profile)


def _score_group(role: str, profile: ColumnProfile) -> float:
    """Return the score of a column that is named for `role`, "basket" or "visit"."""
    column_name = profile.name
    if not (score := column_name.score_entity(role)):
        return 0.0
    is_unambiguous = column_name.has_only(role, "id") and score >= UNAMBIGUOUS_NAME_SCORE
    if profile.type == ValueType.EMPTY:
        return _EMPTY_COLUMN_SCORE if is_unambiguous else 0.0
    if profile.type in _TIME_TYPES or (column_name.head.tag == role and profile.is_subset_of(0, 1)):
        return 0.0
    # `sort_order` and `order_description` are not ids; `user_session` and `order_name` are.
    is_id_name = column_name.head.tag == "id" or column_name.has_only(
        role, "user", "action", "name"
    )
    if not (
        is_unambiguous
        or (is_id_name and profile.type in ID_TYPES and "secondary" not in column_name.tags)
    ):
        return 0.0
    # `order_number` may count a user's orders, and a `transaction_id` may be that of one row.
    score -= 0.1 * column_name.has_word("number") + 0.25 * profile.is_unique
    return score * (1 - profile.missing_fraction / 2)


def _has_email_addresses(profile: ColumnProfile) -> bool:
    return bool(profile.examples) and all(map(_EMAIL_ADDRESS_PATTERN.fullmatch, profile.examples))


def _score_unknown_name(role: str, profile: ColumnProfile) -> float:
    """Return the score of `profile` for `role` if its column name is not an alias of `role`."""
    column_name = profile.name
    if column_name.tags - {"", "id", "name", "event", role} or column_name.head.tag == "event":
        return 0.0
    if profile.type not in ID_TYPES or score_event(profile):
        return 0.0
    if column_name.head.tag == "id":
        return _UNKNOWN_ID_SCORE
    is_measure = len(profile.values) > max(0.9 * profile.row_count, 50) or profile.is_unix_time
    if is_measure or profile.has_few_categories:
        return 0.0
    return _UNKNOWN_ID_SCORE if role in column_name.tags else _UNKNOWN_NAME_SCORE


def is_same_entity(role: str, first_profile: ColumnProfile, second_profile: ColumnProfile) -> bool:
    """Return whether `first_profile` and `second_profile` identify the entity `role`, at any
    granularity.
    """
    is_named = any(
        profile.name.score_entity(role) or profile.name.has_only("name", "text", "url")
        for profile in (first_profile, second_profile)
    )
    return is_named and first_profile.is_nested_with(second_profile)


def score_label(profile: ColumnProfile) -> float:
    """Return the score of `profile` as the item's name: a title, a name or a description."""
    column_name = profile.name
    is_item_attribute = column_name.score_entity("item") or column_name.has_only("name", "text")
    if column_name.head.tag not in ("name", "text") or not is_item_attribute or profile.is_numeric:
        return 0.0
    title_bonus = (
        0.3 if column_name.has_word("title", "标题") else 0.15 * ("item" in column_name.tags)
    )
    return _LABEL_SCORE * (1 + title_bonus - 0.25 * (column_name.head.tag == "text"))


def score_item_with_label(item_profile: ColumnProfile, label_profile: ColumnProfile) -> float:
    """Return a pair score that rewards a shared noun or a dependency of `label_profile` on
    `item_profile`.
    """
    item_nouns = [word.text for word in label_profile.name.words if word.tag == "item"]
    is_contradicted = not item_nouns and not item_profile.may_determine(label_profile)
    return _LABEL_SCORE * (0.1 * item_profile.name.has_word(*item_nouns) - 0.6 * is_contradicted)


def _is_unambiguous_user(user_profile: ColumnProfile) -> bool:
    return "user" in user_profile.name.tags and not user_profile.name.is_weak("user")


def score_item_with_user(item_profile: ColumnProfile, user_profile: ColumnProfile) -> float:
    """Return a penalty if `user_profile` is an attribute of `item_profile`, such as `author_id`, or
    else 0.
    """
    return (
        -0.3
        if not _is_unambiguous_user(user_profile) and item_profile.determines(user_profile)
        else 0.0
    )


def score_basket_with_user(basket_profile: ColumnProfile, user_profile: ColumnProfile) -> float:
    """Return a penalty unless the relation of `basket_profile` to `user_profile` is many-to-one."""
    if not basket_profile.may_determine(user_profile):
        return -0.09 if _is_unambiguous_user(user_profile) else INFEASIBLE_SCORE
    return -0.09 if user_profile.determines(basket_profile) else 0.0
