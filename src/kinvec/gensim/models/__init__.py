"""The word embedding and phrase classes of `gensim.models`."""

from kinvec.gensim.models import callbacks
from kinvec.gensim.models.fasttext import FastText
from kinvec.gensim.models.keyedvectors import KeyedVectors
from kinvec.gensim.models.phrases import Phrases
from kinvec.gensim.models.word2vec import Word2Vec

__all__ = ["FastText", "KeyedVectors", "Phrases", "Word2Vec", "callbacks"]
