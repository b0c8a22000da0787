"""Triton kernels for one next-item training step on many batches in parallel.

The model, the random draws and the Adagrad update are those of the CPU kernels. A step holds
`batch_count` batches of `batch_size` examples; each batch has its own negatives. The candidates of
a step are each example's target, followed by each batch's negatives. Context arrays have the shape
(slot, example). Examples at indices of at least `example_count` are padding.
"""

import triton
import triton.language as tl

from kinvec.kernels import next_item
from kinvec.kernels.cuda.indexing import get_block_indices, locate_rows
from kinvec.kernels.cuda.sampling import draw_from_alias_table, draw_integer, generate_bits

_BIAS_COLUMN, _BIAS_ACCUMULATOR_COLUMN, _ROW_ACCUMULATOR_COLUMN, _LOG_EXPECTED_COUNT_COLUMN = map(
    tl.constexpr,
    (
        next_item.BIAS_COLUMN,
        next_item.BIAS_ACCUMULATOR_COLUMN,
        next_item.ROW_ACCUMULATOR_COLUMN,
        next_item.LOG_EXPECTED_COUNT_COLUMN,
    ),
)
_MAX_ITEMS_PER_BASKET = tl.constexpr(next_item.MAX_ITEMS_PER_BASKET)
_EPSILON = tl.constexpr(1e-12)


