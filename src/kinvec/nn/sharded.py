"""Embedding layers whose rows are sharded over the ranks of a job."""

import torch

from kinvec.distributed.sharded_table import ShardedTable
from kinvec.nn.embedding import Embedding, EmbeddingBag
from kinvec.nn.table_module import SHARDED_STATE_MODE, ShardedStateMode


class ShardedEmbedding(Embedding):
    """An `Embedding` backed by a `ShardedTable`, with the same parameters.

    Every rank must make the same calls, each with its own ids. Gradients are averaged over the
    ranks, as in DistributedDataParallel.
    """

    _table_class = ShardedTable


class ShardedEmbeddingBag(EmbeddingBag):
    """An `EmbeddingBag` backed by a `ShardedTable`, with the same parameters.

    Every rank must make the same calls, each with its own bags. Gradients are averaged over the
    ranks, as in DistributedDataParallel.
    """

    _table_class = ShardedTable


def get_dense_state_dict(module: torch.nn.Module) -> dict[str, object]:
    """Return `module.state_dict()` without the sharded rows, which `layer.table.save` writes.

    Args:
        module: A module that may contain sharded layers.

    Returns:
        A state dict. Loading it leaves the sharded tables unchanged.
    """
    return _get_state_dict(module, "none")


def get_local_state_dict(module: torch.nn.Module) -> dict[str, object]:
    """Return `module.state_dict()` with this rank's sharded rows. Every rank must save its own.

    Args:
        module: A module that may contain sharded layers.

    Returns:
        A state dict that loads only on the same rank of a job with the same world size.
    """
    return _get_state_dict(module, "local")


def _get_state_dict(module: torch.nn.Module, mode: ShardedStateMode) -> dict[str, object]:
    context_token = SHARDED_STATE_MODE.set(mode)
    try:
        return module.state_dict()
    finally:
        SHARDED_STATE_MODE.reset(context_token)
