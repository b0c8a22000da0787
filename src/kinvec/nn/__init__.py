"""PyTorch embedding layers for raw ids and feature tables."""

from kinvec.validation import require_extra

with require_extra("torch", "kinvec.nn"):
    from kinvec.nn.embedding import Embedding, EmbeddingBag
    from kinvec.nn.features import FeatureEmbedding
    from kinvec.nn.sharded import (
        ShardedEmbedding,
        ShardedEmbeddingBag,
        get_dense_state_dict,
        get_local_state_dict,
    )

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "FeatureEmbedding",
    "ShardedEmbedding",
    "ShardedEmbeddingBag",
    "get_dense_state_dict",
    "get_local_state_dict",
]
