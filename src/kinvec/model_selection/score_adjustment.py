"""Score terms that apply to every method: an item's trend, and a user's repeat purchases."""

from typing import NamedTuple

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.data.interactions import Interactions
from kinvec.metadata import ScorerSpec
from kinvec.metrics.ranking import evaluate_scorer
from kinvec.metrics.splits import Split
from kinvec.recommend.retrieval import retrieve_top_items
from kinvec.recommend.scorers import Scorer, create_scorer
from kinvec.typing import Float64Array, FloatArray, Int64Array

# Candidate weights, in units of the mean range of a user's top 100 scores.
_TREND_WEIGHT_GRID = (0, 0.1, 0.2, 0.4)
_REPEAT_WEIGHT_GRID = (0.01, 0.5, 1, 2, 4, 8, 16, 64)
_TREND_PSEUDO_COUNT, _REPEAT_PSEUDO_COUNT = 3, 20
_SCORE_RANGE_SEQUENCE_COUNT = 200


class ScoreWeights(NamedTuple):
    """The trend and repeat weights, in score units. Checkpoints store them in this order."""

    trend_weight: float = 0.0
    repeat_weight: float = 0.0

    @classmethod
    def from_scorer_spec(cls, scorer_spec: ScorerSpec) -> "ScoreWeights":
        """Return the weights that a model stores in `scorer_spec`."""
        return cls(scorer_spec.get("trend", 0.0), scorer_spec.get("habit", 0.0))

    def apply_to_fit(self, fit_result: FitResult, interactions: Interactions) -> FitResult:
        """Return `fit_result` with the trend bias and repeat propensities of `interactions`."""
        scorer, arrays = fit_result.scorer, dict(fit_result.scorer.arrays)
        if self.trend_weight:
            recent_counts = interactions.count_recent_events()
            trend_scores = compute_trend_scores(recent_counts, interactions.item_counts)
            arrays["bias"] = scorer.bias + np.float32(self.trend_weight) * trend_scores
        if self.repeat_weight:
            arrays["loyalty"] = compute_repeat_propensities(interactions)
        spec: ScorerSpec = {**scorer.spec, "trend": self.trend_weight, "habit": self.repeat_weight}
        return fit_result._replace(scorer=create_scorer(arrays, spec))


def compute_trend_scores(recent_counts: Float64Array, item_counts: Int64Array) -> FloatArray:
    """Return the smoothed log ratio of `recent_counts` to their expectation from `item_counts`."""
    expected_counts = item_counts * (recent_counts.sum() / item_counts.sum())
    count_ratios = (recent_counts + _TREND_PSEUDO_COUNT) / (expected_counts + _TREND_PSEUDO_COUNT)
    return np.asarray(np.log(count_ratios), np.float32)


def compute_repeat_propensities(interactions: Interactions) -> FloatArray:
    """Return each item's smoothed repeat rate among returning users, relative to the mean rate."""
    matrix, item_count = interactions.interaction_matrix, len(interactions.items)
    if interactions.is_outlier_sequence.any():
        matrix = matrix[~interactions.is_outlier_sequence]
    sequence_counts = np.bincount(matrix.indices, minlength=item_count)
    repeat_counts = interactions.inlier_item_counts - sequence_counts
    has_later_basket = (interactions.histories.ages > 0) & interactions.is_inlier_event
    opportunity_counts = np.bincount(interactions.item_rows[has_later_basket], minlength=item_count)
    mean_rate = (repeat_counts.sum() + 1) / (opportunity_counts.sum() + 1)
    smoothed_counts = repeat_counts / mean_rate + _REPEAT_PSEUDO_COUNT
    return np.asarray(smoothed_counts / (opportunity_counts + _REPEAT_PSEUDO_COUNT), np.float32)


def tune_score_weights(
    split: Split, fit_result: FitResult, should_tune_trend: bool, should_tune_repeats: bool
) -> ScoreWeights:
    """Grid-search the trend weight on novel targets, then the repeat weight on all targets."""

    def compute_ndcg(weights: ScoreWeights) -> float:
        scorer = weights.apply_to_fit(fit_result, split.train).scorer
        user_vectors = fit_result.user_vectors
        if weights.repeat_weight:
            ranking = evaluate_scorer(split, scorer, user_vectors, 10, weights.repeat_weight)
        else:
            ranking = evaluate_scorer(split.select_targets(repeats=False), scorer, user_vectors, 50)
        return float(ranking.compute_metrics()["ndcg"].mean())

    score_range, best_weights = _estimate_score_range(split, fit_result.scorer), ScoreWeights()
    if should_tune_trend and not split.is_repeat.all():
        candidate_weights = [ScoreWeights(score_range * weight) for weight in _TREND_WEIGHT_GRID]
        best_weights = max(candidate_weights, key=compute_ndcg)
    if should_tune_repeats:
        candidate_weights = [
            best_weights._replace(repeat_weight=score_range * weight)
            for weight in _REPEAT_WEIGHT_GRID
        ]
        best_weights = max(candidate_weights, key=compute_ndcg)
    return best_weights


def _estimate_score_range(split: Split, scorer: Scorer) -> float:
    """Return the mean range of a test sequence's top 100 scores, or 1 if that is 0."""
    sequence_ids = np.unique(split.target_sequence_ids)[:_SCORE_RANGE_SEQUENCE_COUNT]
    histories = split.train.histories.select_sequences(sequence_ids)
    user_vectors = scorer.embed_histories(histories)
    scores = retrieve_top_items(scorer, histories, user_vectors, 100, 0.0).scores
    return float(np.mean(scores[:, 0] - scores[:, -1], where=scores[:, -1] > -np.inf)) or 1.0
