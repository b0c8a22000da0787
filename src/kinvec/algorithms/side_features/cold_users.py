"""Hyperparameter tuning of cold-start user scores, by leave-one-out cross-validation."""

import logging

import numpy as np

from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.data.interactions import Interactions
from kinvec.metrics.ranking import RankingResult, compute_mean_and_margin
from kinvec.recommend.similar_users import SimilarUserScorer
from kinvec.typing import Float64Array, IntArray

_EXPONENTS, _SHRINKAGES = (1.0, 3.0, 9.0), (5.0, 50.0, 500.0)
_MIN_VALIDATION_USERS, _MAX_VALIDATION_USERS = 20, 1_000
_MAX_SCORE_COUNT = 20_000_000  # validation users times items
_NDCG_CUTOFF = 10
_logger = logging.getLogger("kinvec")


def tune_similar_users(interactions: Interactions) -> list[float]:
    """Return the best `[exponent, shrinkage]`, or `[]` without an NDCG gain over popularity."""
    assert interactions.user_features is not None
    user_features, item_count = (
        FeatureMatrix.from_sparse(interactions.user_features),
        len(interactions.items),
    )
    scorer = SimilarUserScorer(interactions.histories, user_features, item_count)
    user_count = min(max(_MAX_SCORE_COUNT // item_count, 200), _MAX_VALIDATION_USERS)
    sample_ids = np.random.default_rng(0).permutation(np.unique(scorer.sample_ids))[:user_count]
    if len(sample_ids) < _MIN_VALIDATION_USERS:
        return []
    ndcg_scores = np.array([_validate_user(scorer, int(sample_id)) for sample_id in sample_ids])
    best_index = int(ndcg_scores[:, 1:].mean(axis=0).argmax())
    ndcg_gain, confidence_margin = compute_mean_and_margin(
        ndcg_scores[:, 1 + best_index] - ndcg_scores[:, 0]
    )
    _logger.info(
        "New users: attributes change NDCG@%d by %+.4f ± %.4f from the most popular items%s.",
        _NDCG_CUTOFF,
        ndcg_gain,
        confidence_margin,
        "" if ndcg_gain > confidence_margin else ", so those are recommended",
    )
    exponent_index, shrinkage_index = divmod(best_index, len(_SHRINKAGES))
    return (
        [_EXPONENTS[exponent_index], _SHRINKAGES[shrinkage_index]]
        if ndcg_gain > confidence_margin
        else []
    )


def _validate_user(scorer: SimilarUserScorer, sample_id: int) -> Float64Array:
    """Return the NDCG of user `sample_id` for the popularity baseline and for each grid point."""
    similarities = scorer.compute_similarities(scorer.features.get_dense_row(sample_id))
    similarities[sample_id] = 0
    item_scores = [scorer.popularity]
    for exponent in _EXPONENTS:
        item_scores += scorer.score_items(similarities, exponent, _SHRINKAGES)
    start, stop = scorer.sample_ids.searchsorted([sample_id, sample_id + 1])
    is_hit = np.isin(
        [_select_top_rows(scores) for scores in item_scores], scorer.item_rows[start:stop]
    )
    relevant_counts = np.full(len(is_hit), stop - start)
    return RankingResult(is_hit, relevant_counts, 0).compute_metrics()["ndcg"]


def _select_top_rows(scores: Float64Array) -> IntArray:
    k = min(_NDCG_CUTOFF, len(scores))
    top_rows = np.argpartition(-scores, k - 1)[:k]
    return top_rows[np.argsort(-scores[top_rows])]
