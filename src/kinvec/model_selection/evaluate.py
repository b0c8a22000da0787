"""Offline evaluation of recommender methods and baselines on held-out events."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinvec.algorithms.recommenders.registry import (
    METHODS,
    RECOMMENDER_PARAMETERS,
    compute_holdout_errors,
)
from kinvec.data.interactions import Interactions
from kinvec.errors import InputError
from kinvec.io.tabular.sources import TableSource
from kinvec.metadata import Settings
from kinvec.metrics.ranking import RankingResult, compute_mean_and_margin, evaluate_scorer
from kinvec.metrics.splits import (
    SPLIT_STRATEGIES,
    Split,
    get_default_split_strategy,
    split_interactions,
)
from kinvec.model_selection.auto import get_candidate_methods, resolve_repeats, select_method
from kinvec.model_selection.pipeline import prepare_training
from kinvec.model_selection.ranker_selection import build_ranker, has_enough_events, restore_trees
from kinvec.model_selection.trials import (
    TRAINING_ERRORS,
    create_trial_progress,
    report_skipped_method,
)
from kinvec.recommend.retrieval import create_popularity_scorer
from kinvec.training.loop import ProgressCallback
from kinvec.training.parameters import get_device_setting
from kinvec.typing import BoolArray
from kinvec.validation import check_choice, check_integer

MAX_TEST_USERS = 50_000

_DOMINANT_REPEAT_WEIGHT = 1e4  # ranks by repeat frequency, with popularity breaking ties


@dataclass(frozen=True)
class MethodScore:
    """The top-k metrics of one method or baseline, averaged over the test users.

    Attributes:
        method: The name of the method or baseline.
        hr: The hit rate: the fraction of users with a target in their list.
        recall: The fraction of a user's targets that are in their list.
        ndcg: The normalized discounted cumulative gain.
        mrr: The mean reciprocal rank of the first hit.
        coverage: The fraction of the catalog that is recommended to at least one user.
        margins: The half-width of the 95% confidence interval of `hr`, `recall`, `ndcg` and `mrr`.
        seconds: The training time, including model selection.
        rmse: For a method that predicts ratings, the RMSE on a random 10% of them.
    """

    method: str
    hr: float
    recall: float
    ndcg: float
    mrr: float
    coverage: float
    margins: dict[str, float]
    seconds: float
    rmse: float | None = None


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate`. Indexing by a method's name returns its `MethodScore`.

    Attributes:
        split: The split strategy: "last", "time" or "random".
        k: The length of the recommendation lists.
        repeats: Whether items in a user's history were recommended and counted as targets.
        users: The number of test users.
        scores: The metrics of each method and baseline, by descending NDCG.
    """

    split: str
    k: int
    repeats: bool
    users: int
    scores: list[MethodScore]

    def __getitem__(self, method: str) -> MethodScore:
        return {score.method: score for score in self.scores}[method]


def evaluate_methods(
    sources: Sequence[TableSource],
    options: Mapping[str, object],
    methods: Sequence[str],
    strategy: str | None,
    k: int,
    repeats: bool | None,
    progress: ProgressCallback | None,
) -> EvaluationResult:
    """Evaluate `methods`, or by default the candidates of "auto"; see `kinvec.evaluate`."""
    for method in methods:
        RECOMMENDER_PARAMETERS["method"].validate_value("method", method)
    if strategy is not None:
        check_choice("split", strategy, SPLIT_STRATEGIES)
    k = check_integer("k", k)
    dataset, default_method, settings = prepare_training(sources, options, methods)
    interactions = dataset.interactions
    strategy = strategy or get_default_split_strategy(interactions)
    repeats = resolve_repeats(interactions, repeats)
    rating_threshold = dataset.read_stats["inferred"].get("rating_threshold", 0)
    full_split, positive_split = _create_test_splits(
        interactions, strategy, int(settings["seed"]), repeats, rating_threshold
    )
    settings_by_method = dict.fromkeys(methods, settings)
    if not methods:
        settings_by_method = get_candidate_methods(interactions, settings)
        settings_by_method |= get_candidate_methods(interactions, settings, default_method)
        if "ranker" not in settings and has_enough_events(positive_split.train):
            settings_by_method["auto"] = settings  # the complete pipeline, which may have a ranker
    scores, training_errors = _evaluate_baselines(positive_split, k, repeats), []
    for method, method_settings in settings_by_method.items():
        requires_ratings = method in METHODS and METHODS[method].requires_ratings
        split = full_split if requires_ratings else positive_split
        try:
            score = _evaluate_method(method, method_settings, split, k, repeats, progress)
        except TRAINING_ERRORS as error:
            training_errors.append(error)
            if len(training_errors) == len(settings_by_method):
                raise training_errors[0] from None
            report_skipped_method(method, error)
            continue
        if requires_ratings:
            holdout_errors = compute_holdout_errors(method, interactions, settings)
            score = replace(score, rmse=holdout_errors.get("rmse"))
        scores.append(score)
    scores.sort(key=lambda score: -score.ndcg)
    return EvaluationResult(strategy, k, repeats, full_split.count_test_sequences(), scores)


