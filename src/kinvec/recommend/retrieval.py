"""Top-k item retrieval for histories, excluding or boosting the items that they contain."""

import numpy as np
from numpy.typing import NDArray

from kinvec.data.interactions import Histories
from kinvec.recommend.scorers import Scorer, create_scorer
from kinvec.search.top_k import ScoreAdjustments, TopKResult, make_exclusion_deltas
from kinvec.typing import BoolArray, FloatArray

_BASKET_DECAY = 0.85  # multiplies a basket's weight once for each later basket
_SMOOTHING_BASKETS = 1.0  # a pseudo-count of baskets without the item


def compute_repeat_frequencies(histories: Histories) -> FloatArray:
    """Return each event's contribution to its item's time-decayed basket frequency."""
    basket_counts = histories.ages[histories.offsets[histories.compute_sequence_ids()]] + 1
    total_weights = (1 - _BASKET_DECAY**basket_counts) / (1 - _BASKET_DECAY) + _SMOOTHING_BASKETS
    return np.asarray(_BASKET_DECAY**histories.ages / total_weights, np.float32)


def retrieve_top_items(
    scorer: Scorer,
    histories: Histories,
    user_vectors: FloatArray,
    k: int,
    repeat_weight: float | None = None,
    allowed_mask: BoolArray | None = None,
    threads: int | None = None,
    exact: bool | None = None,
    device: str | None = None,
) -> TopKResult:
    """Return the top `k` items for each of `histories`, whose embeddings are `user_vectors`.

    If `repeat_weight` is None, the items of target events are excluded. Otherwise the score of each
    gains `repeat_weight` times its repeat frequency times the item's repeat propensity.
    """
    score_deltas = make_exclusion_deltas(len(histories.rows))
    if repeat_weight is not None:
        arrays = scorer.arrays
        repeat_propensities = arrays["loyalty"][histories.rows] if "loyalty" in arrays else 1
        repeat_boosts = repeat_weight * repeat_propensities * compute_repeat_frequencies(histories)
        np.copyto(score_deltas, repeat_boosts, where=~histories.is_excluded(repeats=True))
    if histories.is_target is not None:
        score_deltas[~histories.is_excluded(repeats=False)] = 0
    adjustments = ScoreAdjustments(histories.offsets, histories.rows, score_deltas)
    return scorer.search_top_k(
        histories, user_vectors, k, adjustments, allowed_mask, exact, threads, device
    )


def create_popularity_scorer(scores: NDArray[np.floating]) -> Scorer:
    """Return a non-personalized scorer that assigns the item `scores` to every history."""
    arrays = {
        "vectors": np.zeros((len(scores), 1), np.float32),
        "bias": scores.astype(np.float32),
        "positions": np.zeros(1, np.float32),
    }
    return create_scorer(arrays, {"rule": "summing"})
