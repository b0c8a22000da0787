"""One half-step of alternating least squares, by Jacobi-preconditioned conjugate gradients.

Each factor row x approximately solves `A x = b`, where `A = D + l2_penalty * I + sum(c y y')` and
`b = sum(t y)`. The sums run over the row's nonzeros, each with a confidence c, a target t and a
row y of the fixed factor. The caller rotates both factors so that the Gram matrix D is diagonal.
"""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.kernels.compiler import jit_inline, jit_kernel, jit_subroutine
from kinvec.kernels.memory import gather_int64, get_address, increment_counter, prefetch_for_write
from kinvec.kernels.simd import (
    accumulate_products,
    advance_offset,
    fma,
    load_vector,
    load_vectors,
    splat_scalar,
    splat_scalars,
    store_vector,
    sum_each_vector,
)
from kinvec.kernels.value_types import Address, AddressArray, Addresses, Scalar
from kinvec.kernels.vector_math import axpby, compute_dot, multiply_rows
from kinvec.typing import BoolArray, FloatArray, Int32Array, Int64Array

ROWS_PER_CHUNK = 64  # the unit of work of a thread
_GROUP_SIZE = 8  # fixed rows that are processed together
_GROUPS_PER_BLOCK = 8  # groups whose dot products are computed before use, to hide their latency
_PREFETCH_DISTANCE = 16  # in nonzeros
_ZERO_ACCUMULATORS = (0.0,) * _GROUP_SIZE


class LeastSquaresProblem(NamedTuple):
    """A CSR matrix with a confidence and a target per nonzero, and an L2 penalty per row."""

    offsets: Int64Array
    column_indices: Int32Array
    confidences: FloatArray
    targets: FloatArray
    l2_penalties: FloatArray


class SolverWorkspace(NamedTuple):
    """One thread's scratch memory for `solve_least_squares`."""

    fixed_addresses: AddressArray  # the fixed rows of the current row's nonzeros
    dot_products: FloatArray
    vectors: FloatArray  # the working vectors of conjugate gradients


def create_solver_workspace(problem: LeastSquaresProblem, dim: int) -> SolverWorkspace:
    """Return a `SolverWorkspace` for any row of `problem` and factors with `dim` columns."""
    capacity = int(np.diff(problem.offsets).max()) + _GROUP_SIZE + _PREFETCH_DISTANCE
    return SolverWorkspace(
        fixed_addresses=np.zeros(capacity, np.intp),
        dot_products=create_aligned_matrix(1, 128)[0],
        vectors=create_aligned_matrix(6, dim),
    )


@jit_inline
def _get_group_addresses(workspace: SolverWorkspace, start: int) -> Addresses:
    return gather_int64(get_address(workspace.fixed_addresses, start), (0, 1, 2, 3, 4, 5, 6, 7))


@jit_subroutine
def _add_sparse_terms(
    problem: LeastSquaresProblem,
    row: int,
    workspace: SolverWorkspace,
    x: Address,
    out: Address,
    is_residual: bool,
) -> float:
    """Add `sum(c (y . x) y)` over the nonzeros of `row` to `out`.

    If `is_residual`, also subtract `sum(t y)` and return `sum((c (y . x) - 2 t) (y . x))`.
    Otherwise return 0.
    """
    start, nonzero_count = problem.offsets[row], problem.offsets[row + 1] - problem.offsets[row]
    row_bytes = workspace.vectors.strides[0]
    dot_products = workspace.dot_products
    target_weight = np.float32(is_residual)
    loss = np.float32(0)
    for block_start in range(0, nonzero_count, _GROUP_SIZE * _GROUPS_PER_BLOCK):
        block_size = min(nonzero_count - block_start, _GROUP_SIZE * _GROUPS_PER_BLOCK)
        for k in range(0, block_size, _GROUP_SIZE):
            group_addresses, partial_sums, offset = (
                _get_group_addresses(workspace, block_start + k),
                splat_scalars(_ZERO_ACCUMULATORS),
                0,
            )
            while offset < row_bytes:
                partial_sums = accumulate_products(
                    load_vector(x, offset), load_vectors(group_addresses, offset), partial_sums
                )
                offset = advance_offset(offset)
            store_vector(get_address(dot_products, k), 0, sum_each_vector(partial_sums))
            if is_residual:
                group_addresses, offset = (
                    _get_group_addresses(workspace, block_start + k + _PREFETCH_DISTANCE),
                    0,
                )
                while offset < row_bytes:
                    prefetch_for_write(group_addresses, offset)
                    offset = advance_offset(offset)
        confidences, targets = (
            problem.confidences[start + block_start :],
            problem.targets[start + block_start :],
        )
        if is_residual:
            for k in range(block_size):
                loss += (confidences[k] * dot_products[k] - targets[k] - targets[k]) * dot_products[
                    k
                ]
        for k in range(block_size):
            dot_products[k] = confidences[k] * dot_products[k] - target_weight * targets[k]
        for k in range(_GROUP_SIZE):
            dot_products[np.uint64(block_size + k)] = 0
        for k in range(0, block_size, _GROUP_SIZE):
            group_addresses, group_weights, offset = (
                _get_group_addresses(workspace, block_start + k),
                dot_products[k:],
                0,
            )
            weights = splat_scalars(
                (
                    group_weights[0],
                    group_weights[1],
                    group_weights[2],
                    group_weights[3],
                    group_weights[4],
                    group_weights[5],
                    group_weights[6],
                    group_weights[7],
                )
            )
            while offset < row_bytes:
                y = load_vectors(group_addresses, offset)
                first_sum = fma(
                    weights[2],
                    y[2],
                    fma(weights[1], y[1], fma(weights[0], y[0], load_vector(out, offset))),
                )
                second_sum = fma(weights[6], y[6], fma(weights[5], y[5], weights[4] * y[4]))
                store_vector(
                    out,
                    offset,
                    fma(weights[3], y[3], first_sum) + fma(weights[7], y[7], second_sum),
                )
                offset = advance_offset(offset)
    return float(loss)


