"""Candidate generation with a faiss index. `VectorIndex` reranks the candidates exactly.

Each level of an index is tuned to find the top `search_depth` rows. A query uses the first level
whose depth contains k eligible rows, so filters and excluded items do not reduce recall.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinvec.errors import ModelFileError
from kinvec.metadata import ApproximateIndexSpec, ModelInfo
from kinvec.parallel import run_in_parallel
from kinvec.search.inverted_file import CODEBOOK_SIZE, InvertedFile
from kinvec.search.top_k import TopKResult
from kinvec.typing import Array, FloatArray, Int64Array, NamedArrays

if TYPE_CHECKING:
    from faiss import IndexIVFPQFastScan, SearchParametersIVF

_MAX_LEVEL_SIZE = 1 << 20  # the limit on a level's probe count and candidate count
_MAX_BYTES_PER_THREAD = 1 << 24  # the working memory limit for one batch of queries
_MIN_QUERIES_PER_THREAD = 8  # fewer queries do not amortize starting a thread


class SearchLevel(NamedTuple):
    """The search parameters that reach the target recall for the top `search_depth` rows."""

    search_depth: int
    probe_count: int
    candidate_count: int


class ApproximateIndex:
    """An inverted file of product-quantized rows, with the tuned search parameters in `spec`.

    A bias is an extra column of each row, divided by `spec["lift"]`; each query has `spec["lift"]`
    in that column.
    """

    def __init__(
        self, inverted_file: InvertedFile, spec: ApproximateIndexSpec, row_count: int
    ) -> None:
        self.inverted_file, self.spec, self._row_count = inverted_file, spec, row_count
        self.is_faster = bool(spec["faster"])
        self.padded_dim = inverted_file.centroids.shape[1]  # even; includes any bias column
        self._uses_l2_distance = bool(spec["by_cosine"])
        self.levels = [SearchLevel(*map(int, level)) for level in spec["levels"]]
        for search_depth, probe_count, candidate_count in self.levels:
            has_valid_counts = 0 < search_depth <= candidate_count < _MAX_LEVEL_SIZE
            if not (has_valid_counts and 0 < probe_count < _MAX_LEVEL_SIZE):
                raise ValueError(
                    "each level must have 0 < search_depth <= candidate_count and 0 < probe_count, "
                    f"all below {_MAX_LEVEL_SIZE:,}; got {search_depth=}, {probe_count=} and "
                    f"{candidate_count=}"
                )

    def __reduce__(self) -> tuple[type["ApproximateIndex"], tuple[object, ...]]:
        return ApproximateIndex, (self.inverted_file, self.spec, self._row_count)

    @cached_property
    def faiss_index(self) -> "IndexIVFPQFastScan":
        """The faiss index, built from the stored arrays after they are validated."""
        try:
            self.inverted_file.validate_arrays(self._row_count)
        except ValueError as error:
            raise _create_corruption_error(str(error)) from None
        return self.inverted_file.to_faiss_index(self._uses_l2_distance, self.spec["residual"])

    def to_arrays(self, query_type: str) -> dict[str, Array]:
        """Return the stored arrays of the index for `query_type`: "similar" or "recommend"."""
        return self.inverted_file.to_arrays(f"index.{query_type}.")

    def pad_queries(self, queries: FloatArray) -> FloatArray:
        """Return contiguous `queries` with `padded_dim` columns, including any bias column."""
        dim = queries.shape[1]
        if dim == self.padded_dim:
            return np.ascontiguousarray(queries, np.float32)
        if not 0 < self.padded_dim - dim <= 2:
            raise ModelFileError(
                f"The approximate index has dimension {self.padded_dim}, but the model has {dim}. "
                "Rebuild it with `kinvec index`."
            )
        padded_queries = np.zeros((len(queries), self.padded_dim), np.float32)
        padded_queries[:, :dim], padded_queries[:, dim] = queries, self.spec["lift"]
        return padded_queries

    def map_query_batches[Result](
        self,
        search_batch: Callable[[slice], Result],
        query_count: int,
        probe_count: int,
        candidate_count: int,
        thread_count: int,
    ) -> list[Result]:
        """Call `search_batch`, which may use `find_candidates`, on slices of the queries.

        This uses kinvec's threads, because faiss's OpenMP threads spin-wait after their work and
        delay the reranking.
        """
        import faiss

        # faiss allocates a lookup table per query, or with residual codes per probed list.
        table_count = probe_count if self.spec["residual"] else 1
        table_bytes = table_count * len(self.inverted_file.codebook) * CODEBOOK_SIZE * 5
        bytes_per_query = table_bytes + 24 * probe_count + 28 * candidate_count
        thread_count = min(thread_count, query_count // _MIN_QUERIES_PER_THREAD) or 1
        round_count = query_count * bytes_per_query // (thread_count * _MAX_BYTES_PER_THREAD) + 1
        batch_count = min(thread_count * round_count, query_count)
        batch_results: dict[int, Result] = {}
        self._faiss_functions  # noqa: B018 (initialized once, on this thread)

        def run_worker(thread_index: int) -> None:
            previous_omp_threads = faiss.omp_get_max_threads()
            faiss.omp_set_num_threads(1)  # affects only this thread
            try:
                for i in range(thread_index, batch_count, thread_count):
                    start, stop = (
                        query_count * i // batch_count,
                        query_count * (i + 1) // batch_count,
                    )
                    batch_results[i] = search_batch(slice(start, stop))
            finally:
                faiss.omp_set_num_threads(previous_omp_threads)

        run_in_parallel(run_worker, thread_count)
        return [batch_results[i] for i in range(batch_count)]

    def find_candidates(
        self,
        queries: FloatArray,
        probe_count: int,
        candidate_count: int,
        nearest_lists: TopKResult | None = None,
    ) -> Int64Array:
        """Return rows from each query's `probe_count` nearest lists, by descending estimated score.

        The result is padded with -1. `nearest_lists` has those lists, if the caller has already
        searched the centroids.
        """
        get_parameters, get_pointer = self._faiss_functions
        padded_queries = self.pad_queries(queries)
        candidate_rows = np.empty((len(queries), candidate_count), np.int64)
        estimated_scores = np.empty(candidate_rows.shape, np.float32)
        input_arguments = len(candidate_rows), get_pointer(padded_queries), candidate_count
        output_pointers = get_pointer(estimated_scores), get_pointer(candidate_rows)
        if nearest_lists is None:
            self.faiss_index.search_c(
                *input_arguments, *output_pointers, get_parameters(probe_count)
            )
            return candidate_rows
        list_ids, list_scores = nearest_lists.rows.astype(np.int64), nearest_lists.scores
        if self._uses_l2_distance:
            squared_norms = np.einsum("ij,ij->i", padded_queries, padded_queries)
            list_scores = squared_norms[:, None] - 2 * list_scores
        assignment_pointers = get_pointer(list_ids), get_pointer(list_scores)
        self.faiss_index.search_preassigned_c(
            *input_arguments,
            *assignment_pointers,
            *output_pointers,
            False,
            get_parameters(probe_count),
        )
        return candidate_rows

    def get_centroid_scoring(self) -> tuple[FloatArray, FloatArray]:
        """Return the centroids and the bias that score the inverted lists for a padded query."""
        centroids = self.inverted_file.centroids
        squared_norms = np.einsum("ij,ij->i", centroids, centroids)
        return centroids, squared_norms * (-self._uses_l2_distance / 2)

    @cached_property
    def _faiss_functions(
        self,
    ) -> tuple[Callable[[int], "SearchParametersIVF"], Callable[[Array], object]]:
        """The search parameter factory and the pointer converter for calls of `search_c`.

        `search_c` is called directly, because faiss's Python wrapper adds 20% to the latency.
        """
        import faiss

        list_count = self.faiss_index.nlist

        @cache
        def get_parameters(probe_count: int) -> "SearchParametersIVF":
            return faiss.SearchParametersIVF(nprobe=min(probe_count, list_count))

        return get_parameters, faiss.swig_ptr


def load_approximate_index(
    arrays: NamedArrays, info: ModelInfo, query_type: str
) -> ApproximateIndex | None:
    """Return a model's index for `query_type`, "similar" or "recommend"; None if it has none."""
    prefix = f"index.{query_type}."
    if f"{prefix}rows" not in arrays:
        return None
    try:
        inverted_file = InvertedFile.from_arrays(arrays, prefix)
        return ApproximateIndex(inverted_file, info["index"][query_type], info["keys"])
    except KeyError as error:
        raise _create_corruption_error(f"the required entry {error} is missing") from None
    except (TypeError, ValueError) as error:
        raise _create_corruption_error(str(error)) from None


def _create_corruption_error(reason: str) -> ModelFileError:
    """Return the error for an approximate index that is corrupt because of `reason`."""
    return ModelFileError(
        f"The model's approximate index is corrupt: {reason:.300}. Rebuild it with `kinvec index`."
    )
