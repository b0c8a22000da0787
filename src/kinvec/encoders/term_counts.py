"""Vectorized term counting on integer ids. Only the n-grams that are retained become strings."""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack

from kinvec.data.key_batches import pack_integer_keys
from kinvec.data.key_index import KeyIndex
from kinvec.encoders.text_columns import WeightedTextColumns, concatenate_columns
from kinvec.kernels.interning import Interner
from kinvec.metadata import EncoderSpec
from kinvec.parallel import count_available_cores, run_jobs_in_order
from kinvec.text.characters import HAN_CHARACTER
from kinvec.text.tokenizer import Tokenizer
from kinvec.typing import BoolArray, Int8Array, Int32Array, IntArray

_CHARACTERS_PER_JOB = 1 << 19


class TermCounts(NamedTuple):
    """A document-term matrix, with the string and the word count of each term.

    `ngram_lengths` is 0 for a Chinese character that never occurs as a word.
    """

    counts: csr_array
    terms: pl.Series
    ngram_lengths: Int8Array


class _TokenizedTexts(NamedTuple):
    """Tokenized texts in CSR layout: text i is `words[word_ids[offsets[i]:offsets[i + 1]]]`."""

    words: pl.Series
    word_ids: Int32Array
    offsets: IntArray


class _Ngrams(NamedTuple):
    """The n-gram strings of one length, and the n-gram id ending at each token position."""

    terms: pl.Series
    ids: Int32Array  # -1 where no n-gram ends


class TermCounter:
    """Counts terms with the `stopwords`, `characters`, `ngrams` and `tf` settings of `spec`."""

    def __init__(self, spec: EncoderSpec, tokenizer: Tokenizer) -> None:
        self._spec, self._tokenizer = spec, tokenizer

    def count_terms(
        self, columns: WeightedTextColumns, min_count: int = 1, threads: int | None = None
    ) -> TermCounts:
        """Return each item's term frequencies, as a weighted sum over `columns`.

        N-grams of two or more words that occur fewer than `min_count` times are pruned.
        """
        texts = concatenate_columns(columns)
        tokenized_texts = self._remove_stopwords(
            self._tokenize_texts(texts, threads or count_available_cores())
        )
        count_blocks = [self._count_unigrams(tokenized_texts)]
        # Character terms already relate Chinese words, whose n-grams would only add noise.
        is_joinable = np.ones(len(tokenized_texts.words), np.bool_)
        if self._spec["characters"]:
            is_joinable = ~tokenized_texts.words.str.contains(r"\p{Han}").to_numpy()
        ngrams = _Ngrams(tokenized_texts.words, tokenized_texts.word_ids)
        for ngram_length in range(2, self._spec["ngrams"] + 1):
            ngrams = _extend_ngrams(ngrams, tokenized_texts, is_joinable, min_count)
            count_blocks.append(_count_ngrams(ngrams, tokenized_texts.offsets, ngram_length))
        count_matrix, terms, ngram_lengths = _concatenate_blocks(count_blocks)
        del count_blocks
        if self._spec["tf"] == "log":
            count_matrix.data = 1 + np.log(count_matrix.data)
        if len(columns) > 1:
            count_matrix = _sum_weighted_columns(count_matrix, [weight for _, weight in columns])
        return TermCounts(count_matrix, terms, ngram_lengths)

    def _tokenize_texts(self, texts: list[str], thread_count: int) -> _TokenizedTexts:
        def tokenize_batch(batch: list[str]) -> bytes:
            lines = (text.replace("\n", " ").replace("\r", " ") for text in batch)
            return self._tokenizer.tokenize_to_stream("\n".join([*lines, ""]))

        job_ids = np.cumsum(list(map(len, texts)), dtype=np.int64) // _CHARACTERS_PER_JOB
        job_offsets = [0, *(np.flatnonzero(np.diff(job_ids)) + 1).tolist(), len(texts)]
        jobs = [
            partial(tokenize_batch, texts[start:stop])
            for start, stop in itertools.pairwise(job_offsets)
        ]
        interner, token_count = Interner(), 0
        id_batches, offset_batches = [], [np.zeros(1, np.int64)]
        for token_stream in run_jobs_in_order(jobs, thread_count if len(jobs) > 1 else 1):
            word_ids, line_ends = interner.intern_tokens(token_stream)
            id_batches.append(word_ids.copy())
            offset_batches.append(line_ends + token_count)
            token_count += len(word_ids)
        words = pl.Series(interner.get_tokens(np.arange(len(interner.counts))), dtype=pl.String)
        return _TokenizedTexts(words, np.concatenate(id_batches), np.concatenate(offset_batches))

    def _remove_stopwords(self, tokens: _TokenizedTexts) -> _TokenizedTexts:
        is_content_word = ~tokens.words.is_in(self._spec["stopwords"]).to_numpy()
        keep_mask = is_content_word[tokens.word_ids]
        offsets = _filter_offsets(tokens.offsets, keep_mask)
        return _TokenizedTexts(tokens.words, tokens.word_ids[keep_mask], offsets)

    def _count_unigrams(self, tokens: _TokenizedTexts) -> TermCounts:
        terms = tokens.words
        count_matrix = _build_count_matrix(tokens.word_ids, tokens.offsets, len(terms))
        if self._spec["characters"]:
            word_term_matrix, terms = _expand_characters(tokens.words, self._spec["stopwords"])
            count_matrix = count_matrix @ word_term_matrix
        ngram_lengths = (np.arange(len(terms)) < len(tokens.words)).astype(np.int8)
        return TermCounts(count_matrix, terms, ngram_lengths)


