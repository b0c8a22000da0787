"""The recommender methods by name, their parameters, and the functions that dispatch to them.

The CLI builds its flags from this module, so each method module imports Numba, Polars, SciPy and
PyTorch only inside its functions.
"""

import math
from collections.abc import Mapping
from typing import Any

from kinvec.algorithms.recommenders import (
    als,
    biased_mf,
    bpr,
    ease,
    item2vec,
    itemcf,
    next_item,
    svd,
    two_tower,
)
from kinvec.algorithms.recommenders.event_weights import apply_event_types
from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.method_spec import MethodSpec
from kinvec.algorithms.recommenders.warm_start import WarmStart, align_to_previous_model
from kinvec.data.interactions import Interactions
from kinvec.metadata import Settings, SettingValue, ValidationReport
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.training.parameters import COMMON_PARAMETERS, ParameterSpec

METHODS: dict[str, MethodSpec[Any]] = {
    "next-item": next_item.SPEC,
    "item2vec": item2vec.SPEC,
    "als": als.SPEC,
    "bpr": bpr.SPEC,
    "svd": svd.SPEC,
    "ratings": biased_mf.SPEC,
    "itemcf": itemcf.SPEC,
    "ease": ease.SPEC,
    "two-tower": two_tower.SPEC,
}

RECOMMENDER_PARAMETERS = {
    "method": ParameterSpec(
        "recommender algorithm (default: auto, which selects one on a validation split)",
        str,
        choices=("auto", *METHODS),
    ),
    **{
        name: COMMON_PARAMETERS[name]
        for name in ("dim", "epochs", "negative", "lr", "sample", "seed", "threads")
    },
    "min_count": COMMON_PARAMETERS["min_count"]._replace(help="minimum row count of an item"),
    "trend": ParameterSpec(
        "boost trending items, with a weight tuned on the validation split (default: with auto)",
        bool,
    ),
    "ranker": ParameterSpec(
        "reorder the candidates with a gradient-boosted ranker (default: with auto, if it improves "
        "the validation NDCG)",
        bool,
    ),
    "window": COMMON_PARAMETERS["window"]._replace(
        help="context window: previous baskets, or for item2vec, items on each side"
    ),
    "dropout": ParameterSpec("dropout rate of context items and dimensions", float, 0, 0.9),
    "temperature": ParameterSpec("softmax temperature", float, 0.02, 10),
    "exponent": COMMON_PARAMETERS["exponent"],
    "unordered": ParameterSpec("shuffle each session or history in every epoch", bool),
    "alpha": ParameterSpec("ALS confidence scale for implicit feedback", float, 0, 1_000_000),
    "reg": ParameterSpec("L2 regularization; for itemcf, similarity shrinkage", float, 1e-9, 10**9),
    "neighbours": ParameterSpec("nearest neighbors stored per item", int, 1, 100_000),
    "recency": ParameterSpec("exponent of the decay of a basket's weight with age", float, 0, 10),
    "max_items": ParameterSpec("fit ease on the N most frequent items", int, 2, 50_000),
    "device": COMMON_PARAMETERS["device"]._replace(
        help="cpu, cuda or cuda:N (default: cpu; for two-tower, a CUDA GPU if available)"
    ),
}

_RECORDED_COMMON_SETTINGS = ("trend", "min_count", "seed", "threads")


def select_method_settings(method: str, settings: Mapping[str, SettingValue]) -> Settings:
    """Return the entries of `settings` that `method` accepts."""
    accepted_names = METHODS[method].setting_names
    return {name: value for name, value in settings.items() if name in accepted_names}


def fit_recommender(
    method: str,
    interactions: Interactions,
    settings: Mapping[str, SettingValue],
    progress: ProgressCallback | None = None,
    callback: TrainingCallback | None = None,
) -> FitResult:
    """Train `method` on `interactions`. The result has the settings that a model records."""
    spec = METHODS[method]
    fit_result = spec.fit(interactions, spec.create_config(settings), progress, callback)
    recorded_settings = {
        name: fit_result.settings[name]
        for name in (*spec.hyperparameter_names, *_RECORDED_COMMON_SETTINGS)
        if name in fit_result.settings
    }
    return complete_fit(method, fit_result._replace(settings=recorded_settings), interactions)


def complete_fit(
    method: str, fit_result: FitResult, interactions: Interactions, frozen_count: int = 0
) -> FitResult:
    """Add event type factors and cold-start items to the result of the `fit` of `method`.

    The vectors of the first `frozen_count` items do not change.
    """
    scorer = apply_event_types(fit_result.scorer, interactions)
    if interactions.item_features is not None and not interactions.item_counts.all():
        from kinvec.algorithms.side_features import cold_items

        has_own_vectors = METHODS[method].supports_features
        scorer = cold_items.infer_cold_start_items(
            scorer, interactions, has_own_vectors, frozen_count
        )
        scorer = cold_items.calibrate_cold_start_scores(
            scorer, interactions, fit_result.user_vectors
        )
    return fit_result._replace(scorer=scorer)


def continue_training(
    method: str,
    interactions: Interactions,
    warm_start: WarmStart,
    overrides: Settings,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> FitResult:
    """Train `method` from `warm_start`, with `overrides` replacing the default update settings."""
    spec, settings = METHODS[method], dict(warm_start.settings)
    if spec.warm_start is None:
        fit_result = fit_recommender(method, interactions, settings | overrides, progress, callback)
        return align_to_previous_model(fit_result, warm_start)
    if spec.warm_start.min_epoch_fraction is not None:
        new_event_fraction = float(warm_start.is_new_event.mean())
        epoch_fraction = max(spec.warm_start.min_epoch_fraction, new_event_fraction)
        settings["epochs"] = math.ceil(epoch_fraction * int(settings["epochs"]))
    if spec.warm_start.learning_rate_factor is not None:
        settings["lr"] = spec.warm_start.learning_rate_factor * float(settings["lr"])
    config = spec.create_config(settings | overrides)
    fit_result = spec.warm_start.fit(interactions, config, progress, callback, warm_start)
    frozen_count = len(warm_start.item_counts) if warm_start.freeze_items else 0
    fit_result = complete_fit(method, fit_result, interactions, frozen_count)
    if spec.warm_start.requires_alignment:
        return align_to_previous_model(fit_result, warm_start)
    return fit_result


def compute_holdout_errors(
    method: str, interactions: Interactions, settings: Settings
) -> ValidationReport:
    """Return the rating prediction errors of `method`; empty if it does not predict ratings."""
    spec = METHODS[method]
    if spec.compute_holdout_errors is None:
        return {}
    return spec.compute_holdout_errors(interactions, spec.create_config(settings))


def find_cuda_unsupported_option(method: str, settings: Mapping[str, SettingValue]) -> str | None:
    """Return a description of the first option that `method` cannot run on CUDA, or None."""
    spec = METHODS[method]
    if not spec.supports_cuda:
        cuda_methods = [name for name in METHODS if METHODS[name].supports_cuda]
        return f"`method={method!r}`, only {', '.join(cuda_methods[:-1])} and {cuda_methods[-1]}"
    for name, limit in spec.cuda_limits.items():
        if int(settings.get(name, 0)) > limit:
            return f"`{name}={settings[name]}`, only up to {limit}"
    return None
