"""The token stream format: UTF-8 with a terminator byte after each token and each sequence.

Tokens are passed to the interning kernel in this format, so that no Python string is allocated
for them. Consecutive terminators are equivalent to one.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from kinvec.errors import InputError

END_SEQUENCE, END_TOKEN = "\x1e", "\x1f"
CLAUSE_BOUNDARY = "\x1d"  # the token for clause punctuation during phrase detection
LINE_TERMINATORS = "\n\r"

_NON_ASCII_WHITESPACE_PATTERN = re.compile(
    "[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
)


def _map_whitespace_to_terminator(byte: int) -> int:
    character = chr(byte)
    if character in LINE_TERMINATORS:
        return ord(END_SEQUENCE)
    return ord(END_TOKEN) if character.isspace() and character.isascii() else byte


_WHITESPACE_TRANSLATION_TABLE = bytes(map(_map_whitespace_to_terminator, range(256)))


def _encode_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        excerpt = text[max(error.start - 10, 0) : error.end]
        raise InputError(
            f"The text {excerpt!r} contains a lone surrogate, which is not valid Unicode. Decode "
            "the input with the correct encoding."
        ) from None


def encode_pretokenized_text(text: str) -> bytes:
    """Encode whitespace-delimited `text`, one sequence per line, without normalization."""
    if not text.isascii():
        text = _NON_ASCII_WHITESPACE_PATTERN.sub(" ", text)
    return _encode_utf8(text).translate(_WHITESPACE_TRANSLATION_TABLE)


def encode_token_lists(sequences: Sequence[Sequence[str]]) -> bytes:
    """Encode complete token `sequences` without normalization."""
    stream = _encode_utf8(END_SEQUENCE.join([*map(END_TOKEN.join, sequences), ""]))
    # The two terminators differ only in the lowest bit.
    terminator_count = np.count_nonzero(np.frombuffer(stream, np.uint8) | 1 == ord(END_TOKEN))
    if terminator_count != sum(len(tokens) or 1 for tokens in sequences):
        invalid_token = next(
            token
            for tokens in sequences
            for token in tokens
            if END_SEQUENCE in token or END_TOKEN in token
        )
        raise InputError(
            "A token must not contain the reserved control character U+001E or U+001F; "
            f"got {invalid_token[:40]!r}."
        )
    return stream


def decode_token_stream(stream: bytes) -> Iterator[tuple[list[str], bool]]:
    """Yield the tokens of each sequence in `stream`, and whether the sequence is terminated."""
    sequences = stream.decode().split(END_SEQUENCE)
    for sequence_index, sequence in enumerate(sequences):
        yield list(filter(None, sequence.split(END_TOKEN))), sequence_index + 1 < len(sequences)
