"""item2vec: skip-gram with items as words, and each session or history as a sentence."""

from dataclasses import dataclass, replace

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult, compute_recency_weights
from kinvec.algorithms.recommenders.method_spec import (
    DIM_RANGE,
    EPOCHS_RANGE,
    LEARNING_RATE_RANGE,
    WINDOW_RANGE,
    LinearRange,
    MethodSpec,
    RecommenderConfig,
    RelativeRange,
    WarmStartSpec,
)
from kinvec.algorithms.recommenders.warm_start import SKIPGRAM_LEARNING_RATE_FACTOR, WarmStart
from kinvec.algorithms.word2vec.config import MAX_CUDA_WINDOW, Word2VecConfig
from kinvec.data.interactions import Interactions, compute_run_offsets
from kinvec.errors import InputError
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.training.parameters import create_config


@dataclass(frozen=True, kw_only=True)
class Item2VecConfig(RecommenderConfig):
    """The hyperparameters of item2vec."""

    dim: int = 64
    """The embedding dimension."""
    window: int = 10
    """The maximum number of context items on each side."""
    epochs: int | None = None
    """The number of epochs; by default from 5 to 50, decreasing with the event count."""
    negative: int = 5
    """The number of negative samples per positive."""
    lr: float = 0.07
    """The initial learning rate, which decays linearly."""
    sample: float = 0.0
    """The subsampling threshold for frequent items; 0 disables subsampling."""
    exponent: float = 1.0
    """The exponent of item frequency in the negative sampling distribution."""
    unordered: bool = False
    """Whether every epoch shuffles each session, rather than only each basket."""


def fit_item2vec(
    interactions: Interactions,
    config: Item2VecConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
    warm_start: WarmStart | None = None,
) -> FitResult:
    """Train skip-gram with negative sampling on the sessions of `interactions`."""
    from kinvec.algorithms.recommenders.skipgram import create_skipgram_scorer, train_skipgram
    from kinvec.data.corpus import Corpus

    item_counts = interactions.item_counts
    epochs = config.epochs or int(np.clip(2e4 / item_counts.sum() ** 0.55, 5, 50))
    settings = replace(config, epochs=epochs).to_settings()
    session_offsets = compute_run_offsets(interactions.session_ids)
    if len(session_offsets) > len(interactions):
        raise InputError(
            "item2vec requires a session or history with at least 2 events; got "
            f"{len(interactions):,} sessions of 1 event each."
        )
    group_ids = interactions.session_ids if config.unordered else interactions.basket_ids
    token_indices = interactions.item_rows + np.int32(1)
    corpus = Corpus(interactions.items, token_indices, session_offsets, item_counts)
    skipgram_config = create_config(
        Word2VecConfig, settings | {"method": "skipgram", "min_count": 1}
    )
    result = train_skipgram(
        corpus, skipgram_config, warm_start, progress, callback, compute_run_offsets(group_ids)
    )
    position_weights = compute_recency_weights(interactions, 1)
    scorer = create_skipgram_scorer(result, corpus, config.exponent, position_weights)
    return FitResult(scorer, settings, result.losses)


SPEC = MethodSpec(
    config_class=Item2VecConfig,
    fit=fit_item2vec,
    search_space={
        "dim": DIM_RANGE,
        "window": WINDOW_RANGE,
        "epochs": EPOCHS_RANGE,
        "negative": RelativeRange(4),
        "lr": LEARNING_RATE_RANGE,
        "exponent": LinearRange(-0.5, 1),
    },
    warm_start=WarmStartSpec(
        fit_item2vec,
        min_epoch_fraction=0.2,
        learning_rate_factor=SKIPGRAM_LEARNING_RATE_FACTOR,
        requires_alignment=False,
    ),
    supports_distributed=True,
    supports_cuda=True,
    cuda_limits={"window": MAX_CUDA_WINDOW},
)
