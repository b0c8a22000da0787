"""The text preprocessing functions of `gensim.utils`."""

import re
import unicodedata
from collections.abc import Iterator

_WORD_PATTERN = re.compile(r"[^\W\d]+")


def to_unicode(text: str | bytes, encoding: str = "utf8", errors: str = "strict") -> str:
    """Decode `text` if it is bytes.

    Args:
        text: A string, or encoded bytes.
        encoding: The codec for bytes.
        errors: The codec's error handler.

    Returns:
        The text as a string.
    """
    return text if isinstance(text, str) else str(text, encoding, errors)


def deaccent(text: str | bytes) -> str:
    """Remove the diacritics from `text`.

    Args:
        text: A string, or UTF-8 bytes.

    Returns:
        The text in NFC form, without nonspacing marks.
    """
    decomposed_text = unicodedata.normalize("NFD", to_unicode(text))
    base_characters = (
        character for character in decomposed_text if unicodedata.category(character) != "Mn"
    )
    return unicodedata.normalize("NFC", "".join(base_characters))


def tokenize(
    text: str | bytes,
    lowercase: bool = False,
    deacc: bool = False,
    encoding: str = "utf8",
    errors: str = "strict",
    to_lower: bool = False,
    lower: bool = False,
) -> Iterator[str]:
    """Split `text` into maximal runs of letters and underscores.

    Args:
        text: A string, or encoded bytes.
        lowercase: Whether to convert the text to lowercase.
        deacc: Whether to remove diacritics.
        encoding: The codec for bytes.
        errors: The codec's error handler.
        to_lower: An alias of `lowercase`.
        lower: An alias of `lowercase`.

    Returns:
        An iterator over the tokens.
    """
    text = to_unicode(text, encoding, errors)
    if lowercase or to_lower or lower:
        text = text.lower()
    return iter(_WORD_PATTERN.findall(deaccent(text) if deacc else text))


def simple_preprocess(
    doc: str | bytes, deacc: bool = False, min_len: int = 2, max_len: int = 15
) -> list[str]:
    """Tokenize `doc` in lowercase, and filter the tokens by length.

    Args:
        doc: A string, or UTF-8 bytes. Invalid bytes are ignored.
        deacc: Whether to remove diacritics.
        min_len: The minimum token length, in characters.
        max_len: The maximum token length, in characters.

    Returns:
        The tokens in the length range that do not start with an underscore.
    """
    tokens = tokenize(doc, lower=True, deacc=deacc, errors="ignore")
    return [token for token in tokens if min_len <= len(token) <= max_len and token[0] != "_"]
