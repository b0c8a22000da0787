"""Parsing of durations such as "30m"."""

import re

from kinvec.errors import InputError

SECONDS_PER_DAY = 86_400

_SECONDS_PER_UNIT = {
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": SECONDS_PER_DAY,
    "w": 7 * SECONDS_PER_DAY,
}
_DURATION_PATTERN = re.compile(r"(?P<amount>\d+\.?\d*) ?(?P<unit>s|m|min|h|d|w|)")


def parse_duration(value: str | float, parameter: str, has_timestamps: bool) -> float:
    """Return `value` in seconds if `has_timestamps`, and otherwise as a step count.

    Seconds require a unit and steps allow none. The InputError for a mismatch names `parameter`.
    """
    match = _DURATION_PATTERN.fullmatch(str(value).strip().lower())
    if match and bool(match["unit"]) == has_timestamps:
        return float(match["amount"]) * _SECONDS_PER_UNIT.get(match["unit"], 1)
    if has_timestamps:
        expected_format = "a duration such as 30m, 12h or 7d"
    else:
        expected_format = "a number without a unit, because the time column holds step numbers"
    raise InputError(f"`{parameter}` must be {expected_format}; got {value!r}.")
