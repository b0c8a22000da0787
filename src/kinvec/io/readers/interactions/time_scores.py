"""Scoring of columns for the time role, and detection of date, time-of-day and offset columns."""

from collections.abc import Sequence

from kinvec.io.readers.schema.assignment import INFEASIBLE_SCORE
from kinvec.io.readers.schema.names import is_date_name, is_milliseconds_name
from kinvec.io.readers.schema.profile import ColumnProfile, ValueType
from kinvec.io.tabular.durations import SECONDS_PER_DAY
from kinvec.io.tabular.timestamps import SERIAL_DATE_RANGE, is_compact_date

_EVENT_TIME_SCORE = 1.0  # `order_date`
_UNKNOWN_DATE_SCORE = 0.6  # dates under any other name
_STEP_SCORE = 0.45  # small numbers under `step` or `time`
_UNNAMED_UNIX_TIME_SCORE = 0.4
_SECONDARY_DATE_SCORE = 0.3  # `ship_date`
# A row without a time is dropped, so a sparse column such as `cancelled_at` must rank lower.
_MISSING_TIME_PENALTY = 4.0
_ATTRIBUTE_PENALTY = -0.25
_EVENT_TAGS = ("action", "event", "feedback", "basket", "visit", "rating")
_ATTRIBUTE_DATE_WORDS = ("birth", "dob", "signup", "release", "released", "出生", "注册")
_DURATION_WORDS = ("watch", "play", "view", "listen", "read", "session", "visit", "播放", "观看")


def score_time(profile: ColumnProfile) -> float:
    """Return the score of `profile` as the time of the events."""
    column_name = profile.name
    if not _has_dates(profile):
        return _STEP_SCORE if _has_step_numbers(profile) else 0.0
    if column_name.has_word(*_ATTRIBUTE_DATE_WORDS):
        return 0.0
    if _is_event_time_name(profile):
        # A session's start precedes its events, and a payment follows its order.
        penalty = 0.1 * ("visit" in column_name.tags) + 0.25 * column_name.is_weak("action")
        score = _EVENT_TIME_SCORE + 0.2 * profile.has_time_of_day - penalty
        return score * (1 - profile.missing_fraction)
    if profile.row_count > 1 and len(set(profile.examples)) == 1 and len(profile.values) == 1:
        return 0.0  # the time of the export
    if profile.is_numeric and "time" not in column_name.tags:
        score = _UNNAMED_UNIX_TIME_SCORE
    elif column_name.has_tag("secondary", "user", "item"):
        score = _SECONDARY_DATE_SCORE
    else:
        score = _UNKNOWN_DATE_SCORE
    score += 0.1 * column_name.has_tag(*_EVENT_TAGS) + 0.03 * profile.has_time_of_day
    return score - _MISSING_TIME_PENALTY * profile.missing_fraction


def _is_event_time_name(profile: ColumnProfile) -> bool:
    """Return whether the name of `profile` denotes the event timestamp, as `order_date` does."""
    column_name = profile.name
    is_time = "time" in column_name.tags or column_name.has_word("created")
    return is_time and column_name.has_only("time", "id", *_EVENT_TAGS)


def _has_dates(profile: ColumnProfile) -> bool:
    """Return whether `profile` holds date strings, or Unix times, compact or serial dates."""
    column_name = profile.name
    if not profile.is_numeric:
        return profile.type == ValueType.DATE
    if "time" not in column_name.tags and not column_name.has_word("created"):
        return column_name.has_only("") and profile.is_unix_time
    if profile.is_unix_time or _has_compact_dates(profile):
        return True
    return is_date_name(profile.column) and profile.is_between(*SERIAL_DATE_RANGE)


def _has_compact_dates(profile: ColumnProfile) -> bool:
    return profile.is_numeric and all(is_compact_date(cell[:8]) for cell in profile.examples)


def _has_step_numbers(profile: ColumnProfile) -> bool:
    """Return whether `profile` has an event time name, and step numbers or malformed dates."""
    column_name = profile.name
    is_weekday = len(column_name.words) > 1 and column_name.has_word("day")
    if not _is_event_time_name(profile) or is_weekday or column_name.has_word(*_DURATION_WORDS):
        return False
    if "id" in column_name.tags or any(word.is_weak for word in column_name.words):
        return False
    return any(character.isdigit() for cell in profile.examples for character in cell)


