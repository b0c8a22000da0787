"""Incremental training of a word model on new text."""

import logging
from collections.abc import Sequence

import numpy as np

from kinvec.algorithms.word2vec.config import WORD2VEC_PARAMETERS, check_word2vec_device
from kinvec.algorithms.word2vec.defaults import resolve_update_config
from kinvec.algorithms.word2vec.epochs import train_word2vec
from kinvec.algorithms.word2vec.text_pipeline import (
    BaseVocabulary,
    EncodedText,
    PreparedText,
    build_text_model,
    describe_missing_training_state,
    encode_text,
)
from kinvec.algorithms.word2vec.trainer import WARM_START_ARRAYS, Word2VecResult, Word2VecTrainer
from kinvec.data.corpus import Corpus, RareCounts
from kinvec.data.fingerprints import EMPTY_HASHES
from kinvec.errors import InputError, NoNewDataError, NoWordsError
from kinvec.io.readers.corpus.text_reader import TextReader, TextSource
from kinvec.metadata import Settings
from kinvec.model.model import Model
from kinvec.model.word_model import decode_json_array
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.training.parameters import RESOURCE_PARAMETERS, validate_settings
from kinvec.typing import Float64Array, FloatArray

_DUPLICATE_TEXT_MESSAGE = (
    "The model was already trained on this text: the digest of `sources` matches a stored digest."
)
_MIN_VOCABULARY_COVERAGE = 0.1  # a lower in-vocabulary fraction of new tokens logs a warning
_MUTABLE_PARAMETERS = {"window", "min_count", "epochs", "negative", "exponent", "sample", "lr"}
_MUTABLE_PARAMETERS |= {"seed", *RESOURCE_PARAMETERS}
_logger = logging.getLogger("kinvec")


def update_text(
    model: Model,
    sources: Sequence[TextSource],
    *,
    freeze: bool = False,
    encoding: str | None = None,
    progress: ProgressCallback | None = None,
    callback: TrainingCallback | None = None,
    **options: object,
) -> Model:
    """Return a copy of `model` that is also trained on `sources`, with the same tokenizer.

    Existing words keep their rows, and with `freeze` their vectors. New words are appended.
    `options` are word2vec hyperparameters. Raise NoNewDataError if the text is empty or the model
    was already trained on it.
    """
    if missing_state := describe_missing_training_state(model):
        raise InputError(
            f"The model lacks the training state that an update requires: {missing_state}. Update "
            "a complete model from `kinvec train text`, or train a new one with this model as its "
            "pretrained `vectors`."
        )
    initial_settings = model.info.get("first_settings", model.info["settings"])
    overrides = _validate_overrides(options, initial_settings)
    encoded_text = _encode_new_text(model, sources, encoding, overrides, progress)
    corpus, info = encoded_text.corpus, encoded_text.info
    added_count = len(corpus.dictionary) - len(model)
    frozen_count = len(model) if freeze else 0
    if freeze and not added_count:
        _logger.warning(
            "No new word reaches `min_count=%d` and the existing words are frozen, so only the "
            "word counts change.",
            encoded_text.min_count,
        )
    _warn_about_low_coverage(corpus, len(model))
    info["corpus"] |= {"words_added": added_count, "words_frozen": frozen_count}
    info["normalized"], info["first_settings"] = model.info["normalized"], initial_settings
    info["updates"] = model.info.get("updates", 0) + 1

    config = resolve_update_config(
        initial_settings, overrides, info["corpus"]["tokens_kept"], int(corpus.counts.sum())
    )
    stored_arrays = {name: model.arrays[name] for name in WARM_START_ARRAYS if name in model.arrays}
    prepared_text = PreparedText(
        encoded_text, config, {"inputs": model.dense_matrix, **stored_arrays}
    )
    trainer = prepared_text.create_trainer(frozen_count)
    if freeze:
        return build_text_model(prepared_text, train_word2vec(trainer, progress, callback=callback))
    return build_text_model(
        prepared_text, _train_with_interpolation(trainer, model, progress, callback)
    )


