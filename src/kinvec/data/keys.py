"""Conversion of Python values to string keys."""

from collections.abc import Iterable

import numpy as np

from kinvec.errors import InputError

COLLECTION_TYPES = (list, tuple, set, frozenset, np.ndarray)  # the types of a multi-valued cell


def to_key(value: object) -> str | None:
    """Return `value` as a string key, or None for a missing value such as None or NaN.

    The numbers 7 and 7.0 both give "7".
    """
    if isinstance(value, str):
        return str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    if isinstance(value, float | np.floating) and abs(float(value)) <= 2**53 and value.is_integer():
        return str(int(value))
    if isinstance(value, np.datetime64):  # formatted as by Python and pandas
        return str(value.astype("M8[D]" if value.dtype == "M8[D]" else "M8[us]").item())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def require_iterable[Value](values: Iterable[Value], name: str) -> Iterable[Value]:
    """Return `values`, or raise InputError if the parameter `name` is a scalar or a string.

    A string is rejected because it would be iterated character by character.
    """
    if type(values) is list:  # fast path: the isinstance checks below are slow
        return values
    if isinstance(values, str | bytes):
        raise InputError(f"`{name}` must be a list; got the string {values[:40]!r}.")
    if not isinstance(values, Iterable):
        raise InputError(f"`{name}` must be a list; got the scalar {values!r}.")
    return values
