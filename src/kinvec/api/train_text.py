"""The public function that trains word embeddings."""

from kinvec.algorithms.word2vec.text_pipeline import open_text_input, train_text_model
from kinvec.io.readers.corpus.text_reader import TextSource
from kinvec.io.readers.corpus.word_lists import WordList
from kinvec.io.tabular.sources import bind_query
from kinvec.model.model import Model
from kinvec.training.checkpoint import CheckpointTarget, open_checkpoint
from kinvec.training.loop import ProgressCallback
from kinvec.typing import StrPath
from kinvec.validation import drop_none


def train_text(
    *sources: TextSource,
    pretokenized: bool = False,
    stopwords: WordList = None,
    user_dict: WordList = None,
    encoding: str | None = None,
    query: str | None = None,
    method: str | None = None,
    dim: int | None = None,
    window: int | None = None,
    min_count: int | None = None,
    epochs: int | None = None,
    negative: int | None = None,
    sample: float | None = None,
    lr: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    exponent: float | None = None,
    hs: bool | None = None,
    subwords: bool | None = None,
    min_n: int | None = None,
    max_n: int | None = None,
    buckets: int | None = None,
    phrases: bool | None = None,
    phrase_threshold: float | None = None,
    device: str | None = None,
    vectors: Model | StrPath | None = None,
    checkpoint: CheckpointTarget = None,
    checkpoint_every: float | None = None,
    progress: ProgressCallback | None = None,
) -> Model:
    """Train word embeddings with word2vec, or with fastText's subwords.

    Unless a default is stated, a hyperparameter that is None is derived from the corpus size.

    Args:
        *sources: Each is a file, a directory, a glob pattern, "-" for standard input, a database
            URL, or an iterable of `Path` objects, of strings of text, or of token lists. It is read
            once. Text is normalized and tokenized; token lists are used verbatim.
        pretokenized: Whether to split text only at whitespace, without normalization.
        stopwords: The words to exclude, as a path or an iterable.
        user_dict: The words that the tokenizer must not split, as a path or an iterable of entries
            in jieba's format.
        encoding: The text encoding of the files. By default it is detected for each file.
        query: The SQL query that is run on each database in `sources`. It selects one column.
        method: "skipgram" (the default) or "cbow".
        dim: The embedding dimension.
        window: The maximum context window size on each side.
        min_count: The minimum frequency of a vocabulary word.
        epochs: The number of training epochs.
        negative: The number of negative samples per positive. The default is 5, or 0 with `hs`.
        sample: The subsampling threshold for frequent words; 0 disables subsampling.
        lr: The initial learning rate, which decays linearly.
        seed: The random seed, 1 by default. Results are reproducible with one thread.
        threads: The number of threads. The default is the number of available cores.
        exponent: The exponent of the negative sampling distribution, 0.75 by default.
        hs: Whether to use hierarchical softmax.
        subwords: Whether to learn character n-grams, which embed out-of-vocabulary words.
        min_n: The minimum n-gram length, with `subwords`. The default is 3, or 1 for Chinese.
        max_n: The maximum n-gram length, with `subwords`. The default is 6, or 3 for Chinese.
        buckets: The number of n-gram hash buckets, with `subwords`. The default is 2,000,000.
        phrases: Whether to detect collocations and join them into single tokens.
        phrase_threshold: The minimum normalized pointwise mutual information of a phrase, with
            `phrases`. The default is 0.6.
        device: "cpu" (the default), "cuda" or "cuda:N".
        vectors: Pretrained embeddings to initialize from, as a model or a path.
        checkpoint: The path of a checkpoint file. An interrupted run resumes from it when the call
            is repeated. It is deleted when the call returns.
        checkpoint_every: The interval between checkpoints in seconds. The default is 60, or more
            if writes are slow.
        progress: A callback that receives a `Progress` several times a second.

    Returns:
        The trained model. Its `info` has the hyperparameters, corpus statistics and epoch losses.

    Raises:
        InputError: An argument is invalid, or the input cannot be decoded or has no word pairs.
        FileNotFoundError: A path does not exist.
        DivergedError: Training diverged because `lr` is too high.
    """
    options = drop_none(locals())
    with open_checkpoint(checkpoint, checkpoint_every, options) as callback:
        text_input = open_text_input(
            bind_query(sources, query),
            options,
            pretokenized=pretokenized,
            stopwords=stopwords,
            user_dict=user_dict,
            encoding=encoding,
            vectors=vectors,
        )
        return train_text_model(text_input, progress, callback)
