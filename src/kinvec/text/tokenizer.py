"""Tokenization of raw Chinese, English or mixed text into a token stream.

A word is a run of letters and digits, including internal apostrophes and underscores, and decimal
points between digits. Runs of Han characters are segmented with jieba's algorithm.
"""

import re
import threading
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from kinvec.text.characters import (
    DIGIT,
    HAN,
    LETTER,
    OTHER,
    CharacterLookupTable,
    CodePointArray,
    classify_character,
    classify_code_points,
    from_code_points,
    normalize_to_code_points,
)
from kinvec.text.token_stream import CLAUSE_BOUNDARY, END_SEQUENCE, END_TOKEN, LINE_TERMINATORS
from kinvec.typing import BoolArray, Int64Array

_WORD_INTERNAL_PUNCTUATION = "'_."
_CLAUSE_PUNCTUATION = ',.;:!?"()[]{}|\t。、“”«»《》「」『』【】—'
_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;]*[mK]")  # occurs in captured terminal output


class UserWord(NamedTuple):
    """A user dictionary entry. If `frequency` is None, jieba infers one that prevents a split."""

    word: str
    frequency: int | None = None


class _HanSegmenter(Protocol):
    """The interface that the `rjieba` module and `rjieba.Jieba` share."""

    def cut(self, text: str, /) -> list[str]: ...


def _map_delimiter_to_terminator(character: str) -> int:
    if character in LINE_TERMINATORS:
        return ord(END_SEQUENCE)
    if classify_character(character) != OTHER or character in _WORD_INTERNAL_PUNCTUATION:
        return ord(character)
    return ord(END_TOKEN)


_replace_delimiters = CharacterLookupTable(_map_delimiter_to_terminator)
_is_clause_punctuation = CharacterLookupTable(_CLAUSE_PUNCTUATION.__contains__)


def _is_alphanumeric(code_points: CodePointArray) -> BoolArray:
    """Return a mask of the `code_points` that are digits or non-Han letters."""
    character_classes = classify_code_points(code_points)
    return np.asarray((character_classes == LETTER) | (character_classes == DIGIT))


def _replace_external_punctuation(code_points: CodePointArray) -> None:
    """Replace apostrophes, underscores and periods outside a word with END_TOKEN, in place."""
    punctuation_masks = [code_points == ord(character) for character in _WORD_INTERNAL_PUNCTUATION]
    punctuation_indices = np.flatnonzero(np.logical_or.reduce(punctuation_masks))
    previous_code_points = code_points.take(punctuation_indices - 1, mode="clip")
    next_code_points = code_points.take(punctuation_indices + 1, mode="clip")
    is_in_number = (classify_code_points(previous_code_points) == DIGIT) & (
        classify_code_points(next_code_points) == DIGIT
    )
    is_in_word = _is_alphanumeric(previous_code_points) & _is_alphanumeric(next_code_points)
    is_internal = np.where(code_points[punctuation_indices] == ord("."), is_in_number, is_in_word)
    code_points[punctuation_indices[~is_internal]] = ord(END_TOKEN)


