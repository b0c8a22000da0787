"""Adding the options `user_features` and `item_features` to a dataset, in training or an update."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from kinvec.algorithms.side_features.column_weights import sample_item_pairs
from kinvec.algorithms.side_features.encoding import encode_features, fit_feature_encoder
from kinvec.data.feature_matrix import ITEM_FEATURES, USER_FEATURES, FeatureMatrix
from kinvec.encoders.side_features import SideFeatureEncoder
from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.io.readers.feature_tables import FeatureTable, SideFeatures, read_side_features
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.reader import InteractionDataset
from kinvec.io.readers.labels import align_labels
from kinvec.io.tabular.sources import TableSource, is_file_source
from kinvec.model.model import Model
from kinvec.storage.tensor_file import has_tensor_layout
from kinvec.typing import Array


class _EncodedFeatures(NamedTuple):
    """The features of the users or items: a row for each key, then for each of `new_keys`."""

    encoder: SideFeatureEncoder
    matrix: csr_array
    new_keys: list[str]  # the ids that occur only in the features


def attach_side_features(
    dataset: InteractionDataset,
    options: InteractionReadOptions,
    previous_model: Model | None = None,
) -> InteractionDataset:
    """Return `dataset` with the features in `options`, which override those of `previous_model`.

    Cold-start users and items, which occur only in the features, are appended without events.
    """
    interactions, read_stats = dataset.interactions, dataset.read_stats.copy()
    user_features = _encode_role(
        dataset, "user", options.user_features, options.encoding, previous_model
    )
    item_features = _encode_role(
        dataset, "item", options.item_features, options.encoding, previous_model
    )
    if user_features is None and item_features is None:
        return dataset
    new_users, new_items = (
        user_features.new_keys if user_features else [],
        item_features.new_keys if item_features else [],
    )
    interactions = replace(
        interactions.append_keys(new_users, new_items),
        user_features=user_features.matrix if user_features else None,
        item_features=item_features.matrix if item_features else None,
    )
    if user_features:
        event_counts = np.diff(interactions.histories.offsets)[: len(interactions.users)]
        read_stats["users_without_events"], read_stats["users_without_features"] = (
            _count_empty_rows(user_features.matrix, event_counts)
        )
    if item_features:
        read_stats["items_without_events"], read_stats["items_without_features"] = (
            _count_empty_rows(item_features.matrix, interactions.item_counts)
        )
    if previous_model is not None:
        read_stats["users_added"] += len(new_users)
        read_stats["items_added"] += len(new_items)
        read_stats.update(interactions.summarize_sizes())
    arrays: dict[str, Array] = {}
    read_stats["feature_columns"] = {}
    for encoder, matrix, _ in filter(None, (user_features, item_features)):
        arrays |= encoder.arrays | FeatureMatrix.from_sparse(matrix).to_arrays(encoder.prefix)
        read_stats["feature_columns"][encoder.prefix] = encoder.columns
    return dataset._replace(
        interactions=interactions,
        labels=align_labels(interactions.items, dataset.labels_by_id or {}),
        read_stats=read_stats,
        feature_arrays=arrays,
    )


def _count_empty_rows(matrix: csr_array, event_counts: Array) -> tuple[int, int]:
    """Return the number of rows without events, and the number without features."""
    return int(np.count_nonzero(event_counts == 0)), int((np.diff(matrix.indptr) == 0).sum())


def _encode_role(
    dataset: InteractionDataset,
    role: str,
    source: TableSource | Model | None,
    encoding: str | None,
    previous_model: Model | None,
) -> _EncodedFeatures | None:
    """Return the features of the `role` "user" or "item", or None if it has none.

    A `source` that lists every id with stored features refits the encoder. Any other is encoded
    with the stored vocabulary, and replaces only its own rows.
    """
    prefix = USER_FEATURES if role == "user" else ITEM_FEATURES
    keys = dataset.interactions.users if role == "user" else dataset.interactions.items
    encoder = stored_matrix = None
    if previous_model is not None and (
        stored_features := FeatureMatrix.from_arrays(previous_model.arrays, prefix)
    ):
        columns = previous_model.info["data"]["feature_columns"][prefix]
        encoder = SideFeatureEncoder(columns, previous_model.arrays, prefix)
        stored_matrix = stored_features.to_sparse()
        stored_matrix.resize(len(keys), stored_features.column_count)
    if source is None:
        if encoder is None or stored_matrix is None:
            return None
        return _EncodedFeatures(encoder, stored_matrix, [])

    features = _read_source(source, role, dataset.read_stats["columns"].get(role), encoding)
    key_rows = np.array([-1 if row is None else row for row in map(keys.find_id_row, features.ids)])
    new_indices = np.flatnonzero(key_rows < 0)
    if stored_matrix is None and len(new_indices) == len(key_rows):
        raise InputError(
            f"None of the ids in `{prefix}` ({features.table.name}), such as "
            f"{features.ids[:1]}, is among the log's {len(keys):,} {role} ids; expected at "
            "least 1 match."
        )
    key_rows[new_indices] = len(keys) + np.arange(len(new_indices))
    source_rows = np.full(len(keys) + len(new_indices), -1)
    source_rows[key_rows] = np.arange(len(key_rows))
    retained_rows = np.zeros(0, np.intp)
    if stored_matrix is not None:
        is_unlisted = source_rows[: len(keys)] < 0
        retained_rows = np.flatnonzero(is_unlisted & (np.diff(stored_matrix.indptr) > 0))
    if encoder is None or stored_matrix is None or not len(retained_rows):
        related_pairs = None
        if role == "item":
            related_pairs = source_rows[sample_item_pairs(dataset.interactions)]
            related_pairs = related_pairs[:, (related_pairs >= 0).all(axis=0)]
        encoder, matrix = fit_feature_encoder(features, prefix, related_pairs)
    else:
        source_rows[retained_rows] = len(key_rows) + retained_rows
        matrix_blocks = [encode_features(encoder, features).to_sparse(), stored_matrix]
        matrix = FeatureMatrix.from_sparse(vstack(matrix_blocks, format="csr"))
    new_keys = [features.ids[index] for index in new_indices]
    return _EncodedFeatures(encoder, matrix.select_rows(source_rows).to_sparse(), new_keys)


def _read_source(
    source: TableSource | Model, role: str, id_column: str | None, encoding: str | None
) -> SideFeatures:
    """Read a feature table, or the vectors of a model or model file."""
    if is_file_source(source) and Path(source).is_file() and has_tensor_layout(source):
        source = resolve_model(source)
    if not isinstance(source, Model):
        return read_side_features(source, role, id_column, encoding)
    from kinvec.algorithms.content.item_embeddings import compute_item_embeddings

    ids, vectors, _ = compute_item_embeddings(source)
    return SideFeatures(ids, FeatureTable("the model", pl.DataFrame()), vectors)
