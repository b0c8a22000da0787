"""Skip-gram on item sequences or random walks, which item2vec and graph models share."""

import numpy as np

from kinvec.algorithms.recommenders.fit_result import compute_mean_norm
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.algorithms.word2vec.config import Word2VecConfig
from kinvec.algorithms.word2vec.epochs import train_word2vec
from kinvec.algorithms.word2vec.trainer import Word2VecResult, Word2VecTrainer
from kinvec.data.corpus import Corpus
from kinvec.recommend.scorers import Scorer, create_scorer
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.typing import FloatArray, Int64Array


def train_skipgram(
    corpus: Corpus,
    config: Word2VecConfig,
    warm_start: WarmStart | None,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
    shuffle_offsets: Int64Array | None = None,
) -> Word2VecResult:
    """Train word2vec on `corpus`, shuffling each range of `shuffle_offsets` in every epoch."""
    initial_arrays, frozen_count = None, 0
    if warm_start:
        scorer = warm_start.scorer
        initial_arrays = {"inputs": scorer.item_vectors, "outputs": scorer.target_vectors}
        frozen_count = len(warm_start.item_counts) if warm_start.freeze_items else 0
    trainer = Word2VecTrainer(
        corpus, config, initial_arrays=initial_arrays, frozen_count=frozen_count
    )
    return train_word2vec(trainer, progress, shuffle_offsets, callback)


def create_skipgram_scorer(
    result: Word2VecResult, corpus: Corpus, exponent: float, position_weights: FloatArray
) -> Scorer:
    """Return a scorer of input times output vectors, whose bias corrects for negative sampling.

    `exponent` is that of the negative sampling distribution.
    """
    arrays = {
        "vectors": result.vectors,
        "targets": np.ascontiguousarray(result.output_vectors),
        "bias": (exponent * np.log(corpus.counts.clip(1))).astype(np.float32),
        "positions": position_weights,
    }
    mean_norm = compute_mean_norm(result.vectors)
    return create_scorer(arrays, {"rule": "summing", "spread": 0.5, "length": mean_norm})
