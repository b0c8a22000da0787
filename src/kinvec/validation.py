"""Argument checks, and the check for optional dependencies.

A message quotes a Python parameter in backticks, as in `min_count` or `hs=True`. The CLI replaces
that with the corresponding flag.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real

from kinvec.errors import InputError, MissingExtraError


def check_integer(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int if it is an integer in `[minimum, maximum]`.

    Otherwise raise InputError for the parameter `name`.
    """
    if isinstance(value, int | Integral) and not isinstance(value, bool):
        integer_value = int(value)
        if minimum <= integer_value and (maximum is None or integer_value <= maximum):
            return integer_value
    allowed_range = _format_range(minimum, maximum)
    raise InputError(f"`{name}` must be an integer {allowed_range}; got {value!r}.")


def check_number(name: str, value: object, minimum: float, maximum: float | None = None) -> float:
    """Return `value` as a float if it is a number in `[minimum, maximum]`.

    Otherwise raise InputError for the parameter `name`.
    """
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and minimum <= value and (maximum is None or value <= maximum):  # type: ignore[operator]
        return float(value)  # type: ignore[arg-type]
    allowed_range = _format_range(minimum, maximum)
    raise InputError(f"`{name}` must be a number {allowed_range}; got {value!r}.")


def _format_range(minimum: float, maximum: float | None) -> str:
    return f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, or raise InputError unless it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(f"`{name}` must be one of {', '.join(choices)}; got {value!r}.")


def reject_unused_options(names: Iterable[str], condition: str, hint: str = "") -> None:
    """Raise InputError for the first of `names`, the passed options that would be ignored.

    `condition` completes the message, as in "with `method='svd'`" or "without `phrases=True`".
    """
    if (option_name := min(names, default=None)) is not None:
        raise InputError(f"`{option_name}` has no effect {condition}. {hint}".rstrip())


def drop_none[Value](options: Mapping[str, Value | None]) -> dict[str, Value]:
    """Return the entries of `options` whose value is not None."""
    return {name: value for name, value in options.items() if value is not None}


# The top-level modules of each extra in pyproject.toml, with the distribution that provides each.
_EXTRA_MODULES = {
    "torch": {"torch": "torch", "triton": "torch"},
    "tune": {"optuna": "optuna"},
    "encoders": {
        "PIL": "pillow",
        "sentence_transformers": "sentence-transformers",
        "torch": "torch",
        "transformers": "transformers",
        "huggingface_hub": "transformers",
    },
    "plot": {"matplotlib": "matplotlib", "openTSNE": "openTSNE", "plotly": "plotly"},
    "serve": {
        "fastapi": "fastapi",
        "fastapi_offline": "fastapi-offline",
        "uvicorn": "uvicorn",
        "httptools": "httptools",
        "prometheus_client": "prometheus-client",
    },
}


@contextmanager
def require_extra(extra_name: str, feature_name: str) -> Iterator[None]:
    """Raise MissingExtraError if the block fails to import a module of `extra`.

    `feature_name` is the subject of the message, such as "Hyperparameter tuning".
    """
    try:
        yield
    except ModuleNotFoundError as error:
        distribution_by_module = _EXTRA_MODULES[extra_name]
        module_name = (error.name or "").partition(".")[0]
        if module_name not in distribution_by_module:
            raise
        raise MissingExtraError(
            f"{feature_name} requires {module_name}, which is not installed. "
            f"Run: python -m pip install {' '.join(dict.fromkeys(distribution_by_module.values()))}"
        ) from None
