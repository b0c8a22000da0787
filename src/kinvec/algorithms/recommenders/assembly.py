"""Building a `Model` from a trained recommender and its training data."""

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult, embed_in_batches
from kinvec.algorithms.side_features.cold_users import tune_similar_users
from kinvec.data.interactions import Histories, Interactions
from kinvec.io.readers.interactions.reader import InteractionDataset
from kinvec.metadata import ModelInfo
from kinvec.model.key_resolver import build_label_arrays
from kinvec.model.model import Model
from kinvec.typing import Array, NamedArrays


def assemble_model(
    dataset: InteractionDataset,
    fit_result: FitResult,
    info: ModelInfo,
    repeats: bool,
    ranker_arrays: NamedArrays | None = None,
) -> Model:
    """Return the model of `fit_result`, with the histories of `dataset` and the metadata `info`.

    `repeats` sets whether items in a user's history are recommended by default.
    """
    interactions, scorer = dataset.interactions, fit_result.scorer
    user_count = len(interactions.users)
    if fit_result.user_vectors is None:
        user_vectors = embed_in_batches(scorer, interactions.histories, user_count)
    else:
        user_vectors = fit_result.user_vectors[:user_count]
    recent_counts = interactions.count_recent_events()
    arrays = {
        **scorer.arrays,
        **(ranker_arrays or {}),
        **_build_history_arrays(interactions, dataset.event_details),
        **build_label_arrays(dataset.labels),
        **interactions.users.to_arrays("users."),
        "users.vectors": user_vectors,
        **dataset.feature_arrays,
        **dataset.applied_rows.to_arrays(),
        "popularity": (recent_counts / recent_counts.sum()).astype(np.float32),
    }
    if (idle_times := interactions.compute_idle_times()) is not None:
        arrays["idle"] = idle_times
    info = info.copy()
    info["data"] = {**dataset.read_stats, "recent_events": float(recent_counts.sum())}
    info["loss"] = fit_result.losses
    info["rule"] = {
        **scorer.spec,
        "ordered": interactions.is_sequential,
        "clock": interactions.has_timestamps,
        "repeats": repeats,
    }
    if interactions.user_features is not None:
        info["rule"]["similar_users"] = tune_similar_users(interactions)
    return Model.from_arrays(interactions.items, arrays, info)


def _build_history_arrays(
    interactions: Interactions, event_details: NamedArrays
) -> dict[str, Array]:
    """Return the stored "history.*" arrays. Each sequence starts with its excluded items."""
    histories, session_ids = interactions.histories, interactions.session_ids
    excluded_pairs = interactions.excluded_pairs
    if excluded_pairs.size:
        sequence_ids, item_rows = excluded_pairs[:, np.lexsort(excluded_pairs[::-1])]
        insert_indices = histories.offsets[sequence_ids]
        offset_shifts = np.bincount(sequence_ids + 1, minlength=len(histories.offsets)).cumsum()
        oldest_ages = histories.ages[insert_indices.clip(max=len(interactions) - 1)]
        histories = Histories(
            histories.offsets + offset_shifts,
            np.insert(histories.rows, insert_indices, item_rows),
            np.insert(histories.ages, insert_indices, oldest_ages),
            np.insert(histories.weights, insert_indices, 0),
        )
        session_ids = np.insert(session_ids, insert_indices, -1)
        event_details = {
            name: np.insert(values, insert_indices, 0) for name, values in event_details.items()
        }
    detail_arrays = {f"history.{name}": values for name, values in event_details.items()}
    return {**histories.to_arrays(), "history.visits": session_ids, **detail_arrays}
