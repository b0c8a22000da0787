"""Insertion and replacement of items in a content model, without refitting its encoder."""

import os
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array, vstack

from kinvec.algorithms.content.assembly import ItemMetadata, build_content_model
from kinvec.algorithms.content.images import (
    encode_image_directory,
    get_product_ids,
    shrink_toward_centroids,
)
from kinvec.errors import InputError
from kinvec.io.readers.catalog import is_document_directory, read_catalog
from kinvec.io.tabular.sources import TableSource
from kinvec.model.content_model import ContentModel
from kinvec.model.model import Model
from kinvec.model.thumbnails import get_thumbnails
from kinvec.parallel import count_available_cores
from kinvec.search.scalar_quantization import to_stored_arrays
from kinvec.training.loop import ProgressCallback
from kinvec.typing import FloatArray, IntArray

_VECTOR_TOLERANCE = 1e-5  # float32 rounding differs between batch sizes


def update_content(
    model: Model,
    source: TableSource,
    *,
    encoding: str | None = None,
    device: str | None = None,
    progress: ProgressCallback | None = None,
) -> Model:
    """Return a copy of `model` with the items of `source`, which has the training data's schema.

    An item with an existing id is replaced. The other vectors and the vocabulary are unchanged.
    """
    if not isinstance(model, ContentModel) or model.info["kind"] == "blend":
        raise InputError(
            f"`model` must be of kind 'catalog' or 'images'; got {model.info.get('kind')!r}. A "
            "blended model cannot be updated: update its source models, and blend them again."
        )
    if model.info["kind"] == "images":
        new_items, new_vectors = _encode_new_images(model, source, device, progress)
    else:
        new_items, new_vectors = _encode_new_texts(model, source, encoding, device)
    items, source_rows = _upsert_items(model, new_items)
    if isinstance(new_vectors, np.ndarray):
        stacked_vectors = np.vstack([model.matrix, new_vectors])
    else:
        stacked_vectors = vstack([model.matrix, new_vectors])
    return build_content_model(items, model.encoders, stacked_vectors[source_rows], model.info)


def _encode_new_images(
    model: ContentModel, source: TableSource, device: str | None, progress: ProgressCallback | None
) -> tuple[ItemMetadata, FloatArray]:
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "For an image model, each of `sources` must be a directory path; got "
            f"{type(source).__name__}."
        )
    encoder = model.encoders[0]
    items, vectors = encode_image_directory(
        source, encoder.spec, model.info["products"], count_available_cores(), device, progress
    )
    whitened_vectors = encoder.center_and_whiten(vectors)
    return items, shrink_toward_centroids(whitened_vectors, get_product_ids(items))


def _encode_new_texts(
    model: ContentModel, source: TableSource, encoding: str | None, device: str | None
) -> tuple[ItemMetadata, FloatArray | csr_array]:
    column_roles = model.info["roles"]
    text_columns: dict[str, float] | None
    if column_roles["id"] == "file" and is_document_directory(source):
        id_column, text_columns, label_column = None, None, None
    else:
        id_column, text_columns, label_column = (
            column_roles["id"],
            column_roles["text"],
            column_roles["label"],
        )
    attributes = model.info["columns"]
    catalog = read_catalog(
        [source], id_column, text_columns, label_column, encoding, attributes, is_update=True
    )
    vectors = model.encoders[0].encode_texts(catalog.weighted_texts, device)
    return ItemMetadata.from_catalog(catalog), vectors


def _upsert_items(model: ContentModel, new_items: ItemMetadata) -> tuple[ItemMetadata, IntArray]:
    """Return the items of `model` merged with `new_items`, and the source row of each.

    A source row indexes the concatenation of the rows of `model` and those of `new_items`.
    """
    base_count = len(model)
    existing_rows = [model.dictionary.find_id_row(key) for key in new_items.keys]
    is_existing = np.array([row is not None for row in existing_rows])
    source_rows = np.append(np.arange(base_count), base_count + np.flatnonzero(~is_existing))
    replaced_rows = [row for row in existing_rows if row is not None]
    source_rows[replaced_rows] = base_count + np.flatnonzero(is_existing)

    def merge_values[Value](
        base_values: Iterable[Value], new_values: Iterable[Value]
    ) -> list[Value]:
        combined_values = [*base_values, *new_values]
        return [combined_values[row] for row in source_rows.tolist()]

    base_labels: list[str | None] = [None] * base_count
    if model.key_resolver.has_labels:
        base_labels = model.key_resolver.get_labels(list(range(base_count)))
    missing_values: list[str | None] = [None] * len(new_items.keys)
    attributes = {
        name: merge_values(
            model.get_attribute_values(name), new_items.attributes.get(name, missing_values)
        )
        for name in model.info["columns"]
    }
    added_keys = [
        key for key, row in zip(new_items.keys, existing_rows, strict=True) if row is None
    ]
    read_stats = new_items.read_stats.copy()
    read_stats |= {"items_added": len(added_keys), "items_replaced": len(replaced_rows)}
    base_thumbnails = get_thumbnails(model, range(base_count))
    items = ItemMetadata(
        keys=model.keys + added_keys,
        labels=merge_values(base_labels, new_items.labels),
        attributes=attributes,
        read_stats=read_stats,
    )
    if any(base_thumbnails):
        items = items._replace(thumbnails=merge_values(base_thumbnails, new_items.thumbnails))
    return items, source_rows


def has_same_items(model: Model, updated_model: Model) -> bool:
    """Return whether two models have equal keys, labels, attributes, thumbnails and vectors."""
    if model.keys != updated_model.keys:
        return False
    base_arrays = to_stored_arrays(model.arrays)
    for name, array in to_stored_arrays(updated_model.arrays).items():
        if name == "scales" or name.startswith("index."):  # derived from the vectors
            continue
        if name not in base_arrays or base_arrays[name].shape != array.shape:
            return False
        if not np.allclose(base_arrays[name], array, rtol=0, atol=_VECTOR_TOLERANCE):
            return False
    return True
