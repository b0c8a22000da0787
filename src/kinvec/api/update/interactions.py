"""Incremental updates of recommenders with new events, and of graph models with new edges."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kinvec.algorithms.graph import fit_graph
from kinvec.algorithms.graph_config import GRAPH_PARAMETERS
from kinvec.algorithms.recommenders.assembly import assemble_model
from kinvec.algorithms.recommenders.fit_result import FitResult, embed_in_batches
from kinvec.algorithms.recommenders.registry import (
    METHODS,
    RECOMMENDER_PARAMETERS,
    continue_training,
    find_cuda_unsupported_option,
)
from kinvec.algorithms.recommenders.warm_start import SKIPGRAM_LEARNING_RATE_FACTOR, WarmStart
from kinvec.algorithms.word2vec.config import check_word2vec_device
from kinvec.api.update.read_options import (
    get_persistent_options,
    get_stored_column,
    resolve_read_options,
)
from kinvec.api.update.side_features import (
    check_features_available,
    create_empty_dataset,
    has_feature_changes,
)
from kinvec.data.dictionary import Dictionary
from kinvec.devices import check_device
from kinvec.errors import InputError, NoNewDataError
from kinvec.io.readers.drop_reasons import (
    INVALID_ROW_REASONS,
    create_no_rows_error,
    format_drop_counts,
)
from kinvec.io.readers.graph import read_graph
from kinvec.io.readers.interactions.applied_rows import AppliedRows
from kinvec.io.readers.interactions.merge import MergedInteractions, merge_interactions
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.rating_scale import infer_rating_scale
from kinvec.io.readers.interactions.reader import InteractionDataset, read_interactions
from kinvec.io.readers.interactions.sequence_files import FIRST_FIELD
from kinvec.io.readers.interactions.stored_interactions import StoredInteractions
from kinvec.io.readers.labels import align_labels, read_labels
from kinvec.io.tabular.sources import TableSource
from kinvec.metadata import DataStats, Settings
from kinvec.model.key_resolver import build_label_arrays
from kinvec.model.model import Model
from kinvec.model_selection.auto import reject_unused_settings
from kinvec.model_selection.pipeline import READ_OPTION_NAMES
from kinvec.model_selection.ranker_selection import build_ranker_arrays
from kinvec.model_selection.score_adjustment import ScoreWeights, compute_trend_scores
from kinvec.model_selection.side_features import attach_side_features
from kinvec.recommend.scorers import create_scorer
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.training.parameters import (
    ParameterSpec,
    create_config,
    get_device_setting,
    validate_settings,
)

_EDGE_ROLES = ("source", "target", "weight")
_OVERRIDABLE_SETTINGS = ("epochs", "lr", "min_count", "seed", "threads", "device")
_WARM_START_ARRAYS = ("vectors", "targets", "bias", "positions", "gram")


def update_log(
    model: Model,
    sources: Sequence[TableSource],
    options: Mapping[str, object],
    freeze: bool,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> Model:
    """Return `model` updated with the events in `sources`, with the same method and weights."""
    stored_events, stored_settings = _load_stored_interactions(model), model.info["settings"]
    method = str(stored_settings["method"])
    overrides = _validate_overrides(options, READ_OPTION_NAMES, RECOMMENDER_PARAMETERS)
    reject_unused_settings([method], overrides)
    unsupported_option = find_cuda_unsupported_option(method, stored_settings)
    check_device(get_device_setting(overrides), unsupported_option)
    check_features_available(model, options)
    if sources:
        keep_low_ratings = METHODS[method].requires_ratings
        new_dataset = _read_new_events(stored_events, sources, options, keep_low_ratings)
    else:
        new_dataset = create_empty_dataset(stored_events)
    min_count = int((stored_settings | overrides).get("min_count", 1))
    dataset, has_changes = merge_interactions(stored_events, new_dataset, min_count)
    dataset = attach_side_features(dataset, create_config(InteractionReadOptions, options), model)
    dataset = _merge_labels(model, new_dataset, dataset, options)
    if not has_changes and not has_feature_changes(model, dataset):
        return _update_labels_only(model, dataset, "labels" in options)
    score_weights = ScoreWeights.from_scorer_spec(model.info["rule"])
    warm_start = _create_warm_start(stored_events, dataset, freeze, score_weights.trend_weight)
    interactions = dataset.interactions
    fit_result = continue_training(method, interactions, warm_start, overrides, progress, callback)
    fit_result = score_weights.apply_to_fit(fit_result, interactions)
    return _build_updated_model(model, dataset, fit_result, warm_start)


def update_graph(
    model: Model,
    sources: Sequence[TableSource],
    options: Mapping[str, object],
    freeze: bool,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> Model:
    """Return `model` updated with the edges in `sources`.

    A stored edge that is listed again adds its weight only if the graph has a weight column.
    """
    stored_edges, stored_settings = _load_stored_interactions(model), model.info["settings"]
    stored_columns = model.info["data"]["columns"]
    columns: dict[str, str | None] = {
        role: str(options[role]) if role in options else get_stored_column(stored_columns, role)
        for role in _EDGE_ROLES
    }
    overrides = _validate_overrides(options, {*columns, "labels", "encoding"}, GRAPH_PARAMETERS)
    check_word2vec_device(stored_settings | overrides)
    encoding = create_config(InteractionReadOptions, options).encoding
    applied_rows = AppliedRows.from_arrays(stored_edges.arrays)
    new_dataset = read_graph(sources, columns, model.info["directed"], None, encoding, applied_rows)
    dataset, has_changes = merge_interactions(stored_edges, new_dataset)
    dataset = _merge_labels(model, new_dataset, dataset, options)
    if not has_changes:
        return _update_labels_only(model, dataset, "labels" in options)
    warm_start = _create_warm_start(stored_edges, dataset, freeze, 0)
    learning_rate = SKIPGRAM_LEARNING_RATE_FACTOR * float(stored_settings["lr"])
    settings = {**stored_settings, "lr": learning_rate, **overrides}
    fit_result = fit_graph(dataset.interactions, settings, progress, warm_start, callback)
    return _build_updated_model(model, dataset, fit_result, warm_start)


def _load_stored_interactions(model: Model) -> StoredInteractions:
    if not model.has_histories or not model.arrays["history.rows"].size:
        raise InputError(
            "`model` must store its training events for an update, but the array 'history.rows' "
            "is missing or empty. Use the complete trained model."
        )
    model.recommender.validate_histories()
    return StoredInteractions(model.dictionary, model.arrays, model.info)


def _validate_overrides(
    options: Mapping[str, object],
    read_option_names: Collection[str],
    parameter_specs: Mapping[str, ParameterSpec],
) -> Settings:
    """Return the training settings among `options`, or raise InputError if one is immutable."""
    overridable_specs = {
        name: parameter_specs[name] for name in _OVERRIDABLE_SETTINGS if name in parameter_specs
    }
    training_options = {
        name: value for name, value in options.items() if name not in read_option_names
    }
    return validate_settings(training_options, overridable_specs)


def _read_new_events(
    stored_events: StoredInteractions,
    sources: Sequence[TableSource],
    options: Mapping[str, object],
    keep_low_ratings: bool,
) -> InteractionDataset:
    """Read `sources` with the stored read options, skipping the rows that are already applied."""
    stored_stats = stored_events.read_stats
    # With a label table, `label` names a column of that table, which `_merge_labels` reads.
    override_names = READ_OPTION_NAMES
    if "labels" in options:
        override_names = override_names - {"labels", "label"}
    overrides = {name: options[name] for name in options.keys() & override_names}
    dataset = read_interactions(
        sources,
        resolve_read_options(stored_stats, overrides),
        1,
        keep_low_ratings,
        _get_previous_stats(stored_events),
        AppliedRows.from_arrays(stored_events.arrays),
    )
    persistent_options = get_persistent_options(stored_stats, dataset.read_stats["options"])
    dataset.read_stats["options"] = persistent_options
    if persistent_options.get("sequences") and dataset.read_stats["columns"]["user"] != FIRST_FIELD:
        return _offset_line_numbers(dataset, max(map(int, stored_events.users), default=0))
    return dataset


def _get_previous_stats(stored_events: StoredInteractions) -> DataStats:
    """Return the stored read statistics, inferring a missing rating scale from stored ratings."""
    read_stats = stored_events.read_stats.copy()
    if "rating" in read_stats["columns"] and "inferred" not in read_stats:
        events = stored_events.get_events(None)
        rating_scale = infer_rating_scale(events["weight"].to_numpy(), events["user"].to_numpy())
        read_stats["inferred"] = {
            "rating_scale": None if rating_scale is None else list(rating_scale)
        }
    return read_stats


def _offset_line_numbers(dataset: InteractionDataset, line_offset: int) -> InteractionDataset:
    """Add `line_offset` to the user ids of a sequence file, which are its line numbers."""
    users = dataset.interactions.users
    offset_users = Dictionary((str(int(key) + line_offset) for key in users), users.counts)
    return dataset._replace(interactions=replace(dataset.interactions, users=offset_users))


def _merge_labels(
    model: Model,
    new_dataset: InteractionDataset,
    merged_dataset: InteractionDataset,
    options: Mapping[str, object],
) -> InteractionDataset:
    """Return `merged_dataset` with labels by precedence: `options`, `new_dataset`, `model`."""
    labels_by_key: dict[str, str] = {}
    if model.key_resolver.has_labels:
        stored_labels = model.key_resolver.get_labels(list(range(len(model))))
        labels_by_key |= _map_keys_to_labels(model.keys, stored_labels)
    labels_by_key |= _map_keys_to_labels(list(new_dataset.interactions.items), new_dataset.labels)
    read_options = create_config(InteractionReadOptions, options)
    if read_options.labels is not None:
        item_column = new_dataset.read_stats["columns"].get("item")
        labels_by_key |= read_labels(
            read_options.labels, item_column, read_options.label, read_options.encoding
        )
    labels_by_key = {key: label for key, label in labels_by_key.items() if label}
    labels = align_labels(merged_dataset.interactions.items, labels_by_key)
    return merged_dataset._replace(labels=labels)


def _map_keys_to_labels(keys: Sequence[str], labels: Sequence[str | None]) -> dict[str, str]:
    return {key: label for key, label in zip(keys, labels, strict=True) if label}


def _update_labels_only(model: Model, dataset: InteractionDataset, has_label_table: bool) -> Model:
    """Return `model` with the labels of `dataset`, for an update that changes no event.

    If no label changes, raise NoNewDataError, or InputError if every row lacks a required value.
    """
    drop_counts, row_count = dataset.read_stats["rows_dropped"], dataset.read_stats["rows_read"]
    has_only_invalid_drops = drop_counts and drop_counts.keys() <= INVALID_ROW_REASONS
    if has_only_invalid_drops and sum(drop_counts.values()) == row_count:
        raise create_no_rows_error(row_count, drop_counts)
    labels = dataset.labels[: len(model)]
    if not has_label_table or labels == [model.get_label(key) for key in model.keys]:
        if not row_count and not drop_counts and dataset.feature_arrays:
            raise NoNewDataError(
                "No event or feature is new or changed: `sources` has 0 rows, and `user_features` "
                "and `item_features` match the stored features."
            )
        drop_summary = format_drop_counts(drop_counts)
        raise NoNewDataError(f"None of the {row_count:,} rows adds an event ({drop_summary}).")
    arrays = {name: array for name, array in model.arrays.items() if not name.startswith("labels.")}
    return model.copy_with(arrays=arrays | build_label_arrays(labels))


def _create_warm_start(
    stored_events: StoredInteractions,
    dataset: InteractionDataset,
    freeze: bool,
    trend_weight: float,
) -> WarmStart:
    assert isinstance(dataset.interactions, MergedInteractions)
    stored_arrays, item_counts = stored_events.arrays, stored_events.count_item_events()
    arrays = {name: stored_arrays[name] for name in _WARM_START_ARRAYS if name in stored_arrays}
    if trend_weight:
        trend_scores = compute_trend_scores(stored_events.count_recent_events(), item_counts)
        arrays["bias"] = arrays["bias"] - np.float32(trend_weight) * trend_scores
    if "bias" in arrays and "item_features.offsets" in stored_arrays:
        # The bias of a cold-start item is calibrated, so it is reinitialized for training.
        initial_bias = np.median(arrays["bias"][item_counts > 0])
        arrays["bias"] = np.where(item_counts > 0, arrays["bias"], initial_bias)
    return WarmStart(
        scorer=create_scorer(arrays, stored_events.info["rule"]),
        user_vectors=stored_arrays["users.vectors"],
        item_counts=item_counts,
        settings=stored_events.info["settings"],
        is_new_event=dataset.interactions.is_new_event,
        freeze_items=bool(freeze),
    )


def _build_updated_model(
    model: Model, dataset: InteractionDataset, fit_result: FitResult, warm_start: WarmStart
) -> Model:
    interactions = dataset.interactions
    assert isinstance(interactions, MergedInteractions)
    if warm_start.freeze_items:  # only the users with new events get new vectors
        user_vectors = fit_result.user_vectors
        if user_vectors is None:
            user_count = len(interactions.users)
            user_vectors = embed_in_batches(fit_result.scorer, interactions.histories, user_count)
        previous_rows = np.arange(len(warm_start.user_vectors))
        unchanged_rows = np.setdiff1d(previous_rows, interactions.changed_users)
        user_vectors[unchanged_rows] = warm_start.user_vectors[unchanged_rows]
        fit_result = fit_result._replace(user_vectors=user_vectors)
    dataset.read_stats["items_frozen"] = len(model) if warm_start.freeze_items else 0
    info = model.info.copy()
    info["updates"] = info.get("updates", 0) + 1
    ranker_arrays = {}
    if (ranker := model.recommender.ranker) is not None:  # its trees stay; its item data is rebuilt
        scorer, settings = fit_result.scorer, fit_result.settings
        ranker_arrays = build_ranker_arrays(ranker.trees, interactions, scorer, settings)
    return assemble_model(dataset, fit_result, info, model.info["rule"]["repeats"], ranker_arrays)