@jit_inline
def _solve_row(
    problem: LeastSquaresProblem,
    row: int,
    workspace: SolverWorkspace,
    x: Address,
    gram_diagonal: Address,
    mean_squares: Address,
    iteration_count: int,
) -> float:
    """Update `x` by conjugate gradients, and return its initial `x'Ax - 2b'x`.

    `residual` is `A x - b`, so the search direction starts as its negation.
    """
    row_bytes, work_vectors = workspace.vectors.strides[0], workspace.vectors
    diagonal = get_address(work_vectors, 0)
    preconditioner = get_address(work_vectors, 1)
    residual = get_address(work_vectors, 2)
    preconditioned_residual = get_address(work_vectors, 3)
    search_direction = get_address(work_vectors, 4)
    matrix_vector_product = get_address(work_vectors, 5)
    confidence_sum = np.float32(0)
    for nonzero_index in range(problem.offsets[row], problem.offsets[row + 1]):
        confidence_sum += problem.confidences[np.uint64(nonzero_index)]
    offset = 0
    while offset < row_bytes:
        diagonal_vector = load_vector(gram_diagonal, offset) + problem.l2_penalties[row]
        store_vector(diagonal, offset, diagonal_vector)
        store_vector(
            preconditioner,
            offset,
            splat_scalar(1.0)
            / fma(load_vector(mean_squares, offset), confidence_sum, diagonal_vector),
        )
        store_vector(residual, offset, diagonal_vector * load_vector(x, offset))
        store_vector(search_direction, offset, splat_scalar(0.0))
        offset = advance_offset(offset)
    loss = compute_dot(residual, x, row_bytes) + _add_sparse_terms(
        problem, row, workspace, x, residual, True
    )
    previous_rho: Scalar = np.float32(1)
    for _ in range(iteration_count):
        multiply_rows(preconditioned_residual, preconditioner, residual, row_bytes)
        rho = compute_dot(preconditioned_residual, residual, row_bytes)
        if not rho > 1e-20:
            break
        axpby(
            search_direction,
            -1.0,
            preconditioned_residual,
            rho / previous_rho,
            search_direction,
            row_bytes,
        )
        multiply_rows(matrix_vector_product, diagonal, search_direction, row_bytes)
        _add_sparse_terms(problem, row, workspace, search_direction, matrix_vector_product, False)
        step_size = rho / compute_dot(search_direction, matrix_vector_product, row_bytes)
        axpby(x, 1.0, x, step_size, search_direction, row_bytes)
        axpby(residual, 1.0, residual, step_size, matrix_vector_product, row_bytes)
        previous_rho = rho
    return float(loss)


@jit_kernel
def solve_least_squares(
    problem: LeastSquaresProblem,
    fixed_factor: FloatArray,
    factor: FloatArray,
    diagonals: FloatArray,
    iteration_count: int,
    workspace: SolverWorkspace,
    chunk_counter: Int64Array,
    stop_flag: BoolArray,
) -> float:
    """Update the rows of `factor` in place, claiming chunks from the shared `chunk_counter`.

    `diagonals[0]` is the diagonal of D, and `diagonals[1]` is the mean of `y**2`, for the
    preconditioner. Returns the sum of `x'Ax - 2b'x` over the claimed rows before their update.
    """
    loss = 0.0
    while not stop_flag[0]:
        first_row = increment_counter(get_address(chunk_counter, 0)) * ROWS_PER_CHUNK
        if first_row >= len(factor):
            break
        for row in range(first_row, min(first_row + ROWS_PER_CHUNK, len(factor))):
            start, end = problem.offsets[row], problem.offsets[row + 1]
            # The padding is the nonzeros of the next rows, which are thereby prefetched.
            for k in range(end - start + _GROUP_SIZE + _PREFETCH_DISTANCE):
                nonzero_index = np.uint64(min(start + k, len(problem.column_indices) - 1))
                workspace.fixed_addresses[np.uint64(k)] = get_address(
                    fixed_factor, problem.column_indices[nonzero_index]
                )
            gram_diagonal, mean_squares = get_address(diagonals, 0), get_address(diagonals, 1)
            loss += _solve_row(
                problem,
                row,
                workspace,
                get_address(factor, row),
                gram_diagonal,
                mean_squares,
                iteration_count,
            )
    return loss