def _create_test_splits(
    interactions: Interactions, strategy: str, seed: int, repeats: bool, rating_threshold: float
) -> tuple[Split, Split]:
    """Return a train/test split, and a copy without the ratings below `rating_threshold`.

    `interactions` has low ratings only if a method requires them. They are never targets.
    """
    is_relevant = _find_positive_events(interactions, rating_threshold)
    split = split_interactions(interactions, strategy, seed, MAX_TEST_USERS, is_relevant)
    if split is not None:
        split = split.select_targets(repeats)
    if split is None or not len(split.target_sequence_ids):
        raise InputError(
            f"With `split={strategy!r}`, no user has both training events and held-out events; "
            f"expected at least 1 among {interactions.sequence_count:,} sequences with "
            f"{len(interactions):,} events."
        )
    is_positive = _find_positive_events(split.train, rating_threshold)
    if is_positive.any() and not is_positive.all():
        return split, split.select_training_events(is_positive)
    return split, split


def _find_positive_events(interactions: Interactions, min_weight: float) -> BoolArray:
    return np.asarray((interactions.weights > 0) & (interactions.weights >= min_weight))


def _evaluate_method(
    method: str,
    settings: Settings,
    split: Split,
    k: int,
    repeats: bool,
    progress: ProgressCallback | None,
) -> MethodScore:
    start_time = time.perf_counter()
    selection = select_method(split.train, method, settings, repeats, progress)
    fit_result = selection.fit_method(split.train, create_trial_progress(progress, method))
    ranker = None
    if selection.ranker_trees is not None:
        trees = restore_trees(selection.ranker_trees)
        ranker = build_ranker(trees, split.train, fit_result.scorer, settings)
    training_seconds = time.perf_counter() - start_time
    ranking = evaluate_scorer(
        split,
        fit_result.scorer,
        fit_result.user_vectors,
        k,
        selection.score_weights.repeat_weight if repeats else None,
        device=get_device_setting(settings),
        ranker=ranker,
    )
    return _summarize_ranking(method, ranking, training_seconds)


def _evaluate_baselines(split: Split, k: int, repeats: bool) -> list[MethodScore]:
    popularity_scorer = create_popularity_scorer(split.train.item_counts / len(split.train))
    recent_popularity_scorer = create_popularity_scorer(split.train.count_recent_events())
    default_repeat_weight = 0.0 if repeats else None
    baselines = {
        "most popular": (popularity_scorer, default_repeat_weight),
        "popular lately": (recent_popularity_scorer, default_repeat_weight),
        "buy again": (popularity_scorer, _DOMINANT_REPEAT_WEIGHT),
    }
    return [
        _summarize_ranking(name, evaluate_scorer(split, scorer, None, k, repeat_weight), 0.0)
        for name, (scorer, repeat_weight) in baselines.items()
    ]


def _summarize_ranking(method: str, ranking: RankingResult, training_seconds: float) -> MethodScore:
    metric_means, confidence_margins = {}, {}
    for metric_name, metric_values in ranking.compute_metrics().items():
        metric_means[metric_name], confidence_margins[metric_name] = compute_mean_and_margin(
            metric_values
        )
    return MethodScore(
        method,
        **metric_means,
        coverage=ranking.coverage,
        margins=confidence_margins,
        seconds=training_seconds,
    )
