"""Clustering rows into inverted lists, and product-quantizing them to 4 bits per subvector."""

from collections.abc import Callable

import numpy as np

from kinvec.search.inverted_file import (
    CODE_BLOCK_SIZE,
    CODEBOOK_SIZE,
    InvertedFile,
    compute_block_offsets,
    create_faiss_index,
)
from kinvec.search.top_k import ScoreAdjustments
from kinvec.search.vector_index import VectorIndex
from kinvec.typing import FloatArray, Int32Array, IntArray

type VectorGetter = Callable[[IntArray], FloatArray]  # from row indices to their vectors

_SAMPLE_ROWS_PER_CENTROID = 128
_CODEBOOK_SAMPLE_SIZE = 10_000
_KMEANS_ITERATIONS = 10
_ROWS_PER_BATCH = 1 << 14


class ProductQuantizer:
    """Clusters `rows` into `list_count` inverted lists, and product-quantizes their vectors.

    Rows are assigned to centroids by L2 distance, even for an inner product index. The assignment
    dominates the build time, and uses `VectorIndex`, which is several times faster than faiss.
    """

    def __init__(self, get_vectors: VectorGetter, rows: IntArray, list_count: int) -> None:
        self._get_vectors = get_vectors
        sample_size = max(_SAMPLE_ROWS_PER_CENTROID * list_count, _CODEBOOK_SAMPLE_SIZE)
        rng = np.random.default_rng(1)
        self._sample_rows = rng.choice(rows, min(sample_size, len(rows)), replace=False)
        self.centroids = _fit_kmeans(get_vectors(self._sample_rows), list_count)
        list_ids = _assign_to_centroids(self.centroids, get_vectors, rows)
        self.list_assignments = np.zeros(rows[-1] + 1, np.int32)  # indexed by row
        self.list_assignments[rows] = list_ids
        self._sorted_rows = rows[list_ids.argsort(kind="stable")].astype(np.int32)
        self._offsets = np.append(0, np.bincount(list_ids, minlength=list_count).cumsum())

    def build_inverted_file(self, subvector_dim: int, residual: bool) -> InvertedFile:
        """Return an inverted file with one code for every `subvector_dim` columns of a row.

        If `residual` is true, the codes quantize the row's offset from its centroid.
        """
        import faiss

        def get_quantizer_inputs(rows: IntArray) -> FloatArray:
            vectors = self._get_vectors(rows)
            return vectors - self.centroids[self.list_assignments[rows]] if residual else vectors

        subvector_count = self.centroids.shape[1] // subvector_dim
        faiss_index = create_faiss_index(self.centroids, subvector_count, True, residual)
        quantizer, code_packer = faiss_index.pq, faiss_index.get_CodePacker()
        quantizer.cp.min_points_per_centroid = 1
        quantizer.train(get_quantizer_inputs(self._sample_rows[:_CODEBOOK_SAMPLE_SIZE]))

        rows, block_offsets = self._sorted_rows, compute_block_offsets(self._offsets)
        list_padding = CODE_BLOCK_SIZE * block_offsets[:-1] - self._offsets[:-1]
        code_indices = np.arange(len(rows)) + list_padding[self.list_assignments[rows]]
        codes = np.zeros((CODE_BLOCK_SIZE * block_offsets[-1], quantizer.code_size), np.uint8)
        for start in range(0, len(rows), _ROWS_PER_BATCH):
            batch_slice = slice(start, start + _ROWS_PER_BATCH)
            codes[code_indices[batch_slice]] = quantizer.compute_codes(
                get_quantizer_inputs(rows[batch_slice])
            )
        code_blocks = np.zeros((block_offsets[-1], code_packer.block_size), np.uint8)
        for block_codes, packed_block in zip(
            codes.reshape(len(code_blocks), -1), code_blocks, strict=True
        ):
            code_packer.pack_all(faiss.swig_ptr(block_codes), faiss.swig_ptr(packed_block))
        codebook = faiss.vector_to_array(quantizer.centroids)
        codebook = codebook.reshape(quantizer.M, CODEBOOK_SIZE, subvector_dim)
        return InvertedFile(self.centroids, codebook, self._offsets, rows, code_blocks)


def _fit_kmeans(sample: FloatArray, cluster_count: int) -> FloatArray:
    """Return `cluster_count` k-means centroids of `sample`, initialized from its first rows.

    The centroid of an empty cluster is unchanged.
    """
    centroids, rows = sample[:cluster_count].copy(), np.arange(len(sample))
    for _ in range(_KMEANS_ITERATIONS):
        cluster_ids = _assign_to_centroids(centroids, sample.__getitem__, rows)
        cluster_sizes = np.bincount(cluster_ids, minlength=cluster_count)[:, None]
        column_sums = [np.bincount(cluster_ids, column, cluster_count) for column in sample.T]
        cluster_sums = np.stack(column_sums, axis=1)
        np.divide(
            cluster_sums, cluster_sizes, out=centroids, where=cluster_sizes > 0, casting="same_kind"
        )
    return centroids


def _assign_to_centroids(
    centroids: FloatArray, get_vectors: VectorGetter, rows: IntArray
) -> Int32Array:
    """Return the index of the nearest centroid, by L2 distance, for each of `rows`."""
    centroid_index = VectorIndex(centroids, None, np.einsum("ij,ij->i", centroids, centroids) / -2)
    centroid_index.warm_up()
    batch_assignments = []
    for batch_rows in np.array_split(rows, len(rows) // _ROWS_PER_BATCH + 1):
        top_k = centroid_index.search_top_k(
            get_vectors(batch_rows), 1, ScoreAdjustments.create_empty(len(batch_rows))
        )
        batch_assignments.append(top_k.rows[:, 0])
    return np.concatenate(batch_assignments)
