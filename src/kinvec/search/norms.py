"""L2 norms and normalization of matrix rows."""

import math

import numpy as np

from kinvec.typing import Array, FloatArray

_MIN_NORM = 1e-37  # a row with a smaller norm counts as a zero vector


def compute_inverse_norms(matrix: Array) -> FloatArray:
    """Return the reciprocal of the L2 norm of each row of `matrix`; NaN for a zero vector."""
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))
    return (1 / np.where(norms > _MIN_NORM, norms, np.nan)).astype(np.float32)


def compute_normalization_factors(matrix: FloatArray) -> FloatArray | np.float32:
    """Return the multiplier that L2-normalizes the rows of `matrix`, and is 0 for a zero row."""
    if len(matrix) == 1 and _MIN_NORM < (norm := math.hypot(*matrix[0].tolist())) < math.inf:
        return np.float32(1 / norm)  # faster than NumPy for one row
    return np.nan_to_num(compute_inverse_norms(matrix))[:, None]


def normalize_rows(matrix: FloatArray) -> FloatArray:
    """Return `matrix` with L2-normalized rows. A zero row stays zero."""
    return np.asarray(matrix * compute_normalization_factors(matrix), np.float32)
