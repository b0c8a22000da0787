"""Limits model capacity on a small catalog, where the default settings overfit each history."""

from collections.abc import Callable, Sequence

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.data.interactions import Interactions
from kinvec.metrics.ranking import compute_mean_and_margin, evaluate_scorer
from kinvec.metrics.splits import get_default_split_strategy, split_interactions

_MAX_ITEM_COUNT, _MAX_EVENT_COUNT = 1_000, 300_000
_MIN_VALIDATION_SEQUENCES, _MAX_VALIDATION_SEQUENCES = 100, 5_000
_NDCG_CUTOFF = 20


def select_capacity[Value](
    fit_candidate: Callable[[Interactions, Value], FitResult],
    interactions: Interactions,
    candidates: Sequence[Value],
    seed: int,
) -> Value:
    """Return the hyperparameter value among `candidates` with the best validation NDCG.

    `candidates[0]` is the default, which only a significantly better value replaces. The default is
    also returned above `_MAX_ITEM_COUNT` or `_MAX_EVENT_COUNT`, or below
    `_MIN_VALIDATION_SEQUENCES`. `fit_candidate` must be single-threaded, so that a resumed run
    selects the same value.
    """
    default_value = candidates[0]
    if len(interactions.items) > _MAX_ITEM_COUNT or len(interactions) > _MAX_EVENT_COUNT:
        return default_value
    sequence_count = min(interactions.sequence_count // 2, _MAX_VALIDATION_SEQUENCES)
    if sequence_count < _MIN_VALIDATION_SEQUENCES:
        return default_value
    split_strategy = get_default_split_strategy(interactions)
    split = split_interactions(interactions, split_strategy, seed, sequence_count)
    if split is None:
        return default_value
    split = split.select_targets(repeats=False)
    if len(split.target_sequence_ids) < _MIN_VALIDATION_SEQUENCES:
        return default_value
    ndcg_scores = []
    for candidate_value in candidates:
        fit_result = fit_candidate(split.train, candidate_value)
        ranking = evaluate_scorer(split, fit_result.scorer, fit_result.user_vectors, _NDCG_CUTOFF)
        ndcg_scores.append(ranking.compute_metrics()["ndcg"])
    best_index = max(range(len(candidates)), key=lambda index: ndcg_scores[index].mean())
    ndcg_gain, confidence_margin = compute_mean_and_margin(ndcg_scores[best_index] - ndcg_scores[0])
    return candidates[best_index] if ndcg_gain > confidence_margin else default_value
