"""The Unicode normalization that training and queries share."""

import re
import unicodedata

# Soft hyphen, zero-width joiners, byte order mark and variation selectors.
_IGNORABLE_CHARACTER_PATTERN = re.compile(
    "[\xad\u200c\u200d\u2060\ufeff\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)


def normalize_text(text: str) -> str:
    """Return `text` in lowercase NFKC form with ASCII apostrophes: `Ｄon’t` becomes `don't`."""
    if text.isascii():
        return text.lower()
    lowercase_text = unicodedata.normalize(
        "NFKC", _IGNORABLE_CHARACTER_PATTERN.sub("", text)
    ).lower()
    return unicodedata.normalize("NFKC", lowercase_text).replace("’", "'")
