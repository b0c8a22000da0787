"""Validation and change detection of user and item side features in an incremental update."""

from collections.abc import Mapping

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.feature_matrix import ITEM_FEATURES, USER_FEATURES
from kinvec.data.interactions import Interactions
from kinvec.errors import InputError
from kinvec.io.readers.interactions.applied_rows import AppliedRows
from kinvec.io.readers.interactions.event_codes import get_type_weights
from kinvec.io.readers.interactions.reader import InteractionDataset
from kinvec.io.readers.interactions.stored_interactions import StoredInteractions
from kinvec.metadata import DataStats
from kinvec.model.model import Model


def check_features_available(model: Model, options: Mapping[str, object]) -> None:
    """Raise InputError if `model` was trained on features that it and `options` both lack."""
    read_stats = model.info["data"]
    for name, stat_name in (
        (USER_FEATURES, "users_without_features"),
        (ITEM_FEATURES, "items_without_features"),
    ):
        if (
            stat_name in read_stats
            and f"{name}.offsets" not in model.arrays
            and name not in options
        ):
            raise InputError(
                f"`{name}` is required, because the model was trained with it and lacks the array "
                f"'{name}.offsets'; got None."
            )


def create_empty_dataset(stored_events: StoredInteractions) -> InteractionDataset:
    """Return a dataset without events, with the columns and options of `stored_events`."""
    stored_stats, empty_indices = stored_events.read_stats, np.zeros(0, np.int32)
    read_stats = DataStats(
        columns=stored_stats["columns"], rows_read=0, rows_dropped={}, rows_merged=0
    )
    if "options" in stored_stats:
        read_stats["options"] = stored_stats["options"]
    if "inferred" in stored_stats:
        read_stats["inferred"] = stored_stats["inferred"]
    interactions = Interactions(
        users=Dictionary([], []),
        items=Dictionary([], []),
        sequence_count=0,
        sequence_ids=empty_indices,
        item_rows=empty_indices,
        weights=np.zeros(0, np.float32),
        basket_ids=empty_indices,
        session_ids=empty_indices,
        has_ratings="rating" in read_stats["columns"],
        type_weights=get_type_weights(read_stats.get("inferred", {})),
    )
    applied_rows = AppliedRows.from_arrays(stored_events.arrays)
    return InteractionDataset(interactions, [], read_stats, applied_rows=applied_rows)


def has_feature_changes(model: Model, dataset: InteractionDataset) -> bool:
    """Return whether the side features of `dataset` differ from those that `model` stores."""
    return not all(
        name in model.arrays and np.array_equal(array, model.arrays[name])
        for name, array in dataset.feature_arrays.items()
    )