@triton.jit
def _accumulate_squares(
    sums: tl.tensor, squared_gradient_sums: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Add `squared_gradient_sums` to the Adagrad accumulators `sums`; return their `rsqrt`."""
    previous_sums = tl.atomic_add(sums, squared_gradient_sums, mask, sem="relaxed")
    return tl.rsqrt(tl.where(mask, previous_sums, 0) + squared_gradient_sums + _EPSILON)


@triton.jit(do_not_specialize=["example_count", "padded_count", "batch_size", "window", "seed"])
def draw_contexts(
    event_rows: tl.tensor,
    event_baskets: tl.tensor,
    basket_starts: tl.tensor,
    basket_depths: tl.tensor,
    examples: tl.tensor,
    context_rows: tl.tensor,
    context_ages: tl.tensor,
    context_weights: tl.tensor,
    context_sizes: tl.tensor,
    mask_indices: tl.tensor,
    candidate_rows: tl.tensor,
    example_count: tl.int32,
    padded_count: tl.int32,
    batch_size: tl.int32,
    window: tl.int32,
    mask_count: tl.int32,
    seed: tl.int64,
    dropout: tl.float32,
    BLOCK_ROWS: tl.constexpr,
) -> None:
    """Sample the context of each of `examples` into the `context_*` arrays.

    Also write each example's dropout mask to `mask_indices`, and its target to `candidate_rows`.
    """
    indices = get_block_indices(BLOCK_ROWS)
    is_example = indices < example_count
    batch_offsets = indices % batch_size
    bits = generate_bits(seed.to(tl.int64) + (indices - batch_offsets), batch_offsets)
    events = tl.load(examples + indices, is_example, 0)
    baskets = tl.load(event_baskets + events)
    basket_positions = tl.load(basket_depths + baskets)
    is_first_basket = (basket_positions == 0).to(tl.int32)  # a first basket is its own context
    age_counts = tl.where(is_example, tl.maximum(tl.minimum(basket_positions, window), 1), 0)
    context_lengths, sampled_counts = (
        tl.zeros([BLOCK_ROWS], tl.int32),
        tl.zeros([BLOCK_ROWS], tl.int32),
    )
    for age in range(tl.max(age_counts)):
        has_basket = age < age_counts
        source_baskets = baskets - (age + 1) * (1 - is_first_basket)
        starts = tl.load(basket_starts + source_baskets, has_basket, 0)
        ends = tl.load(basket_starts + source_baskets + 1, has_basket, 0)
        lengths = tl.where(has_basket, ends - starts - is_first_basket, 0)
        sample_sizes = tl.minimum(lengths, tl.maximum(_MAX_ITEMS_PER_BASKET // (age + 1), 2))
        divisors = tl.maximum(sample_sizes, 1)
        weights = tl.sqrt(lengths.to(tl.float32)) / divisors
        ages = tl.zeros([BLOCK_ROWS], tl.int32) + age
        shifts = draw_integer(generate_bits(bits, -1 - ages), lengths)
        for i in range(tl.max(sample_sizes).to(tl.int32)):
            is_sampled = i < sample_sizes
            event_indices = starts + (i * lengths + shifts) // divisors
            event_indices += is_first_basket * (event_indices >= events).to(tl.int32)
            slots = context_lengths.to(tl.int64) * padded_count + indices
            tl.store(
                context_rows + slots, tl.load(event_rows + event_indices, is_sampled), is_sampled
            )
            tl.store(context_ages + slots, ages, is_sampled)
            tl.store(context_weights + slots, weights, is_sampled)
            sampled_counts += is_sampled.to(tl.int32)
            is_kept = draw_integer(generate_bits(bits, sampled_counts), 65536) >= dropout * 65536
            context_lengths += (is_sampled & is_kept).to(tl.int32)
    is_in_bounds = indices < padded_count
    # If dropout removed every item, the last one is still in slot 0.
    tl.store(
        context_sizes + indices,
        tl.where(is_example, tl.maximum(context_lengths, 1), 0),
        is_in_bounds,
    )
    tl.store(mask_indices + indices, draw_integer(bits, mask_count), is_in_bounds)
    tl.store(candidate_rows + indices, tl.load(event_rows + events), is_in_bounds)


@triton.jit(do_not_specialize=["padded_count"])
def compute_queries(
    embeddings: tl.tensor,
    position_weights: tl.tensor,
    masks: tl.tensor,
    context_rows: tl.tensor,
    context_ages: tl.tensor,
    context_weights: tl.tensor,
    context_sizes: tl.tensor,
    mask_indices: tl.tensor,
    queries: tl.tensor,
    query_scales: tl.tensor,
    padded_count: tl.int32,
    query_norm: tl.float32,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Write each example's weighted context sum to `queries`, with dropout and `query_norm`."""
    indices = get_block_indices(BLOCK_ROWS)
    is_in_bounds = indices < padded_count
    sizes = tl.load(context_sizes + indices, is_in_bounds, 0)
    sums = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float32)
    for i in range(tl.max(sizes)):
        is_context, slots = i < sizes, i * padded_count + indices
        weights = tl.load(context_weights + slots, is_context, 0)
        weights *= tl.load(position_weights + 2 * tl.load(context_ages + slots, is_context, 0))
        rows = tl.load(context_rows + slots, is_context, 0)
        offsets, mask = locate_rows(rows, is_context, WIDTH, BLOCK_COLUMNS)
        sums += weights[:, None] * tl.load(embeddings + offsets, mask, 0)
    mask_rows = tl.load(mask_indices + indices, is_in_bounds, 0)
    offsets, mask = locate_rows(mask_rows, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    sums *= tl.load(masks + offsets, mask, 0)
    scales = query_norm * tl.rsqrt(tl.sum(sums * sums, 1) + _EPSILON)
    offsets, mask = locate_rows(indices, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    tl.store(queries + offsets, (sums * scales[:, None]).to(tl.float16), mask)
    tl.store(query_scales + indices, scales, is_in_bounds)


@triton.jit(
    do_not_specialize=["padded_count", "candidate_count", "batch_size", "item_count", "seed"]
)
def gather_candidates(
    embeddings: tl.tensor,
    item_scalars: tl.tensor,
    alias_table: tl.tensor,
    candidate_rows: tl.tensor,
    unit_vectors: tl.tensor,
    inverse_norms: tl.tensor,
    logit_offsets: tl.tensor,
    padded_count: tl.int32,
    candidate_count: tl.int32,
    batch_size: tl.int32,
    item_count: tl.int32,
    seed: tl.int64,
    NEGATIVES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Sample negatives into `candidate_rows`, and fill `unit_vectors` and `logit_offsets`."""
    indices = get_block_indices(BLOCK_ROWS)
    is_in_bounds, is_target = indices < candidate_count, indices < padded_count
    negative_indices = tl.maximum(indices - padded_count, 0)
    batch_seeds = seed.to(tl.int64) + negative_indices // NEGATIVES * batch_size
    bits = generate_bits(~batch_seeds, negative_indices % NEGATIVES)
    negative_rows = draw_from_alias_table(alias_table, item_count, bits)
    rows = tl.where(is_target, tl.load(candidate_rows + indices, is_target, 0), negative_rows)
    tl.store(candidate_rows + indices, rows, is_in_bounds & ~is_target)
    offsets, mask = locate_rows(rows, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    vectors = tl.load(embeddings + offsets, mask, 0)
    scales = tl.rsqrt(tl.sum(vectors * vectors, 1) + _EPSILON)
    offsets, mask = locate_rows(indices, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    tl.store(unit_vectors + offsets, (vectors * scales[:, None]).to(tl.float16), mask)
    tl.store(inverse_norms + indices, scales, is_in_bounds)
    records = item_scalars + 4 * rows.to(tl.int64)
    corrected_biases = tl.load(records + _BIAS_COLUMN) - tl.load(
        records + _LOG_EXPECTED_COUNT_COLUMN
    )
    tl.store(logit_offsets + indices, corrected_biases, is_in_bounds)


@triton.jit(do_not_specialize=["padded_count", "batch_size"])
def compute_softmax_gradients(
    logits: tl.tensor,
    queries: tl.tensor,
    unit_vectors: tl.tensor,
    logit_offsets: tl.tensor,
    candidate_rows: tl.tensor,
    context_rows: tl.tensor,
    context_sizes: tl.tensor,
    unit_gradients: tl.tensor,
    bias_gradients: tl.tensor,
    total_loss: tl.tensor,
    padded_count: tl.int32,
    batch_size: tl.int32,
    NEGATIVES: tl.constexpr,
    BLOCK_NEGATIVES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Replace the negatives' `logits` by their gradients; write the targets' gradients.

    An example's target and context items do not count as its negatives.
    """
    indices = get_block_indices(BLOCK_ROWS)
    is_in_bounds = indices < padded_count
    sizes = tl.load(context_sizes + indices, is_in_bounds, 0)
    offsets, mask = locate_rows(indices, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    query_vectors = tl.load(queries + offsets, mask, 0).to(tl.float32)
    target_logits = tl.sum(query_vectors * tl.load(unit_vectors + offsets, mask, 0), 1)
    target_logits += tl.load(logit_offsets + indices, is_in_bounds, 0)

    batches = indices // batch_size
    negative_offsets, is_valid = locate_rows(batches, sizes > 0, NEGATIVES, BLOCK_NEGATIVES)
    negative_offsets += padded_count
    negative_rows = tl.load(candidate_rows + negative_offsets, is_valid, 0)
    log_odds = tl.load(logit_offsets + negative_offsets, is_valid, 0) - target_logits[:, None]
    is_valid &= negative_rows != tl.load(candidate_rows + indices, is_in_bounds, 0)[:, None]
    for i in range(tl.max(sizes)):
        rows = tl.load(context_rows + i * padded_count + indices, i < sizes, -1)
        is_valid &= negative_rows != rows[:, None]
    logit_indices, logit_mask = locate_rows(indices, is_in_bounds, NEGATIVES, BLOCK_NEGATIVES)
    log_odds += tl.load(logits + logit_indices, logit_mask, 0)
    odds = tl.where(is_valid, tl.exp(tl.where(log_odds > 60, 60, log_odds)), 0)
    probabilities = 1 / (1 + tl.sum(odds, 1))
    tl.store(logits + logit_indices, (odds * probabilities[:, None]).to(tl.float16), logit_mask)
    errors = probabilities - 1
    tl.store(unit_gradients + offsets, (errors[:, None] * query_vectors).to(tl.float16), mask)
    tl.store(bias_gradients + indices, errors, is_in_bounds)
    tl.atomic_add(total_loss, -tl.sum(tl.log(probabilities)).to(tl.float64), sem="relaxed")


@triton.jit(do_not_specialize=["padded_count", "window"])
def update_contexts(
    embeddings: tl.tensor,
    item_scalars: tl.tensor,
    position_weights: tl.tensor,
    masks: tl.tensor,
    context_rows: tl.tensor,
    context_ages: tl.tensor,
    context_weights: tl.tensor,
    context_sizes: tl.tensor,
    mask_indices: tl.tensor,
    queries: tl.tensor,
    query_scales: tl.tensor,
    query_gradients: tl.tensor,
    unit_vectors: tl.tensor,
    bias_gradients: tl.tensor,
    position_gradients: tl.tensor,
    padded_count: tl.int32,
    window: tl.int32,
    query_norm: tl.float32,
    lr: tl.float32,
    BLOCK_AGES: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Apply Adagrad to the `context_rows` of `embeddings`, and add to `position_gradients`.

    `query_gradients` holds only the contribution of the negatives.
    """
    indices = get_block_indices(BLOCK_ROWS)
    is_in_bounds = indices < padded_count
    sizes = tl.load(context_sizes + indices, is_in_bounds, 0)
    offsets, mask = locate_rows(indices, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    errors = tl.load(bias_gradients + indices, is_in_bounds, 0)
    gradients = errors[:, None] * tl.load(unit_vectors + offsets, mask, 0)
    gradients += tl.load(query_gradients + offsets, mask, 0)
    directions = tl.load(queries + offsets, mask, 0).to(tl.float32) / query_norm
    gradients -= tl.sum(gradients * directions, 1)[:, None] * directions
    mask_rows = tl.load(mask_indices + indices, is_in_bounds, 0)
    offsets, mask = locate_rows(mask_rows, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    gradients *= tl.load(masks + offsets, mask, 0)
    gradients *= tl.load(query_scales + indices, is_in_bounds, 0)[:, None]
    squared_norms = tl.sum(gradients * gradients, 1)

    all_ages = tl.arange(0, BLOCK_AGES)
    age_gradients = tl.zeros([BLOCK_ROWS, BLOCK_AGES], tl.float32)
    for i in range(tl.max(sizes)):
        is_context, slots = i < sizes, i * padded_count + indices
        rows = tl.load(context_rows + slots, is_context, 0)
        ages = tl.load(context_ages + slots, is_context, 0)
        weights = tl.load(context_weights + slots, is_context, 0)
        offsets, mask = locate_rows(rows, is_context, WIDTH, BLOCK_COLUMNS)
        products = weights * tl.sum(gradients * tl.load(embeddings + offsets, mask, 0), 1)
        age_gradients += tl.where(ages[:, None] == all_ages[None, :], products[:, None], 0)
        weights *= tl.load(position_weights + 2 * ages)
        sums = item_scalars + 4 * rows.to(tl.int64) + _ROW_ACCUMULATOR_COLUMN
        scales = _accumulate_squares(sums, weights * weights * squared_norms, is_context)
        step_sizes = -lr * weights * scales
        tl.atomic_add(embeddings + offsets, step_sizes[:, None] * gradients, mask, sem="relaxed")
    age_totals = tl.sum(age_gradients, 0)
    tl.atomic_add(position_gradients + all_ages, age_totals, all_ages < window, sem="relaxed")


@triton.jit(do_not_specialize=["candidate_count"])
def update_candidates(
    embeddings: tl.tensor,
    item_scalars: tl.tensor,
    candidate_rows: tl.tensor,
    unit_vectors: tl.tensor,
    inverse_norms: tl.tensor,
    unit_gradients: tl.tensor,
    bias_gradients: tl.tensor,
    candidate_count: tl.int32,
    lr: tl.float32,
    bias_lr: tl.float32,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Apply an Adagrad update to the embedding and bias of each of `candidate_rows`."""
    indices = get_block_indices(BLOCK_ROWS)
    is_in_bounds = indices < candidate_count
    offsets, mask = locate_rows(indices, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    directions = tl.load(unit_vectors + offsets, mask, 0).to(tl.float32)
    gradients = tl.load(unit_gradients + offsets, mask, 0).to(tl.float32)
    gradients -= tl.sum(gradients * directions, 1)[:, None] * directions
    gradients *= tl.load(inverse_norms + indices, is_in_bounds, 0)[:, None]
    rows = tl.load(candidate_rows + indices, is_in_bounds, 0)
    records = item_scalars + 4 * rows.to(tl.int64)
    scales = _accumulate_squares(
        records + _ROW_ACCUMULATOR_COLUMN, tl.sum(gradients * gradients, 1), is_in_bounds
    )
    offsets, mask = locate_rows(rows, is_in_bounds, WIDTH, BLOCK_COLUMNS)
    tl.atomic_add(embeddings + offsets, -lr * scales[:, None] * gradients, mask, sem="relaxed")
    errors = tl.load(bias_gradients + indices, is_in_bounds, 0)
    scales = _accumulate_squares(records + _BIAS_ACCUMULATOR_COLUMN, errors * errors, is_in_bounds)
    tl.atomic_add(records + _BIAS_COLUMN, -bias_lr * scales * errors, is_in_bounds, sem="relaxed")
