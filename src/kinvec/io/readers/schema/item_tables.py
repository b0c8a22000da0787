"""Scoring of catalog and label table columns for the id, text and label roles."""

from collections.abc import Sequence
from functools import partial

from kinvec.io.readers.schema.assignment import RoleSpec, assign_roles
from kinvec.io.readers.schema.names import ColumnName
from kinvec.io.readers.schema.profile import ColumnProfile, ValueType
from kinvec.io.tabular.input_table import InputTable

# The scores of a column as the id. An item's name, such as `sku`, has that of `score_entity`.
_ID_SCORE = 1.1
_GENERIC_ID_SCORE = 0.8  # `code`, `handle`
_OTHER_ID_SCORE = 0.65  # `show_id`
_FIRST_COLUMN_SCORE = 0.58
_TITLE_SCORE = 0.5
_UNKNOWN_NAME_SCORE = 0.2
_UNLIKELY_SCORE = 0.05

_NON_ID_TYPES = (ValueType.DATE, ValueType.DECIMAL, ValueType.NESTED)
_TEXT_TYPES = (ValueType.FREE_TEXT, ValueType.SHORT_TEXT)
_MIN_DISTINCT_RATIO = 0.6  # distinct ids per distinct text


def infer_id_column(table: InputTable, profiles: Sequence[ColumnProfile]) -> ColumnProfile | None:
    """Return the one of `profiles` that identifies the rows of `table`, or None."""
    role_spec = RoleSpec(
        partial(_score_id, infer_text_column(profiles)), True, _has_tag_or_is_first
    )
    return assign_roles(table, profiles, {"id": role_spec}, {}, {}).get("id")


def _score_id(text_profile: ColumnProfile | None, profile: ColumnProfile) -> float:
    """Return the score of `profile` as the id of the items in `text_profile`. Rows may repeat an
    id.
    """
    item_count = text_profile.distinct_count if text_profile else profile.row_count
    distinct_ratio = min(profile.distinct_count / item_count, 1.0) if item_count else 1.0
    if score := _score_id_name(profile.name):
        return score * min(distinct_ratio / _MIN_DISTINCT_RATIO, 1.0) ** 2
    if distinct_ratio < _MIN_DISTINCT_RATIO or profile.type in _NON_ID_TYPES:
        return 0.0
    column_name, is_first = profile.name, profile.position == 0
    if column_name.head.tag == "name" and (
        column_name.has_only("name", "") or column_name.score_entity("item")
    ):
        score = _FIRST_COLUMN_SCORE if is_first else _TITLE_SCORE
    elif profile.type == ValueType.FREE_TEXT or column_name.head.tag == "text":
        score = 0.0 if profile is text_profile else _UNLIKELY_SCORE
    elif is_first and "other" not in column_name.tags:
        score = _FIRST_COLUMN_SCORE
    elif column_name.score_entity("item"):
        score = _TITLE_SCORE
    elif profile.type == ValueType.SHORT_TEXT or is_first:
        score = _UNKNOWN_NAME_SCORE
    else:
        score = _UNLIKELY_SCORE  # a count may be unique by chance
    return score * distinct_ratio**2


def _score_id_name(column_name: ColumnName) -> float:
    """Return the score of a name such as `id`, `sku` or `show_id`, and 0 for any other."""
    if column_name.has_only("id"):
        if column_name.has_word("number", "no"):  # it may number the rows
            return _OTHER_ID_SCORE - 0.05
        return _ID_SCORE if column_name.head.text == "id" else _GENERIC_ID_SCORE
    if (score := column_name.score_entity("item")) > _OTHER_ID_SCORE:
        return score
    is_id = column_name.head.tag == "id" and not column_name.has_tag("other", "secondary")
    return _OTHER_ID_SCORE if is_id else 0.0


def _has_tag_or_is_first(first_profile: ColumnProfile, second_profile: ColumnProfile) -> bool:
    """Return whether `first_profile` is column 0 or has a name tag, which breaks a tie."""
    return first_profile.position == 0 or bool(first_profile.name.tags - {""})


def _compute_text_length(profile: ColumnProfile) -> float:
    """Return the mean length of the cells of `profile`, divided by 10 for hashes and codes."""
    has_words = any(
        " " in cell or not cell.isascii() or cell.isalpha() for cell in profile.examples
    )
    return profile.mean_length / (1 if has_words else 10)


def infer_text_column(profiles: Sequence[ColumnProfile]) -> ColumnProfile | None:
    """Return the one of `profiles` with the longest text, or None. URLs and dates are not text."""
    text_profiles = [profile for profile in profiles if profile.type in _TEXT_TYPES]
    text_profiles.sort(key=lambda profile: profile.name.ranks)
    return max(text_profiles, key=_compute_text_length, default=None)


def infer_label_column(
    profiles: Sequence[ColumnProfile], is_required: bool
) -> ColumnProfile | None:
    """Return the one of `profiles` whose name has the tag "name", such as `title`, or None.

    If it `is_required`, a description or else the first column of text or numbers is accepted.
    """

    def score_label(profile: ColumnProfile) -> float:
        column_name = profile.name
        if profile.type in (ValueType.EMPTY, ValueType.URL):
            return 0.0
        if column_name.head.tag == "name" and (
            column_name.has_only("name") or column_name.score_entity("item")
        ):
            return (
                1.0 if "item" in column_name.tags or column_name.has_word("title", "标题") else 0.9
            )
        if not is_required:
            return 0.0
        if column_name.head.tag == "name" and "other" not in column_name.tags:
            return 0.7
        if column_name.has_only("text", "item"):
            return 0.5
        if profile.type not in _TEXT_TYPES:
            return 0.1
        return 0.2 if "other" in column_name.tags else 0.3

    def get_sort_key(profile: ColumnProfile) -> tuple[float, list[int], int]:
        score = score_label(profile)
        return -score, profile.name.ranks if score > 0.3 else [], profile.position

    return min(filter(score_label, profiles), key=get_sort_key, default=None)
