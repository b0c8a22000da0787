"""Sampling of the rows to plot, and their projection to two dimensions."""

from typing import NamedTuple

import numpy as np

from kinvec.errors import InputError
from kinvec.model.model import Model
from kinvec.parallel import count_available_cores
from kinvec.search.norms import normalize_rows
from kinvec.search.top_k import ScoreAdjustments
from kinvec.search.vector_index import VectorIndex
from kinvec.typing import FloatArray, Int64Array
from kinvec.validation import check_choice, check_integer, require_extra
from kinvec.visualization import PROJECTION_METHODS

MAX_POINT_COUNT = 500_000

_MIN_TSNE_POINTS = 5
_MIN_POINTS_FOR_DEFAULT_TSNE = 30  # fewer points have no neighborhood structure to preserve
_SPARSE_SVD_DIMENSION = 128
_TSNE_PERPLEXITY = 15
_MIN_POINTS_FOR_FFT = 2_500  # FFT interpolation is faster than Barnes-Hut from this size
_MIN_POINTS_FOR_EXAGGERATION = 10_000  # without exaggeration, clusters of larger inputs merge
_MIN_POINTS_FOR_THREADS = 20_000  # synchronization dominates the iterations of smaller inputs


class Projection(NamedTuple):
    """Model `rows` in descending label priority, with dense unit vectors and 2-D coordinates."""

    rows: Int64Array
    unit_vectors: FloatArray
    coordinates: FloatArray
    method_name: str


def sample_rows(model: Model, max_count: int) -> tuple[Int64Array, str]:
    """Return up to `max_count` rows with nonzero vectors, and a description of the sample."""
    max_count = check_integer("points", max_count, 1, MAX_POINT_COUNT)
    rows = np.flatnonzero(~np.isnan(model.inverse_norms))
    if not len(rows):
        raise InputError(
            f"`model` has no nonzero vector to plot; expected at least 1 among its {len(model):,} "
            "keys."
        )
    if model.dictionary.counts is not None:
        rows = rows[np.argsort(-model.dictionary.counts[rows], kind="stable")]
        sampling_method = "most frequent"
    elif model.is_content_model:  # a catalog's row order does not indicate importance
        rows = np.random.default_rng(0).permutation(rows)
        sampling_method = "random"
    else:
        sampling_method = "first rows"
    if len(rows) > max_count:
        description = f"a sample of {max_count:,} of {len(model):,} keys ({sampling_method})"
        return rows[:max_count], description
    if len(rows) < len(model):
        return rows, f"{len(rows):,} of {len(model):,} keys (zero vectors are omitted)"
    return rows, f"all {len(rows):,} keys"


def project_rows(model: Model, rows: Int64Array, method: str | None, seed: int) -> Projection:
    """Project the unit vectors of `rows`. `method` defaults to t-SNE, or PCA below 30 rows."""
    if method is None:
        method = "pca" if len(rows) < _MIN_POINTS_FOR_DEFAULT_TSNE else "tsne"
    check_choice("method", method, PROJECTION_METHODS)
    seed = check_integer("seed", seed, 0, 2**32 - 1)
    if method == "tsne" and len(rows) < _MIN_TSNE_POINTS:
        raise InputError(
            f"`method='tsne'` requires at least {_MIN_TSNE_POINTS} points; got {len(rows)}. "
            "Pass `method='pca'`."
        )
    unit_vectors = _compute_dense_unit_vectors(model, rows, seed)
    coordinates = project_onto_principal_axes(unit_vectors - unit_vectors.mean(axis=0))
    if method == "tsne":
        coordinates = _run_tsne(unit_vectors, coordinates, seed)
    return Projection(rows, unit_vectors, coordinates, PROJECTION_METHODS[method])


def project_onto_principal_axes(vectors: FloatArray) -> FloatArray:
    """Project `vectors` onto their top two right singular vectors, without centering them."""
    is_wide = len(vectors) < vectors.shape[1]
    svd = np.linalg.svd(vectors if is_wide else vectors.T @ vectors, full_matrices=False)
    principal_axes = svd.Vh[:2]
    coordinates = np.pad(vectors @ principal_axes.T, ((0, 0), (0, 2 - len(principal_axes))))
    # The sign of a singular vector is arbitrary, so the first point fixes it.
    return np.asarray(coordinates * np.where(coordinates[0] > 0, 1, -1), np.float32)


def _compute_dense_unit_vectors(model: Model, rows: Int64Array, seed: int) -> FloatArray:
    """Return the L2-normalized vectors of `rows`. Sparse vectors are reduced by truncated SVD."""
    matrix = model.stored_vectors[rows]
    if not isinstance(matrix, np.ndarray):
        from sklearn.utils.extmath import randomized_svd

        matrix = matrix[:, np.unique(matrix.indices)]
        component_count = min(_SPARSE_SVD_DIMENSION, *matrix.shape)
        left_vectors, singular_values, _ = randomized_svd(
            matrix, component_count, random_state=seed
        )
        matrix = left_vectors * singular_values
    return normalize_rows(np.asarray(matrix, np.float32))


def _run_tsne(unit_vectors: FloatArray, pca_coordinates: FloatArray, seed: int) -> FloatArray:
    """Return the t-SNE coordinates of `unit_vectors`, initialized from `pca_coordinates`."""
    with require_extra("plot", "t-SNE"):
        from openTSNE import TSNE, affinity, nearest_neighbors  # type: ignore[import-untyped]

    point_count = len(unit_vectors)
    thread_count = 1 if point_count < _MIN_POINTS_FOR_THREADS else count_available_cores()
    perplexity = min(_TSNE_PERPLEXITY, (point_count - 1) // 3)
    # Exact search is faster than building openTSNE's approximate index.
    self_exclusions = ScoreAdjustments.from_excluded_rows([[row] for row in range(point_count)])
    neighbor_rows, cosines = VectorIndex(unit_vectors).search_top_k(
        unit_vectors, 3 * perplexity, self_exclusions
    )
    distances = np.sqrt((2 - 2 * cosines.astype(np.float64)).clip(0))
    knn_index = nearest_neighbors.PrecomputedNeighbors(neighbor_rows, distances)
    affinities = affinity.PerplexityBasedNN(
        perplexity=perplexity, knn_index=knn_index, n_jobs=thread_count
    )
    tsne = TSNE(
        early_exaggeration_iter=75,
        n_iter=200,
        exaggeration=1 if point_count < _MIN_POINTS_FOR_EXAGGERATION else 1.5,
        ints_in_interval=2,
        negative_gradient_method="bh" if point_count < _MIN_POINTS_FOR_FFT else "fft",
        n_jobs=thread_count,
        random_state=seed,
    )
    # The jitter separates duplicate vectors.
    jitter = np.random.default_rng(seed).normal(0, 0.01, pca_coordinates.shape)
    initialization = (pca_coordinates / (pca_coordinates[:, 0].std() or 1) + jitter) * 5e-5
    return np.asarray(tsne.fit(affinities=affinities, initialization=initialization), np.float32)
