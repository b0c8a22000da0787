"""The parameters of a previous model, from which an incremental update continues training."""

from typing import NamedTuple

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.metadata import Settings
from kinvec.recommend.scorers import Scorer, create_scorer
from kinvec.search.procrustes import fit_procrustes_rotation, rotate_arrays
from kinvec.typing import BoolArray, FloatArray, Int64Array

# At the original learning rate, skip-gram would overwrite the trained embeddings.
SKIPGRAM_LEARNING_RATE_FACTOR = 0.4


class WarmStart(NamedTuple):
    """A previous model, whose users and items are the first rows of the updated dataset.

    Attributes:
        scorer: The previous scorer, without the trend term of the bias.
        user_vectors: The previous user vectors.
        item_counts: The event count of each previous item.
        settings: The settings of the initial training.
        is_new_event: A mask of the updated dataset's events that are new or have gained weight.
        freeze_items: Whether the previous item vectors must not change.
    """

    scorer: Scorer
    user_vectors: FloatArray
    item_counts: Int64Array
    settings: Settings
    is_new_event: BoolArray
    freeze_items: bool

    def initialize_factors(self, user_factors: FloatArray, item_factors: FloatArray) -> None:
        """Copy the previous factors into the leading rows and columns of the new matrices."""
        item_count, dim = self.scorer.item_vectors.shape
        user_factors[: len(self.user_vectors), :dim] = self.user_vectors[:, :dim]
        item_factors[:item_count, :dim] = self.scorer.item_vectors


def align_to_previous_model(fit_result: FitResult, warm_start: WarmStart) -> FitResult:
    """Return `fit_result` Procrustes-aligned to `warm_start`, with any frozen item rows restored.

    The scores of a matrix factorization are invariant under this rotation.
    """
    previous_scorer, scorer = warm_start.scorer, fit_result.scorer
    previous_count, previous_dim = previous_scorer.item_vectors.shape
    shared_dim = min(previous_dim, scorer.item_vectors.shape[1])
    rotation = fit_procrustes_rotation(
        scorer.item_vectors[:previous_count, :shared_dim],
        previous_scorer.item_vectors[:, :shared_dim],
    )
    arrays = dict(scorer.arrays)
    if fit_result.user_vectors is not None:
        arrays["users.vectors"] = fit_result.user_vectors
    arrays = rotate_arrays(arrays, rotation)
    if warm_start.freeze_items:
        for name in arrays.keys() & {"vectors", "targets"}:
            arrays[name][:previous_count] = previous_scorer.arrays[name]
        if "gram" in arrays:
            arrays["gram"] = arrays["vectors"].T @ arrays["vectors"]
    user_vectors = arrays.pop("users.vectors", None)
    return fit_result._replace(scorer=create_scorer(arrays, scorer.spec), user_vectors=user_vectors)
