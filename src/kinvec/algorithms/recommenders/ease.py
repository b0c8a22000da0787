"""ease: closed-form ridge regression of each item on the others (Steck 2019)."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kinvec.algorithms.recommenders.event_weights import create_preference_matrix
from kinvec.algorithms.recommenders.fit_result import FitResult, round_to_two_digits
from kinvec.algorithms.recommenders.item_to_item import (
    HEAD_ITEM_COUNT,
    SEARCH_SPACE,
    compute_default_dim,
    create_item_to_item_scorer,
    has_short_tail,
)
from kinvec.algorithms.recommenders.method_spec import AutoPolicy, MethodSpec, RecommenderConfig
from kinvec.data.interactions import Interactions
from kinvec.errors import InputError
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.typing import FloatArray, IntArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_ROWS = 512


@dataclass(frozen=True, kw_only=True)
class EaseConfig(RecommenderConfig):
    """The hyperparameters of EASE."""

    dim: int | None = None
    """The dimension of the SVD embeddings that `similar` searches; by default at most 64."""
    neighbours: int = 1_000
    """The number of coefficients, largest in magnitude, stored per item."""
    reg: float | None = None
    """The L2 regularization; by default 10 times the mean diagonal of the Gram matrix."""
    recency: float = 1.0
    """The exponent of the decay of a basket's weight with its age."""
    max_items: int = 20_000
    """The number of most frequent items to fit; time is cubic and memory quadratic in it."""


def fit_ease(
    interactions: Interactions,
    config: EaseConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> FitResult:
    """Solve for the item-item coefficients of the `config.max_items` most frequent items."""
    item_count = len(interactions.items)
    item_rows = np.sort(np.argsort(-interactions.item_counts, kind="stable")[: config.max_items])
    matrix = create_preference_matrix(interactions)[:, item_rows]
    if len(item_rows) < item_count:
        logging.getLogger("kinvec").info(
            "ease is fitted on the %s most frequent of %s items (`max_items`).",
            f"{len(item_rows):,}",
            f"{item_count:,}",
        )
    row_degrees = np.diff(matrix.indptr)
    matrix.data *= np.repeat((row_degrees.clip(1) / row_degrees.mean()) ** -0.25, row_degrees)
    reg = config.reg or round_to_two_digits(10 * (matrix.data**2).sum() / len(item_rows))
    coefficients = _solve_coefficients(matrix, reg)
    neighbor_matrix = _sparsify_coefficients(coefficients, item_rows, item_count, config.neighbours)
    dim = config.dim or compute_default_dim(interactions)
    scorer = create_item_to_item_scorer(
        interactions, neighbor_matrix, dim, config.recency, config.seed
    )
    return FitResult(scorer, replace(config, dim=dim, reg=reg).to_settings(), [])


def _solve_coefficients(matrix: "csr_array", reg: float) -> FloatArray:
    """Return the dense ridge regression coefficients for `matrix`, with a zero diagonal."""
    from scipy.linalg import inv

    column_count = matrix.shape[1]
    transposed_matrix, gram = matrix.T.tocsr(), np.empty((column_count, column_count), np.float32)
    for start in range(0, column_count, _BLOCK_ROWS):
        row_slice = slice(start, start + _BLOCK_ROWS)
        (transposed_matrix[row_slice] @ matrix).toarray(out=gram[row_slice])
    gram[np.diag_indices(column_count)] += reg
    try:
        inverse_gram = inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos")
    except np.linalg.LinAlgError:
        raise InputError(
            f"The Gram matrix is singular with `reg={reg:g}`; expected it to be positive "
            "definite. Increase `reg`."
        ) from None
    coefficients: FloatArray = inverse_gram.T
    coefficients /= -coefficients.diagonal().copy()
    coefficients[np.diag_indices(column_count)] = 0
    return coefficients


def _sparsify_coefficients(
    coefficients: FloatArray, item_rows: IntArray, item_count: int, neighbor_count: int
) -> "csr_array":
    """Return the largest `coefficients` of each of `item_rows`, as a matrix over all items."""
    from scipy.sparse import csr_array

    k = min(neighbor_count, len(item_rows))
    top_columns = np.empty((len(item_rows), k), np.int32)
    for start in range(0, len(item_rows), _BLOCK_ROWS):
        magnitudes = np.abs(coefficients[start : start + _BLOCK_ROWS])
        top_columns[start : start + _BLOCK_ROWS] = np.argpartition(magnitudes, -k, axis=1)[:, -k:]
    offsets = item_rows.searchsorted(np.arange(item_count + 1)) * k
    top_coefficients = np.take_along_axis(coefficients, top_columns, axis=1).ravel()
    return csr_array(
        (top_coefficients, item_rows[top_columns.ravel()], offsets), (item_count, item_count)
    )


SPEC = MethodSpec(
    config_class=EaseConfig,
    fit=fit_ease,
    search_space=SEARCH_SPACE,
    auto_policy=AutoPolicy(
        cost_rank=1,
        is_applicable=has_short_tail,
        default_settings={"max_items": HEAD_ITEM_COUNT},
        is_fallback=True,
    ),
)
