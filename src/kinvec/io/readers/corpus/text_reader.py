"""Single-pass conversion of files, directories and iterables to a token stream."""

import hashlib
import itertools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any, cast

from kinvec.data.fingerprints import truncate_digest
from kinvec.data.keys import to_key
from kinvec.errors import InputError, NotTextError
from kinvec.io.readers.corpus.word_lists import WordList, read_stopwords, read_user_words
from kinvec.io.tabular.decoding import TextFile
from kinvec.io.tabular.files import is_regular_file, list_files
from kinvec.io.tabular.sources import DatabaseQuery, is_file_source, to_database_query
from kinvec.parallel import run_jobs_in_order
from kinvec.text.chunking import CHUNK_LENGTH, split_into_chunks
from kinvec.text.normalize import normalize_text
from kinvec.text.token_stream import encode_pretokenized_text, encode_token_lists
from kinvec.text.tokenizer import Tokenizer, UserWord
from kinvec.typing import StrPath
from kinvec.validation import reject_unused_options

# A path, a database query, or an iterable of `Path` objects, of strings of text, or of token lists.
type TextSource = StrPath | DatabaseQuery | Iterable[object]
# Returns one chunk of the token stream.
type _Job = Callable[[], bytes]
# Creates the jobs for consecutive elements of one type.
type _JobFactory = Callable[[Iterator[Any]], Iterator[_Job]]

_MAX_THREAD_COUNT = 8  # with more threads, the single consumer thread is the bottleneck
_logger = logging.getLogger("kinvec")


