"""Splitting of text into chunks that can be tokenized independently, for any line length."""

import re
from collections.abc import Iterable, Iterator

from kinvec.errors import InputError
from kinvec.text.characters import HAN_CHARACTER

CHUNK_LENGTH = 1 << 18  # characters; small enough that a chunk's arrays fit in the CPU cache
MAX_WORD_LENGTH = 10_000_000

# Each pattern matches up to the last occurrence of its delimiter class. The patterns are tried in
# order: an earlier class is less likely to occur inside an entry of the user dictionary.
_PRETOKENIZED_BOUNDARY_PATTERNS = [re.compile(f"(?s).*{delimiter}") for delimiter in (r"\r", r"\s")]
_RAW_TEXT_BOUNDARY_PATTERNS = [
    re.compile(f"(?s).*{delimiter}")
    for delimiter in (
        r"[\r!?;。！？；]",
        r"[\s,，、]",
        r"[!-&(-\-/:-@\[-^`{-~]",
        HAN_CHARACTER.pattern,
    )
]


def _find_last_boundary(text: str, pretokenized: bool) -> int:
    """Return the offset after the last token delimiter in `text`, or 0 if it has none."""
    if end_offset := text.rfind("\n") + 1:
        return end_offset
    for pattern in _PRETOKENIZED_BOUNDARY_PATTERNS if pretokenized else _RAW_TEXT_BOUNDARY_PATTERNS:
        if match := pattern.match(text):
            return match.end()
    return 0


def split_into_chunks(texts: Iterable[str], pretokenized: bool) -> Iterator[str]:
    """Concatenate `texts` and split the result at token boundaries.

    The last chunk ends with a newline. If `pretokenized`, only whitespace delimits tokens.
    """
    pending_text = ""
    for text in texts:
        for start_offset in range(0, len(text), CHUNK_LENGTH):
            text_block = text[start_offset : start_offset + CHUNK_LENGTH]
            if end_offset := _find_last_boundary(text_block, pretokenized):
                yield pending_text + text_block[:end_offset]
                pending_text = ""
            pending_text += text_block[end_offset:]
            if len(pending_text) > MAX_WORD_LENGTH:
                raise InputError(
                    f"The token that starts with {pending_text[:20]!r} is longer than the limit of "
                    f"{MAX_WORD_LENGTH:,} characters. Check that the input is text."
                )
    yield pending_text + "\n"
