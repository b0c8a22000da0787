"""The public function that adds an approximate nearest neighbor index, or quantizes a model."""

import numpy as np

from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.metadata import StorageInfo
from kinvec.model.integrity import verify_before_rewrite
from kinvec.model.model import Model
from kinvec.search.index_tuning import (
    MIN_INDEXED_ROWS,
    RECALL_K,
    SAMPLE_QUERY_COUNT,
    QuerySample,
    build_approximate_index,
    compute_recall,
)
from kinvec.search.procrustes import ROTATED_ARRAY_NAMES
from kinvec.search.scalar_quantization import STORAGE_TYPES, QuantizedMatrix
from kinvec.search.top_k import ScoreAdjustments
from kinvec.typing import Array, StrPath
from kinvec.validation import check_choice, check_number


def index(model: Model | StrPath, recall: float | None = 0.95, storage: str | None = None) -> Model:
    """Build an approximate nearest neighbor index, and optionally quantize the vectors.

    Args:
        model: A dense model, or its path. An existing index is replaced.
        recall: The target recall@10, from 0.5 to 0.999, or None for no index. A model with fewer
            than 1,000 keys gets no index.
        storage: The dtype of the stored vectors: "float32", "float16" or "int8". The default is the
            model's current one.

    Returns:
        A new model. `info["index"]` has the measured recall and speedup of `similar` and
        `recommend`, and `info["storage"]` has the quantization error.

    Raises:
        InputError: An argument is invalid, or the model is sparse.
        ModelFileError: The model file is corrupt.
    """
    if recall is not None:
        recall = check_number("recall", recall, 0.5, 0.999)
    if storage is not None:
        check_choice("storage", storage, STORAGE_TYPES)
    model = resolve_model(model)
    if model.is_sparse:
        raise InputError(
            "`model` must have dense vectors; got a sparse TF-IDF model, which already uses an "
            "inverted index. For dense vectors, train with `method='lsa'`."
        )
    verify_before_rewrite(model)
    arrays = {name: array for name, array in model.arrays.items() if not name.startswith("index.")}
    model = model.copy_with(arrays=arrays)
    if storage is not None and storage != _get_storage_type(model):
        model = _convert_storage(model, storage)
    if recall is None or np.count_nonzero(model.inverse_norms > 0) < MIN_INDEXED_ROWS:
        return model
    return _add_approximate_indexes(model, recall)


def remove_index_and_quantization(model: Model) -> Model:
    """Return `model` with float32 vectors and no approximate index."""
    return index(model, None, "float32") if model.info.keys() & {"index", "storage"} else model


def copy_index_and_quantization(template: Model, model: Model) -> Model:
    """Return the float32 `model` with the storage type and the target recall of `template`."""
    if not template.info.keys() & {"index", "storage"}:
        return model
    recall = template.info["index"]["similar"]["wanted"] if "index" in template.info else None
    return index(model, recall, _get_storage_type(template))


def _get_storage_type(model: Model) -> str:
    return model.info["storage"]["type"] if "storage" in model.info else "float32"


def _add_approximate_indexes(model: Model, recall: float) -> Model:
    """Return `model` with an index for `similar`, and one for `recommend` if that applies."""
    key_sample = _sample_key_queries(model, SAMPLE_QUERY_COUNT)
    approximate_indexes = {
        "similar": build_approximate_index(model.vector_index, key_sample, recall, True)
    }
    if model.has_histories and (item_index := model.recommender.vector_index) is not None:
        user_sample = QuerySample(*model.recommender.sample_queries(SAMPLE_QUERY_COUNT))
        if len(user_sample.queries):
            approximate_indexes["recommend"] = build_approximate_index(
                item_index, user_sample, recall, False
            )
    arrays, info = dict(model.arrays), model.info.copy()
    info["index"] = {}
    for query_type, approximate_index in approximate_indexes.items():
        arrays |= approximate_index.to_arrays(query_type)
        info["index"][query_type] = approximate_index.spec
    return model.copy_with(arrays=arrays, info=info)


def _sample_key_queries(model: Model, query_count: int) -> QuerySample:
    """Return the vectors of random keys, each of which is excluded from its own results."""
    nonzero_rows = np.flatnonzero(model.inverse_norms > 0)
    rows = np.random.default_rng(1).permutation(nonzero_rows)[:query_count]
    exclusions = ScoreAdjustments.from_excluded_rows(rows[:, None].tolist())
    return QuerySample(model.get_unit_vectors(rows.tolist()), exclusions)


def _convert_storage(model: Model, storage: str) -> Model:
    arrays: dict[str, Array | QuantizedMatrix] = dict(model.arrays)
    arrays.pop("scales", None)
    for name in arrays.keys() & ROTATED_ARRAY_NAMES:
        if storage == "float32":
            arrays[name] = model.arrays[name][:]  # slicing dequantizes
        else:
            arrays[name] = QuantizedMatrix.from_matrix(model.arrays[name], storage)
    converted_model = model.copy_with(arrays=arrays)
    if storage != "float32":
        converted_model.info["storage"] = _measure_quantization(model, converted_model, storage)
    return converted_model


def _measure_quantization(model: Model, quantized_model: Model, storage: str) -> StorageInfo:
    """Return the recall and the maximum score error of `quantized_model` relative to `model`."""
    query_sample = _sample_key_queries(model, MIN_INDEXED_ROWS)
    k = min(RECALL_K, len(query_sample.queries) - 1)
    if k <= 0:
        return {"type": storage, "recall": 1.0, "score_error": 0.0}
    quantized_queries = _sample_key_queries(quantized_model, MIN_INDEXED_ROWS).queries
    expected_top_k = model.vector_index.search_top_k(
        query_sample.queries, k, query_sample.adjustments
    )
    actual_top_k = quantized_model.vector_index.search_top_k(
        quantized_queries, k, query_sample.adjustments
    )
    return {
        "type": storage,
        "recall": compute_recall(
            actual_top_k.rows, model.vector_index, query_sample, expected_top_k.scores[:, -1]
        ),
        "score_error": float(np.abs(actual_top_k.scores - expected_top_k.scores).max()),
    }
