"""Addressing blocks of matrix rows in Triton kernels."""

import triton
import triton.language as tl


@triton.jit
def get_block_indices(BLOCK_ROWS: tl.constexpr) -> tl.tensor:
    """Return the row indices of this program's block."""
    return tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)


@triton.jit
def locate_rows(
    rows: tl.tensor, row_mask: tl.tensor, WIDTH: tl.constexpr, BLOCK_COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the element offsets of `rows` in a matrix of `WIDTH` columns, and their mask."""
    columns = tl.arange(0, BLOCK_COLUMNS)[None, :]
    return rows.to(tl.int64)[:, None] * WIDTH + columns, row_mask[:, None] & (columns < WIDTH)
