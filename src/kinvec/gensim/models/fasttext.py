"""gensim's `FastText`, and its loaders for native fastText files."""

from collections.abc import Callable, Sequence

from kinvec.algorithms.word2vec.config import WORD2VEC_PARAMETERS, Word2VecConfig
from kinvec.errors import InputError
from kinvec.gensim.models.callbacks import CallbackAny2Vec
from kinvec.gensim.models.keyedvectors import KeyedVectors
from kinvec.gensim.models.word2vec import Word2Vec
from kinvec.gensim.sentences import MAX_WORDS_IN_BATCH, Sentences
from kinvec.gensim.unsupported_parameters import reject_unsupported
from kinvec.typing import StrPath

FastTextKeyedVectors = KeyedVectors


class FastText(Word2Vec):
    """A `Word2Vec` model with character n-grams, which has vectors for out-of-vocabulary words.

    Args:
        sentences: An iterable of token lists.
        corpus_file: A file in `LineSentence` format, instead of `sentences`.
        sg: 1 for skip-gram, 0 for CBOW.
        hs: 1 for hierarchical softmax.
        vector_size: The embedding dimension.
        min_n: The minimum n-gram length.
        max_n: The maximum n-gram length. 0 disables n-grams.
        bucket: The number of hash buckets for n-grams. 0 disables n-grams.
        word_ngrams: Unsupported; must be 1.
        alpha: The initial learning rate.
        window: The maximum distance between a word and its context words.
        min_count: The minimum frequency of a word.
        max_vocab_size: Unsupported; must be None.
        sample: The subsampling threshold: a relative frequency, or from 1 an absolute count.
        seed: The random seed.
        workers: The thread count, limited to the available cores.
        min_alpha: The final learning rate.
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

    Raises:
        InputError: An argument is invalid or unsupported, or the corpus is empty.
    """

    def __init__(
        self,
        sentences: Sentences | None = None,
        corpus_file: StrPath | None = None,
        sg: int = 0,
        hs: int = 0,
        vector_size: int = 100,
        *,
        min_n: int = 3,
        max_n: int = 6,
        bucket: int = 2_000_000,
        word_ngrams: int = 1,
        alpha: float = 0.025,
        window: int = 5,
        min_count: int = 5,
        max_vocab_size: None = None,
        sample: float = 1e-3,
        seed: int = 1,
        workers: int = 3,
        min_alpha: float = 1e-4,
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
        callbacks: Sequence[CallbackAny2Vec[Word2Vec]] = (),
        comment: str | None = None,
        max_final_vocab: int | None = None,
        shrink_windows: bool = True,
    ) -> None:
        reject_unsupported("word_ngrams", word_ngrams, 1)
        if bucket and max_n >= max(min_n, 1):
            self._subword_spec = {
                "min_n": int(WORD2VEC_PARAMETERS["min_n"].validate_value("min_n", min_n or 1)),
                "max_n": int(WORD2VEC_PARAMETERS["max_n"].validate_value("max_n", max_n)),
                "buckets": int(WORD2VEC_PARAMETERS["buckets"].validate_value("bucket", bucket)),
            }
        super().__init__(
            sentences,
            corpus_file,
            vector_size=vector_size,
            alpha=alpha,
            window=window,
            min_count=min_count,
            max_vocab_size=max_vocab_size,
            sample=sample,
            seed=seed,
            workers=workers,
            min_alpha=min_alpha,
            sg=sg,
            hs=hs,
            negative=negative,
            ns_exponent=ns_exponent,
            cbow_mean=cbow_mean,
            hashfxn=hashfxn,
            epochs=epochs,
            null_word=null_word,
            trim_rule=trim_rule,
            sorted_vocab=sorted_vocab,
            batch_words=batch_words,
            compute_loss=compute_loss,
            callbacks=callbacks,
            comment=comment,
            max_final_vocab=max_final_vocab,
            shrink_windows=shrink_windows,
        )


class _QueryOnlyFastText(FastText):
    """A model that has the vectors of a native fastText file, but no training state."""

    def _create_config(self) -> Word2VecConfig:
        if len(self.wv):
            raise InputError(
                "A native fastText model supports queries through `wv`, but not training or "
                "saving, because `load_facebook_model` does not load its output vectors. "
                "Initialize a new model from it with `kinvec.train_text(vectors=...)`, or save "
                "`wv`."
            )
        return super()._create_config()


def load_facebook_vectors(path: StrPath, encoding: str = "utf-8") -> KeyedVectors:
    """Read the vectors of a native fastText file.

    Args:
        path: The `.bin` file.
        encoding: The encoding of its words.

    Returns:
        The word and n-gram vectors.
    """
    return KeyedVectors.load_word2vec_format(path, encoding=encoding)


def load_facebook_model(path: StrPath, encoding: str = "utf-8") -> FastText:
    """Read a native fastText file as a model that cannot be trained or saved.

    Args:
        path: The `.bin` file.
        encoding: The encoding of its words.

    Returns:
        A model whose `wv` has the word and n-gram vectors.
    """
    keyed_vectors = load_facebook_vectors(path, encoding)
    model = _QueryOnlyFastText(vector_size=keyed_vectors.vector_size)
    model.negative = 0  # the output vectors are not loaded
    model.wv = keyed_vectors
    return model
