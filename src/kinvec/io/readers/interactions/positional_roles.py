"""Inference of the column roles of a headerless log from column positions and values."""

from collections.abc import Collection, Sequence

from kinvec.errors import InputError
from kinvec.io.readers.interactions.feedback_scores import score_event
from kinvec.io.readers.schema.assignment import Assignment
from kinvec.io.readers.schema.profile import ID_TYPES, ColumnProfile, ValueType
from kinvec.io.tabular.input_table import InputTable
from kinvec.io.tabular.timestamps import is_compact_date, is_unix_time

_THIRD_POSITION = 2


def assign_roles_by_position(
    table: InputTable,
    profiles: Sequence[ColumnProfile],
    fixed_columns: Assignment,
    open_roles: Collection[str],
    should_reject_ambiguous: bool,
) -> Assignment:
    """Return `fixed_columns`, plus a column for each of `open_roles` that has one.

    The first two id-like columns are the user and the item. With `should_reject_ambiguous`, raise
    InputError for a remaining column that may be the real item, a weight or part of a sequence.
    """
    free_profiles = [profile for profile in profiles if profile not in fixed_columns.values()]
    has_group = not fixed_columns.keys().isdisjoint(["basket", "visit"])
    id_roles = [
        role for role in (["item"] if has_group else ["user", "item"]) if role in open_roles
    ]
    id_profiles = _select_id_columns(free_profiles, len(id_roles))
    assignment = dict(zip(id_roles, id_profiles, strict=False)) | fixed_columns

    def is_rating(profile: ColumnProfile) -> bool:
        if "weight" in assignment or "event" in assignment or "item" not in assignment:
            return False
        is_last_of_four = (
            "time" in assignment and len(profiles) == 4 and assignment["item"].position < 2
        )
        if not should_reject_ambiguous:  # the options may be meant to ignore this column
            return is_last_of_four and _is_rating_scale(profile) and profile.is_between(0, 5)
        is_candidate = is_last_of_four or _follows_user_and_item(profile, assignment)
        return is_candidate and _is_rating_scale(profile)

    role_tests = {"time": _is_timestamp, "event": score_event, "rating": is_rating}
    for role, is_match in role_tests.items():
        if role in open_roles:
            remaining_profiles = (
                profile for profile in free_profiles if profile not in assignment.values()
            )
            if matching_profile := next(filter(is_match, remaining_profiles), None):
                assignment[role] = matching_profile
    if should_reject_ambiguous and assignment.keys() >= {"user", "item"}:
        for profile in free_profiles:
            if profile not in assignment.values() and not _is_irrelevant(profile, assignment):
                position = profile.column
                raise InputError(
                    f"Cannot infer the role of column {position} of {table.name}. "
                    f"{table.describe_columns()} Pass `item={position}`, `time={position}`, "
                    f"`weight={position}` or `rating={position}`; "
                    f"`user={assignment['user'].column}` and `item={assignment['item'].column}` to "
                    "ignore the column; or `sequences=True` if each line is a sequence of items."
                )
    return assignment


def _select_id_columns(profiles: Sequence[ColumnProfile], column_count: int) -> list[ColumnProfile]:
    """Return the `column_count` of `profiles` with the lowest id penalty, in column order."""
    profiles = [profile for profile in profiles if profile.type != ValueType.DATE]
    if len(profiles) <= column_count:
        return profiles

    def rank_as_id(profile: ColumnProfile) -> int:
        """Return 0 for an id, up to 4 for a column that can hardly be one."""
        if profile.type in (ValueType.EMPTY, ValueType.TIME_OF_DAY, ValueType.FREE_TEXT):
            return 4
        if profile.position >= _THIRD_POSITION and (
            profile.is_between(0, 5) or profile.is_unix_time
        ):
            return 3
        if profile.type == ValueType.DECIMAL or (score_event(profile) and len(profile.values) > 1):
            return 3
        if profile.is_unix_time and not any(
            other_profile.position > profile.position and other_profile.is_unix_time
            for other_profile in profiles
        ):
            # Unlike timestamps, long numeric ids have low cardinality and no dependent column.
            is_time = 2 * len(profile.values) > profile.row_count or any(
                profile.determines(other_profile)
                for other_profile in profiles
                if other_profile is not profile
            )
            return 2 * is_time
        return int(_is_row_number(profile))

    selected_profiles = sorted(profiles, key=rank_as_id)[:column_count]
    return sorted(selected_profiles, key=lambda profile: profile.position)


def _follows_user_and_item(profile: ColumnProfile, assignment: Assignment) -> bool:
    return profile.position == assignment["item"].position + 1 == assignment["user"].position + 2


def _is_row_number(profile: ColumnProfile) -> bool:
    return profile.type == ValueType.INTEGER and profile.is_row_key and profile.is_ascending


def _is_timestamp(profile: ColumnProfile) -> bool:
    return profile.type == ValueType.DATE or (
        profile.is_numeric
        and all(is_unix_time(cell) or is_compact_date(cell) for cell in profile.examples)
    )


def _is_rating_scale(profile: ColumnProfile) -> bool:
    """Return whether `profile` has only multiples of 0.5 from -1 (unrated) to 10."""
    if not profile.is_numeric or not profile.is_between(-1, 10):
        return False
    return bool((2 * profile.numbers % 1 == 0).all() and (profile.numbers > 0).any())


def _is_irrelevant(profile: ColumnProfile, assignment: Assignment) -> bool:
    """Return whether `profile` can be ignored, such as an item attribute or a row number."""
    item_profile = assignment["item"]
    if profile.name.words or _is_row_number(profile) or profile.type == ValueType.FREE_TEXT:
        return True  # only a partition column has a name
    user_profile, time_profile = assignment["user"], assignment.get("time")
    if item_profile.determines(user_profile) or (
        time_profile
        and item_profile.may_determine(user_profile)
        and item_profile.determines(time_profile)
    ):
        return False  # `item_profile` may be an order, followed by the real item
    if item_profile.determines(profile):
        return True
    if "time" not in assignment and "event" not in assignment:
        return False
    may_be_weight = _follows_user_and_item(profile, assignment) and profile.is_numeric
    if may_be_weight and "event" not in assignment:
        return False
    if profile.type not in ID_TYPES or len(profile.values) <= len(item_profile.values):
        return True
    return "event" in assignment and not profile.may_determine(
        item_profile
    )  # else `item_profile` may be its category
