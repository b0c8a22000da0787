"""als: weighted matrix factorization for implicit feedback (Hu, Koren and Volinsky 2008)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult, round_to_two_digits
from kinvec.algorithms.recommenders.method_spec import (
    DIM_RANGE,
    EPOCHS_RANGE,
    MAX_CUDA_ROW_LENGTH,
    REGULARIZATION_RANGE,
    AutoPolicy,
    MethodSpec,
    RecommenderConfig,
    RelativeRange,
    WarmStartSpec,
)
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.data.interactions import Interactions
from kinvec.metadata import ScorerSpec
from kinvec.recommend.scorers import compute_confidence, create_scorer
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.typing import FloatArray

# The fraction of `reg`, at the mean interaction count, that scales with a row's interaction count.
_COUNT_SCALED_FRACTION = 0.25


@dataclass(frozen=True, kw_only=True)
class AlsConfig(RecommenderConfig):
    """The hyperparameters of implicit-feedback ALS."""

    dim: int = 128
    """The number of latent factors."""
    epochs: int = 10
    """The number of alternating iterations."""
    alpha: float | None = None
    """The confidence scale; by default it grows with the sparsity of the matrix."""
    reg: float | None = None
    """The L2 regularization; by default it grows with `alpha` and the interaction count."""


def fit_als(
    interactions: Interactions,
    config: AlsConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
    warm_start: WarmStart | None = None,
) -> FitResult:
    """Factorize the confidence-weighted interaction matrix by alternating least squares."""
    from kinvec.algorithms.recommenders.als_solver import LeastSquaresObjective, fit_factors

    matrix = interactions.interaction_matrix
    cell_count = math.prod(matrix.shape)
    default_alpha = round_to_two_digits(min(0.27 * (cell_count / matrix.nnz) ** 0.6, 100))
    alpha = default_alpha if config.alpha is None else config.alpha
    default_reg = 11 * max(alpha, 0.5) ** 0.45 * min(matrix.nnz / 30_000, 1) ** 0.5
    reg = round_to_two_digits(default_reg) if config.reg is None else config.reg
    config = replace(config, alpha=alpha, reg=reg)
    median_weight = float(np.median(matrix.data))
    scorer_spec: ScorerSpec = {
        "rule": "solving",
        "alpha": alpha,
        "unit": median_weight,
        "ridge": reg * (1 - _COUNT_SCALED_FRACTION),
        "ridge_per_link": reg * _COUNT_SCALED_FRACTION * math.sqrt(cell_count) / matrix.nnz,
    }

    def compute_coefficients(weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        confidences = compute_confidence(weights, alpha, median_weight)
        return confidences, 1 + confidences

    objective = LeastSquaresObjective(matrix, compute_coefficients, scorer_spec, is_implicit=True)
    user_factors, item_factors, losses = fit_factors(
        objective, config, config.dim, config.epochs, progress, callback, warm_start
    )
    arrays = {"vectors": item_factors, "gram": item_factors.T @ item_factors}
    return FitResult(create_scorer(arrays, scorer_spec), config.to_settings(), losses, user_factors)


SPEC = MethodSpec(
    config_class=AlsConfig,
    fit=fit_als,
    search_space={
        "dim": DIM_RANGE,
        "epochs": EPOCHS_RANGE,
        "alpha": RelativeRange(5),
        "reg": REGULARIZATION_RANGE,
    },
    warm_start=WarmStartSpec(fit_als, min_epoch_fraction=0.2),
    auto_policy=AutoPolicy(cost_rank=0),
    supports_cuda=True,
    cuda_limits={"dim": MAX_CUDA_ROW_LENGTH},
)
