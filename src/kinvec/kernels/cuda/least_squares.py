"""Triton kernels that solve every row's least-squares system by conjugate gradients.

Each matrix-vector product is one launch of `accumulate_products`, over segments of the rows'
nonzeros, so that a row with millions of nonzeros is spread over the whole device.
"""

import triton
import triton.language as tl

from kinvec.kernels.cuda.indexing import get_block_indices, locate_rows

_MIN_RESIDUAL = tl.constexpr(1e-20)


@triton.jit(do_not_specialize=["segment_count"])
def accumulate_products(
    segment_rows: tl.tensor,
    segment_starts: tl.tensor,
    segment_lengths: tl.tensor,
    column_indices: tl.tensor,
    confidences: tl.tensor,
    targets: tl.tensor,
    fixed_factor: tl.tensor,
    vectors: tl.tensor,
    products: tl.tensor,
    total_loss: tl.tensor,
    segment_count: tl.int32,
    RESIDUAL: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Add `sum(c (y.x) y)` to the product of each row x of `vectors`.

    c is a nonzero's confidence, t its target, and y its column's row of the fixed factor.
    With `RESIDUAL`, also subtract `sum(t y)`, and add `sum((c y.x - 2t) y.x)` to `total_loss`.
    """
    segments = get_block_indices(BLOCK_ROWS)
    is_segment = segments < segment_count
    starts = tl.load(segment_starts + segments, is_segment, 0)
    lengths = tl.load(segment_lengths + segments, is_segment, 0)
    rows = tl.load(segment_rows + segments, is_segment, 0)
    row_offsets, row_mask = locate_rows(rows, is_segment, WIDTH, BLOCK_COLUMNS)
    x = tl.load(vectors + row_offsets, row_mask, 0)
    sums, losses = tl.zeros_like(x), tl.zeros([BLOCK_ROWS], tl.float32)
    for i in range(tl.max(lengths)):
        is_nonzero = i < lengths
        columns = tl.load(column_indices + starts + i, is_nonzero, 0)
        offsets, mask = locate_rows(columns, is_nonzero, WIDTH, BLOCK_COLUMNS)
        y = tl.load(fixed_factor + offsets, mask, 0)
        predictions = tl.sum(x * y, 1)
        coefficients = tl.load(confidences + starts + i, is_nonzero, 0) * predictions
        if RESIDUAL:
            t = tl.load(targets + starts + i, is_nonzero, 0)
            losses += (coefficients - 2 * t) * predictions
            coefficients -= t
        sums += coefficients[:, None] * y
    tl.atomic_add(products + row_offsets, sums, row_mask, sem="relaxed")
    if RESIDUAL:
        tl.atomic_add(total_loss, tl.sum(losses).to(tl.float64), sem="relaxed")


@triton.jit(do_not_specialize=["row_count"])
def step_conjugate_gradients(
    solutions: tl.tensor,
    residuals: tl.tensor,
    search_directions: tl.tensor,
    products: tl.tensor,
    diagonals: tl.tensor,
    regularizations: tl.tensor,
    confidence_sums: tl.tensor,
    total_loss: tl.tensor,
    row_count: tl.int32,
    INITIALIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Run one conjugate gradient iteration on `solutions`, and reset `products` to zero.

    `products` holds the matrix-vector products of `solutions` if `INITIALIZE` is true, and of
    `search_directions` otherwise. `residuals` and `search_directions` are updated in place.
    """
    rows, columns = get_block_indices(BLOCK_ROWS), tl.arange(0, BLOCK_COLUMNS)[None, :]
    is_row = rows < row_count
    offsets, mask = locate_rows(rows, is_row, WIDTH, BLOCK_COLUMNS)
    diagonal = tl.load(diagonals + columns, columns < WIDTH, 0)
    diagonal += tl.load(regularizations + rows, is_row, 1)[:, None]
    mean_squares = tl.load(diagonals + WIDTH + columns, columns < WIDTH, 0)
    weights = tl.load(confidence_sums + rows, is_row, 0)[:, None]
    preconditioner = 1 / (diagonal + weights * mean_squares)
    x, product = tl.load(solutions + offsets, mask, 0), tl.load(products + offsets, mask, 0)
    if INITIALIZE:
        tl.atomic_add(total_loss, tl.sum(diagonal * x * x).to(tl.float64), sem="relaxed")
        residual = product + diagonal * x
        direction = -preconditioner * residual
    else:
        residual = tl.load(residuals + offsets, mask, 0)
        direction = tl.load(search_directions + offsets, mask, 0)
        product += diagonal * direction
        rho = tl.sum(preconditioner * residual * residual, 1)
        is_active = rho > _MIN_RESIDUAL
        curvature = tl.where(is_active, tl.sum(direction * product, 1), 1)
        alpha = tl.where(is_active, rho / curvature, 0)[:, None]
        tl.store(solutions + offsets, x + alpha * direction, mask)
        residual += alpha * product
        beta = tl.sum(preconditioner * residual * residual, 1) / tl.where(is_active, rho, 1)
        direction = beta[:, None] * direction - preconditioner * residual
    tl.store(residuals + offsets, residual, mask)
    tl.store(search_directions + offsets, direction, mask)
    tl.store(products + offsets, tl.zeros_like(x), mask)