def _filter_offsets(offsets: IntArray, keep_mask: BoolArray) -> IntArray:
    """Return `offsets` into an array, adjusted to index `array[keep_mask]`."""
    return np.asarray(np.append(0, keep_mask.cumsum(dtype=np.int32))[offsets])


def _build_count_matrix(term_ids: Int32Array, offsets: IntArray, term_count: int) -> csr_array:
    csr_arrays = np.ones(len(term_ids), np.float32), term_ids.copy(), offsets.astype(np.int32)
    matrix = csr_array(csr_arrays, (len(offsets) - 1, term_count))
    matrix.sum_duplicates()
    return matrix


def _expand_characters(words: pl.Series, stopwords: list[str]) -> tuple[csr_array, pl.Series]:
    """Return a word-by-term matrix of `words`, and the terms.

    A word's terms are the word itself and its Chinese characters that are not in `stopwords`.
    """
    characters = words.str.extract_all(HAN_CHARACTER.pattern)
    word_character_pairs = (
        pl.DataFrame({"word": words, "character": characters})
        .with_row_index()
        .filter(pl.col("word").str.len_chars() > 1, pl.col("character").list.len() > 0)
        .explode("character")
        .filter(~pl.col("character").is_in(stopwords))
    )
    terms = pl.concat([words, word_character_pairs["character"]]).unique(maintain_order=True)
    character_ids = word_character_pairs["character"].replace_strict(
        terms, np.arange(len(terms)), return_dtype=pl.Int32
    )
    word_ids = np.arange(len(words), dtype=np.int32)
    row_indices = np.append(word_ids, word_character_pairs["index"].cast(pl.Int32).to_numpy())
    column_indices = np.append(word_ids, character_ids.to_numpy())
    indicator_values = np.ones(len(row_indices), np.float32)
    return csr_array(
        (indicator_values, (row_indices, column_indices)), (len(words), len(terms))
    ), terms


def _extend_ngrams(
    prefixes: _Ngrams, tokens: _TokenizedTexts, is_joinable: BoolArray, min_count: int
) -> _Ngrams:
    """Return the n-grams that extend `prefixes` by one word and reach `min_count` occurrences."""
    prefix_ids = np.roll(prefixes.ids, 1)
    prefix_ids[tokens.offsets[tokens.offsets < len(prefix_ids)]] = -1
    is_joinable_token = is_joinable[tokens.word_ids]
    token_positions = np.flatnonzero(
        (prefix_ids >= 0) & is_joinable_token & np.roll(is_joinable_token, 1)
    )
    word_count = len(tokens.words)
    packed_keys = pack_integer_keys(
        prefix_ids[token_positions] * np.int64(word_count) + tokens.word_ids[token_positions]
    )
    assert packed_keys is not None
    ngram_index = KeyIndex()
    candidate_ids = ngram_index.find_rows(packed_keys[0], add=True)
    is_frequent = np.bincount(candidate_ids, minlength=ngram_index.row_count) >= min_count
    retained_ids = np.where(is_frequent, is_frequent.cumsum(dtype=np.int32) - 1, -1)
    ngram_ids = np.full(len(tokens.word_ids), -1, np.int32)
    ngram_ids[token_positions] = retained_ids[candidate_ids]
    prefix_rows, word_rows = np.divmod(ngram_index.records[is_frequent, 0], max(word_count, 1))
    terms = prefixes.terms.gather(prefix_rows) + " " + tokens.words.gather(word_rows)
    return _Ngrams(terms, ngram_ids)


def _count_ngrams(ngrams: _Ngrams, token_offsets: IntArray, length: int) -> TermCounts:
    has_ngram = ngrams.ids >= 0
    offsets = _filter_offsets(token_offsets, has_ngram)
    count_matrix = _build_count_matrix(ngrams.ids[has_ngram], offsets, len(ngrams.terms))
    return TermCounts(count_matrix, ngrams.terms, np.full(len(ngrams.terms), length, np.int8))


def _concatenate_blocks(blocks: list[TermCounts]) -> TermCounts:
    matrices, terms, ngram_lengths = zip(*blocks, strict=True)
    count_matrix = hstack(matrices, format="csr") if len(matrices) > 1 else matrices[0]
    return TermCounts(count_matrix, pl.concat(terms), np.concatenate(ngram_lengths))


def _sum_weighted_columns(count_matrix: csr_array, column_weights: list[float]) -> csr_array:
    """Return the weighted sum of the row blocks of `count_matrix`, one for each text column."""
    item_count = count_matrix.shape[0] // len(column_weights)
    weighted_blocks = (
        count_matrix[column_index * item_count : (column_index + 1) * item_count]
        * np.float32(weight)
        for column_index, weight in enumerate(column_weights)
    )
    return sum(weighted_blocks, csr_array((item_count, count_matrix.shape[1]), dtype=np.float32))
