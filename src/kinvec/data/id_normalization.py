"""Equivalence of the ids "7" and "7.0".

An integer column that has held a missing value is often saved as floats, so one id can occur in
both formats.
"""

import re

INTEGRAL_FLOAT_PATTERN = r"^(-?[0-9]+)\.0$"  # valid in both Python and Polars
_COMPILED_INTEGRAL_FLOAT_PATTERN = re.compile(INTEGRAL_FLOAT_PATTERN)


def normalize_id(key: str) -> str:
    """Return "7" for the `key` "7.0", and any other `key` unchanged."""
    return (
        key[:-2] if key.endswith(".0") and _COMPILED_INTEGRAL_FLOAT_PATTERN.fullmatch(key) else key
    )


def get_equivalent_id(key: str) -> str | None:
    """Return "7" for the `key` "7.0" and "7.0" for "7"; None if `key` is not an integer."""
    if key.endswith(".0"):
        return key[:-2] if _COMPILED_INTEGRAL_FLOAT_PATTERN.fullmatch(key) else None
    float_key = f"{key}.0"
    return float_key if _COMPILED_INTEGRAL_FLOAT_PATTERN.fullmatch(float_key) else None


def normalize_ids_if_all_floats(keys: list[str]) -> list[str]:
    """Return `keys` as integers if every one has the format "7.0"; otherwise `keys` itself."""
    if all(map(_COMPILED_INTEGRAL_FLOAT_PATTERN.fullmatch, keys)):
        return [key[:-2] for key in keys]
    return keys
