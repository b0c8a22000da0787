"""Parsing of `where` conditions such as "Price>0"."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kinvec.errors import InputError

# One of the six comparison functions of `operator`, which apply to scalars and to arrays.
type Comparison = Callable[[Any, Any], Any]

# Two-character operators come first, so that the pattern prefers them.
_COMPARISONS: dict[str, Comparison] = {
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION_PATTERN = re.compile(rf"(.+?)({'|'.join(_COMPARISONS)})(.*)", re.DOTALL)
_QUOTED_VALUE_PATTERN = re.compile(r"""^(["'])(.*)\1$""")


class Condition(NamedTuple):
    """A comparison of a column with a constant."""

    column: str
    comparison: Comparison
    value: str


def parse_conditions(where: str | Sequence[str] | None) -> list[Condition]:
    """Return a `Condition` for each expression in `where`. A value may be quoted."""
    expressions = [where] if isinstance(where, str) else where or []
    return [_parse_condition(expression) for expression in expressions]


def _parse_condition(expression: str) -> Condition:
    match = _CONDITION_PATTERN.fullmatch(expression)
    if not match:
        raise InputError(
            f"`where` must be a comparison such as Country=France or Price>0; got {expression!r}."
        )
    column, operator_symbol, operand_text = match.groups()
    return Condition(
        column.strip(),
        _COMPARISONS[operator_symbol],
        _QUOTED_VALUE_PATTERN.sub(r"\2", operand_text.strip()),
    )
