"""Fitting of a text encoder to the item descriptions of a catalog."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinvec.algorithms.content.config import CatalogConfig
from kinvec.algorithms.content.projections import (
    MAX_TERMS,
    find_top_topic_terms,
    fit_lda_projection,
    fit_lsa_projection,
    fit_word_average,
)
from kinvec.algorithms.word2vec.text_pipeline import open_text_input, train_text_model
from kinvec.data.dictionary import Dictionary
from kinvec.devices import use_torch_threads
from kinvec.encoders.content_encoder import ContentEncoder
from kinvec.encoders.term_counts import TermCounts
from kinvec.encoders.text_columns import WeightedTextColumns, concatenate_columns
from kinvec.encoders.tfidf import TfidfVectorizer, compute_idf
from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.io.readers.corpus.word_lists import WordList, read_stopwords, read_user_words
from kinvec.metadata import EncoderSpec, ModelInfo, Settings
from kinvec.model.model import Model
from kinvec.text.characters import HAN_CHARACTER
from kinvec.text.normalize import normalize_text
from kinvec.text.stopwords import STOPWORDS
from kinvec.training.loop import ProgressCallback, create_progress_reporter
from kinvec.typing import Array, FloatArray, IntArray, StrPath

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TRIGRAM_ITEM_LIMIT = 20_000  # the item count from which the default `ngrams` is 2 instead of 3
_REPORTED_TERM_COUNT = 10  # the number of most frequent terms reported per n-gram length
_LAST_LATIN_CHARACTER = "\u024f"


class TextEncoderFit(NamedTuple):
    """A fitted encoder, the embeddings of the catalog, and diagnostics for the model's `info`."""

    encoder: ContentEncoder
    embeddings: FloatArray | csr_array
    info: ModelInfo


def get_default_catalog_settings(method: str, columns: WeightedTextColumns) -> Settings:
    """Return the defaults of `method` that a model records, for the texts in `columns`."""
    if method == "encoder":
        return {
            "encoder": MULTILINGUAL_ENCODER if _has_non_latin_text(columns) else ENGLISH_ENCODER
        }
    item_count = len(columns[0][0])
    defaults: Settings = {"ngrams": 1, "characters": method != "words", "tf": "log"}
    if method == "tfidf":
        defaults["ngrams"] = 3 if item_count < _TRIGRAM_ITEM_LIMIT else 2
    elif method == "lsa":
        defaults["dim"] = int(np.clip(2 * item_count**0.5, 2, 256))
    elif method == "lda":
        defaults |= {"tf": "raw", "dim": int(np.clip(item_count**0.5 / 1.5, 2, 100))}
    return defaults


def _has_non_latin_text(columns: WeightedTextColumns) -> bool:
    sample_text = "".join(text[:200] for texts, _ in columns for text in texts[:1000])
    non_latin_count = len(HAN_CHARACTER.findall(sample_text)) or sum(
        character > _LAST_LATIN_CHARACTER and character.isalpha() for character in sample_text
    )
    return non_latin_count > len(sample_text) / 200


def apply_pretrained_encoder(
    columns: WeightedTextColumns, config: CatalogConfig, progress: ProgressCallback | None
) -> TextEncoderFit:
    """Embed `columns` with the sentence encoder `config.encoder`."""
    from kinvec.encoders.pretrained import resolve_encoder  # requires the extra "encoders"

    assert config.encoder is not None
    spec = EncoderSpec(input="text", method="encoder") | resolve_encoder(config.encoder)
    encoder = ContentEncoder(spec, {})
    report_progress = create_progress_reporter(progress, sum(len(texts) for texts, _ in columns))
    with use_torch_threads(config.threads):
        embeddings = encoder.encode_texts(columns, config.device, report_progress)
    return TextEncoderFit(encoder, embeddings, {})


def create_term_spec(
    config: CatalogConfig, stopwords: WordList, user_dict: WordList
) -> EncoderSpec:
    """Return the tokenization settings. `stopwords` is None for the built-in list, or "none"."""
    if stopwords is None:
        stopword_set = set(STOPWORDS)
    else:
        stopword_set = read_stopwords([] if stopwords == "none" else stopwords)
    return {
        "ngrams": config.ngrams,
        "characters": config.characters,
        "tf": config.tf,
        "input": "text",
        "method": config.method,
        "stopwords": sorted(set(map(normalize_text, stopword_set))),
        "user_words": list(read_user_words(user_dict)),
    }


