"""Validation trials: training a method on a validation split and measuring its NDCG."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.registry import METHODS, complete_fit, fit_recommender
from kinvec.data.interactions import Interactions
from kinvec.errors import DivergedError, InputError
from kinvec.metadata import Settings
from kinvec.metrics.ranking import compute_mean_and_margin, evaluate_scorer
from kinvec.metrics.splits import Split, get_default_split_strategy, split_interactions
from kinvec.training.loop import Progress, ProgressCallback
from kinvec.typing import Float64Array

TRIAL_EVENT_COUNT = 1_000_000  # the sample size for trials on a large dataset
MAX_UNSAMPLED_EVENT_COUNT = 1.5 * TRIAL_EVENT_COUNT
TRAINING_ERRORS = (InputError, DivergedError)  # raised by a method that cannot train on a split

_MIN_SAMPLED_SEQUENCES = 1_000
_MIN_TEST_SEQUENCES = 20  # with fewer, a comparison is dominated by noise
_MAX_TEST_SEQUENCES = 5_000
_NDCG_CUTOFF = 50  # NDCG at this cutoff has a lower variance than NDCG@10
_VALIDATION_EPOCHS = (1, 2, 4, 8, 13, 20, 30, 45)  # the epochs that check early stopping
_MIN_EVENTS_BEFORE_STOPPING = 700_000

_logger = logging.getLogger("kinvec")


class Trial(NamedTuple):
    """The result of one method on a validation split.

    Attributes:
        method: The method's name.
        settings: The input settings, plus `epochs` if early stopping selected it.
        fit_result: The recommender that was trained on the split.
        ndcg_scores: The NDCG of each test sequence.
    """

    method: str
    settings: Settings
    fit_result: FitResult
    ndcg_scores: Float64Array

    @property
    def mean_ndcg(self) -> float:
        """The mean NDCG over the test sequences."""
        return float(self.ndcg_scores.mean())


def sample_sequences(interactions: Interactions, seed: int) -> Interactions:
    """Return `interactions`, subsampled by sequence above `MAX_UNSAMPLED_EVENT_COUNT` events."""
    if len(interactions) > MAX_UNSAMPLED_EVENT_COUNT:
        random_values = np.random.default_rng(seed).random(interactions.sequence_count)
        is_sampled = random_values < TRIAL_EVENT_COUNT / len(interactions)
        if is_sampled.sum() > _MIN_SAMPLED_SEQUENCES:
            interactions, _ = interactions.select_events(is_sampled[interactions.sequence_ids])
    return interactions


def create_validation_split(interactions: Interactions, seed: int) -> Split | None:
    """Return a validation split of `interactions`, or None below `_MIN_TEST_SEQUENCES`."""
    interactions = sample_sequences(interactions, seed)
    split_strategy = get_default_split_strategy(interactions)
    split = split_interactions(interactions, split_strategy, seed, _MAX_TEST_SEQUENCES)
    if split and np.count_nonzero(np.diff(split.train.histories.offsets) > 1) < _MIN_TEST_SEQUENCES:
        # With two events per sequence, half of the sequences must keep both, or no items co-occur.
        split = split_interactions(
            interactions, split_strategy, seed, split.count_test_sequences() // 2
        )
    return split if split and split.count_test_sequences() >= _MIN_TEST_SEQUENCES else None


def select_novel_targets(split: Split) -> Split:
    """Return `split` without repeat targets, if `_MIN_TEST_SEQUENCES` sequences remain."""
    novel_split = split.select_targets(repeats=False)
    return novel_split if novel_split.count_test_sequences() >= _MIN_TEST_SEQUENCES else split


def create_trial_progress(
    progress: ProgressCallback | None, method: str
) -> ProgressCallback | None:
    """Return a callback that forwards reports to `progress`, marked as a trial of `method`."""

    def forward_report(report: Progress) -> None:
        if progress:
            progress(report._replace(loss=None, trial=method))

    return forward_report if progress else None


def run_trial(
    split: Split,
    method: str,
    settings: Settings,
    progress: ProgressCallback | None,
    baseline_ndcg: float = 0,
) -> Trial:
    """Train `method` with `settings` on `split`, and return the evaluated `Trial`.

    Unless `settings` has `epochs`, an incremental method stops once a validation check improves
    NDCG by less than 2%, its standard error, or the remaining gap to `baseline_ndcg`.
    """
    spec, trial_progress = METHODS[method], create_trial_progress(progress, method)
    config = spec.create_config(settings)
    repeat_weight = 0.0 if split.is_repeat.any() else None

    def evaluate_fit(fit_result: FitResult, trial_settings: Settings) -> Trial:
        scorer, user_vectors = fit_result.scorer, fit_result.user_vectors
        ranking = evaluate_scorer(
            split, scorer, user_vectors, _NDCG_CUTOFF, repeat_weight, config.threads, config.device
        )
        return Trial(method, trial_settings, fit_result, ranking.compute_metrics()["ndcg"])

    if spec.iterate_epochs is None or "epochs" in settings:
        fit_result = fit_recommender(method, split.train, settings, trial_progress)
        return evaluate_fit(fit_result, dict(settings))

    max_epochs_config = spec.create_config(settings | {"epochs": _VALIDATION_EPOCHS[-1]})
    trials: list[Trial] = []
    with closing(
        spec.iterate_epochs(split.train, max_epochs_config, trial_progress)
    ) as epoch_iterator:
        for epoch, get_fit_result in enumerate(epoch_iterator, 1):
            if epoch not in _VALIDATION_EPOCHS:
                continue
            fit_result = complete_fit(method, get_fit_result(), split.train)
            trials.append(evaluate_fit(fit_result, settings | {"epochs": epoch}))
            can_stop = epoch > 1 and epoch * len(split.train) >= _MIN_EVENTS_BEFORE_STOPPING
            if can_stop and _has_converged(trials[-2], trials[-1], baseline_ndcg):
                break
    return max(trials, key=lambda trial: trial.mean_ndcg)


def _has_converged(previous_trial: Trial, trial: Trial, baseline_ndcg: float) -> bool:
    ndcg_gain, confidence_margin = compute_mean_and_margin(
        trial.ndcg_scores - previous_trial.ndcg_scores
    )
    return ndcg_gain < max(
        confidence_margin / 2, trial.mean_ndcg / 50, baseline_ndcg - trial.mean_ndcg
    )


def run_trials(
    split: Split, settings_by_method: Mapping[str, Settings], progress: ProgressCallback | None
) -> list[Trial]:
    """Return a trial for each method that can train on `split`, by descending NDCG."""
    best_ndcg, trials = 0.0, []
    for method, settings in settings_by_method.items():
        start_time = time.perf_counter()
        try:
            trial = run_trial(split, method, settings, progress, best_ndcg)
        except TRAINING_ERRORS as error:
            report_skipped_method(method, error)
            continue
        trials.append(trial)
        best_ndcg = max(best_ndcg, trial.mean_ndcg)
        _logger.info(
            "Trial of %s: validation NDCG@%d %.4f, in %.1f s.",
            method,
            _NDCG_CUTOFF,
            trial.mean_ndcg,
            time.perf_counter() - start_time,
        )
    return sorted(trials, key=lambda trial: -trial.mean_ndcg)


def report_skipped_method(method: str, error: Exception) -> None:
    """Log a warning that `method` raised `error` on the training set of a split."""
    _logger.warning("Skipped %s, which cannot train on the split: %s", method, error)
