"""Reading of stop word lists and user dictionaries from files or iterables."""

import json
import os
import re
from collections.abc import Iterable

from kinvec.io.tabular.line_files import read_lines, unquote_cell
from kinvec.io.tabular.sources import is_path
from kinvec.text.tokenizer import UserWord
from kinvec.typing import StrPath

type WordList = StrPath | Iterable[str] | None

_WORD_DELIMITER_PATTERN = re.compile(r"[\s,;，；、]+")
_UNICODE_ESCAPES_PATTERN = re.compile(r"(\\u[0-9a-fA-F]{4})+")
_COMMENT_PATTERN = re.compile(r"^(#|//|\|)\s.*|\s+(#|//|\|)\s[^#|]*$")
# As in jieba, a part-of-speech tag consists of lowercase letters. Without a frequency, a tag is
# recognized only after a non-ASCII word, so that "new york" is one entry.
_JIEBA_ENTRY_PATTERN = re.compile(
    r"(?P<word>.+?)(?:[\s,;，]+(?P<frequency>\d{1,15})(?:[\s,;，]+[a-z]+)?"
    r"|(?<![\0-\x7f])[\s,;，]+[a-z]{1,4})?[,;]*"
)
_DELIMITED_ENTRY_PATTERN = re.compile(
    r'(?P<word>"(?:[^"]|"")+"|[^\t,;，]+)[\t,;，]\s*"?(?P<frequency>\d{1,15}(?=\.0\b|[^.\w]|$))?.*'
)


def read_stopwords(source: WordList) -> set[str]:
    """Return the words in `source`: one per line, delimited, or in a JSON array."""
    entries = _read_entries(source)
    tokens = {token for entry in entries for token in _WORD_DELIMITER_PATTERN.split(entry)}
    phrases = {" ".join(entry.split()) for entry in entries}
    words = phrases | set(map(unquote_cell, phrases))
    words |= tokens | {token.strip("\"'[]") for token in tokens}
    return (words | set(map(_decode_unicode_escapes, words))) - {""}


def read_user_words(source: WordList) -> list[UserWord]:
    """Return the entries of `source` in jieba's format: word, optional frequency, optional tag.

    If most lines of a file have several delimited fields, the first field is the word.
    """
    entries = _read_entries(source)
    delimited_matches = (
        list(map(_DELIMITED_ENTRY_PATTERN.fullmatch, entries)) if is_path(source) else []
    )
    if 2 * sum(map(bool, delimited_matches)) <= len(entries):
        delimited_matches = [None] * len(entries)
    user_words = []
    for entry, delimited_match in zip(entries, delimited_matches, strict=True):
        match = delimited_match or _JIEBA_ENTRY_PATTERN.fullmatch(
            " ".join(unquote_cell(entry).split())
        )
        if match:
            frequency = int(match["frequency"]) if match["frequency"] else None
            user_words.append(UserWord(unquote_cell(match["word"]), frequency))
    return user_words


def _read_entries(source: WordList) -> list[str]:
    """Return the non-empty entries of `source`. Comments are removed from a file's lines."""
    if isinstance(source, str | os.PathLike):
        return [
            entry for _, line in read_lines(source) if (entry := _COMMENT_PATTERN.sub("", line))
        ]
    return [] if source is None else [word for entry in source if (word := str(entry).strip())]


def _decode_unicode_escapes(word: str) -> str:
    return _UNICODE_ESCAPES_PATTERN.sub(lambda match: json.loads(f'"{match[0]}"'), word)
