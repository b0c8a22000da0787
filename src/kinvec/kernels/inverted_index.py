"""Accumulating sparse dot products and co-occurrence counts from posting lists."""

import numpy as np

from kinvec.kernels.compiler import jit_kernel
from kinvec.kernels.memory import get_address, prefetch_for_read
from kinvec.typing import Float64Array, FloatArray, Int32Array, Int64Array, IntArray

_PREFETCH_DISTANCE = 4  # in query terms


@jit_kernel
def accumulate_sparse_products(
    query_offsets: Int64Array,
    query_terms: Int32Array,
    query_weights: FloatArray,
    posting_offsets: IntArray,
    posting_rows: IntArray,
    posting_values: FloatArray,
    out: FloatArray,
) -> None:
    """Add `queries @ postings` to `out`. Both are CSR: queries by terms, and terms by rows."""
    last_index = query_offsets[len(out)] - 1
    for query_index in range(len(out)):
        scores = out[query_index]
        for i in range(query_offsets[query_index], query_offsets[query_index + 1]):
            prefetch_for_read(
                get_address(
                    posting_offsets, query_terms[min(i + 2 * _PREFETCH_DISTANCE, last_index)]
                ),
                0,
            )
            prefetch_index = posting_offsets[query_terms[min(i + _PREFETCH_DISTANCE, last_index)]]
            prefetch_for_read(get_address(posting_rows, 0), 2 * prefetch_index)
            prefetch_for_read(get_address(posting_values, 0), 4 * prefetch_index)
            weight = query_weights[i]
            for j in range(
                np.uint64(posting_offsets[query_terms[i]]),
                np.uint64(posting_offsets[query_terms[i] + 1]),
            ):
                scores[posting_rows[j]] += weight * posting_values[j]


@jit_kernel
def accumulate_cooccurrences(
    basket_ids: Int32Array,
    basket_offsets: Int64Array,
    item_rows: Int32Array,
    basket_weights: Float64Array,
    weight_sums: Float64Array,
    basket_counts: Int64Array,
) -> None:
    """For each item in each of `basket_ids`, add the basket's weight and increment the count."""
    for basket_id in basket_ids:
        for i in range(
            np.uint64(basket_offsets[basket_id]), np.uint64(basket_offsets[basket_id + 1])
        ):
            weight_sums[np.uint32(item_rows[i])] += basket_weights[basket_id]
            basket_counts[np.uint32(item_rows[i])] += 1
