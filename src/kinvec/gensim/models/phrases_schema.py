"""Validation of saved phrase models.

Each function raises ValueError for invalid data, or KeyError for a missing array. In both stored
forms, an interior word of a phrase is a connector word, and so never starts or ends a phrase.
"""

import numpy as np

from kinvec.typing import Array, Int64Array, NamedArrays

_CONNECTOR_SUFFIX_FLAG = 1 << 31  # the key layout is that of `data.bigram_counts`
_COUNT_ARRAY_NAMES = ("counts", "pairs.keys", "pairs.counts", "pairs.links")


def parse_frozen_phrases(phrases: object, scores: Array) -> dict[tuple[str, ...], float]:
    """Return the score of each phrase, given decoded JSON word lists and one score for each."""
    if not (isinstance(phrases, list) and all(map(_is_phrase, phrases))):
        raise ValueError(
            "the array 'phrases' must be a list of lists of at least 2 non-empty strings; got "
            f"{phrases!r:.80}"
        )
    boundary_words = {word for words in phrases for word in (words[0], words[-1])}
    connector_words = {word for words in phrases for word in words[1:-1]}
    if not boundary_words.isdisjoint(connector_words):
        raise ValueError(
            "a phrase must not start or end with a connector word; got "
            f"{min(boundary_words & connector_words)!r:.60} in the array 'phrases'"
        )
    if scores.dtype != np.float64 or scores.shape != (len(phrases),):
        raise ValueError(
            f"the array 'scores' must be float64 with shape ({len(phrases)},); got {scores.dtype} "
            f"with shape {scores.shape}"
        )
    return dict(zip(map(tuple, phrases), scores.tolist(), strict=True))


def _is_phrase(words: object) -> bool:
    if not isinstance(words, list) or len(words) < 2:
        return False
    return all(isinstance(word, str) and word for word in words)


def validate_phrase_counts(arrays: NamedArrays, token_count: int, connector_count: int) -> None:
    """Validate unigram and bigram counts. The first `connector_count` tokens are connectors."""
    count_arrays = [arrays[name] for name in _COUNT_ARRAY_NAMES]
    for name, array in zip(_COUNT_ARRAY_NAMES, count_arrays, strict=True):
        if array.dtype != np.int64 or array.ndim != 1 or (array < 0).any():
            raise ValueError(
                f"the array {name!r} must be 1-D, int64 and non-negative; got {array.dtype} with "
                f"shape {array.shape} and {np.count_nonzero(array < 0):,} negative values"
            )
    unigram_counts, bigram_keys, bigram_counts, suffix_keys = count_arrays
    if len(unigram_counts) != token_count or len(bigram_keys) != len(bigram_counts):
        raise ValueError(
            f"the arrays 'counts' and 'pairs.counts' must have lengths {token_count} and "
            f"{len(bigram_keys)}; got {len(unigram_counts)} and {len(bigram_counts)}"
        )
    if len(suffix_keys) != len(np.unique(suffix_keys)):
        raise ValueError(
            f"the array 'pairs.links' must have {len(suffix_keys):,} distinct keys; got "
            f"{len(np.unique(suffix_keys)):,}"
        )
    word_ids = range(connector_count, token_count)
    _validate_keys(bigram_keys, word_ids, word_ids, len(suffix_keys))
    # A connector suffix can reference only an earlier one, so the references are acyclic.
    _validate_keys(suffix_keys, range(connector_count), word_ids, np.arange(len(suffix_keys)))


def _validate_keys(
    keys: Int64Array, head_ids: range, word_ids: range, suffix_limits: int | Int64Array
) -> None:
    """Check that each key has a head in `head_ids`, and a word or earlier suffix as its tail."""
    head_tokens, tail_tokens = keys >> 32, keys & (2 * _CONNECTOR_SUFFIX_FLAG - 1)
    is_valid_head = (head_ids.start <= head_tokens) & (head_tokens < head_ids.stop)
    is_word = (word_ids.start <= tail_tokens) & (tail_tokens < word_ids.stop)
    is_suffix = (tail_tokens >= _CONNECTOR_SUFFIX_FLAG) & (
        tail_tokens - _CONNECTOR_SUFFIX_FLAG < suffix_limits
    )
    is_valid_key = is_valid_head & (is_word | is_suffix)
    if not is_valid_key.all():
        invalid_index = int(is_valid_key.argmin())
        raise ValueError(
            f"a bigram key references an out-of-range token id: expected a head in {head_ids}, "
            f"and a tail in {word_ids} or a valid suffix index; "
            f"got head {head_tokens[invalid_index]} and tail "
            f"{tail_tokens[invalid_index]} at index {invalid_index}"
        )
