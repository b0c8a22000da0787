"""Orthogonal Procrustes alignment, which preserves every score within the rotated model."""

import numpy as np
from numpy.typing import ArrayLike

from kinvec.search.norms import normalize_rows
from kinvec.typing import Array, FloatArray, NamedArrays

# The stored arrays whose rows are in the model's embedding space.
ROTATED_ARRAY_NAMES = (
    "vectors",
    "targets",
    "users.vectors",
    "outputs",
    "nodes",
    "subwords.vectors",
)

_REWEIGHTING_ITERATIONS = 3
_ROWS_PER_BLOCK = 1 << 16


def fit_procrustes_rotation(
    source: FloatArray, target: FloatArray, weights: ArrayLike = 1.0
) -> FloatArray:
    """Return the orthogonal matrix that best maps the normalized rows of `source` to `target`.

    Iterative reweighting reduces the `weights` of rows with a large residual, so that outliers do
    not dominate.
    """
    source, target = normalize_rows(source), normalize_rows(target)
    prior_weights = row_weights = np.broadcast_to(np.asarray(weights, np.float32), len(source))
    for _ in range(_REWEIGHTING_ITERATIONS):
        # The identity term leaves directions that the rows do not constrain unrotated.
        regularizer = 1e-6 * row_weights.mean() * np.eye(source.shape[1])
        u, _, vt = np.linalg.svd((source.T * row_weights) @ target + regularizer)
        rotation = np.asarray(u @ vt, np.float32)
        residuals = np.sqrt((1 - np.einsum("ij,ij->i", source @ rotation, target)).clip(1e-6))
        row_weights = prior_weights * (np.median(residuals) / residuals).clip(max=1)
    return rotation


def rotate_arrays(arrays: NamedArrays, rotation: FloatArray) -> dict[str, Array]:
    """Return a model's `arrays` after `rotation`. Extra columns, which hold a bias, are kept."""
    rotated_arrays, dim = (
        {array_name: array for array_name, array in arrays.items() if array_name != "scales"},
        len(rotation),
    )
    for array_name in rotated_arrays.keys() & ROTATED_ARRAY_NAMES:
        rotated_arrays[array_name] = np.array(arrays[array_name], np.float32)
        for block_start in range(0, len(rotated_arrays[array_name]), _ROWS_PER_BLOCK):
            row_block = rotated_arrays[array_name][
                block_start : block_start + _ROWS_PER_BLOCK, :dim
            ]
            row_block[:] = row_block @ rotation
    if "gram" in rotated_arrays:
        rotated_arrays["gram"] = rotation.T @ rotated_arrays["gram"] @ rotation
    return rotated_arrays
