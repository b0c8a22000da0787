"""itemcf: item-based collaborative filtering, with shrunk cosine similarity."""

from dataclasses import dataclass, replace

import numpy as np

from kinvec.algorithms.recommenders.event_weights import create_preference_matrix
from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.item_to_item import (
    SEARCH_SPACE,
    compute_default_dim,
    create_item_to_item_scorer,
    has_short_tail,
)
from kinvec.algorithms.recommenders.method_spec import AutoPolicy, MethodSpec, RecommenderConfig
from kinvec.data.interactions import Interactions
from kinvec.training.loop import ProgressCallback, TrainingCallback

# A longer history is subsampled to about this length, since its pair count is quadratic.
_MAX_HISTORY_LENGTH = 2_000


@dataclass(frozen=True, kw_only=True)
class ItemCfConfig(RecommenderConfig):
    """The hyperparameters of item-based collaborative filtering."""

    dim: int | None = None
    """The dimension of the SVD embeddings that `similar` searches; by default at most 64."""
    neighbours: int = 200
    """The number of nearest neighbors stored per item."""
    reg: float = 5.0
    """The shrinkage term that is added to each item's squared norm."""
    recency: float = 1.0
    """The exponent of the decay of a basket's weight with its age."""


def fit_itemcf(
    interactions: Interactions,
    config: ItemCfConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> FitResult:
    """Find each item's nearest neighbors, down-weighting each history by its log length."""
    from scipy.sparse import diags_array

    from kinvec.algorithms.sparse_products import multiply_top_k

    matrix = create_preference_matrix(interactions)
    history_lengths = np.repeat(np.diff(matrix.indptr), np.diff(matrix.indptr))
    rng = np.random.default_rng(config.seed)
    is_sampled = rng.random(matrix.nnz) * history_lengths < _MAX_HISTORY_LENGTH
    matrix.data *= is_sampled / np.sqrt(np.log2(1 + history_lengths))
    matrix.eliminate_zeros()
    item_norms = np.sqrt((matrix**2).sum(axis=0) + config.reg).astype(np.float32)
    matrix = matrix @ diags_array(1 / item_norms)
    k = config.neighbours + 1  # the top k include the item itself
    similarities = multiply_top_k(matrix.T, matrix, k, config.threads)
    source_rows = np.repeat(np.arange(similarities.shape[0]), np.diff(similarities.indptr))
    similarities.data[similarities.indices == source_rows] = 0
    similarities.eliminate_zeros()
    dim = config.dim or compute_default_dim(interactions)
    scorer = create_item_to_item_scorer(
        interactions, similarities, dim, config.recency, config.seed
    )
    return FitResult(scorer, replace(config, dim=dim).to_settings(), [])


SPEC = MethodSpec(
    config_class=ItemCfConfig,
    fit=fit_itemcf,
    search_space=SEARCH_SPACE,
    auto_policy=AutoPolicy(
        cost_rank=1,
        is_applicable=lambda interactions: not has_short_tail(interactions),
        is_fallback=True,
    ),
)
