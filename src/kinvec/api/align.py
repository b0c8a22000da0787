"""The public function that Procrustes-aligns a retrained model to a previous one."""

from dataclasses import dataclass

import numpy as np

from kinvec.api.index import copy_index_and_quantization, remove_index_and_quantization
from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.model.hits import Hits
from kinvec.model.integrity import verify_before_rewrite
from kinvec.model.model import Model
from kinvec.search.norms import normalize_rows
from kinvec.search.procrustes import fit_procrustes_rotation, rotate_arrays
from kinvec.typing import IntArray, StrPath
from kinvec.validation import check_integer


@dataclass(frozen=True)
class Alignment:
    """The result of `align`.

    Attributes:
        model: The rotated model.
        moved: The keys with the largest drift, scored by cosine distance to their previous vectors.
        shared: The number of keys that have a nonzero vector in both models.
        before: The shared keys' mean cosine similarity to their previous vectors, before rotation.
        after: The same mean cosine similarity after rotation.
    """

    model: Model
    moved: Hits
    shared: int
    before: float
    after: float


def align(
    model: Model | StrPath, earlier: Model | StrPath, k: int = 10, min_count: int = 1
) -> Alignment:
    """Rotate a model into a previous model's embedding space by orthogonal Procrustes analysis.

    The rotation does not change the model's nearest neighbors or recommendations.

    Args:
        model: The retrained model, or its path.
        earlier: The reference model, or its path.
        k: The number of keys to list in `moved`.
        min_count: The minimum count, in both models, of a key in `moved`. The drift of rare keys is
            mostly noise.

    Returns:
        The rotated model, with drift statistics.

    Raises:
        InputError: An argument is invalid, either model is a content model, the dimensions differ,
            or the models share no more keys than they have dimensions.
        ModelFileError: A model file is corrupt.
    """
    source_model, reference_model = resolve_model(model), resolve_model(earlier)
    verify_before_rewrite(source_model)
    verify_before_rewrite(reference_model)
    k, min_count = check_integer("k", k), check_integer("min_count", min_count)
    _check_alignable(source_model, reference_model)
    source_rows, reference_rows = _match_rows(source_model, reference_model)
    count_arrays = [
        key_counts[rows]
        for key_counts, rows in [
            (source_model.dictionary.counts, source_rows),
            (reference_model.dictionary.counts, reference_rows),
        ]
        if key_counts is not None
    ]
    key_counts = (
        np.min(count_arrays, axis=0) if count_arrays else np.full(len(source_rows), min_count)
    )

    source_vectors = normalize_rows(source_model.matrix[source_rows])
    reference_vectors = normalize_rows(reference_model.matrix[reference_rows])
    rotation = fit_procrustes_rotation(
        source_vectors, reference_vectors, np.log1p(key_counts.clip(1))
    )
    unaligned_cosines = np.einsum("ij,ij->i", source_vectors, reference_vectors)
    aligned_cosines = np.einsum("ij,ij->i", source_vectors @ rotation, reference_vectors)
    drift_order = np.argsort(aligned_cosines, kind="stable")
    top_indices = drift_order[key_counts[drift_order] >= min_count][:k]
    distances = (1 - aligned_cosines[top_indices]).clip(0, 2)

    float32_model = remove_index_and_quantization(source_model)
    rotated_model = float32_model.copy_with(arrays=rotate_arrays(float32_model.arrays, rotation))
    return Alignment(
        model=copy_index_and_quantization(source_model, rotated_model),
        moved=source_model.key_resolver.build_hits(
            source_rows[top_indices].tolist(), distances.tolist()
        ),
        shared=len(source_rows),
        before=float(unaligned_cosines.mean()),
        after=float(aligned_cosines.mean()),
    )


def _check_alignable(source_model: Model, reference_model: Model) -> None:
    if source_model.is_content_model or reference_model.is_content_model:
        raise InputError(
            "A content model cannot be aligned; got `model` of kind "
            f"{source_model.info.get('kind')!r} and `earlier` of kind "
            f"{reference_model.info.get('kind')!r}. Add items to a content model with `kinvec "
            "update`."
        )
    dim, reference_dim = source_model.info["dim"], reference_model.info["dim"]
    if dim != reference_dim:
        raise InputError(
            f"The embedding dimensions of `model` and `earlier` must match; got {dim} and "
            f"{reference_dim}. Retrain the model with `dim={reference_dim}`."
        )


def _match_rows(source_model: Model, reference_model: Model) -> tuple[IntArray, IntArray]:
    """Return the rows, in each model, of the keys that have a nonzero vector in both."""
    row_pairs = [
        (source_row, reference_row)
        for source_row, key in enumerate(source_model.keys)
        if (reference_row := reference_model.dictionary.find_id_row(key)) is not None
    ]
    source_rows, reference_rows = np.array(row_pairs, np.intp).reshape(-1, 2).T
    is_nonzero = source_model.inverse_norms[source_rows] > 0
    is_nonzero &= reference_model.inverse_norms[reference_rows] > 0
    shared_count, dim = np.count_nonzero(is_nonzero), source_model.info["dim"]
    if shared_count <= dim:  # a rotation could overfit so few keys
        raise InputError(
            f"Alignment in {dim} dimensions requires more than {dim} shared keys; the models share "
            f"{shared_count:,} keys."
        )
    return source_rows[is_nonzero], reference_rows[is_nonzero]
