"""An inverted file of 4-bit product quantization codes, and the faiss index built from it.

faiss's own file format is not used: it trusts the stored sizes, and copies the data anyway.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kinvec.typing import Array, FloatArray, Int32Array, Int64Array, NamedArrays, UInt8Array

if TYPE_CHECKING:
    from faiss import IndexIVFPQFastScan

CODE_BLOCK_SIZE = 32  # faiss interleaves the codes of this many rows
_CODE_BITS = 4
CODEBOOK_SIZE = 1 << _CODE_BITS

# The stored name of each field of `InvertedFile`.
_STORED_NAMES = {
    "centroids": "centres",
    "codebook": "codebook",
    "offsets": "offsets",
    "rows": "rows",
    "code_blocks": "blocks",
}


class InvertedFile(NamedTuple):
    """Inverted lists of product quantization codes.

    List i contains `rows[offsets[i]:offsets[i + 1]]`, whose codes start at a block boundary.
    """

    centroids: FloatArray
    codebook: FloatArray  # (subvector, code, subvector dimension)
    offsets: Int64Array
    rows: Int32Array
    code_blocks: UInt8Array

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, prefix: str) -> "InvertedFile":
        """Return the inverted file whose stored array names start with `prefix`."""
        return cls(
            **{
                field_name: arrays[prefix + stored_name]
                for field_name, stored_name in _STORED_NAMES.items()
            }
        )

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        """Return the arrays under their stored names, each preceded by `prefix`."""
        return {
            prefix + stored_name: getattr(self, field_name)
            for field_name, stored_name in _STORED_NAMES.items()
        }

    def validate_arrays(self, row_count: int) -> None:
        """Raise ValueError unless faiss can search the arrays safely, for `row_count` rows."""
        subvector_count, _, subvector_dim = self.codebook.shape
        list_sizes, block_bytes = (
            np.diff(self.offsets),
            (subvector_count + 1) // 2 * CODE_BLOCK_SIZE,
        )
        dim, indexed_row_count = subvector_count * subvector_dim, len(self.rows)
        if not self.centroids.size or self.centroids.shape[1] != dim:
            raise ValueError(
                f"`centroids` must be nonempty with {dim} columns; got shape {self.centroids.shape}"
            )
        if not (
            (self.offsets[0], self.offsets[-1]) == (0, indexed_row_count)
            and 0 <= list_sizes.min() <= list_sizes.max() <= indexed_row_count
        ):
            raise ValueError(
                f"`offsets` must be non-decreasing from 0 to {indexed_row_count:,}; got "
                f"{self.offsets[0]:,} to {self.offsets[-1]:,}, with list sizes from "
                f"{list_sizes.min():,} to {list_sizes.max():,}"
            )
        expected_shape = int(compute_block_offsets(self.offsets)[-1]), block_bytes
        if self.code_blocks.shape != expected_shape:
            raise ValueError(
                f"`code_blocks` must have shape {expected_shape}; got {self.code_blocks.shape}"
            )
        if self.rows.view(np.uint32).max(initial=0) >= row_count:
            raise ValueError(
                f"`rows` must be from 0 to {row_count - 1:,}; got {self.rows.min():,} to "
                f"{self.rows.max():,}"
            )
        max_magnitude = max(np.abs(self.centroids).max(), np.abs(self.codebook).max())
        if not max_magnitude < np.inf:
            raise ValueError(f"`centroids` and `codebook` must be finite; got {max_magnitude}")

    def to_faiss_index(self, by_cosine: bool, residual: bool) -> "IndexIVFPQFastScan":
        """Build the faiss index. `residual` codes quantize a row's offset from its centroid."""
        import faiss

        faiss_index = create_faiss_index(self.centroids, len(self.codebook), by_cosine, residual)
        faiss.copy_array_to_vector(self.codebook.ravel(), faiss_index.pq.centroids)
        faiss_index.precompute_table()
        rows, offsets = self.rows.astype(np.int64), self.offsets.tolist()
        block_offsets = compute_block_offsets(self.offsets).tolist()
        for i in np.flatnonzero(np.diff(self.offsets)).tolist():
            ids_pointer = faiss.swig_ptr(rows[offsets[i] :])
            codes_pointer = faiss.swig_ptr(
                self.code_blocks[block_offsets[i] :]
            )  # read in whole blocks
            faiss_index.invlists.add_entries(
                i, offsets[i + 1] - offsets[i], ids_pointer, codes_pointer
            )
        faiss_index.ntotal, faiss_index.is_trained = len(rows), True
        return faiss_index


def compute_block_offsets(offsets: Int64Array) -> Int64Array:
    """Return the index of each list's first code block, followed by the total block count."""
    return np.append(0, (-(-np.diff(offsets) // CODE_BLOCK_SIZE)).cumsum())


def create_faiss_index(
    centroids: FloatArray, subvector_count: int, by_cosine: bool, residual: bool
) -> "IndexIVFPQFastScan":
    """Return a faiss index with `centroids` as its coarse quantizer, and no codebook or rows."""
    import faiss

    list_count, dim = centroids.shape
    metric = faiss.METRIC_L2 if by_cosine else faiss.METRIC_INNER_PRODUCT
    coarse_quantizer = faiss.IndexFlat(dim, metric)
    coarse_quantizer.add(centroids)
    faiss_index = faiss.IndexIVFPQFastScan(
        coarse_quantizer, dim, list_count, subvector_count, _CODE_BITS, metric, CODE_BLOCK_SIZE
    )
    faiss_index.by_residual = residual
    return faiss_index
