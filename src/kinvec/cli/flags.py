"""Conversion of Python parameter names to command-line flags."""

import re
import shlex
from argparse import ArgumentParser
from collections.abc import Mapping

_QUOTED_PARAMETER_PATTERN = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)(?:=(?P<value>[^`]*))?`")
_QUOTED_STRING_PATTERN = re.compile(r"""(['"])(?P<text>.*)\1""")


def to_flag(name: str) -> str:
    """Return the long flag for the Python parameter `name`."""
    return "--" + name.replace("_", "-")


def format_as_flags(settings: Mapping[str, object]) -> str:
    """Return `settings` as command-line arguments, such as `--dim 64 --no-trend`."""
    arguments = []
    for name, value in settings.items():
        if isinstance(value, bool):
            arguments.append(to_flag(name if value else f"no_{name}"))
        else:
            arguments.append(f"{to_flag(name)} {value}")
    return " ".join(arguments)


def has_quoted_parameter(message: str) -> bool:
    """Return whether `message` has a Python parameter in backticks."""
    return _QUOTED_PARAMETER_PATTERN.search(message) is not None


def replace_parameters_with_flags(message: str, parser: ArgumentParser) -> str:
    """Return `message` with each parameter in backticks replaced by its flag in `parser`.

    `min_count` becomes --min-count, `method='svd'` becomes --method svd, `hs=True` becomes --hs
    and `trend=False` becomes --no-trend. Text for which `parser` has no flag is unchanged.
    """
    return _QUOTED_PARAMETER_PATTERN.sub(
        lambda match: _format_parameter(match["name"], match["value"], parser) or match[0], message
    )


def _format_parameter(name: str, value: str | None, parser: ArgumentParser) -> str | None:
    """Return the arguments that pass `value`, a Python literal, or None if `parser` has none."""
    actions_by_flag = parser._option_string_actions
    if value in ("False", "None"):
        if (negated_flag := to_flag(f"no_{name}")) in actions_by_flag:
            return negated_flag
        for flag, action in actions_by_flag.items():  # such as `index --exact` for recall=None
            if action.dest == name and action.nargs == 0 and repr(action.const) == value:
                return flag
        return None
    matching_flag = next(
        (flag for flag in (to_flag(name), f"-{name}") if flag in actions_by_flag), None
    )
    if matching_flag is None or not value or value == "True":
        return matching_flag
    if string_match := _QUOTED_STRING_PATTERN.fullmatch(value):
        value = shlex.quote(string_match["text"])
    return f"{matching_flag} {value}"
