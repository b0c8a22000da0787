"""Phrase detection in an encoded corpus, and the merging of each phrase into one token."""

from collections.abc import Collection, Sequence
from itertools import starmap

import numpy as np

from kinvec.data.bigram_counts import BARRIER, CONNECTOR, WORD, BigramCounter, compute_npmi
from kinvec.data.corpus import CorpusBuilder, TokenBlock
from kinvec.text.phrases import CONNECTOR_WORDS, join_phrase
from kinvec.text.stopwords import STOPWORDS
from kinvec.text.token_stream import CLAUSE_BOUNDARY
from kinvec.typing import Int32Array, Int64Array, IntArray

type Phrases = Sequence[Sequence[str]]

_MAX_PASSES = 2  # the second pass extends the phrases of the first, as in new_york_city
_MIN_PHRASE_COUNT = 5


def learn_phrases(
    builder: CorpusBuilder, threshold: float, min_count: int, stopwords: Collection[str]
) -> list[Phrases]:
    """Merge the bigrams whose NPMI exceeds `threshold`, and return the phrases of each pass."""
    min_count, stopwords = max(min_count, _MIN_PHRASE_COUNT), STOPWORDS | {*stopwords}
    phrases_by_pass: list[Phrases] = []
    for _ in range(_MAX_PASSES):
        phrases = _find_collocations(builder, threshold, min_count, stopwords)
        if not phrases:
            break
        join_phrases(builder, phrases)
        phrases_by_pass.append(phrases)
    return phrases_by_pass


def _find_collocations(
    builder: CorpusBuilder, threshold: float, min_count: int, stopwords: Collection[str]
) -> Phrases:
    """Return the bigrams above `threshold` whose first and last tokens are content words.

    Stop words, numbers and punctuation cannot start or end a phrase.
    """
    token_counts, bigram_counter = builder.interner.counts, BigramCounter()
    frequent_ids = np.flatnonzero(token_counts >= min_count)
    frequent_tokens = builder.interner.get_tokens(frequent_ids)
    tokens, token_roles = [""] * len(token_counts), np.full(len(token_counts), BARRIER, np.uint8)
    for token_id, token in zip(frequent_ids.tolist(), frequent_tokens, strict=True):
        tokens[token_id] = token
        if token in CONNECTOR_WORDS:
            token_roles[token_id] = CONNECTOR
        elif token.lower() not in stopwords and any(map(str.isalpha, token)):
            token_roles[token_id] = WORD
    for token_ids, sequence_ends in builder.iter_blocks():
        bigram_counter.add_counts(
            bigram_counter.find_bigrams(token_ids, sequence_ends, token_roles[token_ids])[2]
        )
    bigram_keys, bigram_counts = bigram_counter.get_counts(min_count)
    left_ids, right_ids = bigram_counter.split_keys(bigram_keys)
    npmi_scores = compute_npmi(
        bigram_counts, token_counts[left_ids], token_counts[right_ids], builder.token_count
    )
    return bigram_counter.decode_keys(
        bigram_keys[(npmi_scores > threshold) & (left_ids != right_ids)], tokens
    )


def join_phrases(builder: CorpusBuilder, phrases: Phrases) -> None:
    """Replace each occurrence of `phrases` in `builder` with a single token."""
    phrase_words = builder.intern_sequences(phrases)
    phrase_ids = builder.intern_sequences([list(map(join_phrase, phrases))])[0]
    joiner = BlockJoiner(phrase_words, phrase_ids)
    builder.replace_blocks(starmap(joiner.join_block, builder.iter_blocks()))


class BlockJoiner:
    """Replaces phrases with single tokens in arrays of token ids.

    Sequence i of `phrase_words` is replaced by the token `phrase_ids[i]`.
    """

    def __init__(self, phrase_words: TokenBlock, phrase_ids: Int32Array) -> None:
        word_ids, phrase_ends = phrase_words
        self._phrase_ids, self._counter = phrase_ids, BigramCounter()
        # Larger token ids are clipped to the last element, which is a barrier.
        token_roles = self._roles = np.full(word_ids.max() + 2, BARRIER, np.uint8)
        token_roles[word_ids] = CONNECTOR
        token_roles[word_ids[phrase_ends - 1]] = token_roles[
            word_ids[np.append(0, phrase_ends[:-1])]
        ] = WORD
        bigram_keys = self._counter.find_bigrams(word_ids, phrase_ends, token_roles[word_ids])[2]
        self._counter.add_counts(bigram_keys)

    def join_block(self, token_ids: Int32Array, sequence_ends: Int64Array) -> TokenBlock:
        """Return copies of `token_ids` and `sequence_ends` in which each phrase is one token."""
        token_roles = self._roles.take(token_ids, mode="clip")
        left_positions, right_positions, bigram_keys = self._counter.find_bigrams(
            token_ids, sequence_ends, token_roles
        )
        phrase_indices = self._counter.find_rows(bigram_keys)
        matched_bigrams = np.flatnonzero(phrase_indices >= 0)
        # In a run of overlapping matches, greedy left-to-right matching takes every second one.
        match_indices = np.arange(len(matched_bigrams))
        overlaps_previous = left_positions[matched_bigrams] == np.roll(
            right_positions[matched_bigrams], 1
        )
        run_starts = np.maximum.accumulate(match_indices * ~overlaps_previous)
        matched_bigrams = matched_bigrams[(match_indices - run_starts) % 2 == 0]
        left_positions, span_lengths = (
            left_positions[matched_bigrams],
            right_positions[matched_bigrams] - left_positions[matched_bigrams],
        )
        index_shifts = np.repeat(
            left_positions + 1 - (span_lengths.cumsum() - span_lengths), span_lengths
        )
        token_ids = token_ids.copy()
        token_ids[left_positions] = self._phrase_ids[phrase_indices[matched_bigrams]]
        return _delete_tokens(
            token_ids, sequence_ends, np.arange(span_lengths.sum()) + index_shifts
        )


def drop_clause_boundaries(builder: CorpusBuilder) -> None:
    """Remove the `CLAUSE_BOUNDARY` tokens, which prevent phrases from spanning punctuation."""
    boundary_id = builder.intern_sequences([[CLAUSE_BOUNDARY]])[0]
    builder.replace_blocks(
        _delete_tokens(token_ids, sequence_ends, np.flatnonzero(token_ids == boundary_id))
        for token_ids, sequence_ends in builder.iter_blocks()
    )


def _delete_tokens(
    token_ids: Int32Array, sequence_ends: Int64Array, positions: IntArray
) -> TokenBlock:
    return np.delete(token_ids, positions), sequence_ends - positions.searchsorted(sequence_ends)
