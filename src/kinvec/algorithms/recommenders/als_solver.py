"""Alternating least squares with conjugate gradients, for implicit feedback and for ratings."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from kinvec.algorithms.recommenders.method_spec import RecommenderConfig
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.devices import check_free_memory, is_cuda_requested
from kinvec.kernels.aligned_matrix import create_aligned_matrix, create_random_matrix
from kinvec.kernels.least_squares import (
    ROWS_PER_CHUNK,
    LeastSquaresProblem,
    create_solver_workspace,
    solve_least_squares,
)
from kinvec.metadata import ScorerSpec
from kinvec.parallel import limit_blas_threads
from kinvec.recommend.scorers import compute_regularization
from kinvec.training.loop import (
    ProgressCallback,
    TrainingCallback,
    TrainingLoop,
    TrainingState,
    check_finite,
)
from kinvec.typing import FloatArray

if TYPE_CHECKING:
    from kinvec.algorithms.cuda.als import CudaSolver

type Diagonalizer = Callable[[FloatArray, int], tuple[FloatArray, FloatArray]]

_CONJUGATE_GRADIENT_STEPS = 2  # the iteration count per row and epoch
_ROTATION_BLOCK_ROWS = 2048
_MIN_PARALLEL_NONZEROS = 20_000


class LeastSquaresObjective(NamedTuple):
    """A weighted, L2-regularized matrix factorization objective.

    Attributes:
        matrix: The sequence-by-item matrix of observed values.
        compute_coefficients: Maps observed values to the solver's confidences and targets.
        scorer_spec: Holds the regularization coefficients.
        is_implicit: Whether unobserved entries count as zeros with confidence 1.
    """

    matrix: csr_array
    compute_coefficients: Callable[[FloatArray], tuple[FloatArray, FloatArray]]
    scorer_spec: ScorerSpec
    is_implicit: bool

    def create_problem(self, compressed_matrix: csr_array | csc_array) -> LeastSquaresProblem:
        """Return the problem for the major axis of `matrix` in CSR (users) or CSC (items) form."""
        return LeastSquaresProblem(
            compressed_matrix.indptr.astype(np.int64),
            compressed_matrix.indices.astype(np.int32, copy=False),
            *self.compute_coefficients(compressed_matrix.data),
            compute_regularization(np.diff(compressed_matrix.indptr), self.scorer_spec),
        )


def fit_factors(
    objective: LeastSquaresObjective,
    config: RecommenderConfig,
    dim: int,
    epochs: int,
    progress: ProgressCallback | None,
    callback: TrainingCallback | None,
    warm_start: WarmStart | None,
) -> tuple[FloatArray, FloatArray, list[float]]:
    """Minimize `objective`, and return the user factors, item factors and per-epoch losses."""
    matrix = objective.matrix
    user_problem = objective.create_problem(matrix)
    problems = {"users": user_problem, "items": objective.create_problem(matrix.tocsc())}
    rng = np.random.default_rng(config.seed)
    user_factors, item_factors = (
        create_random_matrix(rng, row_count, dim, 0.3 / dim**0.5) for row_count in matrix.shape
    )
    if warm_start:
        warm_start.initialize_factors(user_factors, item_factors)
    factors = {"users": user_factors, "items": item_factors}
    total_confidences = user_problem.confidences + objective.is_implicit
    constant_loss = float(np.sum(user_problem.targets**2 / total_confidences, dtype=np.float64))
    del total_confidences
    diagonalize_gram = partial(_diagonalize_gram, dim=dim, is_implicit=objective.is_implicit)
    state = TrainingState(factors, user_problem, config.to_settings())
    cuda_solver = _create_cuda_solver(factors, problems, diagonalize_gram, dim, config.device)
    if cuda_solver:
        state = state._replace(copy_to_host=cuda_solver.parameters.copy_to_host)

    def solve_factor(name: str, fixed_name: str) -> float:
        if cuda_solver:
            return cuda_solver.solve_factor(name, fixed_name)
        fixed_factors, solutions = factors[fixed_name], factors[name]
        return _solve_on_cpu(loop, problems[name], fixed_factors, solutions, diagonalize_gram)

    def train_half_steps(start: int, stop: int) -> tuple[float, int]:
        """Run half-steps `start` to `stop`; return the loss sum and the nonzero count.

        Half-step 0 solves for the items, and half-step 1 for the users.
        """
        if start == 0:
            if warm_start and not loop.losses:  # new users' random factors must not affect items
                solve_factor("users", "items")
            solve_factor("items", "users")
        if stop == 1:
            return 0, 0
        return constant_loss + solve_factor("users", "items"), matrix.nnz

    thread_count = config.threads if matrix.nnz > _MIN_PARALLEL_NONZEROS else 1
    with (
        TrainingLoop(epochs, matrix.nnz, thread_count, progress, state, callback) as loop,
        limit_blas_threads(),
    ):
        for _ in loop.iterate_epochs():
            loss_sum, _ = loop.run_rounds(2, train_half_steps)
            loop.finish_epoch(loss_sum / matrix.nnz, math.inf, 0)
    state.copy_to_host()
    check_finite(0, user_factors, item_factors)
    return (
        np.ascontiguousarray(user_factors[:, :dim]),
        np.ascontiguousarray(item_factors[:, :dim]),
        loop.losses,
    )


def _create_cuda_solver(
    factors: dict[str, FloatArray],
    problems: dict[str, LeastSquaresProblem],
    diagonalize_gram: Diagonalizer,
    dim: int,
    device: str | None,
) -> "CudaSolver | None":
    if not is_cuda_requested(device):
        return None
    nonzero_count = len(problems["users"].column_indices)
    factor_bytes = [matrix.nbytes for matrix in factors.values()]
    row_count = sum(map(len, factors.values()))
    check_free_memory(
        device,
        # Conjugate gradients need three more matrices with the shape of the solution.
        sum(factor_bytes) + 3 * max(factor_bytes) + 48 * nonzero_count + 96 * row_count,
        f"ALS on {nonzero_count:,} user-item pairs with `dim={dim}`",
    )
    from kinvec.algorithms.cuda.als import CudaSolver

    return CudaSolver(factors, problems, diagonalize_gram, _CONJUGATE_GRADIENT_STEPS, device)


def _diagonalize_gram(
    gram: FloatArray, row_count: int, dim: int, is_implicit: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the kernels' `diagonals`, and the rotation that diagonalizes `gram`."""
    diagonals, rotation = create_aligned_matrix(2, len(gram)), np.eye(len(gram), dtype=np.float32)
    diagonals[0, :dim], rotation[:dim, :dim] = np.linalg.eigh(gram[:dim, :dim])
    diagonals[1] = diagonals[0].clip(0) / row_count
    diagonals[0] = diagonals[0].clip(0) if is_implicit else 0
    return diagonals, rotation


