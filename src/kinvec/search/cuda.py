"""Exact batch top-k search on a CUDA device."""

import torch
from torch import Tensor

from kinvec.devices import open_cuda_device, use_device
from kinvec.kernels.cuda.runtime import (
    count_blocks,
    get_block_rows,
    round_up_to_power_of_two,
    upload_array,
)
from kinvec.kernels.cuda.top_k import compute_group_bounds, score_groups
from kinvec.search.top_k import ScoreAdjustments, TopKResult, create_empty_result
from kinvec.typing import Array, FloatArray

GROUP_SIZE = 128  # consecutive rows that share one upper bound
_MAX_BOUNDS = 1 << 28  # the limit on query count times group count in one batch
_MAX_CANDIDATES = 1 << 25  # the limit on float32 scores in device memory
_EXTRA_GROUPS = 2  # the first round scores k plus this many groups
_BLOCK_QUERIES, _BLOCK_GROUPS = 128, 64


class CudaIndex:
    """An exact top-k index over a CUDA copy of the rows of a `VectorIndex`.

    Groups of rows are scored in float32 in descending order of their upper bound, until a query's
    k-th score exceeds every remaining bound. The result is therefore exact.
    """

    def __init__(self, matrix: Array, scales: FloatArray, device: str) -> None:
        self._device = open_cuda_device(device)
        row_count, dim = matrix.shape
        self._block_columns = min(max(round_up_to_power_of_two(dim), 16), 128)
        self._width = count_blocks(dim, self._block_columns) * self._block_columns
        self._group_count = count_blocks(row_count, GROUP_SIZE)
        with use_device(self._device):
            padded_shape = self._group_count * GROUP_SIZE, self._width
            self._matrix = torch.zeros(padded_shape, dtype=torch.float32, device=self._device)
            self._matrix[:row_count, :dim] = upload_array(matrix, self._device)
            self._matrix[:row_count] *= upload_array(scales, self._device)[:, None]
            row_groups = self._matrix.view(self._group_count, GROUP_SIZE, -1)
            self._scaled_rows, self._group_norms = _normalize_to_float16(row_groups)

    def search_top_k(
        self, queries: FloatArray, k: int, adjustments: ScoreAdjustments, bias: FloatArray
    ) -> TopKResult:
        """Return each query's top `k` rows. A `bias` of -inf excludes a row."""
        top_k, device = create_empty_result(len(queries), k), self._device
        batch_size = max(_MAX_BOUNDS // max(self._group_count, 8 * k, 8 * self._width), 1)
        with use_device(device):
            padded_bias = self._matrix.new_full([len(self._matrix)], -torch.inf)
            padded_bias[: len(bias)] = upload_array(bias, device)
            for start in range(0, len(queries), batch_size):
                query_slice = slice(start, start + batch_size)
                padded_queries = self._matrix.new_zeros(len(queries[query_slice]), self._width)
                padded_queries[:, : queries.shape[1]] = upload_array(queries[query_slice], device)
                sort_keys = self._search_batch(
                    padded_queries, k, adjustments.slice_queries(query_slice), padded_bias
                )
                rows, scores = _decode_keys(sort_keys)
                rows = torch.where(scores > -torch.inf, rows, 0)
                top_k.rows[query_slice], top_k.scores[query_slice] = (
                    rows.cpu().numpy(),
                    scores.cpu().numpy(),
                )
        return top_k

    def _search_batch(
        self, queries: Tensor, k: int, adjustments: ScoreAdjustments, bias: Tensor
    ) -> Tensor:
        """Return the int64 sort keys of the top `k` rows for each of `queries`."""
        offsets, rows, score_offsets = (upload_array(array, self._device) for array in adjustments)
        query_ids = torch.repeat_interleave(offsets.diff(), output_size=len(rows))
        rows = rows.long()
        upper_bounds = self._compute_bounds(queries, bias)
        bound_indices = query_ids * self._group_count + rows // GROUP_SIZE
        upper_bounds.view(-1).index_add_(0, bound_indices, score_offsets.clamp(min=0))
        padding_scores = queries.new_full([len(queries), k], -torch.inf)
        top_keys = _encode_keys(padding_scores, torch.zeros_like(padding_scores, dtype=torch.int64))
        pending_queries = torch.arange(len(queries), device=self._device)
        group_count = k + _EXTRA_GROUPS
        while len(pending_queries):
            group_count = min(group_count, self._group_count)
            retry_batches = []
            for query_indices in torch.split(
                pending_queries, max(_MAX_CANDIDATES // (group_count * GROUP_SIZE), 1)
            ):
                is_prefix = len(pending_queries) == len(queries)  # a slice then avoids a copy
                batch_bounds = (
                    upper_bounds[query_indices[0] : query_indices[-1] + 1]
                    if is_prefix
                    else upper_bounds[query_indices]
                )
                top_bounds, group_indices = batch_bounds.topk(group_count, sorted=False)
                group_indices = group_indices.sort().values
                scores = self._score_groups(queries[query_indices], group_indices, bias)
                self._adjust_scores(
                    scores, query_indices, group_indices, query_ids, rows, score_offsets
                )
                group_offsets = torch.arange(GROUP_SIZE, device=self._device)
                sort_keys = _encode_keys(
                    scores, group_indices[:, :, None] * GROUP_SIZE + group_offsets
                )
                top_keys[query_indices] = sort_keys.flatten(1).topk(k).values
                # No group that was not selected has a bound above the lowest selected one.
                min_bounds, kth_scores = (
                    top_bounds.amin(1),
                    _decode_keys(top_keys[query_indices, -1])[1],
                )
                retry_batches.append(
                    query_indices[(kth_scores <= min_bounds) & (min_bounds > -torch.inf)]
                )
            pending_queries = (
                torch.cat(retry_batches) if group_count < self._group_count else pending_queries[:0]
            )
            group_count *= 3
        return top_keys

    def _compute_bounds(self, queries: Tensor, bias: Tensor) -> Tensor:
        unit_queries, query_norms = _normalize_to_float16(queries[:, None])
        upper_bounds = queries.new_empty(len(queries), self._group_count)
        grid = (
            count_blocks(len(queries), _BLOCK_QUERIES),
            count_blocks(self._group_count, _BLOCK_GROUPS),
        )
        compute_group_bounds[grid](
            unit_queries, query_norms, self._scaled_rows, self._group_norms, bias, upper_bounds,
            len(queries), self._group_count,
            WIDTH=self._width, GROUP_SIZE=GROUP_SIZE, BLOCK_GROUPS=_BLOCK_GROUPS,
            BLOCK_ROWS=_BLOCK_QUERIES, BLOCK_COLUMNS=self._block_columns, num_warps=8, num_stages=2,
        )  # fmt: skip
        return upper_bounds

    def _score_groups(self, queries: Tensor, groups: Tensor, bias: Tensor) -> Tensor:
        scores = queries.new_empty(*groups.shape, GROUP_SIZE)
        block_rows = get_block_rows(self._block_columns, 4096, self._device)
        score_groups[(count_blocks(scores.numel(), block_rows),)](
            queries, self._matrix, bias, groups, scores, groups.numel(), groups.shape[1],
            WIDTH=self._width, GROUP_SIZE=GROUP_SIZE,
            BLOCK_ROWS=block_rows, BLOCK_COLUMNS=self._block_columns,
        )  # fmt: skip
        return scores

    def _adjust_scores(
        self,
        scores: Tensor,
        batch: Tensor,
        groups: Tensor,
        query_ids: Tensor,
        rows: Tensor,
        score_offsets: Tensor,
    ) -> None:
        """Add each score offset whose query is in `batch` and whose row is in `groups`."""
        selected_group_ids = (batch[:, None] * self._group_count + groups).flatten()
        adjusted_group_ids = query_ids * self._group_count + rows // GROUP_SIZE
        group_positions = torch.searchsorted(selected_group_ids, adjusted_group_ids).clamp_(
            max=len(selected_group_ids) - 1
        )
        match_indices = (selected_group_ids[group_positions] == adjusted_group_ids).nonzero()[:, 0]
        score_indices = (
            group_positions[match_indices] * GROUP_SIZE + rows[match_indices] % GROUP_SIZE
        )
        scores.view(-1).index_add_(0, score_indices, score_offsets[match_indices])


def _normalize_to_float16(groups: Tensor) -> tuple[Tensor, Tensor]:
    """Return `groups` in float16, each divided by its largest row norm, and those norms."""
    norms = torch.linalg.vector_norm(groups, dim=2).amax(1)
    scaled_groups = torch.empty_like(groups, dtype=torch.float16)
    torch.div(groups, torch.where(norms > 0, norms, 1)[:, None, None], out=scaled_groups)
    return scaled_groups, norms


def _encode_keys(scores: Tensor, rows: Tensor) -> Tensor:
    """Return int64 keys that sort by `scores`, then by descending `rows`. NaN counts as -inf."""
    # Adding 0 turns -0.0 into 0.0.
    score_bits = (scores.nan_to_num(-torch.inf, torch.inf, -torch.inf) + 0).view(torch.int32)
    return ((score_bits ^ ((score_bits >> 31) & 0x7FFFFFFF)).long() << 32) | (0x7FFFFFFF - rows)


def _decode_keys(keys: Tensor) -> tuple[Tensor, Tensor]:
    score_bits = (keys >> 32).int()
    scores = (score_bits ^ ((score_bits >> 31) & 0x7FFFFFFF)).view(torch.float32)
    return (0x7FFFFFFF - (keys & 0x7FFFFFFF)).int(), scores
