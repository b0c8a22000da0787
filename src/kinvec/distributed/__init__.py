"""Collective communication over torch.distributed, and a sharded embedding table."""

from kinvec.validation import require_extra

with require_extra("torch", "Distributed execution"):
    import torch  # noqa: F401
