"""ratings: biased matrix factorization for explicit feedback."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.method_spec import (
    DIM_RANGE,
    EPOCHS_RANGE,
    MAX_CUDA_ROW_LENGTH,
    REGULARIZATION_RANGE,
    MethodSpec,
    RecommenderConfig,
    WarmStartSpec,
)
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.data.interactions import Interactions
from kinvec.errors import InputError
from kinvec.metadata import ScorerSpec, ValidationReport
from kinvec.metrics.ranking import compute_mean_and_margin
from kinvec.recommend.scorers import create_scorer
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.typing import Float64Array, FloatArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_USER_SHRINKAGE, _ITEM_SHRINKAGE = 10, 3  # pseudo-counts that shrink each bias toward 0
_BIAS_ITERATIONS = 10
_HOLDOUT_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class BiasedMfConfig(RecommenderConfig):
    """The hyperparameters of biased matrix factorization."""

    dim: int = 32
    """The number of latent factors."""
    epochs: int = 10
    """The number of alternating iterations."""
    reg: float = 10.0
    """The L2 regularization, in units of the ratings' standard deviation."""


def fit_biased_mf(
    interactions: Interactions,
    config: BiasedMfConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
    warm_start: WarmStart | None = None,
) -> FitResult:
    """Fit user and item biases, then factorize the residual ratings.

    A user's bias is the last component of their vector, which multiplies a constant component of
    each item's target vector.
    """
    from kinvec.algorithms.recommenders.als_solver import LeastSquaresObjective, fit_factors

    if not interactions.has_ratings:
        raise InputError(
            f"`method='ratings'` requires a rating column; got {len(interactions):,} events "
            "without ratings. Specify the column with `rating`."
        )
    matrix = _compute_mean_ratings(interactions)
    mean_rating, rating_std = float(matrix.data.mean()), float(matrix.data.std()) or 1.0
    user_bias, item_bias, matrix.data = _fit_biases(matrix, mean_rating)
    l2_penalty = config.reg * rating_std
    scorer_spec: ScorerSpec = {
        "rule": "solving",
        "ridge": l2_penalty,
        "ridge_per_link": l2_penalty / 400,
        "unit": mean_rating + rating_std,
        "scale": [float(interactions.weights.min()), float(interactions.weights.max())],
    }
    objective = LeastSquaresObjective(matrix, _compute_coefficients, scorer_spec, is_implicit=False)
    user_factors, item_factors, losses = fit_factors(
        objective, config, config.dim, config.epochs, progress, callback, warm_start
    )
    # With this scale, fold-in applies the same shrinkage to the bias of a new history.
    bias_scale = (l2_penalty / _USER_SHRINKAGE) ** 0.5
    constant_column = np.full(len(item_factors), bias_scale, np.float32)
    arrays = {
        "vectors": item_factors,
        "targets": np.column_stack([item_factors, constant_column]),
        "bias": (mean_rating + item_bias).astype(np.float32),
    }
    user_vectors = np.column_stack([user_factors, (user_bias / bias_scale).astype(np.float32)])
    return FitResult(create_scorer(arrays, scorer_spec), config.to_settings(), losses, user_vectors)


def _compute_mean_ratings(interactions: Interactions) -> "csr_array":
    """Return the sequence-by-item matrix in which repeated ratings of an item are averaged."""
    matrix, unit_weights = interactions.interaction_matrix.copy(), np.ones(len(interactions), "f4")
    matrix.data /= interactions.histories.to_sparse_matrix(unit_weights, matrix.shape[1]).data
    return matrix


def _fit_biases(
    matrix: "csr_array", mean_rating: float
) -> tuple[Float64Array, Float64Array, FloatArray]:
    """Return the user biases, the item biases, and the residual of each rating in `matrix`."""
    user_count, item_count = matrix.shape
    user_rating_counts, item_rows = np.diff(matrix.indptr), matrix.indices
    user_rows = np.repeat(np.arange(user_count), user_rating_counts)
    item_rating_counts = np.bincount(item_rows, minlength=item_count)
    centered_ratings, user_bias = matrix.data - mean_rating, np.zeros(user_count)
    for _ in range(_BIAS_ITERATIONS):
        item_sums = np.bincount(item_rows, centered_ratings - user_bias[user_rows], item_count)
        item_bias = item_sums / (item_rating_counts + _ITEM_SHRINKAGE)
        user_sums = np.bincount(user_rows, centered_ratings - item_bias[item_rows], user_count)
        user_bias[:] = user_sums / (user_rating_counts + _USER_SHRINKAGE)
    residuals = centered_ratings - user_bias[user_rows] - item_bias[item_rows]
    return user_bias, item_bias, residuals.astype(np.float32)


def _compute_coefficients(residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
    return np.ones_like(residuals), residuals


def compute_holdout_errors(interactions: Interactions, config: BiasedMfConfig) -> ValidationReport:
    """Return the holdout RMSE, its confidence margin, and the RMSE of the mean rating.

    The holdout set is a random `_HOLDOUT_FRACTION` of the ratings in `interactions`.
    """
    is_held_out = np.random.default_rng(config.seed).random(len(interactions)) < _HOLDOUT_FRACTION
    if is_held_out.all() or not is_held_out.any():
        return {}
    training_interactions, row_mapping = interactions.select_events(~is_held_out)
    scorer, _, _, user_vectors = fit_biased_mf(training_interactions, config, None, None)
    assert user_vectors is not None
    item_rows = row_mapping[interactions.item_rows[is_held_out]]
    true_ratings, mean_rating = (
        interactions.weights[is_held_out],
        training_interactions.weights.mean(),
    )
    target_vectors = scorer.target_vectors[item_rows]
    target_vectors[item_rows < 0, :-1] = 0
    item_bias = np.where(item_rows < 0, mean_rating, scorer.bias[item_rows])
    query_vectors = user_vectors[interactions.sequence_ids[is_held_out]]
    predictions = np.einsum("ij,ij->i", query_vectors, target_vectors) + item_bias
    prediction_errors = (predictions.clip(*scorer.spec["scale"]) - true_ratings).astype(float)
    mean_squared_error, confidence_margin = compute_mean_and_margin(prediction_errors**2)
    return {
        "rmse": mean_squared_error**0.5,
        "rmse_margin": (mean_squared_error + confidence_margin) ** 0.5 - mean_squared_error**0.5,
        "rmse_of_mean": float(np.sqrt(np.mean((true_ratings - mean_rating) ** 2))),
    }


SPEC = MethodSpec(
    config_class=BiasedMfConfig,
    fit=fit_biased_mf,
    search_space={"dim": DIM_RANGE, "epochs": EPOCHS_RANGE, "reg": REGULARIZATION_RANGE},
    warm_start=WarmStartSpec(fit_biased_mf, min_epoch_fraction=0.2),
    compute_holdout_errors=compute_holdout_errors,
    requires_ratings=True,
    supports_cuda=True,
    cuda_limits={"dim": MAX_CUDA_ROW_LENGTH},
)
