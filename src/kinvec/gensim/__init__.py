"""A gensim-compatible API: its names, defaults and return types, on the kinvec trainer."""

from kinvec.gensim import models, utils
from kinvec.gensim.models import (
    FastText,
    KeyedVectors,
    Phrases,
    Word2Vec,
    fasttext,
    keyedvectors,
    phrases,
    word2vec,
)

__all__ = [
    "FastText",
    "KeyedVectors",
    "Phrases",
    "Word2Vec",
    "fasttext",
    "keyedvectors",
    "models",
    "phrases",
    "utils",
    "word2vec",
]
