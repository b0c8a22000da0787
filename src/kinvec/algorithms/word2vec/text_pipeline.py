"""The steps from raw text to a word model, shared by every trainer of word embeddings.

`open_text_input`, `encode_text`, `prepare_text`, `train_word2vec` and `build_text_model` run in
that order. Updates, distributed training and the gensim API replace some of the steps.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from kinvec.algorithms.word2vec.config import (
    WORD2VEC_PARAMETERS,
    Word2VecConfig,
    check_dependent_parameters,
    check_word2vec_device,
)
from kinvec.algorithms.word2vec.defaults import get_default_min_count, resolve_config
from kinvec.algorithms.word2vec.epochs import train_word2vec
from kinvec.algorithms.word2vec.pretrained import create_initial_vectors, load_pretrained_model
from kinvec.algorithms.word2vec.trainer import Word2VecResult, Word2VecTrainer
from kinvec.data.corpus import Corpus, CorpusBuilder, RareCounts
from kinvec.data.dictionary import Dictionary
from kinvec.data.phrases import Phrases, drop_clause_boundaries, join_phrases, learn_phrases
from kinvec.io.readers.corpus.text_reader import TextReader, TextSource
from kinvec.io.readers.corpus.word_lists import WordList
from kinvec.metadata import CorpusStats, ModelInfo, Settings
from kinvec.model.model import Model
from kinvec.model.word_model import WordModel, encode_json_array
from kinvec.text.phrases import join_phrase
from kinvec.training.loop import Progress, ProgressCallback, TrainingCallback
from kinvec.training.parameters import validate_settings
from kinvec.typing import Array, NamedArrays, StrPath, UInt8Array


class TextInput(NamedTuple):
    """The validated arguments of a run. `settings` holds only the user's overrides."""

    reader: TextReader
    settings: Settings
    pretrained_model: Model | None = None


class BaseVocabulary(NamedTuple):
    """The vocabulary that an update extends, with the counts of its words below `min_count`."""

    dictionary: Dictionary
    phrases: Sequence[Phrases]
    rare_counts: RareCounts


class EncodedText(NamedTuple):
    """A corpus, the `min_count` applied to it, and the tokenizer state that its model stores."""

    corpus: Corpus
    min_count: int
    arrays: dict[str, Array]
    info: ModelInfo


class PreparedText(NamedTuple):
    """An encoded text with its resolved hyperparameters and its initial parameter values."""

    encoded_text: EncodedText
    config: Word2VecConfig
    initial_arrays: NamedArrays

    def create_trainer(self, frozen_count: int = 0) -> Word2VecTrainer:
        """Return a trainer for this text that freezes the first `frozen_count` words."""
        return Word2VecTrainer(
            self.encoded_text.corpus,
            self.config,
            initial_arrays=self.initial_arrays,
            frozen_count=frozen_count,
        )


def open_text_input(
    sources: Sequence[TextSource],
    options: Mapping[str, object],
    *,
    pretokenized: bool = False,
    stopwords: WordList = None,
    user_dict: WordList = None,
    encoding: str | None = None,
    vectors: Model | StrPath | None = None,
) -> TextInput:
    """Validate the arguments of `train_text`, and load its word lists and pretrained `vectors`.

    Entries of `options` that are not word2vec hyperparameters are ignored.
    """
    hyperparameters = {name: options.get(name) for name in WORD2VEC_PARAMETERS if name != "vectors"}
    settings = validate_settings(hyperparameters, WORD2VEC_PARAMETERS)
    check_dependent_parameters(settings)
    check_word2vec_device(settings)
    reader = TextReader(
        sources,
        pretokenized=pretokenized,
        stopwords=stopwords,
        user_dict=user_dict,
        encoding=encoding,
        mark_clause_boundaries=bool(settings.get("phrases")),
    )
    if vectors is None:
        return TextInput(reader, settings)
    pretrained_model = load_pretrained_model(vectors, settings.get("dim"))
    settings["dim"] = pretrained_model.dense_matrix.shape[1]
    return TextInput(reader, settings, pretrained_model)


@contextmanager
def read_corpus(
    reader: TextReader, thread_count: int, progress: ProgressCallback | None = None
) -> Iterator[CorpusBuilder]:
    """Tokenize all the text of `reader`, and yield a builder that holds the tokens."""
    with CorpusBuilder() as corpus_builder:
        for token_stream in reader.iter_token_streams(thread_count):
            corpus_builder.add_stream(token_stream)
            if progress:
                progress(Progress(corpus_builder.token_count))
        yield corpus_builder


