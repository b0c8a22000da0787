"""Rejection of gensim parameter values that would change results but are not implemented."""

from kinvec.errors import InputError


def reject_unsupported(
    name: str, value: object, supported_value: object, hint: str = "Omit the parameter."
) -> None:
    """Raise InputError unless the `value` of the parameter `name` equals `supported_value`."""
    if value != supported_value:
        raise InputError(
            f"kinvec supports only `{name}={supported_value!r}`; got {value!r:.60}. {hint}"
        )
