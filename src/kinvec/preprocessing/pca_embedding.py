"""Unsupervised category embeddings: PCA of each category's mean over the other columns."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kinvec.data.column_stack import Matrix
from kinvec.typing import FloatArray

_PROJECTION_DIM = 128  # a random projection keeps the cost linear in the row count
_PRIOR_COUNT = 5  # pseudo-counts that shrink a category's mean toward the global mean
_MIN_BLOCK_SIZE = 1 << 16  # rows


def compute_pca_embeddings(
    matrices: Sequence[Matrix], dim_by_column: Mapping[int, int]
) -> Iterator[tuple[int, FloatArray]]:
    """Yield each column index in `dim_by_column`, with the embeddings of its categories.

    `matrices` has the z-scores or the indicator matrix of each column. An embedding consists of the
    principal components of a category's mean row and log frequency.
    """
    rng, projection_dim = np.random.default_rng(0), max(_PROJECTION_DIM, *dim_by_column.values())
    projections = [
        rng.standard_normal((matrix.shape[1], projection_dim), np.float32) / projection_dim**0.5
        for matrix in matrices
    ]
    category_sums = {i: np.zeros_like(projections[i]) for i in dim_by_column}
    global_means = {i: np.zeros(projection_dim) for i in dim_by_column}
    row_count = matrices[0].shape[0]
    block_size = max(_MIN_BLOCK_SIZE, *map(len, category_sums.values()))
    for start in range(0, row_count, block_size):
        blocks = [matrix[start : start + block_size] for matrix in matrices]
        projected_rows = sum(
            block @ projection for block, projection in zip(blocks, projections, strict=True)
        )
        for i in dim_by_column:
            context_vectors = projected_rows - blocks[i] @ projections[i]  # all columns except i
            category_sums[i] += blocks[i].T @ context_vectors
            global_means[i] += context_vectors.sum(axis=0) / row_count
    for i, dim in dim_by_column.items():
        category_counts = np.asarray(matrices[i].sum(axis=0), np.float64)[:, None]
        centered_means = (category_sums[i] - category_counts * global_means[i]) / (
            category_counts + _PRIOR_COUNT
        )
        log_frequencies = np.log1p(category_counts) - np.log1p(category_counts).mean()
        features = np.hstack([centered_means, log_frequencies / 10 * (category_counts > 0)])
        _, eigenvectors = np.linalg.eigh(features.T @ (features * category_counts))
        yield i, (features @ eigenvectors[:, : -dim - 1 : -1]).astype(np.float32)
