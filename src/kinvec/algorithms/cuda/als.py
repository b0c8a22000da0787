"""Alternating least squares on a CUDA device."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from kinvec.algorithms.cuda.parameters import DeviceParameters
from kinvec.devices import open_cuda_device, use_device
from kinvec.kernels.cuda.least_squares import accumulate_products, step_conjugate_gradients
from kinvec.kernels.cuda.runtime import (
    count_blocks,
    get_block_rows,
    round_up_to_power_of_two,
    upload_array,
)
from kinvec.kernels.least_squares import LeastSquaresProblem
from kinvec.typing import FloatArray

_SEGMENT_LENGTH = 256  # the maximum number of nonzeros per row segment
_ROTATION_ELEMENTS = 1 << 25
_BLOCK_ELEMENTS, _WARP_COUNT = 1024, 4


class SegmentedMatrix(NamedTuple):
    """A `LeastSquaresProblem` on the device, with rows split into segments sorted by length."""

    segments: tuple[Tensor, Tensor, Tensor]  # each segment's row, start offset and length
    nonzeros: tuple[Tensor, ...]  # column indices, confidences and targets
    regularizations: Tensor
    confidence_sums: Tensor


def upload_problem(problem: LeastSquaresProblem, device: torch.device) -> SegmentedMatrix:
    """Copy `problem` to `device`, and return it with its rows split into segments."""
    offsets = upload_array(problem.offsets, device)
    nonzeros = tuple(
        upload_array(array, device)
        for array in (problem.column_indices, problem.confidences, problem.targets)
    )
    segment_counts = (offsets.diff() + _SEGMENT_LENGTH - 1) // _SEGMENT_LENGTH
    rows = torch.repeat_interleave(segment_counts)
    first_segments = segment_counts.cumsum(0) - segment_counts
    segment_positions = torch.arange(len(rows), device=device) - first_segments[rows]
    segment_starts = offsets[rows] + segment_positions * _SEGMENT_LENGTH
    segment_lengths, length_order = (
        (offsets[rows + 1] - segment_starts)
        .clamp_(max=_SEGMENT_LENGTH)
        .sort(descending=True, stable=True)
    )
    cumulative_confidences = torch.nn.functional.pad(
        nonzeros[1].cumsum(0, dtype=torch.float64), (1, 0)
    )
    return SegmentedMatrix(
        (rows[length_order].int(), segment_starts[length_order], segment_lengths.int()),
        nonzeros,
        upload_array(problem.l2_penalties, device),
        cumulative_confidences[offsets].diff().float(),
    )


def solve_rows(
    matrix: SegmentedMatrix,
    fixed_factors: Tensor,
    solutions: Tensor,
    diagonals: Tensor,
    step_count: int,
) -> float:
    """Update `solutions` in place with `step_count` conjugate gradient steps.

    Return the part of the loss that depends on `solutions` and `fixed_factors`.
    """
    (row_count, width), segment_count = solutions.shape, len(matrix.segments[0])
    block_rows = get_block_rows(width, _BLOCK_ELEMENTS, solutions.device)
    launch_options = {"WIDTH": width, "BLOCK_COLUMNS": round_up_to_power_of_two(width)}
    launch_options |= {"BLOCK_ROWS": block_rows, "num_warps": _WARP_COUNT}
    residuals, search_directions = torch.empty_like(solutions), torch.empty_like(solutions)
    matrix_vector_products = torch.zeros_like(solutions)
    total_loss = solutions.new_zeros(1, dtype=torch.float64)
    for step in range(step_count + 1):
        accumulate_products[(count_blocks(segment_count, block_rows),)](
            *matrix.segments, *matrix.nonzeros, fixed_factors,
            search_directions if step else solutions,
            matrix_vector_products, total_loss, segment_count, RESIDUAL=step == 0, **launch_options,
        )  # fmt: skip
        step_conjugate_gradients[(count_blocks(row_count, block_rows),)](
            solutions, residuals, search_directions, matrix_vector_products, diagonals,
            matrix.regularizations,
            matrix.confidence_sums, total_loss, row_count, INITIALIZE=step == 0, **launch_options,
        )  # fmt: skip
    return total_loss.item()


class CudaSolver:
    """An ALS solver on `device`, for the `factors` and `problems` named "users" and "items"."""

    def __init__(
        self,
        factors: Mapping[str, FloatArray],
        problems: Mapping[str, LeastSquaresProblem],
        diagonalize: Callable[[FloatArray, int], tuple[FloatArray, FloatArray]],
        step_count: int,
        device: str,
    ) -> None:
        self._diagonalize, self._step_count = diagonalize, step_count
        self._device = open_cuda_device(device)
        self.parameters = DeviceParameters(factors, self._device)
        with use_device(self._device):
            self._problems = {
                name: upload_problem(problem, self._device) for name, problem in problems.items()
            }

    def solve_factor(self, name: str, fixed_name: str) -> float:
        """Update the factor matrix `name` with `fixed_name` held fixed, and return the loss.

        Both matrices are first rotated so that the Gram matrix of `fixed_name` is diagonal.
        """
        with use_device(self._device):
            solutions, fixed_factors = self.parameters[name], self.parameters[fixed_name]
            basis = self._diagonalize(
                (fixed_factors.T @ fixed_factors).cpu().numpy(), len(fixed_factors)
            )
            diagonals, rotation_matrix = (upload_array(array, self._device) for array in basis)
            for factor in (fixed_factors, solutions):
                for block in torch.split(factor, _ROTATION_ELEMENTS // len(rotation_matrix)):
                    block.copy_(block @ rotation_matrix)
            return solve_rows(
                self._problems[name], fixed_factors, solutions, diagonals, self._step_count
            )
