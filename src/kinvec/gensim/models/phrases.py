"""gensim's `Phrases`: collocation detection on `kinvec.data.bigram_counts`."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, cast, overload

import numpy as np

from kinvec.data.bigram_counts import CONNECTOR, MAX_BIGRAMS, WORD, BigramCounter, compute_npmi
from kinvec.errors import InputError
from kinvec.gensim.batch_phrase_joiner import BatchPhraseJoiner
from kinvec.gensim.models.phrases_schema import parse_frozen_phrases, validate_phrase_counts
from kinvec.gensim.sentences import SentenceReader, Sentences
from kinvec.io.readers.corpus.text_reader import batch_by_length
from kinvec.kernels.interning import Interner
from kinvec.model.schema import validate_json
from kinvec.model.serialization import read_kinvec_file, write_kinvec_file
from kinvec.model.word_model import decode_json_array, encode_json_array
from kinvec.storage.tensor_file import has_tensor_layout
from kinvec.text.phrases import PhraseJoiner
from kinvec.text.token_stream import encode_token_lists
from kinvec.typing import Array, Float64Array, Int64Array, StrPath
from kinvec.validation import check_integer

ENGLISH_CONNECTOR_WORDS = frozenset(
    [
        *("a", "an", "the", "and", "or", "at", "by", "for", "from", "in", "of", "on", "to"),
        *("with", "without"),
    ]
)

_UNBATCHED_SENTENCE_COUNT = 1_000  # a shorter corpus does not amortize the batch joiner's setup
_TOKENS_PER_BATCH = 1 << 15
_FILE_CONTENT = "set of phrases"
_FROZEN_INFO_SCHEMA = {"delimiter": str}
_COUNTS_INFO_SCHEMA = {
    "min_count": int,
    "max_vocab_size": int,
    "delimiter": str,
    "scoring": str,
    "threshold": (float, math.inf),
    "connector_words": [str],
}

type _PhraseScores = dict[tuple[str, ...], float]
type _StoredState = tuple[dict[str, Array], dict[str, Any]]  # the info follows a schema above


class TransformedCorpus:
    """A lazy view of `corpus` in which the phrases of `model` are joined.

    `len` and indexing are available if `corpus` supports them.
    """

    def __init__(self, model: "FrozenPhrases", corpus: Iterable[Iterable[str]]) -> None:
        self.obj, self.corpus = model, corpus  # gensim's attribute names

    def __iter__(self) -> Iterator[list[str]]:
        sentences, joiner = iter(self.corpus), self.obj._get_joiner()
        yield from map(joiner.join_phrases, islice(sentences, _UNBATCHED_SENTENCE_COUNT))
        batch_joiner = None
        for batch in batch_by_length(map(list, sentences), _TOKENS_PER_BATCH):
            if batch_joiner is None:
                phrases = list(self.obj._get_phrase_scores())
                batch_joiner = BatchPhraseJoiner(phrases, self.obj.delimiter)
            yield from batch_joiner.join_batch(batch) or map(joiner.join_phrases, batch)

    def __len__(self) -> int:
        return len(cast("Sequence[Iterable[str]]", self.corpus))

    def __getitem__(self, index: int) -> list[str]:
        return self.obj[cast("Sequence[Iterable[str]]", self.corpus)[index]]


class FrozenPhrases:
    """The detected phrases of a `Phrases` model, without its counts.

    Args:
        phrases_model: The model whose current phrases are copied.
    """

    def __init__(self, phrases_model: "FrozenPhrases") -> None:
        self.delimiter: str = phrases_model.delimiter
        self._phrase_scores: _PhraseScores = phrases_model._get_phrase_scores()
        self._joiner: PhraseJoiner[str] | None = None

    @overload
    def __getitem__(self, sentence: Iterable[str]) -> list[str]: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, sentence: Iterable[Iterable[str]]) -> TransformedCorpus: ...
    def __getitem__(self, sentence: Iterable[Iterable[str]]) -> list[str] | TransformedCorpus:
        """Join the phrases in one token list, or lazily in an iterable of token lists."""
        if isinstance(sentence, str):
            raise InputError(
                f"`sentence` must be a list of tokens; got the string {sentence[:40]!r}."
            )
        iterator = iter(sentence)
        first_element = next(iterator, None)
        if first_element is None:
            return []
        if iterator is sentence:
            sentence = chain([first_element], iterator)
        if isinstance(first_element, str):
            return self._get_joiner().join_phrases(cast("Iterable[str]", sentence))
        return TransformedCorpus(self, sentence)

    @property
    def phrasegrams(self) -> dict[str, float]:
        """The score of each detected phrase."""
        phrase_scores = self._get_phrase_scores()
        return {
            self.delimiter.join(phrase_words): score
            for phrase_words, score in phrase_scores.items()
        }

    def export_phrases(self) -> dict[str, float]:
        """Return the score of each detected phrase, as in `phrasegrams`."""
        return self.phrasegrams

    def find_phrases(self, sentences: Iterable[Iterable[str]]) -> dict[str, float]:
        """Find the detected phrases that occur in a corpus.

        Args:
            sentences: An iterable of token lists.

        Returns:
            The score of each phrase that occurs.
        """
        scored_keys = {
            phrase_words: (self.delimiter.join(phrase_words), score)
            for phrase_words, score in self._get_phrase_scores().items()
        }
        tokens = chain.from_iterable(map(PhraseJoiner(scored_keys).join_phrases, sentences))
        return dict(token for token in tokens if isinstance(token, tuple))

    def save(self, fname: StrPath) -> None:
        """Write the model to the single file `fname`, without pickle."""
        write_kinvec_file(fname, _FILE_CONTENT, *self.__getstate__())

    @classmethod
    def load(cls, fname: StrPath) -> "FrozenPhrases":
        """Read a file that `save` wrote.

        Args:
            fname: The file.

        Returns:
            A `Phrases` or a `FrozenPhrases`, whichever was saved.

        Raises:
            InputError: The file is corrupt or in another format, such as a gensim pickle.
        """
        if not has_tensor_layout(fname):
            raise InputError(
                f"`fname` must be a kinvec file, because kinvec never unpickles; got {fname}, "
                "which has another format. Retrain the phrases."
            )
        file, arrays, info = read_kinvec_file(fname, _FILE_CONTENT)
        is_frozen = "scores" in arrays
        model = object.__new__(FrozenPhrases if is_frozen else Phrases)
        try:
            validate_json(info, _FROZEN_INFO_SCHEMA if is_frozen else _COUNTS_INFO_SCHEMA, "info")
            model.__setstate__((arrays, info))
        except (KeyError, TypeError, ValueError) as error:
            raise file.create_corruption_error(
                f"the stored phrase data is invalid: {error}"
            ) from None
        return model

    def __getstate__(self) -> _StoredState:
        arrays: dict[str, Array] = {
            "phrases": encode_json_array(list(self._phrase_scores)),
            "scores": np.array(list(self._phrase_scores.values()), np.float64),
        }
        return arrays, {"delimiter": self.delimiter}

    def __setstate__(self, state: _StoredState) -> None:
        arrays, info = state
        phrases = decode_json_array(arrays, "phrases")
        self._phrase_scores = parse_frozen_phrases(phrases, arrays["scores"])
        self.delimiter, self._joiner = info["delimiter"], None

    def _get_phrase_scores(self) -> _PhraseScores:
        return self._phrase_scores

    def _get_joiner(self) -> PhraseJoiner[str]:
        phrase_scores = self._get_phrase_scores()  # in `Phrases`, this can invalidate the joiner
        if self._joiner is None:
            self._joiner = PhraseJoiner(
                {phrase_words: self.delimiter.join(phrase_words) for phrase_words in phrase_scores}
            )
        return self._joiner


Phraser = FrozenPhrases


class Phrases(FrozenPhrases):
    """Counts bigrams, and detects those that score above `threshold` as phrases.

    Args:
        sentences: An iterable of token lists to count.
        min_count: The minimum frequency of a phrase.
        threshold: The score that a phrase must exceed: positive for "default" scoring, or from -1
            to 1 for "npmi".
        max_vocab_size: The maximum number of distinct bigrams that are counted.
        delimiter: The string between the words of a joined phrase.
        progress_per: Ignored.
        scoring: "default" (Mikolov et al., 2013), "npmi" (normalized pointwise mutual
            information), or a function with the keyword parameters of gensim's scorers.
        connector_words: Words, such as "of", that can occur only inside a phrase.

    Raises:
        InputError: An argument is invalid.
    """

    def __init__(
        self,
        sentences: Sentences | None = None,
        min_count: int = 5,
        threshold: float = 10.0,
        max_vocab_size: int = MAX_BIGRAMS,
        delimiter: str = "_",
        progress_per: int = 10_000,
        scoring: str | Callable[..., float] = "default",
        connector_words: Iterable[str] = frozenset(),
    ) -> None:
        if not (callable(scoring) or scoring in ("default", "npmi")):
            raise InputError(f"`scoring` must be 'default', 'npmi' or a function; got {scoring!r}.")
        if scoring == "default" and threshold <= 0:
            raise InputError(
                f"`threshold` must be positive with `scoring='default'`; got {threshold!r}."
            )
        if scoring == "npmi" and abs(threshold) > 1:
            raise InputError(
                f"`threshold` must be from -1 to 1 with `scoring='npmi'`; got {threshold!r}."
            )
        if not isinstance(delimiter, str):
            raise InputError(f"`delimiter` must be a string; got {delimiter!r}.")
        self.min_count, self.threshold = check_integer("min_count", min_count), threshold
        self.delimiter, self.scoring = delimiter, scoring
        self.max_vocab_size = check_integer("max_vocab_size", max_vocab_size)
        self.connector_words = frozenset(filter(None, connector_words))
        self._interner, self._bigram_counter = Interner(), BigramCounter(self.max_vocab_size)
        # The connector words are interned first, so that they have the lowest token ids.
        self._interner.intern_tokens(encode_token_lists([sorted(self.connector_words)]))
        self._interner.counts[:] = 0
        self._scores_cache_key: tuple[object, ...] | None = None
        self._cached_vocab: dict[str, int] | None = None
        if sentences is not None:
            self.add_vocab(sentences)

    def add_vocab(self, sentences: Sentences) -> None:
        """Add the unigram and bigram counts of `sentences`, an iterable of token lists."""
        self._scores_cache_key = self._cached_vocab = None
        for stream in SentenceReader(sentences).text_reader.iter_token_streams(2):
            token_ids, end_offsets = self._interner.intern_tokens(stream)
            is_connector = token_ids < len(self.connector_words)
            token_roles = np.where(is_connector, CONNECTOR, WORD).astype(np.uint8)
            _, _, bigram_keys = self._bigram_counter.find_bigrams(
                token_ids, end_offsets, token_roles
            )
            self._bigram_counter.add_counts(bigram_keys)

    def freeze(self) -> FrozenPhrases:
        """Return the current phrases without the counts, which uses far less memory."""
        return FrozenPhrases(self)

    @property
    def corpus_word_count(self) -> int:
        """The total number of counted tokens."""
        return int(self._interner.counts.sum())

    @property
    def vocab(self) -> dict[str, int]:
        """The count of each bigram, and of each word that is not a connector word."""
        if self._cached_vocab is None:
            tokens = self._get_all_tokens()
            vocabulary_counts: Counter[str] = Counter()
            for token, count in zip(tokens, self._interner.counts.tolist(), strict=True):
                if token not in self.connector_words:
                    vocabulary_counts[token] = count
            bigram_keys, bigram_counts = self._bigram_counter.get_counts()
            bigrams = self._bigram_counter.decode_keys(bigram_keys, tokens)
            for phrase_words, count in zip(bigrams, bigram_counts.tolist(), strict=True):
                vocabulary_counts[self.delimiter.join(phrase_words)] += count
            self._cached_vocab = dict(vocabulary_counts)
        return self._cached_vocab

    def __getstate__(self) -> _StoredState:
        if callable(self.scoring):
            raise InputError(
                "`scoring` must be 'default' or 'npmi' to serialize the model; got the function "
                f"{self.scoring!r:.60}. Save the result of `freeze()`."
            )
        arrays: dict[str, Array] = {
            "tokens": encode_json_array(self._get_all_tokens()),
            "counts": self._interner.counts,
            **self._bigram_counter.to_arrays(),
        }
        info = {
            "min_count": self.min_count,
            "max_vocab_size": self.max_vocab_size,
            "delimiter": self.delimiter,
            "scoring": self.scoring,
            "threshold": float(self.threshold),
            "connector_words": sorted(self.connector_words),
        }
        return arrays, info

    def __setstate__(self, state: _StoredState) -> None:
        arrays, info = state
        Phrases.__init__(self, **info)
        self._interner.intern_tokens(encode_token_lists([decode_json_array(arrays, "tokens")]))
        validate_phrase_counts(arrays, len(self._interner.counts), len(self.connector_words))
        self._interner.counts[:] = arrays["counts"]
        self._bigram_counter = BigramCounter(max(self.max_vocab_size, len(arrays["pairs.keys"])))
        self._bigram_counter.load_arrays(arrays)

    def _get_all_tokens(self) -> list[str]:
        return self._interner.get_tokens(np.arange(len(self._interner.counts)))

    def _get_phrase_scores(self) -> _PhraseScores:
        """Return the phrases above `threshold`, recomputed if a count or parameter has changed."""
        cache_key = self.min_count, self.threshold, self.scoring, self.delimiter
        if cache_key != self._scores_cache_key:
            bigram_keys, scores = self._score_bigrams()
            is_phrase = scores > self.threshold
            phrases = self._bigram_counter.decode_keys(
                bigram_keys[is_phrase], self._get_all_tokens()
            )
            self._phrase_scores = dict(zip(phrases, scores[is_phrase].tolist(), strict=True))
            self._scores_cache_key, self._joiner = cache_key, None
        return self._phrase_scores

    def _score_bigrams(self) -> tuple[Int64Array, Float64Array]:
        """Return the candidate bigram keys and their scores."""
        min_count = 1 if callable(self.scoring) else self.min_count
        bigram_keys, bigram_counts = self._bigram_counter.get_counts(min_count)
        unigram_counts, token_count = self._interner.counts, self.corpus_word_count
        vocabulary_size = (
            len(unigram_counts) - len(self.connector_words) + len(self._bigram_counter)
        )
        left_ids, right_ids = self._bigram_counter.split_keys(bigram_keys)
        left_counts, right_counts = unigram_counts[left_ids], unigram_counts[right_ids]
        if self.scoring == "npmi":
            return bigram_keys, compute_npmi(bigram_counts, left_counts, right_counts, token_count)
        if not callable(self.scoring):  # Mikolov et al. 2013
            count_products = left_counts * right_counts.astype(np.float64)
            return bigram_keys, (bigram_counts - self.min_count) / count_products * vocabulary_size
        scores = [
            self.scoring(
                worda_count=left_count,
                wordb_count=right_count,
                bigram_count=bigram_count,
                len_vocab=vocabulary_size,
                min_count=self.min_count,
                corpus_word_count=token_count,
            )
            for left_count, right_count, bigram_count in zip(
                left_counts.tolist(), right_counts.tolist(), bigram_counts.tolist(), strict=True
            )
        ]
        return bigram_keys, np.array(scores, np.float64)
