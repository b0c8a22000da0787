"""svd: a truncated singular value decomposition of the normalized binary interaction matrix."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kinvec.algorithms.recommenders.capacity import select_capacity
from kinvec.algorithms.recommenders.event_weights import create_preference_matrix
from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.method_spec import DIM_RANGE, MethodSpec, RecommenderConfig
from kinvec.data.interactions import Interactions
from kinvec.recommend.scorers import create_scorer
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.typing import FloatArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NORMALIZATION_EXPONENT = 0.25  # rows and columns are divided by their degrees to this power
_POWER_ITERATIONS = 6
_OVERSAMPLING = 10


@dataclass(frozen=True, kw_only=True)
class SvdConfig(RecommenderConfig):
    """The hyperparameters of truncated SVD."""

    dim: int | None = None
    """The rank; by default at most 64, and selected by validation on a small catalog."""


def fit_svd(
    interactions: Interactions,
    config: SvdConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> FitResult:
    """Compute the item singular vectors. A user's vector is the sum of their items' vectors."""
    dim = config.dim or _select_rank(interactions, config)
    singular_vectors, _, item_scales = decompose_interactions(interactions, dim, config.seed)
    arrays = {
        "vectors": singular_vectors * item_scales,
        "targets": singular_vectors / item_scales,
        "positions": np.ones(1, np.float32),
    }
    scorer = create_scorer(arrays, {"rule": "summing", "once": True})
    return FitResult(scorer, replace(config, dim=dim).to_settings(), [])


def _select_rank(interactions: Interactions, config: SvdConfig) -> int:
    def fit_candidate(training_interactions: Interactions, dim: int) -> FitResult:
        return fit_svd(training_interactions, replace(config, dim=dim, threads=1), None, None)

    default_dim: int = max(min(64, min(interactions.interaction_matrix.shape) // 8), 2)
    candidate_ranks = [default_dim, *(dim for dim in (2, 4, 8, 16) if dim < default_dim)]
    return select_capacity(fit_candidate, interactions, candidate_ranks, config.seed)


def decompose_interactions(
    interactions: Interactions, dim: int, seed: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the item singular vectors, the singular values, and each item's column scale."""
    matrix = create_preference_matrix(interactions)
    item_scales = np.asarray(matrix.sum(axis=0).clip(1) ** -_NORMALIZATION_EXPONENT, np.float32)
    row_degrees = np.diff(matrix.indptr)
    row_scales = row_degrees.clip(1) ** -_NORMALIZATION_EXPONENT
    matrix.data *= item_scales[matrix.indices] * np.repeat(row_scales, row_degrees)
    return *compute_truncated_svd(matrix, dim, seed), item_scales[:, None]


def compute_truncated_svd(
    matrix: "csr_array", dim: int, seed: int
) -> tuple[FloatArray, FloatArray]:
    """Return the top `dim` right singular vectors and values of `matrix`, zero beyond its rank.

    This is randomized subspace iteration. Importing scikit-learn's implementation takes longer
    than running this one on most datasets.
    """
    basis_shape = matrix.shape[1], dim + _OVERSAMPLING
    basis = np.random.default_rng(seed).standard_normal(basis_shape, "f4")
    for _ in range(_POWER_ITERATIONS):
        projected_basis = (matrix.T @ (matrix @ basis)).astype(np.float64)
        eigenvalues, eigenvectors = np.linalg.eigh(projected_basis.T @ projected_basis)
        eigenvalues, eigenvectors = eigenvalues[::-1], eigenvectors[:, ::-1]
        is_within_rank = eigenvalues > 1e-12 * eigenvalues[0]
        column_norms = np.sqrt(np.abs(eigenvalues) + ~is_within_rank)
        basis = (projected_basis @ (eigenvectors * is_within_rank / column_norms)).astype(
            np.float32
        )
    singular_values = (eigenvalues * is_within_rank)[:dim] ** 0.25
    return basis[:, :dim], np.asarray(singular_values, np.float32)


SPEC = MethodSpec(config_class=SvdConfig, fit=fit_svd, search_space={"dim": DIM_RANGE})
