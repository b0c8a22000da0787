"""gensim's file-backed corpora, and the adapter from any gensim corpus to `TextReader`."""

import os
import re
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from numbers import Integral
from typing import IO

import numpy as np

from kinvec.data.corpus import Corpus
from kinvec.errors import InputError
from kinvec.gensim.utils import to_unicode
from kinvec.io.readers.corpus.text_reader import TextReader
from kinvec.io.tabular.decoding import TextFile
from kinvec.io.tabular.files import list_files
from kinvec.io.tabular.sources import is_path
from kinvec.text.chunking import split_into_chunks
from kinvec.typing import StrPath
from kinvec.validation import check_integer

MAX_WORDS_IN_BATCH = 10_000

type Sentences = Iterable[Iterable[str | int]]
type _FileSource = StrPath | IO[str] | IO[bytes]

_LINE_TERMINATOR_PATTERN = re.compile("\r\n?|\n")


def _iter_line_fragments(source: _FileSource) -> Iterator[tuple[list[str], bool]]:
    """Yield consecutive token lists from `source`, and whether each one ends its line."""
    if isinstance(source, str | os.PathLike):
        for chunk in split_into_chunks(TextFile(source), pretokenized=True):
            *complete_lines, partial_line = _LINE_TERMINATOR_PATTERN.split(chunk)
            yield from ((line.split(), True) for line in complete_lines)
            yield partial_line.split(), False
    else:
        if source.seekable():
            source.seek(0)
        yield from ((to_unicode(line).split(), True) for line in source)


def _assemble_sentences(
    fragments: Iterable[tuple[list[str], bool]], max_length: int, max_line_count: int | None
) -> Iterator[list[str]]:
    """Join `fragments` into lines, and split each line into sentences of `max_length` tokens."""
    buffered_tokens: list[str] = []
    line_count = 0
    for tokens, ends_line in fragments:
        if line_count == max_line_count:
            return
        buffered_tokens += tokens
        flush_count = len(buffered_tokens)
        if ends_line:
            line_count += 1
        else:
            flush_count -= flush_count % max_length
        for start_index in range(0, flush_count, max_length):
            yield buffered_tokens[start_index : start_index + max_length]
        del buffered_tokens[:flush_count]
    if buffered_tokens:
        yield buffered_tokens


class LineSentence:
    """A corpus with one sentence per line, and whitespace between tokens.

    Args:
        source: A path or an open file.
        max_sentence_length: The token count at which a longer line is split.
        limit: The maximum number of lines to read, or None for all.
    """

    def __init__(
        self,
        source: _FileSource,
        max_sentence_length: int = MAX_WORDS_IN_BATCH,
        limit: int | None = None,
    ) -> None:
        self.source, self.limit = source, limit
        self.max_sentence_length = check_integer("max_sentence_length", max_sentence_length)
        self.input_files = [source]

    def __iter__(self) -> Iterator[list[str]]:
        for file in self.input_files:
            fragments = _iter_line_fragments(file)
            yield from _assemble_sentences(fragments, self.max_sentence_length, self.limit)


class PathLineSentences(LineSentence):
    """A `LineSentence` over all files in a directory tree, sorted by path.

    Args:
        source: A directory or a single file. Hidden files are skipped.
        max_sentence_length: The token count at which a longer line is split.
        limit: The maximum number of lines to read from each file, or None for all.
    """

    def __init__(
        self,
        source: StrPath,
        max_sentence_length: int = MAX_WORDS_IN_BATCH,
        limit: int | None = None,
    ) -> None:
        super().__init__(source, max_sentence_length, limit)
        self.input_files = list(map(str, list_files(source)))


class Text8Corpus:
    """A corpus of fixed-length sentences from a whitespace-delimited file, ignoring line breaks.

    Args:
        fname: A path or an open file.
        max_sentence_length: The number of tokens in each sentence but the last.
    """

    def __init__(self, fname: _FileSource, max_sentence_length: int = MAX_WORDS_IN_BATCH) -> None:
        self.fname = fname
        self.max_sentence_length = check_integer("max_sentence_length", max_sentence_length)

    def __iter__(self) -> Iterator[list[str]]:
        fragments = ((tokens, False) for tokens, _ in _iter_line_fragments(self.fname))
        return _assemble_sentences(fragments, self.max_sentence_length, None)


class SentenceReader:
    """A single pass over a corpus. Complete files bypass iteration, so no token list is built."""

    def __init__(self, sentences: Sentences | None, corpus_file: StrPath | None = None) -> None:
        if (sentences is None) == (corpus_file is None):
            raise InputError(
                "Pass exactly one of `sentences` and `corpus_file`; got "
                f"{'neither' if sentences is None else 'both'}."
            )
        if isinstance(sentences, str | bytes | os.PathLike):
            raise InputError(
                f"`sentences` must be an iterable of token lists; got {sentences!r:.40}. To read "
                "a file, use LineSentence."
            )
        self.has_integer_tokens = False  # inferred from the first token
        self._iterated_sentence_count = 0
        self._max_sentence_length: int | None = None
        if corpus_file is not None:
            self.text_reader = TextReader([corpus_file], pretokenized=True)
        elif isinstance(sentences, LineSentence) and _reads_complete_files(sentences):
            self.text_reader = TextReader(sentences.input_files, pretokenized=True)
            self._max_sentence_length = sentences.max_sentence_length
        elif sentences is not None:
            TextReader([sentences])  # validates the type, which the generator below would hide
            self.text_reader = TextReader([self._iter_and_count(sentences)])

    def split_long_sentences(self, corpus: Corpus) -> tuple[Corpus, int]:
        """Return `corpus` with long lines split as `LineSentence` does, and its sentence count."""
        offsets, max_length = corpus.offsets, self._max_sentence_length
        if max_length and len(long_lines := np.flatnonzero(np.diff(offsets) > max_length)):
            split_offsets = [
                np.arange(offsets[i] + max_length, offsets[i + 1], max_length) for i in long_lines
            ]
            corpus = replace(corpus, offsets=np.sort(np.concatenate([offsets, *split_offsets])))
        return corpus, self._iterated_sentence_count or len(corpus.offsets) - 1

    def _iter_and_count(self, sentences: Sentences) -> Iterator[Iterable[str | int]]:
        is_token_type_known = False
        for sentence in sentences:
            self._iterated_sentence_count += 1
            if not is_token_type_known and isinstance(sentence, Sized) and len(sentence):
                is_token_type_known = True
                self.has_integer_tokens = isinstance(next(iter(sentence)), Integral)
            yield sentence


def _reads_complete_files(sentences: LineSentence) -> bool:
    """Return whether iterating over `sentences` is equivalent to reading its files directly."""
    return (
        type(sentences).__iter__ is LineSentence.__iter__
        and sentences.limit is None
        and is_path(sentences.source)
    )