def encode_text(
    reader: TextReader,
    settings: Settings,
    progress: ProgressCallback | None,
    base_vocabulary: BaseVocabulary | None = None,
) -> EncodedText:
    """Read the text, join its phrases, build its vocabulary, and encode it as indices.

    The words of `base_vocabulary` keep their rows, and its phrases are joined. Without one, phrases
    are learned if `settings` enables them.
    """
    base_dictionary, phrases, rare_counts = base_vocabulary or (None, (), RareCounts())
    has_phrases = bool(settings.get("phrases"))
    with read_corpus(reader, int(settings["threads"]), progress) as corpus_builder:
        min_count = int(
            settings.get("min_count", get_default_min_count(corpus_builder.token_count))
        )
        for phrase_pass in phrases:
            join_phrases(corpus_builder, phrase_pass)
        if has_phrases and base_vocabulary is None:
            phrase_threshold = float(
                settings.get("phrase_threshold", Word2VecConfig.phrase_threshold)
            )
            phrases = learn_phrases(corpus_builder, phrase_threshold, min_count, reader.stopwords)
        if has_phrases and reader.is_normalized:
            drop_clause_boundaries(corpus_builder)
        corpus = corpus_builder.build_corpus(
            min_count, reader.stopwords, base_dictionary, rare_counts
        )
    assert corpus.rare_counts is not None
    arrays: dict[str, Array] = {
        "tokenizer": create_tokenizer_array(reader.stopwords, reader.user_words),
        **corpus.rare_counts.to_arrays(),
        "digests": np.array(reader.digests, np.int64),
    }
    info: ModelInfo = {
        "kind": "text",
        "normalized": reader.is_normalized,
        "corpus": _compute_corpus_stats(reader, corpus),
    }
    if has_phrases:
        phrase_keys = {join_phrase(phrase) for phrase_pass in phrases for phrase in phrase_pass}
        arrays["phrases"] = encode_json_array(phrases)
        info["phrases"] = {"keys": len(phrase_keys.intersection(corpus.dictionary))}
    return EncodedText(corpus, min_count, arrays, info)


def create_tokenizer_array(
    stopwords: Iterable[str] = (), user_words: Iterable[tuple[str, int | None]] = ()
) -> UInt8Array:
    """Return the stored array "tokenizer", from which updates and queries tokenize new text."""
    return encode_json_array({"stopwords": sorted(stopwords), "user_words": list(user_words)})


def _compute_corpus_stats(reader: TextReader, corpus: Corpus) -> CorpusStats:
    return {
        "encodings": dict(reader.encoding_counts),
        "skipped_files": reader.skipped_file_count,
        "missing_values": reader.missing_value_count,
        "lines": len(corpus.offsets) - 1,
        "tokens_read": len(corpus.indices),
        "tokens_kept": len(corpus.indices) - corpus.stopword_token_count - corpus.rare_token_count,
        "tokens_stopped": corpus.stopword_token_count,
        "tokens_rare": corpus.rare_token_count,
        "rare_words": corpus.rare_key_count,
    }


def prepare_text(text_input: TextInput, encoded_text: EncodedText) -> PreparedText:
    """Resolve the hyperparameters for `encoded_text`, and look up any pretrained vectors."""
    corpus, info = encoded_text.corpus, encoded_text.info
    pretrained_model = text_input.pretrained_model
    overrides = text_input.settings | {"min_count": encoded_text.min_count}
    config = resolve_config(overrides, corpus, is_pretrained=pretrained_model is not None)
    if pretrained_model is None:
        return PreparedText(encoded_text, config, {})
    input_vectors, pretrained_count = create_initial_vectors(
        pretrained_model, corpus.dictionary, info["normalized"], config.seed
    )
    info["corpus"]["words_pretrained"] = pretrained_count
    return PreparedText(encoded_text, config, {"inputs": input_vectors})


def build_text_model(prepared_text: PreparedText, result: Word2VecResult) -> Model:
    """Return the model with the embeddings in `result` and the tokenizer state
    in `prepared_text`.
    """
    encoded_text, config = prepared_text.encoded_text, prepared_text.config
    arrays = {"vectors": result.vectors, **result.extra_arrays, **encoded_text.arrays}
    if config.negative:
        arrays["outputs"] = result.output_vectors
    info = encoded_text.info.copy()
    info["settings"] = config.to_record()
    info["corpus"] = info["corpus"] | {"tokens_sampled": result.sampled_token_count}
    info["loss"] = result.losses
    if config.subwords:
        info["subwords"] = {"min_n": config.min_n, "max_n": config.max_n, "buckets": config.buckets}
    model_class = WordModel if "subwords" in info or "phrases" in info else Model
    return model_class.from_arrays(encoded_text.corpus.dictionary, arrays, info)


def train_text_model(
    text_input: TextInput,
    progress: ProgressCallback | None = None,
    callback: TrainingCallback | None = None,
) -> Model:
    """Encode `text_input`, train word2vec in this process, and return the model."""
    prepared_text = prepare_text(
        text_input, encode_text(text_input.reader, text_input.settings, progress)
    )
    result = train_word2vec(prepared_text.create_trainer(), progress, callback=callback)
    return build_text_model(prepared_text, result)


def describe_missing_training_state(model: Model) -> str:
    """Return the comma-separated training state that `model` lacks, or an empty string."""
    settings = model.info.get("settings", {})
    required_arrays = {"tokenizer": "tokenizer settings"}
    if settings.get("negative", 1):
        required_arrays["outputs"] = "output vectors"
    if settings.get("hs"):
        required_arrays["nodes"] = "hierarchical softmax vectors"
    missing_state = [label for name, label in required_arrays.items() if name not in model.arrays]
    if model.dictionary.counts is None:
        missing_state.append("word counts")
    return ", ".join(missing_state)
