"""Automatic selection of the method, the epoch count and the score weights."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.registry import METHODS, fit_recommender
from kinvec.data.interactions import Interactions
from kinvec.errors import InputError
from kinvec.metadata import Settings, ValidationReport
from kinvec.metrics.ranking import compute_mean_and_margin
from kinvec.model_selection.ranker_selection import (
    RankerTrees,
    get_ranker_setting,
    select_ranker,
)
from kinvec.model_selection.score_adjustment import ScoreWeights, tune_score_weights
from kinvec.model_selection.trials import (
    MAX_UNSAMPLED_EVENT_COUNT,
    Trial,
    create_trial_progress,
    create_validation_split,
    run_trials,
    select_novel_targets,
)
from kinvec.recommend.scorers import Scorer
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.training.parameters import RESOURCE_PARAMETERS
from kinvec.validation import reject_unused_options

_MIN_REPEAT_RATE = 0.1  # the repeat rate from which repeats are recommended by default

_logger = logging.getLogger("kinvec")


class MethodSelection(NamedTuple):
    """The method and settings to train on the full dataset, with their validation metrics.

    Checkpoints store this as a JSON list, so the field order must not change.
    """

    method: str
    settings: Settings
    score_weights: ScoreWeights
    validation_report: ValidationReport
    ranker_trees: RankerTrees | None = None

    def fit_method(
        self,
        interactions: Interactions,
        progress: ProgressCallback | None,
        callback: TrainingCallback | None = None,
    ) -> FitResult:
        """Train the selected method on `interactions`, and apply the score weights."""
        fit_result = fit_recommender(self.method, interactions, self.settings, progress, callback)
        return self.score_weights.apply_to_fit(fit_result, interactions)


def expand_auto(methods: Sequence[str]) -> list[str]:
    """Return `methods` with "auto" replaced by every method that it can select."""
    method_names = []
    for method in methods:
        if method == "auto":
            method_names += [name for name, spec in METHODS.items() if spec.auto_policy]
        else:
            method_names.append(method)
    return method_names


def get_candidate_methods(
    interactions: Interactions, settings: Settings, method: str = "auto"
) -> dict[str, Settings]:
    """Return the settings of `method`, or for "auto" of each suitable method, fastest first."""
    if method != "auto":
        return {method: settings}
    auto_policies = {
        name: spec.auto_policy
        for name, spec in METHODS.items()
        if spec.auto_policy and spec.is_suitable(interactions)
    }
    return {
        name: {**auto_policies[name].default_settings, **settings}
        for name in sorted(auto_policies, key=lambda name: auto_policies[name].cost_rank)
    }


def resolve_repeats(interactions: Interactions, repeats: bool | None) -> bool:
    """Return `repeats`, or if it is None, whether the repeat rate reaches `_MIN_REPEAT_RATE`."""
    return interactions.repeat_rate >= _MIN_REPEAT_RATE if repeats is None else bool(repeats)


def is_trend_enabled(interactions: Interactions, method: str, settings: Settings) -> bool:
    """Return whether to tune a trend weight, which requires timestamps in `interactions`.

    The default of the setting `trend` is True if `method` is "auto".
    """
    return bool(settings.get("trend", method == "auto")) and interactions.has_timestamps


def reject_unused_settings(methods: Sequence[str], settings: Settings) -> None:
    """Raise InputError if none of `methods` accepts one of `settings`."""
    accepted_names = {
        name for method in expand_auto(methods) for name in METHODS[method].setting_names
    }
    if unused_names := sorted(settings.keys() - accepted_names):
        name = unused_names[0]
        applicable_methods = [
            method for method, spec in METHODS.items() if name in spec.setting_names
        ]
        reject_unused_options(
            [name],
            f"with the method {' or '.join(methods)}",
            f"It applies to: {', '.join(applicable_methods)}.",
        )


def select_method(
    interactions: Interactions,
    method: str,
    settings: Settings,
    repeats: bool,
    progress: ProgressCallback | None = None,
    callback: TrainingCallback | None = None,
) -> MethodSelection:
    """Select the method if it is "auto", unspecified epochs, the score weights and the ranker.

    Multithreaded trials are nondeterministic, so a resumed run takes its stored selection from
    `callback`.
    """

    def get_selection_inputs() -> list[object]:
        return [
            method,
            settings,
            repeats,
            interactions.sequence_ids,
            interactions.item_rows,
            interactions.weights,
            interactions.basket_ids,
            interactions.session_ids,
            interactions.times,
            *([] if interactions.is_target is None else [interactions.is_target]),
        ]

    stored_fields = (callback or TrainingCallback()).get_or_select(
        get_selection_inputs,
        lambda: _run_selection(interactions, method, settings, repeats, progress),
    )
    selection = MethodSelection(*stored_fields)
    # A resumed run may use other threads or another device than the stored selection.
    selected_settings = {
        name: value for name, value in selection.settings.items() if name not in RESOURCE_PARAMETERS
    }
    selected_settings |= {name: settings[name] for name in RESOURCE_PARAMETERS if name in settings}
    score_weights = ScoreWeights(*selection.score_weights)
    return selection._replace(settings=selected_settings, score_weights=score_weights)


def _run_selection(
    interactions: Interactions,
    method: str,
    settings: Settings,
    repeats: bool,
    progress: ProgressCallback | None,
) -> MethodSelection:
    ranker_setting = get_ranker_setting(method, settings)
    if ranker_setting and method != "auto" and METHODS[method].requires_ratings:
        raise InputError(
            f"`ranker` must be False with `method={method!r}`, whose scores are predicted ratings; "
            "got True."
        )
    method_settings = {name: value for name, value in settings.items() if name != "ranker"}
    selection, trial_settings = _select_retriever(
        interactions, method, method_settings, repeats, progress
    )
    fold_selection = selection._replace(settings=trial_settings)

    def fit_scorer(events: Interactions) -> Scorer:
        return fold_selection.fit_method(events, create_trial_progress(progress, "ranker")).scorer

    repeat_weight = selection.score_weights.repeat_weight if repeats else None
    ranker_trees, report = select_ranker(
        interactions, ranker_setting, settings, fit_scorer, repeat_weight, progress
    )
    if report is not None:
        selection.validation_report["ranker"] = report
    return selection._replace(ranker_trees=ranker_trees)


def _select_retriever(
    interactions: Interactions,
    method: str,
    settings: Settings,
    repeats: bool,
    progress: ProgressCallback | None,
) -> tuple[MethodSelection, Settings]:
    """Return the retriever's `MethodSelection`, and its settings before epoch scaling."""
    candidate_methods = get_candidate_methods(interactions, settings, method)
    requires_trials = method == "auto" or (
        METHODS[method].iterate_epochs is not None and "epochs" not in settings
    )
    should_tune_trend = is_trend_enabled(interactions, method, settings)
    split = None
    if requires_trials or repeats or should_tune_trend:
        split = create_validation_split(interactions, int(settings["seed"]))
    trials = (
        []
        if split is None
        else run_trials(select_novel_targets(split), candidate_methods, progress)
    )
    if split is None or not trials:
        if method == "auto":
            method = _select_fallback_method(list(candidate_methods))
        score_weights = ScoreWeights(repeat_weight=float(repeats))
        return MethodSelection(
            method, candidate_methods[method], score_weights, {}
        ), candidate_methods[method]
    best_trial, report = trials[0], _create_validation_report(trials)
    selected_settings = dict(best_trial.settings)
    if "epochs" in selected_settings and "epochs" not in settings:
        trial_epochs = int(selected_settings["epochs"])
        selected_settings["epochs"] = _scale_epochs(trial_epochs, len(interactions))
    score_weights = tune_score_weights(split, best_trial.fit_result, should_tune_trend, repeats)
    if score_weights.trend_weight:
        selected_settings["trend"] = True
    selection = MethodSelection(best_trial.method, selected_settings, score_weights, report)
    return selection, best_trial.settings