def _solve_on_cpu(
    loop: TrainingLoop,
    problem: LeastSquaresProblem,
    fixed_factors: FloatArray,
    solutions: FloatArray,
    diagonalize_gram: Diagonalizer,
) -> float:
    """Rotate both matrices to diagonalize the Gram matrix of `fixed_factors`; update `solutions`.

    Return the part of the loss that depends on the factors.
    """
    fixed_shards = np.array_split(fixed_factors, loop.thread_count)
    solution_shards = np.array_split(solutions, loop.thread_count)
    shard_grams = loop.run_in_threads([partial(_compute_gram, shard) for shard in fixed_shards])
    diagonals, rotation = diagonalize_gram(np.sum(shard_grams, axis=0), len(fixed_factors))
    shard_pairs = zip(fixed_shards, solution_shards, strict=True)
    loop.run_in_threads([partial(_rotate_in_place, rotation, *shards) for shards in shard_pairs])

    next_chunk = np.array([len(solutions) // ROWS_PER_CHUNK + 1])
    solve_chunks = partial(
        solve_least_squares, problem, fixed_factors, solutions, diagonals, _CONJUGATE_GRADIENT_STEPS
    )
    workspaces = [
        create_solver_workspace(problem, fixed_factors.shape[1]) for _ in range(loop.thread_count)
    ]
    # With no chunk left, this call only compiles the kernel, in the thread that handles SIGINT.
    solve_chunks(workspaces[0], next_chunk, loop.stop_flag)
    next_chunk[0] = 0
    jobs = [
        partial(solve_chunks, workspace, next_chunk, loop.stop_flag) for workspace in workspaces
    ]
    return sum(loop.run_in_threads(jobs))


def _compute_gram(matrix: FloatArray) -> FloatArray:
    return matrix.T @ matrix


def _rotate_in_place(rotation: FloatArray, *matrices: FloatArray) -> None:
    for matrix in matrices:
        for start in range(0, len(matrix), _ROTATION_BLOCK_ROWS):
            block = matrix[start : start + _ROTATION_BLOCK_ROWS]
            block[:] = block @ rotation