class Tokenizer:
    """A thread-safe tokenizer that never splits an entry of `user_words`.

    With `mark_clause_boundaries`, clause punctuation produces the token `CLAUSE_BOUNDARY`.
    """

    def __init__(
        self, user_words: Iterable[UserWord] = (), mark_clause_boundaries: bool = False
    ) -> None:
        self._mark_clause_boundaries = mark_clause_boundaries
        self._han_user_words: list[UserWord] = []
        protected_terms = set()
        for word, frequency in user_words:
            normalized_word = " ".join(from_code_points(normalize_to_code_points(word)).split())
            character_classes = set(map(classify_character, normalized_word))
            if character_classes == {HAN}:
                self._han_user_words.append(UserWord(normalized_word, frequency))
            elif character_classes & {HAN, OTHER}:
                protected_terms.add(normalized_word)
        # User words that mix scripts or contain delimiters, which jieba cannot keep intact.
        self._protected_terms = sorted(protected_terms)
        self._segmenter: _HanSegmenter | None = None
        self._segmenter_lock = threading.Lock()

    def tokenize_to_stream(self, text: str) -> bytes:
        """Return the token stream of `text`, with one sequence per line."""
        if "\x1b" in text:
            text = _ANSI_ESCAPE_PATTERN.sub("", text)
        normalized_code_points = normalize_to_code_points(text)
        code_points = _replace_delimiters(normalized_code_points)
        _replace_external_punctuation(code_points)
        protected_spans = self._find_protected_spans(normalized_code_points)
        for start, end in protected_spans:
            code_points[start:end] = ord(END_TOKEN)
        boundary_offsets = self._find_han_word_boundaries(code_points)
        for start, end in protected_spans:
            code_points[start:end] = normalized_code_points[start:end]
        boundary_offsets = np.concatenate(
            [boundary_offsets, np.array(protected_spans, np.intp).ravel()]
        )
        if self._mark_clause_boundaries:
            is_punctuation = _is_clause_punctuation(normalized_code_points) == 1
            clause_indices = np.flatnonzero((code_points == ord(END_TOKEN)) & is_punctuation)
            code_points[clause_indices] = ord(CLAUSE_BOUNDARY)
            boundary_offsets = np.concatenate(
                [boundary_offsets, clause_indices, clause_indices + 1]
            )
        if len(boundary_offsets):
            code_points = np.insert(code_points, boundary_offsets, ord(END_TOKEN))
        return from_code_points(code_points).encode()

    def _find_protected_spans(self, code_points: CodePointArray) -> list[tuple[int, int]]:
        """Return the leftmost-longest, non-overlapping matches of the protected terms."""
        if not self._protected_terms:
            return []
        import polars as pl

        text_series = pl.Series([from_code_points(code_points)])
        match_offsets = text_series.str.find_many(self._protected_terms, overlapping=True)[0]
        matched_terms = text_series.str.extract_many(self._protected_terms, overlapping=True)[0]
        start_offsets = match_offsets.to_numpy().astype(np.intp)
        end_offsets = start_offsets + matched_terms.str.len_chars().to_numpy()
        is_alphanumeric = _is_alphanumeric(code_points)
        is_mid_word = np.concatenate([[False], is_alphanumeric[:-1] & is_alphanumeric[1:], [False]])
        match_order = np.lexsort((-end_offsets, start_offsets))
        match_order = match_order[
            ~is_mid_word[start_offsets[match_order]] & ~is_mid_word[end_offsets[match_order]]
        ]
        protected_spans: list[tuple[int, int]] = []
        for start, end in zip(
            start_offsets[match_order].tolist(), end_offsets[match_order].tolist(), strict=True
        ):
            if not protected_spans or start >= protected_spans[-1][1]:
                protected_spans.append((start, end))
        return protected_spans

    def _find_han_word_boundaries(self, code_points: CodePointArray) -> Int64Array:
        """Return the offsets in `code_points` at which a Chinese word starts or ends."""
        if code_points.itemsize == 1:  # ASCII
            return np.zeros(0, np.intp)
        is_han = np.append(classify_code_points(code_points) == HAN, False)
        if not is_han.any():
            return np.zeros(0, np.intp)
        # jieba receives only the Han runs, each followed by a space instead of the next character.
        han_indices = np.flatnonzero(is_han | np.roll(is_han, 1))
        han_runs = np.where(
            is_han[han_indices], code_points.take(han_indices, mode="clip"), np.uint32(ord(" "))
        )
        words = self._get_segmenter().cut(from_code_points(han_runs))
        word_lengths = np.fromiter(map(len, words), np.intp, len(words))
        return np.asarray(han_indices[word_lengths.cumsum() - word_lengths])

    def _get_segmenter(self) -> _HanSegmenter:
        with self._segmenter_lock:
            if self._segmenter is None:
                self._segmenter = _create_segmenter(self._han_user_words)
            return self._segmenter


def _create_segmenter(user_words: list[UserWord]) -> _HanSegmenter:
    import rjieba

    # The import loads the default dictionary; a second copy is needed only for user words.
    segmenter = rjieba.Jieba() if user_words else rjieba
    for word, frequency in user_words:
        segmenter.add_word(word, frequency, None)
    return segmenter
