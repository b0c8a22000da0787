"""Normalization and classification of code point arrays by table lookup.

`unicodedata.normalize` alone would take several times longer than all other text preprocessing.
"""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kinvec.text.normalize import normalize_text

type CodePointArray = NDArray[np.unsignedinteger]  # uint8 for ASCII text, otherwise uint32

OTHER, LETTER, DIGIT, HAN = range(4)  # character classes
HAN_CHARACTER = re.compile(
    "[\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
)
_NOT_CACHED = 2**32 - 1
_CONTEXT_DEPENDENT_FLAG = 1 << 24  # set on a character that cannot be normalized in isolation


def to_code_points(text: str) -> CodePointArray:
    """Return the code points of `text` as a read-only array."""
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def from_code_points(code_points: CodePointArray) -> str:
    """Decode `code_points` to a string."""
    return str(code_points.data, "ascii" if code_points.itemsize == 1 else "utf-32-le")


class CharacterLookupTable:
    """A memoized character-to-integer function that is applied to code point arrays."""

    def __init__(self, function: Callable[[str], int]) -> None:
        self._function = function
        self._ascii_table = bytes(function(chr(code_point)) for code_point in range(128)) * 2
        self._cache = np.full(0x110000, _NOT_CACHED, np.uint32)

    def __call__(self, code_points: CodePointArray) -> CodePointArray:
        """Return a new array with the function's value for each of `code_points`."""
        if code_points.itemsize == 1:
            return np.frombuffer(bytearray(code_points.data).translate(self._ascii_table), np.uint8)
        cached_values = self._cache.take(code_points)
        cache_misses = code_points[cached_values == _NOT_CACHED]
        if not len(cache_misses):
            return cached_values
        for code_point in np.flatnonzero(np.bincount(cache_misses)).tolist():
            self._cache[code_point] = self._function(chr(code_point))
        return self._cache.take(code_points)


def classify_character(character: str) -> int:
    """Return HAN, DIGIT, LETTER (including combining marks) or OTHER for `character`."""
    unicode_category = unicodedata.category(character)
    if HAN_CHARACTER.match(character):
        return HAN
    if unicode_category[0] == "N":
        return DIGIT
    return LETTER if unicode_category[0] == "L" or unicode_category in ("Mn", "Mc") else OTHER


def _is_combining(character: str) -> bool:
    """Return whether `character` is a mark or Hangul jamo that composes with its predecessor."""
    return unicodedata.category(character)[0] == "M" or "\u1160" <= character <= "\u11ff"


def _normalize_character(character: str) -> int:
    """Return the normalized code point, or the original one with the context-dependent flag."""
    normalized_text = normalize_text(character)
    is_surrogate = unicodedata.category(character) == "Cs"
    if is_surrogate or (len(normalized_text) > 1 and classify_character(character) == OTHER):
        return ord(" ")  # otherwise "Apple™" would become "appletm"
    # The lowercase form of a capital sigma depends on its position in the word.
    is_capital_sigma = normalized_text == "σ" and character != "σ"
    if len(normalized_text) != 1 or is_capital_sigma or _is_combining(normalized_text):
        return ord(character) | _CONTEXT_DEPENDENT_FLAG
    return ord(normalized_text)


classify_code_points = CharacterLookupTable(classify_character)
_normalize_code_points = CharacterLookupTable(_normalize_character)


def normalize_to_code_points(text: str) -> CodePointArray:
    """Return the code points of normalized `text`. Symbols that expand to words become spaces."""
    if text.isascii():
        return to_code_points(text.lower())
    code_points = _normalize_code_points(to_code_points(text))
    flagged_indices = np.flatnonzero(code_points >= _CONTEXT_DEPENDENT_FLAG)
    if not len(flagged_indices):
        return code_points
    code_points[flagged_indices] ^= _CONTEXT_DEPENDENT_FLAG
    lines = from_code_points(code_points).split("\n")
    newline_indices = np.flatnonzero(code_points == ord("\n"))
    for line_index in set(newline_indices.searchsorted(flagged_indices).tolist()):
        lines[line_index] = normalize_text(lines[line_index])
    return to_code_points("\n".join(lines))
