"""The model data that a standalone explorer page embeds to evaluate queries.

Every field is allowlisted here, because pages are shared: a page must contain no user, no
interaction history, and no setting that can contain a file path.
"""

from typing import Literal, NamedTuple

import numpy as np

from kinvec.errors import InputError
from kinvec.model.content_model import ContentModel
from kinvec.model.model import Model
from kinvec.model.sparse_model import SparseModel
from kinvec.search.scalar_quantization import QuantizedMatrix
from kinvec.typing import Array

type PayloadArray = Array | QuantizedMatrix  # dequantized when it is encoded

MAX_PAYLOAD_BYTES = 300_000_000

_BYTES_PER_ELEMENT = 4

# Each maps a stored name to its name in page/scorers.js.
_SCORER_KINDS = {"summing": "weightedSum", "linking": "itemNeighbors", "solving": "leastSquares"}
_SCORER_ARRAYS = {
    "targets": "targetVectors",
    "bias": "itemBiases",
    "positions": "recencyWeights",
    "loyalty": "repeatPropensities",
    "gram": "gramMatrix",
    "links.weights": "neighborWeights",
    "links.rows": "neighborRows",
    "links.offsets": "neighborOffsets",
}
_SCORER_PARAMETERS = {
    "ordered": "isOrdered",
    "repeats": "allowsRepeats",
    "habit": "repeatWeight",
    "scale": "ratingRange",
    "unit": "defaultWeight",
    "spread": "basketSizeExponent",
    "once": "usesLastEventOnly",
    "length": "userNorm",
    "alpha": "confidenceScale",
    "ridge": "regularization",
    "ridge_per_link": "regularizationPerInteraction",
}


class PagePayload(NamedTuple):
    """The contents of the JavaScript globals `metadata` and `arrays`."""

    metadata: dict[str, object]
    arrays: dict[str, PayloadArray]


def get_basket_mode(model: Model) -> Literal["content", "scorer", "sum"]:
    """Return the page's scoring mode for basket queries on `model`: content, scorer or sum."""
    if isinstance(model, ContentModel):
        return "content"
    return "scorer" if model.has_histories else "sum"


def build_query_payload(model: Model) -> PagePayload:
    """Return the data from which page/queries.js reproduces the exact queries of `model`."""
    metadata: dict[str, object] = {}
    arrays: dict[str, PayloadArray] = {"inverseNorms": model.inverse_norms}
    if isinstance(model, SparseModel):
        matrix = model.stored_vectors
        arrays["termWeights"] = matrix.data
        arrays["termIndices"] = matrix.indices
        arrays["termOffsets"] = matrix.indptr
        metadata["terms"] = list(model.terms)
    else:
        arrays["vectors"] = model.stored_vectors
    if isinstance(model, ContentModel) and model.product_ids is not None:
        arrays["productIndices"] = model.product_ids
    if get_basket_mode(model) == "scorer":
        scorer_spec = model.info["rule"]
        scorer_parameters = {
            _SCORER_PARAMETERS[name]: value
            for name, value in scorer_spec.items()
            if name in _SCORER_PARAMETERS
        }
        metadata["scorer"] = {"kind": _SCORER_KINDS[scorer_spec["rule"]], **scorer_parameters}
        metadata["omitsRanker"] = model.recommender.ranker is not None
        for stored_name, page_name in _SCORER_ARRAYS.items():
            if stored_name in model.arrays:
                arrays[page_name] = model.arrays[stored_name]
    _check_payload_size(arrays, model.info["dim"])
    return PagePayload(metadata, arrays)


def _check_payload_size(arrays: dict[str, PayloadArray], dimension: int) -> None:
    byte_count = sum(_BYTES_PER_ELEMENT * array.size for array in arrays.values())
    if byte_count <= MAX_PAYLOAD_BYTES:
        return
    hint = "Use `kinvec serve`, whose page queries the server"
    if "vectors" in arrays:
        max_row_count = MAX_PAYLOAD_BYTES // (_BYTES_PER_ELEMENT * (dimension + 1))
        hint += f", or load the model with `limit={max_row_count}`"
    raise InputError(
        f"An explorer page embeds at most {MAX_PAYLOAD_BYTES // 10**6} MB of vectors, but the "
        f"model requires {byte_count // 10**6:,} MB. {hint}."
    )


def to_typed_array(array: PayloadArray) -> tuple[str, Array]:
    """Return the JavaScript typed array class for `array`, and its flat little-endian values."""
    if array.dtype.kind == "f":
        return "Float32Array", np.ascontiguousarray(array, "<f4").ravel()
    return "Int32Array", np.ascontiguousarray(array, "<i4").ravel()