def fit_term_encoder(
    columns: WeightedTextColumns,
    spec: EncoderSpec,
    config: CatalogConfig,
    vectors: Model | StrPath | None,
    progress: ProgressCallback | None,
) -> TextEncoderFit:
    """Fit the vocabulary, the IDF weights and the projection of a bag-of-words method."""
    min_ngram_count = config.min_count or 2
    term_counts = TfidfVectorizer(spec, {}).count_terms(columns, min_ngram_count, config.threads)
    document_frequencies = np.bincount(term_counts.counts.indices, minlength=len(term_counts.terms))
    terms = _select_terms(term_counts, document_frequencies, config, min_ngram_count)
    info: ModelInfo = {"commonest": _find_most_frequent_terms(term_counts, document_frequencies)}
    word_vectors = None
    if config.method == "words":
        if vectors is None:
            vectors = _train_word_model(columns, spec, config, progress)
        terms, word_vectors = _load_word_vectors(vectors)
    vocabulary = Dictionary.fit(terms)
    term_matrix = term_counts.counts @ vocabulary.one_hot(term_counts.terms)
    del term_counts

    arrays: dict[str, Array] = vocabulary.to_arrays("terms.")
    if config.method != "lda":
        arrays["idf"] = _compute_idf(term_matrix, terms, config.characters)
    term_matrix = TfidfVectorizer(spec, arrays).apply_idf(term_matrix)
    if word_vectors is not None:
        arrays |= fit_word_average(term_matrix, word_vectors)
    elif config.method != "tfidf":
        assert config.dim is not None
        fit_projection = fit_lda_projection if config.method == "lda" else fit_lsa_projection
        arrays["projection"] = fit_projection(term_matrix, config.dim, config.seed)
        info["topics"] = find_top_topic_terms(arrays["projection"], vocabulary)
    encoder = ContentEncoder(spec, arrays)
    return TextEncoderFit(encoder, encoder.project_term_matrix(term_matrix), info)


def _select_terms(
    term_counts: TermCounts,
    document_frequencies: IntArray,
    config: CatalogConfig,
    min_ngram_count: int,
) -> pl.Series:
    """Return the terms whose `document_frequencies` reach the minimum for their n-gram length.

    For a dense `config.method`, only the `MAX_TERMS` most frequent terms are returned.
    """
    min_counts = np.where(term_counts.ngram_lengths > 1, min_ngram_count, config.min_count or 1)
    term_indices = np.flatnonzero(document_frequencies >= min_counts)
    if not len(term_indices):
        raise InputError(
            f"The vocabulary is empty: no term remains in the {term_counts.counts.shape[0]:,} "
            f"texts with `min_count={config.min_count or 1}`; expected at least 1. Check `text` "
            "and `min_count`."
        )
    if config.method != "tfidf":
        frequency_order = np.argsort(-document_frequencies[term_indices], kind="stable")
        term_indices = term_indices[frequency_order[:MAX_TERMS]]
    return term_counts.terms.gather(term_indices)


def _train_word_model(
    columns: WeightedTextColumns,
    spec: EncoderSpec,
    config: CatalogConfig,
    progress: ProgressCallback | None,
) -> Model:
    text_input = open_text_input(
        [iter(concatenate_columns(columns))],
        {"dim": config.dim, "seed": config.seed, "threads": config.threads},
        stopwords=spec["stopwords"],
        user_dict=[f"{word} {frequency or ''}" for word, frequency in spec["user_words"]],
    )
    return train_text_model(text_input, progress)


def _load_word_vectors(vectors: Model | StrPath) -> tuple[pl.Series, FloatArray]:
    """Return the first `MAX_TERMS` distinct normalized words of `vectors`, with their vectors."""
    model = resolve_model(vectors, limit=2 * MAX_TERMS)
    words = pl.Series(list(map(normalize_text, model.keys[: 2 * MAX_TERMS])), dtype=pl.String)
    first_rows = words.arg_unique().to_numpy()[:MAX_TERMS]
    return words.gather(first_rows), model.dense_matrix[first_rows]


def _compute_idf(term_matrix: csr_array, terms: pl.Series, uses_characters: bool) -> FloatArray:
    """Return the smoothed inverse document frequency of each term.

    With `uses_characters`, Chinese terms get a multiple of its square root, because the rarest are
    mostly proper names and segmentation errors.
    """
    document_frequencies = np.bincount(term_matrix.indices, minlength=len(terms))
    idf = compute_idf(document_frequencies, term_matrix.shape[0])
    if uses_characters and (is_chinese := terms.str.contains(r"\p{Han}").to_numpy()).any():
        is_character = terms.filter(is_chinese).str.len_chars().to_numpy() == 1
        idf[is_chinese] = np.where(is_character, 2.5, 2) * np.sqrt(idf[is_chinese])
    return idf


def _find_most_frequent_terms(
    term_counts: TermCounts, document_frequencies: IntArray
) -> dict[str, dict[str, int]]:
    """Return, for each n-gram length, the terms with the highest document frequencies."""
    frame = pl.DataFrame(
        {
            "term": term_counts.terms,
            "length": term_counts.ngram_lengths,
            "frequency": document_frequencies,
        }
    ).filter(pl.col("length") > 0, pl.col("frequency") > 0)
    return {
        f"{length}-grams": dict(
            group.top_k(_REPORTED_TERM_COUNT, by=["frequency", "term"])
            .sort("frequency", "term", descending=True)
            .select("term", "frequency")
            .iter_rows()
        )
        for (length,), group in frame.sort("length").group_by("length", maintain_order=True)
    }
