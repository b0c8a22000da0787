"""Vectorized phrase joining for batches of token lists."""

from itertools import pairwise

import numpy as np

from kinvec.data.phrases import BlockJoiner
from kinvec.errors import InputError
from kinvec.kernels.interning import Interner
from kinvec.text.token_stream import encode_token_lists


class BatchPhraseJoiner:
    """Joins phrases in arrays of token ids, which is faster than `PhraseJoiner` on long corpora."""

    def __init__(self, phrases: list[tuple[str, ...]], delimiter: str) -> None:
        self._interner = Interner()
        self._tokens_by_id = np.zeros(0, object)
        self._decoded_token_count = 0
        phrase_keys = list(map(delimiter.join, phrases))
        phrase_ids, _ = self._interner.intern_tokens(encode_token_lists([phrase_keys]))
        self._block_joiner = None
        if phrases:
            phrase_words = self._interner.intern_tokens(encode_token_lists(phrases))
            self._block_joiner = BlockJoiner(phrase_words, phrase_ids)

    def join_batch(self, sentences: list[list[str]]) -> list[list[str]] | None:
        """Return `sentences` with phrases joined, or None if the caller must use `PhraseJoiner`.

        That is the case if there are no phrases, or if a token cannot be interned because it is
        empty, not a string, or contains a reserved character.
        """
        try:
            token_ids, end_offsets = self._interner.intern_tokens(encode_token_lists(sentences))
        except (TypeError, InputError):
            return None
        if self._block_joiner is None or len(token_ids) != sum(map(len, sentences)):
            return None
        token_ids, end_offsets = self._block_joiner.join_block(token_ids, end_offsets)
        self._decode_new_tokens()
        tokens = self._tokens_by_id[token_ids]
        return [tokens[start:end].tolist() for start, end in pairwise([0, *end_offsets.tolist()])]

    def _decode_new_tokens(self) -> None:
        token_count = len(self._interner.counts)
        if token_count > len(self._tokens_by_id):
            self._tokens_by_id = np.append(self._tokens_by_id, np.empty(token_count, object))
        new_ids = np.arange(self._decoded_token_count, token_count)
        new_tokens = self._interner.get_tokens(new_ids)
        self._tokens_by_id[new_ids] = np.fromiter(new_tokens, object, len(new_ids))
        self._decoded_token_count = token_count
