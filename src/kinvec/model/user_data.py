"""Removing user ids, histories, features and vectors from a model of interactions or a graph."""

from collections.abc import Sequence

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.feature_matrix import ITEM_FEATURES, USER_FEATURES, FeatureMatrix
from kinvec.data.fingerprints import hash_user_ids
from kinvec.data.interactions import Histories
from kinvec.errors import InputError
from kinvec.metadata import DataStats
from kinvec.model.key_resolver import build_label_arrays
from kinvec.model.model import Model
from kinvec.recommend.ranking.item_data import AUDIENCE_PREFIX, load_audience
from kinvec.search.scalar_quantization import select_stored_rows
from kinvec.typing import Array, BoolArray, NamedArrays

_NODE_ARRAYS = ("vectors", "targets", "scales", "bias", "popularity")
_USER_DATA_PREFIXES = ("applied.", "digests", f"{USER_FEATURES}.", f"{AUDIENCE_PREFIX}.")


def remove_users(model: Model, user_ids: Sequence[str]) -> Model:
    """Return a copy of `model` without `user_ids`; unknown ids are ignored.

    In a graph the users are also the items, so their nodes and incoming edges are removed too.
    A graph model must have no index and no quantization.
    """
    histories, users = model.recommender.validate_histories(), model.users.dictionary
    sequence_mask = np.ones(histories.sequence_count, np.bool_)
    sequence_mask[[row for row in map(users.find_id_row, user_ids) if row is not None]] = False
    event_mask = sequence_mask[histories.compute_sequence_ids()]
    is_graph = model.info["kind"] == "graph"
    if is_graph:
        event_mask &= sequence_mask[histories.rows]
    arrays = _filter_histories(model, histories, sequence_mask, event_mask)
    if "applied.users" in arrays:
        row_mask = ~np.isin(arrays["applied.users"], hash_user_ids(user_ids))
        arrays |= {name: arrays[name][row_mask] for name in ("applied.users", "applied.rows")}

    items, data_stats = model.dictionary, model.info["data"].copy()
    event_count = int(np.count_nonzero(event_mask & (model.arrays["history.visits"] >= 0)))
    if is_graph:
        if not sequence_mask.any():
            raise InputError(
                f"Cannot delete all {len(users):,} nodes: a graph model requires at least 1. "
                "Delete the model file."
            )
        items = _filter_keys(items, sequence_mask)
        arrays = _filter_nodes(model, arrays, sequence_mask)
        edge_count = event_count if model.info["directed"] else event_count // 2
        data_stats |= {"nodes": len(items), "edges": edge_count}
    else:
        data_stats |= {"users": len(arrays["users.vectors"]), "events": event_count}
    return model.copy_with(dictionary=items, arrays=arrays, info=model.info | {"data": data_stats})


def remove_all_user_data(model: Model) -> Model:
    """Return a copy of `model` with item data only. It still recommends for a given history."""
    if not model.has_histories:
        return model
    if model.info["kind"] == "graph":
        raise InputError(
            "`without_users=True` is not supported for a graph model, whose keys are its users. "
            "Remove individual nodes with `kinvec delete-users`."
        )
    histories = model.recommender.validate_histories()
    sequence_mask = np.zeros(histories.sequence_count, np.bool_)
    event_mask = np.zeros(len(histories.rows), np.bool_)
    arrays = {
        name: array
        for name, array in _filter_histories(model, histories, sequence_mask, event_mask).items()
        if not name.startswith(_USER_DATA_PREFIXES)
    }
    # The reader options are dropped, because a filter such as `user!=42` contains a user id.
    original_stats = model.info["data"]
    data_stats: DataStats = {"columns": original_stats["columns"]}
    if "items" in original_stats:
        data_stats["items"] = original_stats["items"]
    if item_columns := original_stats.get("feature_columns", {}).get(ITEM_FEATURES):
        data_stats["feature_columns"] = {ITEM_FEATURES: item_columns}
    data_stats |= {"rows_dropped": {}, "users": 0, "events": 0}
    return model.copy_with(arrays=arrays, info=model.info | {"data": data_stats})


def _filter_histories(
    model: Model, histories: Histories, sequence_mask: BoolArray, event_mask: BoolArray
) -> dict[str, Array]:
    """Return all arrays of `model`, with only the sequences and events that the masks select."""
    arrays = dict(model.arrays)
    for name in arrays:
        if name.startswith("history.") and name != "history.offsets":
            arrays[name] = arrays[name][event_mask]
    sequence_ids = histories.compute_sequence_ids()[event_mask]
    history_lengths = np.bincount(sequence_ids, minlength=histories.sequence_count)
    arrays["history.offsets"] = np.append(np.int64(0), history_lengths[sequence_mask].cumsum())
    session_ids = arrays["history.visits"]
    has_session = session_ids >= 0
    session_ids[has_session] = np.unique(session_ids[has_session], return_inverse=True)[1]

    users = model.users.dictionary
    user_mask = sequence_mask[: len(users)]
    arrays |= _filter_keys(users, user_mask).to_arrays("users.")
    arrays["users.vectors"] = select_stored_rows(arrays["users.vectors"], user_mask)
    if features := FeatureMatrix.from_arrays(arrays, USER_FEATURES):
        arrays |= _filter_user_features(arrays, features.select_rows(np.flatnonzero(user_mask)))
    return arrays


def _filter_user_features(arrays: NamedArrays, features: FeatureMatrix) -> dict[str, Array]:
    """Return the stored arrays of `features`, without the terms that none of its rows has."""
    is_used = np.bincount(features.columns, minlength=features.column_count) > 0
    column_mapping = is_used.cumsum(dtype=np.int32) - 1
    terms_prefix, idf_name = f"{USER_FEATURES}.terms.", f"{USER_FEATURES}.idf"
    terms = _filter_keys(Dictionary.from_arrays(arrays, terms_prefix), is_used)
    filtered_arrays = {
        **features._replace(columns=column_mapping[features.columns]).to_arrays(USER_FEATURES),
        **terms.to_arrays(terms_prefix),
        idf_name: arrays[idf_name][is_used],
    }
    if (audience := load_audience(arrays, features.column_count)) is not None:
        keep_mask = is_used[audience.columns]
        filtered_arrays |= FeatureMatrix(
            np.append(np.int64(0), keep_mask.cumsum())[audience.offsets],
            column_mapping[audience.columns[keep_mask]],
            audience.values[keep_mask],
            len(terms),
        ).to_arrays(AUDIENCE_PREFIX)
    return filtered_arrays


def _filter_keys(keys: Dictionary, keep_mask: BoolArray) -> Dictionary:
    key_counts = None if keys.counts is None else keys.counts[keep_mask]
    return Dictionary(keys.get_keys(np.flatnonzero(keep_mask).tolist()), key_counts)


def _filter_nodes(model: Model, arrays: NamedArrays, node_mask: BoolArray) -> dict[str, Array]:
    """Return a graph's `arrays` with only the item rows and labels that `node_mask` selects."""
    filtered_arrays = {
        name: array for name, array in arrays.items() if not name.startswith("labels.")
    }
    filtered_arrays |= {name: arrays[name][node_mask] for name in _NODE_ARRAYS if name in arrays}
    filtered_arrays["history.rows"] = (node_mask.cumsum(dtype=np.int32) - 1)[arrays["history.rows"]]
    if model.key_resolver.has_labels:
        labels = model.key_resolver.get_labels(np.flatnonzero(node_mask).tolist())
        filtered_arrays |= build_label_arrays(labels)
    return filtered_arrays