def _validate_overrides(options: dict[str, object], initial_settings: Settings) -> Settings:
    """Return the validated `options`, with the initial values of those that affect encoding."""
    overrides = validate_settings(options, WORD2VEC_PARAMETERS)
    for name in sorted(overrides.keys() - _MUTABLE_PARAMETERS):
        initial_value = initial_settings.get(name, False)
        if overrides[name] != initial_value:
            raise InputError(
                f"An update cannot change `{name}` from {initial_value!r} to {overrides[name]!r}. "
                "Omit it, or train a new model."
            )
    check_word2vec_device(initial_settings | overrides)
    encoding_names = initial_settings.keys() & {"min_count", "phrases"}
    return {name: initial_settings[name] for name in encoding_names} | overrides


def _encode_new_text(
    model: Model,
    sources: Sequence[TextSource],
    encoding: str | None,
    settings: Settings,
    progress: ProgressCallback | None,
) -> EncodedText:
    """Encode `sources` with the tokenizer and vocabulary of `model`, and skip duplicate files."""
    tokenizer_settings = decode_json_array(model.arrays, "tokenizer")
    known_digests = model.arrays.get("digests", EMPTY_HASHES)
    reader = TextReader(
        sources,
        pretokenized=not model.info["normalized"],
        stopwords=tokenizer_settings["stopwords"],
        encoding=encoding,
        user_words=tokenizer_settings["user_words"],
        mark_clause_boundaries=bool(settings.get("phrases")),
        known_digests=known_digests.tolist(),
    )
    phrases = decode_json_array(model.arrays, "phrases") if model.info.get("phrases") else []
    vocabulary = BaseVocabulary(model.dictionary, phrases, RareCounts.from_arrays(model.arrays))
    try:
        encoded_text = encode_text(reader, settings, progress, vocabulary)
    except NoWordsError:
        if reader.repeated_file_count:
            raise NoNewDataError(_DUPLICATE_TEXT_MESSAGE) from None
        raise NoNewDataError(
            "The input contains no words; expected at least 1 token in `sources`."
        ) from None
    if reader.digests[-1] in known_digests:
        raise NoNewDataError(_DUPLICATE_TEXT_MESSAGE)
    if reader.repeated_file_count:
        _logger.info("Files skipped as already applied: %s.", f"{reader.repeated_file_count:,}")
    encoded_text.arrays["digests"] = np.union1d(known_digests, encoded_text.arrays["digests"])
    encoded_text.arrays["tokenizer"] = model.arrays["tokenizer"]
    return encoded_text


def _train_with_interpolation(
    trainer: Word2VecTrainer,
    model: Model,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> Word2VecResult:
    """Train, then scale each row's delta by its ratio of new to total update counts.

    This prevents catastrophic forgetting when the new text is much smaller than the previous text.
    """
    initial_parameters = {
        name: matrix.copy() for name, matrix in trainer.parameters.items() if name != "inputs"
    }
    result = train_word2vec(trainer, progress, callback=callback)
    new_counts = trainer.estimate_update_counts(trainer.corpus.count_occurrences())
    total_counts = trainer.estimate_update_counts(trainer.corpus.counts)
    update_fractions = {
        name: new_counts[name] / total_counts[name].clip(1e-30) for name in new_counts
    }
    update_fractions["outputs"] = update_fractions[
        "inputs"
    ]  # a negative sample is no evidence about its word
    word_count = len(model)
    _scale_deltas(
        result.vectors[:word_count], model.dense_matrix, update_fractions["inputs"][:word_count]
    )
    for name, initial_matrix in initial_parameters.items():
        _scale_deltas(trainer.parameters[name], initial_matrix, update_fractions[name])
    return trainer.get_result(result.losses)._replace(vectors=result.vectors)


def _scale_deltas(matrix: FloatArray, initial_matrix: FloatArray, row_scales: Float64Array) -> None:
    """Scale each row's difference from `initial_matrix` by `row_scales`, in place."""
    matrix -= initial_matrix
    matrix *= row_scales[:, None]
    matrix += initial_matrix


def _warn_about_low_coverage(corpus: Corpus, base_word_count: int) -> None:
    covered_token_count = corpus.count_occurrences()[:base_word_count].sum()
    if covered_token_count < _MIN_VOCABULARY_COVERAGE * len(corpus.indices):
        _logger.warning(
            "Only %s of the %s new tokens are in the model's vocabulary. Check that the text has "
            "the same language and tokenization as the training corpus.",
            f"{covered_token_count:,}",
            f"{len(corpus.indices):,}",
        )
