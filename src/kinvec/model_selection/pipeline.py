"""The steps of `train_log`: validate the options, read the data, select a method, and train it."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

import numpy as np

from kinvec.algorithms.recommenders.assembly import assemble_model
from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.registry import (
    METHODS,
    RECOMMENDER_PARAMETERS,
    compute_holdout_errors,
    find_cuda_unsupported_option,
)
from kinvec.data.interactions import Interactions
from kinvec.devices import check_device
from kinvec.errors import InputError
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import InteractionDataset, read_interactions
from kinvec.io.tabular.sources import TableSource
from kinvec.metadata import ModelInfo, Settings
from kinvec.model.model import Model
from kinvec.model_selection.auto import (
    MethodSelection,
    expand_auto,
    reject_unused_settings,
    resolve_repeats,
    select_method,
)
from kinvec.model_selection.ranker_selection import build_ranker_arrays, restore_trees
from kinvec.model_selection.side_features import attach_side_features
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.training.parameters import create_config, get_device_setting, validate_settings

READ_OPTION_NAMES = frozenset(option.name for option in fields(InteractionReadOptions))


def prepare_training(
    sources: Sequence[TableSource], options: Mapping[str, object], methods: Sequence[str] = ()
) -> tuple[InteractionDataset, str, Settings]:
    """Validate `options` and read `sources`. Return the dataset, the method and its settings.

    `methods` replaces the option `method` when the caller may train several methods.
    """
    training_options = {
        name: value for name, value in options.items() if name not in READ_OPTION_NAMES
    }
    settings = validate_settings(training_options, RECOMMENDER_PARAMETERS)
    settings.setdefault("seed", 1)
    method = str(settings.pop("method", "auto"))
    methods = methods or [method]
    reject_unused_settings(methods, settings)
    _check_training_device(methods, settings)
    read_options = create_config(InteractionReadOptions, options)
    dataset = read_interactions(
        sources,
        read_options,
        int(settings.get("min_count", 1)),
        any(METHODS[name].requires_ratings for name in expand_auto(methods)),
    )
    dataset = attach_side_features(dataset, read_options)
    _check_cooccurrence(dataset.interactions)
    return dataset, method, settings


def _check_training_device(methods: Sequence[str], settings: Settings) -> None:
    """Raise an error if a CUDA device is requested and cannot train any of `methods`."""
    if any(method in METHODS and METHODS[method].uses_pytorch for method in methods):
        return
    methods = [method for method in expand_auto(methods) if not METHODS[method].uses_pytorch]
    cuda_methods = [method for method in methods if METHODS[method].supports_cuda]
    for method in cuda_methods or methods:
        check_device(get_device_setting(settings), find_cuda_unsupported_option(method, settings))


def _check_cooccurrence(interactions: Interactions) -> None:
    """Raise InputError unless some sequence has two distinct items."""
    sequence_ids, item_rows = interactions.sequence_ids, interactions.item_rows
    if not np.any((sequence_ids[1:] == sequence_ids[:-1]) & (item_rows[1:] != item_rows[:-1])):
        raise InputError(
            f"Each of the {interactions.sequence_count:,} users or baskets has one distinct item, "
            "so no items co-occur; expected at least one with 2 distinct items. Check the `user` "
            "and `item` columns."
        )


def train_on_dataset(
    dataset: InteractionDataset,
    method: str,
    settings: Settings,
    repeats: bool | None,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None = None,
) -> Model:
    """Select the unspecified settings on a validation split, then train on all of `dataset`."""
    interactions = dataset.interactions
    repeats = resolve_repeats(interactions, repeats)
    selection = select_method(interactions, method, settings, repeats, progress, callback)
    fit_result = selection.fit_method(interactions, progress, callback)
    holdout_errors = compute_holdout_errors(selection.method, interactions, settings)
    selection = selection._replace(validation_report=selection.validation_report | holdout_errors)
    return build_log_model(dataset, selection, fit_result, repeats)


def build_log_model(
    dataset: InteractionDataset, selection: MethodSelection, fit_result: FitResult, repeats: bool
) -> Model:
    """Return the model of `fit_result`, with its settings and validation metrics as metadata."""
    info: ModelInfo = {
        "kind": "log",
        "settings": {"method": selection.method, **fit_result.settings},
        "repeat_share": dataset.interactions.repeat_rate,
        "validation": selection.validation_report,
    }
    ranker_arrays = {}
    if selection.ranker_trees is not None:
        info["settings"]["ranker"] = True
        trees, scorer = restore_trees(selection.ranker_trees), fit_result.scorer
        ranker_arrays = build_ranker_arrays(trees, dataset.interactions, scorer, selection.settings)
    return assemble_model(dataset, fit_result, info, repeats, ranker_arrays)