def is_same_time(first_profile: ColumnProfile, second_profile: ColumnProfile) -> bool:
    """Return whether `first_profile` and `second_profile` both have event time names, or have equal
    dates.
    """
    if _is_event_time_name(first_profile) and _is_event_time_name(second_profile):
        return True
    return {value[:10] for value in first_profile.values} == {
        value[:10] for value in second_profile.values
    }


def score_item_with_time(item_profile: ColumnProfile, time_profile: ColumnProfile) -> float:
    """Return a penalty if `time_profile` is an attribute of `item_profile`, such as `release_date`,
    or else 0.
    """
    if time_profile.name.has_only("time") or not item_profile.determines(time_profile):
        return 0.0
    return INFEASIBLE_SCORE if _may_be_attribute(time_profile) else _ATTRIBUTE_PENALTY


def score_user_with_time(user_profile: ColumnProfile, time_profile: ColumnProfile) -> float:
    """Return a penalty if `time_profile` is an attribute of `user_profile`, such as `signup_date`,
    or else 0.
    """
    if time_profile.name.has_only("time") or not user_profile.determines(time_profile):
        return 0.0
    return INFEASIBLE_SCORE if _may_be_attribute(time_profile) else _ATTRIBUTE_PENALTY


def _may_be_attribute(time_profile: ColumnProfile) -> bool:
    is_unnamed_number = time_profile.is_numeric and time_profile.name.has_only("")
    return is_unnamed_number or time_profile.name.has_tag("secondary", "user", "item")


def has_whole_days(time_profile: ColumnProfile) -> bool:
    """Return whether `time_profile` has dates without a time of day."""
    is_date = time_profile.type == ValueType.DATE or _has_compact_dates(time_profile)
    return is_date and not time_profile.has_time_of_day


def find_date_column(profiles: Sequence[ColumnProfile]) -> ColumnProfile | None:
    """Return the date column among `profiles` to combine with a time-of-day column, or None."""
    date_profiles = [
        profile
        for profile in sorted(profiles, key=lambda profile: profile.name.ranks)
        if has_whole_days(profile)
        or (profile.name.has_word("date", "日期") and score_time(profile))
    ]
    return max(date_profiles, key=score_time, default=None)


def find_time_of_day_column(
    profiles: Sequence[ColumnProfile], date_profile: ColumnProfile
) -> ColumnProfile | None:
    """Return the time-of-day column that matches `date_profile`, such as `sale_time`, or None."""

    def is_time_of_day_column(profile: ColumnProfile) -> bool:
        column_name = profile.name
        if profile.type != ValueType.TIME_OF_DAY or profile.missing_fraction > 0.5:
            return False
        if not column_name.words:
            return profile.position == date_profile.position + 1
        qualifiers = [word.text for word in column_name.words if word.tag != "time"]
        return column_name.has_only("time", "event", "basket") or (
            "time" in column_name.tags and all(map(date_profile.name.has_word, qualifiers))
        )

    return min(
        filter(is_time_of_day_column, profiles),
        key=lambda profile: profile.name.ranks,
        default=None,
    )


def find_offset_column(
    profiles: Sequence[ColumnProfile], session_profile: ColumnProfile | None
) -> ColumnProfile | None:
    """Return the one of `profiles` with each event's offset from its session's start, or None.

    It has an offset name or, unlike a duration, increases monotonically within each
    `session_profile`.
    """

    def score_offset(profile: ColumnProfile) -> int:
        column_name = profile.name
        if not profile.is_numeric or column_name.has_word("timezone", "zone", "tz", "day"):
            return 0
        if "offset" in column_name.tags:
            return 3
        if session_profile is None or not profile.is_between(0, 1000 * SECONDS_PER_DAY):
            return 0
        has_unit = is_milliseconds_name(profile.column)
        if column_name.has_only("time", "event") or (
            has_unit and column_name.tags <= {"time", "visit"}
        ):
            return 2
        is_generic_name = has_unit or column_name.has_only("", "time")
        return int(
            is_generic_name
            and not profile.is_ascending
            and profile.increases_within(session_profile)
        )

    candidate_profiles = sorted(
        filter(score_offset, profiles), key=lambda profile: profile.name.ranks
    )
    return max(candidate_profiles, key=score_offset, default=None)