class TextReader:
    """Tokenizes `sources` in one pass, and records their encodings, digests and skipped files.

    A file is skipped if the digest of its decoded text is in `known_digests`.
    """

    def __init__(
        self,
        sources: Sequence[TextSource],
        *,
        pretokenized: bool = False,
        stopwords: WordList = None,
        user_dict: WordList = None,
        encoding: str | None = None,
        user_words: Iterable[UserWord] = (),
        mark_clause_boundaries: bool = False,
        known_digests: Iterable[int] = (),
    ) -> None:
        if pretokenized and user_dict is not None:
            reject_unused_options(["user_dict"], "with `pretokenized=True`")
        for source in sources:
            _validate_source(source)
        self.user_words = [*user_words, *read_user_words(user_dict)]
        self.encoding_counts: Counter[str] = Counter()  # the file count of each encoding
        self.skipped_file_count = 0
        self.repeated_file_count = 0
        self.digests: list[int] = []  # of each file's decoded text, then of the whole token stream
        self.missing_value_count = 0  # None and NaN among in-memory strings or tokens
        self.is_normalized = False  # whether any raw text has been read
        self._known_digests = set(known_digests)
        self._sources = sources
        self._is_pretokenized = pretokenized
        self._encoding = encoding
        self._stopwords = read_stopwords(stopwords)
        self._tokenizer = Tokenizer(self.user_words, mark_clause_boundaries)

    @property
    def stopwords(self) -> set[str]:
        """The stop words, including their normalized forms if any text has been normalized."""
        if not self.is_normalized:
            return set(self._stopwords)
        return self._stopwords | set(map(normalize_text, self._stopwords))

    def iter_token_streams(self, thread_count: int) -> Iterator[bytes]:
        """Yield the chunks of the token stream in order, tokenized by `thread_count` threads."""
        jobs = itertools.chain.from_iterable(map(self._create_source_jobs, self._sources))
        hasher = hashlib.sha256()
        for token_stream in run_jobs_in_order(jobs, min(thread_count, _MAX_THREAD_COUNT)):
            hasher.update(token_stream)
            yield token_stream
        self.digests.append(truncate_digest(hasher))

    def _create_source_jobs(self, source: TextSource) -> Iterator[_Job]:
        if is_file_source(source):
            yield from self._create_path_jobs([source])
            return
        database_query = to_database_query(source)
        values = (
            cast(Iterable[object], source)
            if database_query is None
            else _read_texts(database_query)
        )
        elements = self._skip_missing_values(values)
        for create_jobs, element_group in itertools.groupby(elements, self._select_job_factory):
            yield from create_jobs(element_group)

    def _skip_missing_values(self, values: Iterable[object]) -> Iterator[object]:
        for value in values:
            is_container = isinstance(value, str | list) or hasattr(value, "__len__")
            if is_container or to_key(value) is not None:
                yield value
            else:
                self.missing_value_count += 1

    def _select_job_factory(self, source_element: object) -> _JobFactory:
        if isinstance(source_element, str):
            return self._create_string_jobs
        if isinstance(source_element, list):
            return self._create_token_list_jobs
        _reject_named_fields(source_element)
        if isinstance(source_element, Iterable) and not isinstance(source_element, bytes):
            return self._create_token_list_jobs
        if isinstance(source_element, os.PathLike):
            return self._create_path_jobs
        raise InputError(
            "Each element of an iterable in `sources` must be a string of text or a list of "
            f"tokens; got {type(source_element).__name__} {source_element!r:.40}."
        )

    def _create_path_jobs(self, paths: Iterable[StrPath]) -> Iterator[_Job]:
        for path in paths:
            yield from self._create_text_jobs(self._read_text_blocks(path))

    def _create_string_jobs(self, strings: Iterator[str]) -> Iterator[_Job]:
        batches = batch_by_length(strings, CHUNK_LENGTH)
        return self._create_text_jobs("\n".join([*batch, ""]) for batch in batches)

    def _create_text_jobs(self, text_blocks: Iterator[str]) -> Iterator[_Job]:
        tokenize: Callable[[str], bytes] = encode_pretokenized_text
        if not self._is_pretokenized:
            self.is_normalized, tokenize = True, self._tokenizer.tokenize_to_stream
        # Batching concatenates many small files into one chunk.
        batches = map("".join, batch_by_length(text_blocks, CHUNK_LENGTH // 4))
        chunks = split_into_chunks(batches, self._is_pretokenized)
        return (partial(tokenize, chunk) for chunk in chunks)

    def _create_token_list_jobs(self, token_lists: Iterator[Iterable[str]]) -> Iterator[_Job]:
        # Each list is copied immediately, because a generator may reuse and modify it.
        for batch in batch_by_length(map(list, token_lists), CHUNK_LENGTH // 8):
            try:
                token_stream = encode_token_lists(batch)
            except TypeError:  # a token is not a string
                token_stream = encode_token_lists(list(map(self._convert_to_keys, batch)))
            yield partial(bytes, token_stream)

    def _convert_to_keys(self, tokens: Iterable[object]) -> list[str]:
        return [key for token in self._skip_missing_values(tokens) if (key := to_key(token))]

    def _read_text_blocks(self, path: StrPath) -> Iterator[str]:
        """Yield the text of each file under `path`. A directory's binary files are skipped."""
        for file_path in list_files(path):
            file, has_output = TextFile(file_path, self._encoding), False
            hasher = hashlib.sha256()
            try:
                if self._is_known_file(file_path):
                    self.repeated_file_count += 1
                    continue
                for text_block in file:
                    has_output = True
                    hasher.update(text_block.encode(errors="surrogatepass"))
                    yield text_block
            except NotTextError as error:
                if file_path is path or has_output:
                    raise
                _logger.warning("%s It was skipped.", error)
                self.skipped_file_count += 1
            else:
                self.encoding_counts[file.encoding] += 1
                self.digests.append(truncate_digest(hasher))
                yield "\n"

    def _is_known_file(self, path: StrPath) -> bool:
        """Return whether the digest of `path` is in `_known_digests`, and add it to that set.

        Computing the digest requires an extra pass over the file.
        """
        if not self._known_digests or not is_regular_file(path):
            return False
        hasher = hashlib.sha256()
        for text_block in TextFile(path, self._encoding):
            hasher.update(text_block.encode(errors="surrogatepass"))
        digest = truncate_digest(hasher)
        is_known = digest in self._known_digests
        self._known_digests.add(digest)
        return is_known


def batch_by_length[Element: Sized](
    elements: Iterable[Element], target_length: int
) -> Iterator[list[Element]]:
    """Yield lists of consecutive `elements` whose lengths sum to about `target_length`."""
    batch, batch_length = [], 0
    for source_element in elements:
        batch.append(source_element)
        batch_length += len(source_element) + 1
        if batch_length >= target_length:
            yield batch
            batch, batch_length = [], 0
    if batch:
        yield batch


def _validate_source(source: object) -> None:
    """Raise if `source` is a missing path, or of a type that would be misinterpreted as text."""
    if is_file_source(source):
        list_files(source)
        return
    if to_database_query(source) is not None:
        return
    _reject_named_fields(source)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(
            f"Each of `sources` must be a path or an iterable of text; got {type(source).__name__}."
        )
    if isinstance(source, list | tuple) and source and all(map(_is_file_name, source)):
        raise InputError(
            "The strings in a list in `sources` are treated as text, but these are file names, "
            f"such as {source[0]!r}. To read the files, pass the names as separate arguments or as "
            "pathlib.Path objects."
        )


def _reject_named_fields(value: object) -> None:
    """Raise InputError for a table or a record, whose field names would be read as words."""
    if hasattr(value, "columns"):
        raise InputError(
            f"A text source in `sources` cannot be a table; got {type(value).__name__}. Pass its "
            "text column, such as table['text']."
        )
    if isinstance(value, Mapping):
        raise InputError(
            f"A text source cannot be a record; got a {type(value).__name__} with the fields "
            f"{list(itertools.islice(value, 10))}. Select the text field, as in "
            "(record['text'] for record in records)."
        )


def _read_texts(database_query: DatabaseQuery) -> Iterator[object]:
    """Yield the cells of the only column of `database_query`."""
    from kinvec.io.tabular.database import read_query_batches

    for frame in read_query_batches(database_query):
        if frame.width != 1:
            raise InputError(
                f"`query` must select one column of text from {database_query}; got the columns "
                f"{', '.join(frame.columns)}."
            )
        yield from frame.to_series().to_list()


def _is_file_name(value: object) -> bool:
    # Unlike `Path.is_file`, this does not raise for a long text.
    return isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113
