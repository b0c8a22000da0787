"""Initialization of word embeddings from pretrained vectors."""

import os

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.kernels.aligned_matrix import create_random_matrix
from kinvec.model.model import Model
from kinvec.text.normalize import normalize_text
from kinvec.typing import FloatArray, StrPath


def load_pretrained_model(vectors: Model | StrPath, requested_dim: object) -> Model:
    """Return the model of the option `vectors`, whose dimension must match any `requested_dim`."""
    if not isinstance(vectors, Model | str | os.PathLike):
        raise InputError(f"`vectors` must be a Model or a path; got {type(vectors).__name__}.")
    model = resolve_model(vectors)
    dim = model.dense_matrix.shape[1]
    if requested_dim not in (None, dim):
        raise InputError(
            f"`dim` must equal the dimension of `vectors`, {dim}, or be omitted; "
            f"got {requested_dim}."
        )
    return model


def create_initial_vectors(
    pretrained_model: Model, vocabulary: Dictionary, is_normalized: bool, seed: int
) -> tuple[FloatArray, int]:
    """Return a vector for each word of `vocabulary`, and the pretrained vector count.

    Words that `pretrained_model` lacks are initialized at random.
    """
    dim = pretrained_model.dense_matrix.shape[1]
    rng = np.random.default_rng(seed)
    vectors = create_random_matrix(rng, len(vocabulary), dim, 1 / dim)[:, :dim]
    rows_by_key = {key: row for row, key in enumerate(pretrained_model.keys)}
    if is_normalized:  # "Paris" initializes "paris", unless the model has both keys
        normalized_rows = {normalize_text(key): row for key, row in reversed(rows_by_key.items())}
        rows_by_key = normalized_rows | rows_by_key
    pretrained_rows = {
        word_row: row
        for word_row, word in enumerate(vocabulary)
        if (row := rows_by_key.get(word, pretrained_model.key_resolver.find_row(word))) is not None
    }
    if not pretrained_rows:
        raise InputError(
            f"None of the {len(vocabulary):,} vocabulary words, such as {vocabulary.get_key(0)!r}, "
            f"is among the {len(pretrained_model):,} keys of `vectors`. Check that the languages "
            "match, or omit `vectors`."
        )
    vectors[list(pretrained_rows)] = pretrained_model.dense_matrix[list(pretrained_rows.values())]
    return vectors, len(pretrained_rows)
