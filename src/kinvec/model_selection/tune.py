"""Hyperparameter search within a time budget, on validation data only."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kinvec.algorithms.recommenders.fit_result import round_to_two_digits
from kinvec.algorithms.recommenders.method_spec import LinearRange, RelativeRange, SearchRange
from kinvec.algorithms.recommenders.registry import METHODS, RECOMMENDER_PARAMETERS
from kinvec.data.interactions import Interactions
from kinvec.errors import DivergedError, InputError
from kinvec.io.tabular.sources import TableSource
from kinvec.metadata import Settings
from kinvec.metrics.splits import Split
from kinvec.model.model import Model
from kinvec.model_selection.auto import (
    get_candidate_methods,
    is_trend_enabled,
    resolve_repeats,
    select_method,
)
from kinvec.model_selection.pipeline import prepare_training, train_on_dataset
from kinvec.model_selection.ranker_selection import (
    IF_VALIDATED,
    get_ranker_setting,
    has_enough_events,
)
from kinvec.model_selection.trials import (
    Trial,
    create_validation_split,
    run_trial,
    run_trials,
    select_novel_targets,
)
from kinvec.training.loop import Progress, ProgressCallback
from kinvec.validation import check_number, require_extra

if TYPE_CHECKING:
    import optuna

_RANDOM_TRIAL_COUNT = 5  # before the TPE sampler starts


@dataclass(frozen=True)
class TuningResult:
    """The result of `tune`.

    Attributes:
        settings: The best method and hyperparameters, as keyword arguments for `train_log`.
        score: Their NDCG@50 on the validation split, without a ranker.
        default_score: The NDCG@50 of the best method with default hyperparameters.
        trials: The number of completed trials.
        model: With `train=True`, the model trained with `settings` on all events; otherwise None.
    """

    settings: Settings
    score: float
    default_score: float
    trials: int
    model: Model | None


def tune_hyperparameters(
    sources: Sequence[TableSource],
    options: Mapping[str, object],
    budget: float,
    train: bool,
    repeats: bool | None,
    progress: ProgressCallback | None,
) -> TuningResult:
    """Evaluate the defaults, then search the best method's hyperparameters; see `kinvec.tune`."""
    with require_extra("tune", "Hyperparameter tuning"):
        import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    deadline = time.perf_counter() + check_number("budget", budget, 0.001, 10**7)
    dataset, method, settings = prepare_training(sources, options)
    split = create_validation_split(dataset.interactions, int(settings["seed"]))
    candidate_methods = get_candidate_methods(dataset.interactions, settings, method)
    trials = (
        []
        if split is None
        else run_trials(select_novel_targets(split), candidate_methods, progress)
    )
    if split is None or not trials:
        raise InputError(
            "Tuning requires a validation split with at least 20 test sequences and 1 successful "
            "trial on `sources`; got "
            f"{len(dataset.interactions):,} events in {dataset.interactions.sequence_count:,} "
            "sequences. Train with the default hyperparameters."
        )
    default_trial = trials[0]
    best_trial, trial_count = _search_hyperparameters(
        select_novel_targets(split),
        default_trial,
        candidate_methods[default_trial.method],
        deadline,
        len(trials),
    )
    best_settings = {
        name: best_trial.fit_result.settings[name]
        for name in METHODS[best_trial.method].hyperparameter_names
    }
    if is_trend_enabled(dataset.interactions, method, settings):
        best_settings["trend"] = True
    ranker_setting = get_ranker_setting(method, settings)
    final_settings = settings | best_settings | {"ranker": ranker_setting}
    model, has_ranker = None, bool(ranker_setting)
    if train:
        model = train_on_dataset(dataset, best_trial.method, final_settings, repeats, progress)
        has_ranker = model.recommender.ranker is not None
    elif ranker_setting == IF_VALIDATED:
        has_ranker = _has_ranker_gain(
            dataset.interactions, best_trial.method, final_settings, repeats, progress
        )
    if has_ranker:
        best_settings["ranker"] = True
    return TuningResult(
        settings={"method": best_trial.method, **best_settings},
        score=best_trial.mean_ndcg,
        default_score=default_trial.mean_ndcg,
        trials=trial_count,
        model=model,
    )


def _has_ranker_gain(
    interactions: Interactions,
    method: str,
    settings: Settings,
    repeats: bool | None,
    progress: ProgressCallback | None,
) -> bool:
    """Return whether a ranker improves the validation NDCG of `method` with `settings`."""
    if not has_enough_events(interactions):
        return False
    repeats = resolve_repeats(interactions, repeats)
    return select_method(interactions, method, settings, repeats, progress).ranker_trees is not None


def _search_hyperparameters(
    split: Split, default_trial: Trial, fixed_settings: Settings, deadline: float, trial_count: int
) -> tuple[Trial, int]:
    """Run TPE trials until `deadline`. Return the best trial, and the updated `trial_count`."""
    import optuna

    def check_deadline(report: Progress) -> None:
        if time.perf_counter() > deadline:
            raise TimeoutError

    method, default_settings = default_trial.method, default_trial.fit_result.settings
    search_space = {
        name: search_range
        for name, search_range in METHODS[method].search_space.items()
        if name not in fixed_settings
    }
    seed = int(fixed_settings["seed"]) % 2**32
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIAL_COUNT)
    study, best_trial = optuna.create_study(direction="maximize", sampler=sampler), default_trial
    while search_space and time.perf_counter() < deadline:
        optuna_trial = study.ask()
        sampled_settings: Settings = {
            name: _suggest_value(optuna_trial, name, search_range, float(default_settings[name]))
            for name, search_range in search_space.items()
        }
        try:
            trial = run_trial(split, method, fixed_settings | sampled_settings, check_deadline)
        except DivergedError:
            study.tell(optuna_trial, 0.0)
            continue
        except TimeoutError:
            break
        study.tell(optuna_trial, trial.mean_ndcg)
        trial_count += 1
        if trial.mean_ndcg > best_trial.mean_ndcg:
            best_trial = trial
        settings_text = ", ".join(
            f"{name}={sampled_value}" for name, sampled_value in sampled_settings.items()
        )
        logging.getLogger("kinvec").info(
            "Trial %d: %.4f, %s", trial_count, trial.mean_ndcg, settings_text
        )
    return best_trial, trial_count


def _suggest_value(
    optuna_trial: "optuna.Trial", name: str, search_range: SearchRange, default_value: float
) -> float:
    """Sample the hyperparameter `name` from `search_range`, within its allowed values."""
    if isinstance(search_range, LinearRange):
        return round(float(optuna_trial.suggest_float(name, *search_range)), 2)
    if isinstance(search_range, RelativeRange):
        minimum, maximum = default_value / search_range.factor, default_value * search_range.factor
    else:
        minimum, maximum = search_range
    parameter_spec = RECOMMENDER_PARAMETERS[name]
    minimum = max(minimum, parameter_spec.min_value)
    if parameter_spec.max_value is not None:
        maximum = min(maximum, parameter_spec.max_value)
    sampled_value: float = optuna_trial.suggest_float(name, minimum, maximum, log=True)
    return (
        round(sampled_value)
        if parameter_spec.value_type is int
        else round_to_two_digits(sampled_value)
    )
