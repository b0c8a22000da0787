"""Sparse matrix products that keep only the largest entries of each row."""

import numpy as np
from scipy.sparse import csr_array, csr_matrix, eye_array, sparray
from sparse_dot_topn import sp_matmul_topn


def multiply_top_k(left: sparray, right: sparray, k: int, threads: int) -> csr_array:
    """Return the `k` largest entries of each row of `left @ right`, with sorted columns."""
    left_matrix, right_matrix = _convert_operand(left), _convert_operand(right)
    if k >= right.shape[1]:  # `sp_matmul_topn` raises TypeError for this with several threads
        product = csr_array(left_matrix @ right_matrix)
    else:
        product = csr_array(sp_matmul_topn(left_matrix, right_matrix, k, n_threads=threads))
    product.sort_indices()
    return product


def prune_rows(matrix: sparray, k: int, threads: int) -> csr_array:
    """Return the `k` largest entries of each row of `matrix`."""
    return multiply_top_k(matrix, eye_array(matrix.shape[1]), k, threads)


def _convert_operand(matrix: sparray) -> csr_matrix:
    """Return `matrix` in the format that `sp_matmul_topn` requires."""
    matrix = matrix.tocsr()
    indices, offsets = (
        array.astype(np.int32, copy=False) for array in (matrix.indices, matrix.indptr)
    )
    return csr_matrix((matrix.data.astype(np.float32, copy=False), indices, offsets), matrix.shape)
