"""Exact top-k search over L2-normalized sparse rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinvec.parallel import get_search_thread_count
from kinvec.search.top_k import BlockScoreFunction, ScoreAdjustments, TopKResult, rank_top_k
from kinvec.storage.csr import check_csr_indices
from kinvec.typing import BoolArray, FloatArray, Int32Array, IntArray

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_MIN_TILE_ROWS = 4096  # the scores of this many rows fit in the L1 cache
_MAX_TILE_ROWS = 1 << 16  # row indices within a tile are uint16
_MAX_TILE_COUNT = 32  # each tile stores an offset per term
_DENSE_TERM_FREQUENCY = 0.25  # a term in a larger fraction of the rows is faster through BLAS
_MAX_DENSE_TERMS = 512
_MAX_UNBATCHED_QUERIES = 32  # up to this many queries are faster one at a time
_MAX_FULL_SCANS = 3  # the number of single queries before the inverted index is built


def load_csr_array(
    values: FloatArray, column_indices: IntArray, offsets: IntArray, column_count: int
) -> "csr_array":
    """Return the CSR array of `values`, `column_indices` and `offsets`, with `column_count`.

    Raises ModelFileError if an offset or column index is out of range, which SciPy does not check.
    """
    from scipy.sparse import csr_array

    check_csr_indices(column_indices, offsets, column_count)
    return csr_array((values, column_indices, offsets), (len(offsets) - 1, column_count))


def normalize_sparse_rows(matrix: "csr_array") -> "csr_array":
    """L2-normalize the rows of `matrix` in place, and return it."""
    matrix.eliminate_zeros()
    nonzero_counts = np.diff(matrix.indptr)
    if matrix.nnz:
        is_nonempty = nonzero_counts > 0
        squared_norms = np.add.reduceat(np.square(matrix.data), matrix.indptr[:-1][is_nonempty])
        matrix.data /= np.repeat(np.sqrt(squared_norms), nonzero_counts[is_nonempty])
    return matrix


class _TilePostings(NamedTuple):
    """The inverted index of one tile of rows, in CSC form."""

    term_offsets: Int32Array
    local_rows: NDArray[np.uint16]
    weights: FloatArray


class _BatchIndex(NamedTuple):
    """The matrix split by term frequency into dense columns and tiled posting lists."""

    dense_terms: IntArray
    sparse_terms: IntArray
    dense_columns: FloatArray
    tiles: list[_TilePostings]


class SparseIndex:
    """An exact top-k index over the rows of the sparse `matrix`.

    A query batch scores frequent terms through BLAS, and other terms through inverted indexes.
    """

    def __init__(self, matrix: "csr_array") -> None:
        self._matrix, self._row_count = matrix, matrix.shape[0]
        self._single_query_count = 0
        tile_rows = max(_MIN_TILE_ROWS, -(-self._row_count // _MAX_TILE_COUNT))
        self._tile_rows = min(tile_rows, _MAX_TILE_ROWS)

    def warm_up(self) -> None:
        """Build the inverted index eagerly, to reduce single-query latency."""
        self._single_query_count = _MAX_FULL_SCANS
        self._score_query(np.zeros(0, np.int32), np.zeros(0, np.float32))

    def search_top_k(
        self,
        queries: "csr_array",
        k: int,
        excluded_rows: Sequence[Sequence[int]],
        allowed_mask: BoolArray | None = None,
    ) -> TopKResult:
        """Return the top `k` rows for each of `queries`, among the rows that share a term.

        Query q omits `excluded_rows[q]`, and the rows where `allowed_mask` is false.
        """
        bias = np.zeros(self._row_count, np.float32)
        if allowed_mask is not None:
            bias[~allowed_mask] = -np.inf
        exclusions = ScoreAdjustments.from_excluded_rows(excluded_rows)
        if queries.shape[0] <= _MAX_UNBATCHED_QUERIES:
            query_slices = map(slice, queries.indptr, queries.indptr[1:])
            scores = np.stack(
                [
                    self._score_query(queries.indices[nonzero_slice], queries.data[nonzero_slice])
                    for nonzero_slice in query_slices
                ]
            )
            top_k = rank_top_k(
                lambda query_slice, _: scores[query_slice], bias, exclusions, k, self._row_count, 1
            )
        else:
            score_block, thread_count = (
                self._create_block_scorer(queries),
                get_search_thread_count(),
            )
            top_k = rank_top_k(score_block, bias, exclusions, k, self._tile_rows, thread_count)
        top_k.scores[top_k.scores <= 0] = -np.inf
        return top_k

    def _score_query(self, terms: Int32Array, weights: FloatArray) -> FloatArray:
        """Return the score of every row for the sparse query with `terms` and `weights`.

        The first `_MAX_FULL_SCANS` calls scan the matrix; later calls use an inverted index.
        """
        self._single_query_count += 1
        if self._single_query_count <= _MAX_FULL_SCANS:
            dense_query = np.zeros(self._matrix.shape[1], np.float32)
            dense_query[terms] = weights
            return np.asarray(self._matrix @ dense_query)
        postings, scores = self._postings, np.zeros(self._row_count, np.float32)
        posting_starts, posting_stops = (
            postings.indptr[terms].tolist(),
            postings.indptr[terms + 1].tolist(),
        )
        for start, stop, weight in zip(posting_starts, posting_stops, weights, strict=True):
            np.add.at(scores, postings.indices[start:stop], postings.data[start:stop] * weight)
        return scores

    @cached_property
    def _postings(self) -> "csc_array":
        return self._matrix.tocsc()

    @cached_property
    def _batch_index(self) -> _BatchIndex:
        document_frequencies = np.bincount(self._matrix.indices, minlength=self._matrix.shape[1])
        frequency_threshold = max(
            _DENSE_TERM_FREQUENCY * self._row_count,
            np.sort(document_frequencies)[-_MAX_DENSE_TERMS:][0],
        )
        dense_terms = np.flatnonzero(document_frequencies > frequency_threshold)
        sparse_terms = np.flatnonzero(document_frequencies <= frequency_threshold)
        tiles = []
        for tile_start in range(0, self._row_count, self._tile_rows):
            tile = self._matrix[tile_start : tile_start + self._tile_rows][:, sparse_terms].tocsc()
            local_rows = np.append(tile.indices, 0).astype(np.uint16)
            weights = np.append(tile.data, np.float32(0))
            tiles.append(_TilePostings(tile.indptr.astype(np.int32), local_rows, weights))
        return _BatchIndex(dense_terms, sparse_terms, self._matrix[:, dense_terms].toarray(), tiles)

    def _create_block_scorer(self, queries: "csr_array") -> BlockScoreFunction:
        from kinvec.kernels.inverted_index import accumulate_sparse_products

        dense_terms, sparse_terms, dense_columns, tiles = self._batch_index
        dense_queries, sparse_queries = queries[:, dense_terms].toarray(), queries[:, sparse_terms]
        query_offsets = sparse_queries.indptr.astype(np.int64)
        query_terms = sparse_queries.indices.astype(np.int32, copy=False)

        def score_block(query_slice: slice, row_slice: slice) -> FloatArray:
            start, stop, _ = row_slice.indices(self._row_count)
            score_blocks = []
            for tile_start in range(start, stop, self._tile_rows):
                dense_tile = dense_columns[tile_start : tile_start + self._tile_rows]
                scores = dense_queries[query_slice] @ dense_tile.T
                postings = tiles[tile_start // self._tile_rows]
                offsets = query_offsets[query_slice.start :]
                accumulate_sparse_products(
                    offsets, query_terms, sparse_queries.data, *postings, scores
                )
                score_blocks.append(scores)
            return np.asarray(np.hstack(score_blocks) if len(score_blocks) > 1 else score_blocks[0])

        return score_block
