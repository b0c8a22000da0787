"""Recognition of URLs among paths, and masking of their passwords."""

import re

from kinvec.errors import InputError

_URL_SCHEME_PATTERN = re.compile(r"\s*[A-Za-z][\w+.:-]+://")
# The match extends to the last "@", because a password may contain one. `Path` reduces "//" to "/".
_USER_PASSWORD_PATTERN = re.compile(r"(?s)(\w\w:/+[^:/]*:)(?!\*\*\*@).*@")
_URL_WITH_PORT_PATTERN = re.compile(
    r"(\w\w://[^:/\s]*:\d+[/?:][^@\s]*\s)"
)  # and without a password
_PARAMETER_PASSWORD_PATTERN = re.compile(
    r"(?is)([?&;]\w*(?:pass|pwd|secret|token|odbc_connect)\w*=)(?!\*\*\*).*"
)


def is_url(source: object) -> bool:
    """Return whether `source` is a string that starts with a scheme, such as postgresql://."""
    return isinstance(source, str) and _URL_SCHEME_PATTERN.match(source) is not None


def mask_passwords(text: str) -> str:
    """Return `text` with *** for the password of any URL in it."""
    if ":/" not in text:
        return text
    return _USER_PASSWORD_PATTERN.sub(r"\1***@", _PARAMETER_PASSWORD_PATTERN.sub(r"\1***", text))


def mask_message(message: str) -> str:
    """Apply `mask_passwords` to `message`, in which "@" may follow a URL without a password."""
    return "".join(map(mask_passwords, _URL_WITH_PORT_PATTERN.split(message)))


def reject_url(path: object) -> None:
    """Raise InputError if `path`, which must name a file or directory, is a URL."""
    if is_url(path):
        raise InputError(f"Expected a local path; got the URL {mask_passwords(str(path))}.")
