"""The public function that concatenates several models of one catalog into a hybrid model."""

import os
from collections.abc import Sequence

import numpy as np

from kinvec.algorithms.content.assembly import ItemMetadata, build_content_model
from kinvec.algorithms.content.item_embeddings import compute_item_embeddings, get_row_item_keys
from kinvec.data.dictionary import Dictionary
from kinvec.encoders.content_encoder import ContentEncoder
from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.model.content_model import ContentModel
from kinvec.model.model import Model
from kinvec.model.thumbnails import get_thumbnails
from kinvec.typing import Float64Array, Int32Array, StrPath


def blend(models: Sequence[Model | StrPath], weights: Sequence[float] | None = None) -> Model:
    """Combine models of the same items by concatenating their weighted unit vectors.

    The score of two items that are in every model is the weighted mean of their cosine
    similarities. An item that some models lack is retrieved through the others.

    Args:
        models: Two or more models, or their paths. A TF-IDF model is reduced by LSA.
        weights: A positive weight for each model. The default is equal weights.

    Returns:
        A model of the union of the items. It has no users.

    Raises:
        InputError: An argument is invalid, or a model shares no item with the others.
    """
    if isinstance(models, str | os.PathLike | Model) or len(models) < 2:
        raise InputError(f"`models` must be a list of at least two models; got {models!r}.")
    normalized_weights = _normalize_weights(weights, len(models))
    source_models = list(map(resolve_model, models))
    components = list(map(compute_item_embeddings, source_models))
    items = Dictionary(dict.fromkeys(key for component in components for key in component.keys))
    item_rows = [items.encode(component.keys) - 1 for component in components]
    model_counts = np.bincount(np.concatenate(item_rows))

    vector_blocks, encoders = [], []
    for component, rows, model_weight in zip(
        components, item_rows, normalized_weights, strict=True
    ):
        if model_counts[rows].max() < 2:
            raise InputError(
                f"One of `models`, with ids such as {component.keys[0]!r}, shares no item with the "
                f"other {len(models) - 1} models; expected at least 1 shared id, got 0."
            )
        vector_block = np.zeros((len(items), component.vectors.shape[1]), np.float32)
        vector_block[rows] = component.vectors * model_weight**0.5
        vector_blocks.append(vector_block)
        for encoder in component.encoders:
            spec = encoder.spec | {"weight": encoder.spec["weight"] * float(model_weight)}
            encoders.append(ContentEncoder(spec, encoder.arrays))

    # The rows of an image model are images, so its labels and attributes do not describe items.
    item_models = [
        (model, rows)
        for model, rows in zip(source_models, item_rows, strict=True)
        if model.info.get("kind") != "images"
    ]
    metadata = ItemMetadata(
        keys=list(items),
        labels=_merge_labels(item_models, len(items)),
        attributes=_merge_attributes(item_models, len(items)),
        read_stats={"items_in_every_model": int(np.count_nonzero(model_counts == len(models)))},
        thumbnails=_merge_thumbnails(source_models, items),
    )
    return build_content_model(metadata, encoders, np.hstack(vector_blocks), {"kind": "blend"})


def _normalize_weights(weights: Sequence[float] | None, model_count: int) -> Float64Array:
    weight_array = np.ones(model_count) if weights is None else np.array(weights, float)
    if (
        weight_array.shape != (model_count,)
        or not ((weight_array > 0) & (weight_array < 1e9)).all()
    ):
        raise InputError(
            f"`weights` must be {model_count} positive numbers below 1e9, one for each model; "
            f"got {weights!r}."
        )
    return np.asarray(weight_array / weight_array.sum())


def _merge_labels(item_models: list[tuple[Model, Int32Array]], item_count: int) -> list[str | None]:
    """Return each item's label from the first model that has one."""
    labels: list[str | None] = [None] * item_count
    for model, rows in item_models:
        if model.key_resolver.has_labels:
            model_labels = model.key_resolver.get_labels(list(range(len(model))))
            for row, label in zip(rows.tolist(), model_labels, strict=True):
                labels[row] = labels[row] or label
    return labels


def _merge_attributes(
    item_models: list[tuple[Model, Int32Array]], item_count: int
) -> dict[str, list[str | None]]:
    """Return each attribute's values from the first model that stores that attribute."""
    attributes: dict[str, list[str | None]] = {}
    for model, rows in item_models:
        if not isinstance(model, ContentModel):
            continue
        for name in model.info["columns"]:
            if name not in attributes:
                attribute_values = np.full(item_count, None, object)
                attribute_values[rows] = model.get_attribute_values(name)
                attributes[name] = attribute_values.tolist()
    return attributes


def _merge_thumbnails(models: list[Model], items: Dictionary) -> list[bytes]:
    """Return the first thumbnail of each of `items`, or empty bytes."""
    thumbnails_by_key: dict[str, bytes] = {}
    for model in models:
        thumbnails = get_thumbnails(model, range(len(model)))
        for key, thumbnail in zip(get_row_item_keys(model), thumbnails, strict=True):
            if thumbnail:
                thumbnails_by_key.setdefault(key, thumbnail)
    return [thumbnails_by_key.get(key, b"") for key in items]
