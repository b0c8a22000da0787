"""Exact top-k search: float16 upper bounds for groups of rows, then float32 scores for a few."""

import triton
import triton.language as tl

from kinvec.kernels.cuda.indexing import get_block_indices

# The error bound of a dot product of vectors of norm at most 1: two float16 roundings of 2**-11
# each, with a margin for subnormal values and float32 accumulation.
_MAX_ERROR = tl.constexpr(1.2e-3)


@triton.jit(do_not_specialize=["query_count", "group_count"])
def compute_group_bounds(
    unit_queries: tl.tensor,
    query_norms: tl.tensor,
    scaled_rows: tl.tensor,
    group_norms: tl.tensor,
    biases: tl.tensor,
    upper_bounds: tl.tensor,
    query_count: tl.int32,
    group_count: tl.int32,
    WIDTH: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    BLOCK_GROUPS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Write an upper bound on each query's highest score in each group of rows.

    `scaled_rows` are the rows divided by their group's largest norm. `WIDTH` is a multiple of
    `BLOCK_COLUMNS`.
    """
    queries, columns = get_block_indices(BLOCK_ROWS).to(tl.int64), tl.arange(0, BLOCK_COLUMNS)
    is_query = queries < query_count
    query_pointers = unit_queries + queries[:, None] * WIDTH + columns[None, :]
    first_block = tl.load(query_pointers, is_query[:, None], 0)
    norms = tl.load(query_norms + queries, is_query, 0)
    first_group = tl.program_id(1) * BLOCK_GROUPS
    for group in range(first_group, tl.minimum(first_group + BLOCK_GROUPS, group_count)):
        rows = tl.cast(group, tl.int64) * GROUP_SIZE + tl.arange(0, GROUP_SIZE)
        row_pointers = scaled_rows + rows[:, None] * WIDTH + columns[None, :]
        products = tl.dot(first_block, tl.trans(tl.load(row_pointers)))
        for column in range(BLOCK_COLUMNS, WIDTH, BLOCK_COLUMNS):
            query_block = tl.load(query_pointers + column, is_query[:, None], 0)
            products = tl.dot(query_block, tl.trans(tl.load(row_pointers + column)), products)
        scales = norms * tl.load(group_norms + group)
        maxima = tl.max(products * scales[:, None] + tl.load(biases + rows)[None, :], 1)
        tl.store(
            upper_bounds + queries * group_count + group, maxima + _MAX_ERROR * scales, is_query
        )


@triton.jit(do_not_specialize=["pair_count", "groups_per_query"])
def score_groups(
    queries: tl.tensor,
    matrix: tl.tensor,
    biases: tl.tensor,
    selected_groups: tl.tensor,
    scores: tl.tensor,
    pair_count: tl.int32,
    groups_per_query: tl.int32,
    WIDTH: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Write the float32 score of each row in each query's `selected_groups`."""
    indices = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    pairs = tl.minimum(indices // GROUP_SIZE, pair_count - 1)
    rows = tl.load(selected_groups + pairs) * GROUP_SIZE + indices % GROUP_SIZE
    sums = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float32)
    for first_column in range(0, WIDTH, BLOCK_COLUMNS):
        columns = first_column + tl.arange(0, BLOCK_COLUMNS)[None, :]
        query_block = tl.load(queries + (pairs // groups_per_query)[:, None] * WIDTH + columns)
        sums += query_block * tl.load(matrix + rows[:, None] * WIDTH + columns)
    totals = tl.sum(sums, 1) + tl.load(biases + rows)
    tl.store(scores + indices, totals, indices // GROUP_SIZE < pair_count)
