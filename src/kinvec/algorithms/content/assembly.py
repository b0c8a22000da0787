"""Assembly of a content model from its items, encoders and embeddings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinvec.data.dictionary import Dictionary
from kinvec.encoders.content_encoder import ContentEncoder, get_encoder_arrays
from kinvec.io.readers.catalog import Catalog
from kinvec.metadata import DataStats, ModelInfo
from kinvec.model.attribute_filters import build_attribute_arrays
from kinvec.model.content_model import ContentModel
from kinvec.model.key_resolver import build_label_arrays
from kinvec.model.sparse_model import SparseModel, build_sparse_arrays
from kinvec.model.thumbnails import build_thumbnail_arrays
from kinvec.typing import Array, FloatArray


class ItemMetadata(NamedTuple):
    """The keys, labels, attributes, read statistics and thumbnails of a content model's items."""

    keys: list[str]
    labels: list[str | None]
    attributes: Mapping[str, pl.Series | Sequence[str | None]]
    read_stats: DataStats
    thumbnails: Sequence[bytes] = ()

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> "ItemMetadata":
        """Return the metadata of the items in `catalog`."""
        return cls(catalog.keys, catalog.labels, catalog.attributes, catalog.read_stats)


def build_content_model(
    items: ItemMetadata,
    encoders: Sequence[ContentEncoder],
    embeddings: FloatArray | csr_array,
    base_info: ModelInfo,
) -> ContentModel:
    """Return the model that has one row of `embeddings` for each of `items`."""
    arrays: dict[str, Array]
    if isinstance(embeddings, np.ndarray):
        model_class, has_vector = ContentModel, embeddings.any(axis=1)
        arrays = {"vectors": np.ascontiguousarray(embeddings, np.float32)}
    else:
        model_class, has_vector = SparseModel, np.diff(embeddings.indptr) > 0
        arrays = build_sparse_arrays(embeddings)
    arrays |= get_encoder_arrays(encoders)
    arrays |= build_label_arrays(items.labels)
    arrays |= build_attribute_arrays(items.attributes)
    arrays |= build_thumbnail_arrays(items.thumbnails)
    info = base_info.copy()
    info["data"] = items.read_stats | {"items_without_vector": int(np.count_nonzero(~has_vector))}
    info["columns"] = list(items.attributes)
    info["parts"] = [encoder.spec for encoder in encoders]
    return model_class.from_arrays(Dictionary(items.keys), arrays, info)