def _select_fallback_method(methods: list[str]) -> str:
    method = next(
        name for name in methods if (policy := METHODS[name].auto_policy) and policy.is_fallback
    )
    _logger.info(
        "The validation split is below the minimum size or has no trial; using %s.", method
    )
    return method


def _create_validation_report(trials: list[Trial]) -> ValidationReport:
    """Return the metrics of `trials`, sorted best first, and log the top two's NDCG difference."""
    best_trial = trials[0]
    report: ValidationReport = {
        "users": len(best_trial.ndcg_scores),
        "ndcg": {trial.method: trial.mean_ndcg for trial in trials},
    }
    if len(trials) > 1:
        ndcg_differences = best_trial.ndcg_scores - trials[1].ndcg_scores
        report["lead"], report["lead_margin"] = compute_mean_and_margin(ndcg_differences)
        _logger.info(
            "Selected %s: validation NDCG is %.4f ± %.4f higher than with %s.",
            best_trial.method,
            report["lead"],
            report["lead_margin"],
            trials[1].method,
        )
    return report


def _scale_epochs(trial_epochs: int, event_count: int) -> int:
    """Return `trial_epochs`, reduced if `event_count` exceeds `MAX_UNSAMPLED_EVENT_COUNT`."""
    sample_fraction = min(MAX_UNSAMPLED_EVENT_COUNT / event_count, 1)
    return max(round(trial_epochs * float(sample_fraction**0.5)), min(trial_epochs, 2))
