"""Skip-gram and CBOW with negative sampling, as matrix products on tensor cores.

A tile is a run of consecutive tokens. All are contexts; those at least `window` from its edges are
also centers, and tiles overlap so that each token is a center once. A tile shares one block of
negatives, whose gradients are weighted to keep word2vec's expectation. All gradients of a tile are
computed at the same vectors and added atomically.

Thousands of tokens are trained concurrently on stale rows, so the summed update of a frequent row
would diverge. It is scaled by (1 - exp(-x)) / x, the fraction that sequential SGD takes on a
quadratic loss, where x is the learning rate times the row's `curvatures` entry.
"""

import triton
import triton.language as tl

from kinvec.kernels.cuda.sampling import draw_from_alias_table, draw_integer, generate_bits


@triton.jit
def _load_rows(
    matrix: tl.tensor, rows: tl.tensor, mask: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    pointers = matrix + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
    # L1 is not coherent with other programs' atomics, so it is bypassed.
    values = tl.load(pointers, mask[:, None] & (columns < WIDTH)[None, :], 0, cache_modifier=".cg")
    return values.to(tl.float16)


@triton.jit
def _add_to_rows(
    matrix: tl.tensor,
    rows: tl.tensor,
    step_sizes: tl.tensor,
    directions: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    pointers = matrix + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
    mask = (step_sizes > 0)[:, None] & (columns < WIDTH)[None, :]
    tl.atomic_add(pointers, step_sizes[:, None] * directions, mask, sem="relaxed")


@triton.jit
def _compute_step_sizes(
    curvatures: tl.tensor, rows: tl.tensor, is_trained: tl.tensor, lr: tl.tensor
) -> tl.tensor:
    x = tl.maximum(lr * tl.load(curvatures + rows), 1e-9)
    damping = tl.where(x < 0.01, 1 - x / 2, (1 - tl.exp(-x)) / x)
    return tl.where(is_trained, lr * damping, 0)


@triton.jit
def _average_contexts(is_pair: tl.tensor, contexts: tl.tensor) -> tl.tensor:
    """Return each center's mean of `contexts`. `is_pair` has the shape (context, center)."""
    sums = tl.dot(tl.trans(is_pair.to(tl.float16)), contexts)
    return (sums / tl.maximum(tl.sum(is_pair.to(tl.float32), 0), 1)[:, None]).to(tl.float16)


@triton.jit
def _compute_logistic_loss(logits: tl.tensor, weights: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return `weights * sigmoid(logits)`, and each row's sum of `weights * softplus(logits)`."""
    exponential = tl.exp(-tl.abs(logits))
    sigmoid = tl.where(logits > 0, 1, exponential) / (1 + exponential)
    # log1p on [0, 1] within 0.1%: the loss is only reported, and tl.log takes 25 instructions.
    polynomial = 0.99931 - exponential * (0.48466 - exponential * (0.25191 - exponential * 0.07391))
    softplus = tl.where(logits < 0, 0, logits) + exponential * polynomial
    return (weights * sigmoid).to(tl.float16), tl.sum(weights * softplus, 1)


@triton.jit(
    do_not_specialize=["token_count", "tile_count", "row_count", "frozen_count", "window", "seed"]
)
def train_tiles(
    token_rows: tl.tensor,
    sequence_ids: tl.tensor,
    tile_order: tl.tensor,
    alias_table: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    input_curvatures: tl.tensor,
    output_curvatures: tl.tensor,
    totals: tl.tensor,
    token_count: tl.int32,
    tile_count: tl.int32,
    row_count: tl.int32,
    frozen_count: tl.int32,
    window: tl.int32,
    seed: tl.int64,
    negative_count: tl.float32,
    first_lr: tl.float32,
    last_lr: tl.float32,
    CBOW: tl.constexpr,
    TILE: tl.constexpr,
    NEGATIVES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Train the tiles in `tile_order`; add the loss and the prediction count to `totals`.

    Rows below `frozen_count` are read but never written.
    """
    seed = seed.to(tl.int64)
    lanes, negative_lanes = tl.arange(0, TILE), tl.arange(0, NEGATIVES)
    distances = tl.abs(lanes[:, None] - lanes[None, :])
    losses, prediction_counts = tl.zeros([TILE], tl.float32), tl.zeros([TILE], tl.float32)
    for step in range(tl.program_id(0), tile_count, tl.num_programs(0)):
        lr = first_lr + (last_lr - first_lr) * step / tile_count
        tile = tl.load(tile_order + step)
        positions = tile * (TILE - 2 * window) - window + lanes
        is_token = (positions >= 0) & (positions < token_count)
        is_center = is_token & (lanes >= window) & (lanes < TILE - window)
        rows = tl.load(token_rows + positions, is_token, 0)
        sequences = tl.load(sequence_ids + positions, is_token, -1)
        radii = tl.where(is_center, 1 + draw_integer(generate_bits(seed, positions), window), 0)
        negative_bits = generate_bits(~seed, tile * NEGATIVES + negative_lanes)
        negative_rows = draw_from_alias_table(alias_table, row_count, negative_bits)
        is_negative = negative_lanes < NEGATIVES

        is_pair = (distances > 0) & (distances <= radii[None, :])
        is_pair &= sequences[:, None] == sequences[None, :]
        # A negative that equals the center is skipped.
        is_valid_negative = (rows[:, None] != negative_rows[None, :]).to(tl.float16)
        if CBOW:
            has_context = tl.max(is_pair.to(tl.int32), 0) > 0
            positive_weights = ((distances == 0) & has_context[:, None]).to(tl.float32)
            negative_weights = tl.where(has_context[:, None], is_valid_negative, 0).to(tl.float32)
        else:
            positive_weights = is_pair.to(tl.float32)
            negative_weights = tl.dot(is_pair.to(tl.float16), is_valid_negative)
        negative_weights *= negative_count / NEGATIVES

        positive_logits = tl.zeros([TILE, TILE], tl.float32)
        negative_logits = tl.zeros([TILE, NEGATIVES], tl.float32)
        for first_column in range(0, WIDTH, BLOCK_COLUMNS):
            columns = first_column + tl.arange(0, BLOCK_COLUMNS)
            hidden_vectors = _load_rows(inputs, rows, is_token, columns, WIDTH)
            if CBOW:
                hidden_vectors = _average_contexts(is_pair, hidden_vectors)
            centers = _load_rows(outputs, rows, is_center, columns, WIDTH)
            negatives = _load_rows(outputs, negative_rows, is_negative, columns, WIDTH)
            positive_logits = tl.dot(hidden_vectors, tl.trans(centers), positive_logits)
            negative_logits = tl.dot(hidden_vectors, tl.trans(negatives), negative_logits)
        positive_errors, positive_loss = _compute_logistic_loss(-positive_logits, positive_weights)
        negative_errors, negative_loss = _compute_logistic_loss(negative_logits, negative_weights)
        negative_errors = -negative_errors
        losses += positive_loss + negative_loss
        prediction_counts += tl.sum(positive_weights, 1)

        is_trained = rows >= frozen_count
        input_steps = _compute_step_sizes(input_curvatures, rows, is_token & is_trained, lr)
        center_steps = _compute_step_sizes(output_curvatures, rows, is_center & is_trained, lr)
        is_trained_negative = negative_rows >= frozen_count
        negative_steps = _compute_step_sizes(
            output_curvatures, negative_rows, is_trained_negative, lr
        )
        for first_column in range(0, WIDTH, BLOCK_COLUMNS):
            columns = first_column + tl.arange(0, BLOCK_COLUMNS)
            hidden_vectors = _load_rows(inputs, rows, is_token, columns, WIDTH)
            if CBOW:
                hidden_vectors = _average_contexts(is_pair, hidden_vectors)
            centers = _load_rows(outputs, rows, is_center, columns, WIDTH)
            negatives = _load_rows(outputs, negative_rows, is_negative, columns, WIDTH)
            directions = tl.dot(negative_errors, negatives, tl.dot(positive_errors, centers))
            if CBOW:  # each context token receives the unscaled gradient of the mean
                directions = tl.dot(is_pair.to(tl.float16), directions.to(tl.float16))
            _add_to_rows(inputs, rows, input_steps, directions, columns, WIDTH)
            directions = tl.dot(tl.trans(positive_errors), hidden_vectors)
            _add_to_rows(outputs, rows, center_steps, directions, columns, WIDTH)
            directions = tl.dot(tl.trans(negative_errors), hidden_vectors)
            _add_to_rows(outputs, negative_rows, negative_steps, directions, columns, WIDTH)
        tl.debug_barrier()  # so that this program's next tile reads these updates
    tl.atomic_add(totals, tl.sum(losses).to(tl.float64), sem="relaxed")
    tl.atomic_add(totals + 1, tl.sum(prediction_counts).to(tl.float64), sem="relaxed")
