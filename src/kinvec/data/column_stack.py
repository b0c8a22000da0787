"""Horizontal concatenation of dense and sparse matrices."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, hstack

from kinvec.typing import Array

type Matrix = Array | csr_array


def stack_columns(blocks: Sequence[Matrix], sparse: bool) -> Matrix:
    """Concatenate `blocks` into a float64 CSR array if `sparse`, or else into a NumPy array."""
    if sparse:
        return hstack([csr_array(block, dtype=np.float64) for block in blocks], format="csr")
    dense_blocks = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
    return np.hstack(dense_blocks, dtype=np.float64)
