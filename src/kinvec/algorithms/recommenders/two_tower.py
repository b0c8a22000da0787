"""two-tower: an in-batch softmax between users (history, features) and items (id, features)."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

from kinvec.algorithms.recommenders.fit_result import FitResult, embed_in_batches
from kinvec.algorithms.recommenders.method_spec import (
    DIM_RANGE,
    EPOCHS_RANGE,
    LEARNING_RATE_RANGE,
    WINDOW_RANGE,
    AutoPolicy,
    LinearRange,
    MethodSpec,
    RecommenderConfig,
    RelativeRange,
)
from kinvec.data.interactions import Interactions
from kinvec.devices import get_torch_device
from kinvec.recommend.scorers import Scorer, create_scorer
from kinvec.training.loop import ProgressCallback, TrainingCallback, check_finite
from kinvec.typing import FloatArray
from kinvec.validation import require_extra

# A trial takes longer than those of all other methods together, and fewer events cannot train it.
_AUTO_EVENT_COUNTS = range(1_000, 100_001)


@dataclass(frozen=True, kw_only=True)
class TwoTowerConfig(RecommenderConfig):
    """The hyperparameters of the two-tower model. `device` may be any PyTorch device."""

    dim: int = 128
    """The embedding dimension."""
    window: int = 12
    """The number of previous baskets in the context."""
    epochs: int | None = None
    """The number of epochs; by default selected by early stopping, up to 30."""
    lr: float = 0.15
    """The Adagrad learning rate of the embeddings, before division by the square root of `dim`."""
    dropout: float = 0.1
    """The dropout rate of context items and of query dimensions."""
    temperature: float = 0.11
    """The softmax temperature."""


def fit_two_tower(
    interactions: Interactions,
    config: TwoTowerConfig,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
) -> FitResult:
    """Train both towers, without checkpoints. Cold-start ids are embedded from their features."""
    with require_extra("torch", "`method='two-tower'`"):
        from kinvec.algorithms.recommenders.two_tower_network import TowerHyperparameters
        from kinvec.algorithms.recommenders.two_tower_trainer import train_towers
    from kinvec.algorithms.recommenders.context import create_context_scorer

    device = get_torch_device("auto" if config.device is None else config.device)
    rng = np.random.default_rng(config.seed)
    hyperparameters = TowerHyperparameters(
        config.dim, config.window, config.lr, config.dropout, config.temperature
    )
    tower_outputs = train_towers(
        interactions, hyperparameters, config.epochs, config, device, rng, progress
    )
    check_finite(config.lr, tower_outputs.item_vectors, tower_outputs.position_weights)
    bias = np.zeros(len(tower_outputs.item_vectors), np.float32)
    scorer = create_context_scorer(
        tower_outputs.item_vectors, bias, tower_outputs.position_weights, config.temperature
    )
    user_vectors = _compute_user_vectors(interactions, scorer, tower_outputs.user_feature_vectors)
    settings = replace(config, epochs=len(tower_outputs.losses), device=str(device)).to_settings()
    return FitResult(scorer, settings, tower_outputs.losses, user_vectors)


def _compute_user_vectors(
    interactions: Interactions, scorer: Scorer, user_feature_vectors: FloatArray
) -> FloatArray:
    """Return each sequence's history vector plus its user feature vector, normalized."""
    unnormalized_scorer = create_scorer(
        scorer.arrays, {"rule": "summing", "spread": scorer.spec["spread"]}
    )
    user_vectors = embed_in_batches(
        unnormalized_scorer, interactions.histories, interactions.sequence_count
    )
    user_vectors[: len(user_feature_vectors)] += user_feature_vectors
    user_vectors *= scorer.spec["length"] / np.linalg.norm(
        user_vectors, axis=1, keepdims=True
    ).clip(1e-12)
    return user_vectors


def _is_auto_candidate(interactions: Interactions) -> bool:
    """Return whether `interactions` has features and an event count in `_AUTO_EVENT_COUNTS`.

    The result is False if PyTorch is not installed.
    """
    has_features = interactions.item_features is not None or interactions.user_features is not None
    return has_features and len(interactions) in _AUTO_EVENT_COUNTS and bool(find_spec("torch"))


SPEC = MethodSpec(
    config_class=TwoTowerConfig,
    fit=fit_two_tower,
    search_space={
        "dim": DIM_RANGE,
        "window": WINDOW_RANGE,
        "epochs": EPOCHS_RANGE,
        "lr": LEARNING_RATE_RANGE,
        "dropout": LinearRange(0, 0.6),
        "temperature": RelativeRange(2.5),
    },
    auto_policy=AutoPolicy(cost_rank=3, is_applicable=_is_auto_candidate),
    supports_features=True,
    supports_cuda=True,
    uses_pytorch=True,
)
