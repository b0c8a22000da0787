"""Conversion of any model to one dense unit vector per item, for blending and side features."""

from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kinvec.algorithms.content.projections import MAX_TERMS, fit_lsa_projection
from kinvec.data.dictionary import Dictionary
from kinvec.encoders.content_encoder import ContentEncoder
from kinvec.metadata import EncoderSpec
from kinvec.model.content_model import ContentModel
from kinvec.model.integrity import verify_before_rewrite
from kinvec.model.model import Model
from kinvec.model.sparse_model import SparseModel
from kinvec.search.norms import normalize_rows
from kinvec.typing import FloatArray

_LSA_DIM = 256


class ItemEmbeddings(NamedTuple):
    """Item ids, their unit vectors, and the encoders that embed new inputs in the same space."""

    keys: list[str]
    vectors: FloatArray
    encoders: list[ContentEncoder]


def compute_item_embeddings(model: Model) -> ItemEmbeddings:
    """Return the items of `model`. TF-IDF is reduced by LSA, and an item's images are averaged."""
    verify_before_rewrite(model)
    row_keys, dim = get_row_item_keys(model), model.info["dim"]
    if isinstance(model, SparseModel):
        return _reduce_sparse_model(model, row_keys)
    if not isinstance(model, ContentModel):
        spec = EncoderSpec(input=None, method=model.info.get("kind"), dim=dim, weight=1.0)
        return ItemEmbeddings(row_keys, normalize_rows(model.matrix), [ContentEncoder(spec, {})])
    if model.info["kind"] != "images":
        return ItemEmbeddings(row_keys, normalize_rows(model.matrix), model.encoders)
    items, item_indices = Dictionary.fit_encode(row_keys)
    vector_sums = np.zeros((len(items), dim), np.float32)
    np.add.at(vector_sums, item_indices - 1, model.matrix)
    return ItemEmbeddings(list(items), normalize_rows(vector_sums), model.encoders)


def get_row_item_keys(model: Model) -> list[str]:
    """Return the item id of each row of `model`; for an image, its product or file stem."""
    keys = model.get_canonical_keys()
    if model.info.get("kind") != "images":
        return keys
    return [model.get_label(key) or PurePosixPath(key).stem for key in keys]


def _reduce_sparse_model(model: SparseModel, keys: list[str]) -> ItemEmbeddings:
    tfidf_encoder = model.encoders[0]
    term_matrix: csr_array = model.matrix
    document_frequencies = np.bincount(term_matrix.indices, minlength=term_matrix.shape[1])
    term_indices = np.argsort(-document_frequencies, kind="stable")[:MAX_TERMS]
    projection = fit_lsa_projection(term_matrix[:, term_indices], min(_LSA_DIM, len(keys)))
    arrays = Dictionary(model.terms.get_keys(term_indices.tolist())).to_arrays("terms.")
    arrays |= {"idf": tfidf_encoder.arrays["idf"][term_indices], "projection": projection}
    spec = tfidf_encoder.spec | {"method": "lsa", "dim": projection.shape[1]}
    encoder = ContentEncoder(spec, arrays)
    return ItemEmbeddings(
        keys, encoder.project_term_matrix(term_matrix[:, term_indices]), [encoder]
    )
