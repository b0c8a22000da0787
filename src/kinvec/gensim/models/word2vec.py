"""gensim's `Word2Vec`, trained by `kinvec.algorithms.word2vec`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from kinvec.algorithms.word2vec.config import WORD2VEC_PARAMETERS, Word2VecConfig
from kinvec.algorithms.word2vec.text_pipeline import (
    create_tokenizer_array,
    describe_missing_training_state,
    read_corpus,
)
from kinvec.algorithms.word2vec.trainer import Word2VecResult
from kinvec.data.corpus import Corpus
from kinvec.errors import InputError
from kinvec.formats.load import load
from kinvec.gensim.models.callbacks import CallbackAny2Vec
from kinvec.gensim.models.keyedvectors import KeyedVectors
from kinvec.gensim.queries import Key
from kinvec.gensim.sentences import (
    MAX_WORDS_IN_BATCH,
    LineSentence,
    PathLineSentences,
    SentenceReader,
    Sentences,
    Text8Corpus,
)
from kinvec.gensim.training import LossSummingTrainer
from kinvec.gensim.unsupported_parameters import reject_unsupported
from kinvec.kernels.aligned_matrix import create_random_matrix
from kinvec.metadata import ModelInfo, Settings, SubwordSpec
from kinvec.model.model import Model
from kinvec.model.word_model import SubwordTable
from kinvec.parallel import count_available_cores
from kinvec.training.parameters import create_config
from kinvec.typing import Array, FloatArray, Json, NamedArrays, StrPath
from kinvec.validation import check_integer

__all__ = ["MAX_WORDS_IN_BATCH", "LineSentence", "PathLineSentences", "Text8Corpus", "Word2Vec"]

type _Callbacks = Sequence[CallbackAny2Vec["Word2Vec"]]

_OUTPUT_LAYER_ARRAYS = ("outputs", "tree", "nodes")
_UNREACHABLE_MIN_COUNT = 2**62  # admits no new word
# Maps each gensim attribute to the kinvec hyperparameter.
_HYPERPARAMETER_NAMES = {
    "ns_exponent": "exponent",
    "vector_size": "dim",
    "alpha": "lr",
    "workers": "threads",
    **{name: name for name in ("window", "min_count", "sample", "seed", "negative", "epochs")},
}
# The gensim attributes that are stored under their own names in `info["gensim"]`.
_STORED_ATTRIBUTES = (
    *("min_alpha", "shrink_windows", "max_final_vocab", "compute_loss", "comment", "corpus_count"),
    *("corpus_total_words", "train_count", "running_training_loss", "sample", "min_count"),
    "workers",
)


class Word2Vec:
    """A word2vec model. If a corpus is passed, the constructor builds the vocabulary and trains.

    The hyperparameters are mutable attributes, which each call to `train` reads.

    Args:
        sentences: An iterable of token lists.
        corpus_file: A file in `LineSentence` format, instead of `sentences`.
        vector_size: The embedding dimension.
        alpha: The initial learning rate.
        window: The maximum distance between a word and its context words.
        min_count: The minimum frequency of a word.
        max_vocab_size: Unsupported; must be None.
        sample: The subsampling threshold: a relative frequency, or from 1 an absolute count.
        seed: The random seed.
        workers: The thread count, limited to the available cores.
        min_alpha: The final learning rate.
        sg: 1 for skip-gram, 0 for CBOW.
        hs: 1 for hierarchical softmax.
        negative: The number of negative samples per positive.
        ns_exponent: The exponent of the negative sampling distribution.
        cbow_mean: Unsupported; must be 1.
        hashfxn: Unsupported; must be `hash`.
        epochs: The number of passes over the corpus.
        null_word: Unsupported; must be 0.
        trim_rule: Unsupported; must be None.
        sorted_vocab: Unsupported; must be 1.
        batch_words: Ignored.
        compute_loss: Whether to accumulate the loss for `get_latest_training_loss`.
        callbacks: The `CallbackAny2Vec` instances to notify during training.
        comment: A string that is saved with the model.
        max_final_vocab: The maximum vocabulary size, enforced by raising the minimum frequency.
        shrink_windows: Whether to sample each window's radius uniformly from 1 to `window`.

    Attributes:
        wv: The word vectors.

    Raises:
        InputError: An argument is invalid or unsupported, or the corpus is empty.
    """

    _subword_spec: SubwordSpec | None = None

    def __init__(
        self,
        sentences: Sentences | None = None,
        corpus_file: StrPath | None = None,
        vector_size: int = 100,
        alpha: float = 0.025,
        window: int = 5,
        min_count: int = 5,
        max_vocab_size: None = None,
        sample: float = 1e-3,
        seed: int = 1,
        workers: int = 3,
        min_alpha: float = 1e-4,
        sg: int = 0,
        hs: int = 0,
        negative: int = 5,
        ns_exponent: float = 0.75,
        cbow_mean: int = 1,
        hashfxn: Callable[[object], int] = hash,
        epochs: int = 5,
        null_word: int = 0,
        trim_rule: None = None,
        sorted_vocab: int = 1,
        batch_words: int = MAX_WORDS_IN_BATCH,
        compute_loss: bool = False,
        callbacks: _Callbacks = (),
        comment: str | None = None,
        max_final_vocab: int | None = None,
        shrink_windows: bool = True,
    ) -> None:
        reject_unsupported("max_vocab_size", max_vocab_size, None, "Use `max_final_vocab`.")
        reject_unsupported("hashfxn", hashfxn, hash, "`seed` alone determines the initial vectors.")
        reject_unsupported("null_word", null_word, 0)
        reject_unsupported("trim_rule", trim_rule, None, "Filter the tokens before training.")
        reject_unsupported("sorted_vocab", sorted_vocab, 1)
        self.vector_size, self.window, self.epochs = vector_size, window, epochs
        self.alpha, self.min_alpha, self.seed, self.workers = alpha, min_alpha, seed, workers
        self.min_count, self.max_final_vocab, self.sample = min_count, max_final_vocab, sample
        self.sg, self.hs, self.negative, self.ns_exponent = sg, hs, negative, ns_exponent
        self.cbow_mean, self.shrink_windows, self.comment = cbow_mean, shrink_windows, comment
        self.compute_loss, self.callbacks, self.batch_words = compute_loss, callbacks, batch_words
        self.corpus_count = self.corpus_total_words = self.train_count = 0
        self.running_training_loss = 0.0
        self._reset_parameters(is_normalized=False)
        # An iterator that `build_vocab` exhausted, and its contents for `train`.
        self._cached_corpus: tuple[Sentences, Corpus] | None = None
        self._create_config()  # validates the hyperparameters
        if sentences is not None or corpus_file is not None:
            corpus = self._build_vocabulary(SentenceReader(sentences, corpus_file), update=False)
            self._train_on_corpus(corpus, callbacks)

    def __str__(self) -> str:
        summary_text = f"vocab={len(self.wv)}, vector_size={self.vector_size}, alpha={self.alpha}"
        return f"{type(self).__name__}<{summary_text}>"

    @property
    def syn1neg(self) -> FloatArray:
        """The output vector of each word, for negative sampling."""
        output_vectors = self._output_layer.get("outputs", self.wv.vectors[:0])
        if len(output_vectors) < len(self.wv):
            output_vectors = np.pad(
                output_vectors, [(0, len(self.wv) - len(output_vectors)), (0, 0)]
            )
            self._output_layer["outputs"] = output_vectors
        return output_vectors

    def build_vocab(
        self,
        corpus_iterable: Sentences | None = None,
        corpus_file: StrPath | None = None,
        update: bool = False,
        progress_per: int = 10_000,
        keep_raw_vocab: bool = False,
        trim_rule: None = None,
        min_count: int | None = None,
    ) -> None:
        """Count the words of a corpus, and initialize their vectors.

        Args:
            corpus_iterable: An iterable of token lists.
            corpus_file: A file in `LineSentence` format, instead of `corpus_iterable`.
            update: Whether to add to the existing counts and append new words.
            progress_per: Ignored.
            keep_raw_vocab: Unsupported; must be False.
            trim_rule: Unsupported; must be None.
            min_count: A new value for the attribute `min_count`.

        Raises:
            InputError: The corpus is empty, or `update` is set and there is no vocabulary.
        """
        reject_unsupported("keep_raw_vocab", keep_raw_vocab, False)
        reject_unsupported("trim_rule", trim_rule, None, "Filter the tokens before training.")
        if update and not len(self.wv):
            raise InputError("`update=True` requires an existing vocabulary; got 0 words in `wv`.")
        if min_count is not None:
            self.min_count = min_count
        corpus = self._build_vocabulary(SentenceReader(corpus_iterable, corpus_file), update)
        self._cached_corpus = (
            (corpus_iterable, corpus) if isinstance(corpus_iterable, Iterator) else None
        )

    def train(
        self,
        corpus_iterable: Sentences | None = None,
        corpus_file: StrPath | None = None,
        total_examples: int | None = None,
        total_words: int | None = None,
        epochs: int | None = None,
        start_alpha: float | None = None,
        end_alpha: float | None = None,
        word_count: int = 0,
        queue_factor: int = 2,
        report_delay: float = 1.0,
        compute_loss: bool = False,
        callbacks: _Callbacks = (),
    ) -> tuple[int, int]:
        """Train on the in-vocabulary words of a corpus.

        Args:
            corpus_iterable: An iterable of token lists.
            corpus_file: A file in `LineSentence` format, instead of `corpus_iterable`.
            total_examples: Ignored; the corpus size is measured.
            total_words: Ignored.
            epochs: A new value for the attribute `epochs`.
            start_alpha: A new initial learning rate, `alpha`.
            end_alpha: A new final learning rate, `min_alpha`.
            word_count: Unsupported; must be 0.
            queue_factor: Ignored.
            report_delay: Ignored.
            compute_loss: Whether to accumulate the loss for `get_latest_training_loss`.
            callbacks: Callbacks to use instead of the constructor's.

        Returns:
            The token counts after and before subsampling, summed over the epochs.

        Raises:
            InputError: There is no vocabulary, or the corpus is empty.
            DivergedError: The learning rate is too high.
        """
        reject_unsupported("word_count", word_count, 0)
        if not len(self.wv):
            raise InputError(
                "The vocabulary is empty: `train` requires at least 1 word in `wv`. Call "
                "`build_vocab` before `train`."
            )
        self.epochs = self.epochs if epochs is None else epochs
        self.alpha = self.alpha if start_alpha is None else start_alpha
        self.min_alpha = self.min_alpha if end_alpha is None else end_alpha
        self.compute_loss |= compute_loss
        cached_source, corpus = self._cached_corpus or (None, None)
        if (
            corpus is None
            or cached_source is not corpus_iterable
            or len(corpus.counts) != len(self.wv)
        ):
            reader = SentenceReader(corpus_iterable, corpus_file)
            corpus, _ = self._encode_corpus(reader, _UNREACHABLE_MIN_COUNT, keep_vocabulary=True)
        return self._train_on_corpus(corpus, callbacks or self.callbacks)

    def get_latest_training_loss(self) -> float:
        """Return the loss summed over the latest `train` call, or 0 without `compute_loss`."""
        return self.running_training_loss

    def predict_output_word(
        self, context_words_list: Sequence[Key], topn: int = 10
    ) -> list[tuple[Key, np.float32]] | None:
        """Predict the center word of a context, by a softmax over the output vectors.

        Args:
            context_words_list: The context words. Unknown words are skipped.
            topn: The number of results.

        Returns:
            (word, probability) pairs in descending order, or None if no context word is known.

        Raises:
            InputError: The model does not use negative sampling.
        """
        if not self.negative:
            raise InputError("`predict_output_word` requires `negative` to be at least 1; got 0.")
        known_words = [word for word in context_words_list if self.wv.has_index_for(word)]
        if not known_words:
            return None
        logits = self.syn1neg @ self.wv[known_words].mean(axis=0)
        probabilities = np.exp(logits - logits.max())
        probabilities /= probabilities.sum()
        top_rows = np.argsort(-probabilities, kind="stable")[:topn].tolist()
        return [(self.wv.index_to_key[row], probabilities[row]) for row in top_rows]

    def to_model(self) -> Model:
        """Return a `kinvec.Model` that shares the vectors, and that `kinvec.update` can train."""
        arrays = self._tokenizer_arrays | self._output_layer
        if self.negative:
            arrays["outputs"] = self.syn1neg
        info = self._tokenizer_info.copy()
        info["settings"] = info.get("settings", {}) | self._create_config().to_record()
        info["gensim"] = {name: _to_json_scalar(getattr(self, name)) for name in _STORED_ATTRIBUTES}
        return self.wv.to_model(arrays, info)

    def save(self, fname: StrPath) -> None:
        """Write the vectors and the training state to the single `.kinvec` file `fname`."""
        self.to_model().save(fname)

    @classmethod
    def load(cls, fname: StrPath, mmap: str | None = None) -> Self:
        """Read a model that `save` or `kinvec train text` wrote. A pickle is rejected.

        Args:
            fname: The model file.
            mmap: "r" to memory-map the arrays, or None to copy them.

        Returns:
            A model that can be trained further.

        Raises:
            InputError: The file has no training state.
        """
        reject_unsupported("mmap", mmap or "r", "r")
        stored_model = load(fname)
        if missing_state := describe_missing_training_state(stored_model):
            raise InputError(
                f"`fname` must be a trainable model; {fname} is missing training state: "
                f"{missing_state}. Use `KeyedVectors.load`."
            )
        info, settings = stored_model.info, stored_model.info["settings"]
        model = cls(
            sg=int(settings["method"] == "skipgram"),
            hs=int("hs" in settings),
            **{  # type: ignore[arg-type]  # the constructor validates the values
                attribute: settings[name]
                for attribute, name in _HYPERPARAMETER_NAMES.items()
                if name in settings
            },
        )
        vars(model).update(_select_entries(info.get("gensim", {}), _STORED_ATTRIBUTES))
        model.wv = KeyedVectors.from_model(stored_model, copy=not mmap)
        model._subword_spec = info.get("subwords")
        output_layer = _select_entries(stored_model.arrays, _OUTPUT_LAYER_ARRAYS)
        model._output_layer = {
            name: np.array(array, copy=not mmap) for name, array in output_layer.items()
        }
        tokenizer_arrays = _select_entries(stored_model.arrays, ("tokenizer", "phrases"))
        model._tokenizer_arrays = {
            name: np.array(array) for name, array in tokenizer_arrays.items()
        }
        model._tokenizer_info = _select_tokenizer_info(info)
        return model

    def _create_config(self) -> Word2VecConfig:
        """Convert the attributes to a config. Validation errors use gensim's parameter names."""
        reject_unsupported("cbow_mean", self.cbow_mean, 1)
        WORD2VEC_PARAMETERS["lr"]._replace(min_value=0).validate_value("min_alpha", self.min_alpha)
        attribute_values = {
            attribute: getattr(self, attribute) for attribute in _HYPERPARAMETER_NAMES
        }
        attribute_values["min_count"] = self.min_count or 1
        if self.sample >= 1:  # an absolute count, above which words are subsampled
            token_count = self.wv.expandos["count"].sum() if len(self.wv) else 1
            attribute_values["sample"] = min(int(self.sample * (3 + 5**0.5) / 2) / token_count, 1)
        settings: Settings = {
            name: WORD2VEC_PARAMETERS[name].validate_value(attribute, attribute_values[attribute])
            for attribute, name in _HYPERPARAMETER_NAMES.items()
        }
        settings["threads"] = min(int(settings["threads"]), count_available_cores())
        settings |= {"method": "skipgram" if self.sg else "cbow", "hs": bool(self.hs)}
        if subword_spec := self._subword_spec:
            settings |= {"subwords": True, "buckets": subword_spec["buckets"]}
            settings |= {"min_n": subword_spec["min_n"], "max_n": subword_spec["max_n"]}
        return create_config(Word2VecConfig, settings)

    def _reset_parameters(self, is_normalized: bool) -> None:
        """Clear the vocabulary, the learned parameters and the stored tokenizer state."""
        self.wv = KeyedVectors(self.vector_size)
        empty_buckets = np.zeros(0, np.int64)
        self._set_subwords({"subwords.buckets": empty_buckets, "subwords.vectors": self.wv.vectors})
        self._output_layer: dict[str, Array] = {}
        self._tokenizer_arrays: dict[str, Array] = {"tokenizer": create_tokenizer_array()}
        self._tokenizer_info: ModelInfo = {"kind": "text", "normalized": is_normalized}

    def _set_subwords(self, arrays: NamedArrays) -> None:
        if self._subword_spec:
            self.wv.subwords = SubwordTable(
                arrays, {"subwords": self._subword_spec, "dim": self.vector_size}
            )

    def _encode_corpus(
        self, reader: SentenceReader, min_count: int, keep_vocabulary: bool
    ) -> tuple[Corpus, int]:
        """Return the encoded corpus and its sentence count. New words need `min_count` tokens."""
        with read_corpus(reader.text_reader, self._create_config().threads) as corpus_builder:
            if self.max_final_vocab is not None:
                max_word_count = check_integer("max_final_vocab", self.max_final_vocab)
                descending_counts = np.sort(corpus_builder.interner.counts)[::-1]
                if len(descending_counts) > max_word_count:
                    min_count = max(min_count, int(descending_counts[max_word_count]) + 1)
            known_keys = self.wv.to_dictionary() if keep_vocabulary else None
            return reader.split_long_sentences(
                corpus_builder.build_corpus(min_count, known_keys=known_keys)
            )

    def _build_vocabulary(self, reader: SentenceReader, update: bool) -> Corpus:
        config = self._create_config()
        corpus, self.corpus_count = self._encode_corpus(reader, config.min_count, update)
        self.corpus_total_words = len(corpus.indices)
        if not update:
            self._reset_parameters(reader.text_reader.is_normalized)
        new_words = corpus.dictionary.get_keys(list(range(len(self.wv), len(corpus.counts))))
        rng = np.random.default_rng([config.seed, len(self.wv)])
        padded_vectors = create_random_matrix(rng, len(new_words), config.dim, 1 / config.dim)
        vectors = np.ascontiguousarray(padded_vectors[:, : config.dim])
        if new_words and update and self.wv.subwords is not None:
            vectors += self.wv[new_words]
        new_keys = (
            list(map(_parse_integer_key, new_words)) if reader.has_integer_tokens else new_words
        )
        self.wv.append_keys(new_keys, vectors)
        self.wv.expandos["count"] = corpus.counts
        return corpus

    def _create_trainer(self, corpus: Corpus) -> LossSummingTrainer:
        if not np.all(self.wv.vectors_lockf == 1):
            raise InputError(
                "`vectors_lockf` must be all ones; got "
                f"{np.count_nonzero(np.not_equal(self.wv.vectors_lockf, 1)):,} other values. To "
                "freeze words, call `kinvec.update` with `freeze=True`."
            )
        config = self._create_config()
        config = replace(config, seed=(config.seed + self.train_count) % 2**64)
        initial_arrays = {"inputs": self.wv.vectors, **self._output_layer}
        if self.wv.subwords is not None:
            initial_arrays |= self.wv.subwords.to_arrays()
        corpus = replace(corpus, counts=self.wv.expandos["count"])
        trainer = LossSummingTrainer(corpus, config, initial_arrays)
        trainer.final_lr_fraction = self.min_alpha / self.alpha
        trainer.min_window_radius = 1 if self.shrink_windows else config.window
        return trainer

    def _train_on_corpus(self, corpus: Corpus, callbacks: _Callbacks) -> tuple[int, int]:
        trainer = self._create_trainer(corpus)
        self.running_training_loss = 0.0

        def handle_epoch_end(summed_loss: float, is_last_epoch: bool) -> None:
            if self.compute_loss:
                self.running_training_loss += summed_loss
            if callbacks:
                self._load_parameters(trainer.get_result([]))
            for callback in callbacks:
                callback.on_epoch_end(self)
            if not is_last_epoch:
                for callback in callbacks:
                    callback.on_epoch_begin(self)

        for callback in callbacks:
            callback.on_train_begin(self)
        for callback in callbacks:
            callback.on_epoch_begin(self)
        result = trainer.run_epochs(handle_epoch_end)
        self._load_parameters(result)
        self.train_count += 1
        for callback in callbacks:
            callback.on_train_end(self)
        epoch_count = trainer.config.epochs
        return result.sampled_token_count * epoch_count, len(corpus.indices) * epoch_count

    def _load_parameters(self, result: Word2VecResult) -> None:
        self.wv.vectors = result.vectors
        arrays = {"outputs": result.output_vectors, **result.extra_arrays}
        output_layer = _select_entries(arrays, _OUTPUT_LAYER_ARRAYS)
        self._output_layer = {
            name: np.ascontiguousarray(array) for name, array in output_layer.items()
        }
        self._set_subwords(arrays)


def _select_entries[Value](mapping: Mapping[str, Value], names: Sequence[str]) -> dict[str, Value]:
    return {name: mapping[name] for name in names if name in mapping}


def _select_tokenizer_info(info: ModelInfo) -> ModelInfo:
    """Return the entries of `info` that describe tokenization and phrase detection."""
    tokenizer_info: ModelInfo = {}
    for name in ("kind", "normalized", "phrases"):
        if name in info:
            tokenizer_info[name] = info[name]
    tokenizer_info["settings"] = _select_entries(info["settings"], ("phrases", "phrase_threshold"))
    return tokenizer_info


def _parse_integer_key(word: str) -> Key:
    """Return `word` as an int if it is a canonical decimal integer, and otherwise unchanged."""
    return int(word) if word.removeprefix("-").isdecimal() and str(int(word)) == word else word


def _to_json_scalar(value: Json | np.generic) -> Json:
    json_value: Json = value.item() if isinstance(value, np.generic) else value
    return json_value
