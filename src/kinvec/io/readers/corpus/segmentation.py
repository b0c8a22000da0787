"""Tokenization of text exactly as in training."""

from collections.abc import Iterable, Iterator

from kinvec.io.readers.corpus.text_reader import TextReader, TextSource
from kinvec.text.token_stream import decode_token_stream
from kinvec.typing import StrPath

_THREAD_COUNT = 2  # the next chunk is tokenized while the caller consumes the current one


def segment(
    *sources: TextSource,
    stopwords: StrPath | Iterable[str] | None = None,
    user_dict: StrPath | Iterable[str] | None = None,
    encoding: str | None = None,
) -> Iterator[list[str]]:
    """Normalize and tokenize English or Chinese text, as `train_text` does.

    The text is read lazily, so a decoding error is raised during iteration.

    Args:
        *sources: Each is a file, a directory, "-" for standard input, or an iterable of `Path`
            objects, of strings of text, or of token lists. A string that is not inside an iterable
            is a path. Token lists are not normalized or split.
        stopwords: Words to remove from the result: a file, or an iterable of words.
        user_dict: Words and phrases that are never split: a file, or an iterable of entries. An
            entry has jieba's format: a word, an optional frequency and an optional tag.
        encoding: The text encoding of the files in `sources`. By default it is detected.

    Returns:
        An iterator over the token list of each line. Lines without tokens are skipped.

    Raises:
        FileNotFoundError: A path does not exist.
        InputError: A source has an unsupported type, a file is not text or cannot be decoded, or
            `encoding` is unknown.

    Examples:
        >>> list(kinvec.segment(["The cat sat."], stopwords=["the"]))
        [['cat', 'sat']]
    """
    reader = TextReader(sources, stopwords=stopwords, user_dict=user_dict, encoding=encoding)
    return _iter_token_lists(reader)


def iter_segmented_text(reader: TextReader) -> Iterator[str]:
    """Yield the lines of `segment` as space-delimited text, in chunks of bounded length.

    A space inside a token becomes "_".
    """
    is_line_open = False
    for tokens, is_line_end in _iter_line_chunks(reader):
        if tokens:
            joined_tokens = "\n".join(tokens).replace(" ", "_").replace("\n", " ")
            yield f" {joined_tokens}" if is_line_open else joined_tokens
            is_line_open = True
        if is_line_end and is_line_open:
            yield "\n"
            is_line_open = False


def _iter_token_lists(reader: TextReader) -> Iterator[list[str]]:
    line_tokens: list[str] = []
    for tokens, is_line_end in _iter_line_chunks(reader):
        line_tokens += tokens
        if is_line_end and line_tokens:
            yield line_tokens
            line_tokens = []


def _iter_line_chunks(reader: TextReader) -> Iterator[tuple[list[str], bool]]:
    """Yield the tokens of each line chunk, without stop words, and an end-of-line flag."""
    for stream in reader.iter_token_streams(_THREAD_COUNT):
        stopwords = reader.stopwords
        for tokens, is_line_end in decode_token_stream(stream):
            yield [token for token in tokens if token not in stopwords], is_line_end
