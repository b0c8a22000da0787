"""The data of a model: keys, vectors, arrays and metadata, with lookup and saving."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self, cast

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.id_normalization import normalize_ids_if_all_floats
from kinvec.metadata import ModelInfo
from kinvec.model.key_resolver import KeyResolver
from kinvec.model.query_options import Key
from kinvec.model.serialization import write_kinvec_file
from kinvec.search.approximate_index import load_approximate_index
from kinvec.search.norms import compute_inverse_norms
from kinvec.search.scalar_quantization import DenseMatrix, QuantizedMatrix, to_stored_arrays
from kinvec.search.vector_index import VectorIndex
from kinvec.storage.checksums import verify_source_files
from kinvec.typing import Array, FloatArray, StrPath

type ModelArrays = Mapping[str, Array | QuantizedMatrix]


class BaseModel:
    """A read-only mapping from keys to vectors. The query classes build on it.

    Attributes:
        dictionary: The keys in row order, with their counts if those are known.
        info: JSON metadata: the size, the hyperparameters and statistics of the training data.
        arrays: The read-only arrays by stored name, without those of `dictionary`. In a quantized
            model, each array of vectors is a `QuantizedMatrix`.
        stored_vectors: The vectors in their stored form, which may be quantized or sparse.
    """

    stored_class_name: ClassVar[str]  # identifies the class in a model file
    is_sparse: ClassVar[bool] = False  # whether `matrix` is a SciPy CSR array
    is_content_model: ClassVar[bool] = False  # whether it has content encoders and attributes

    dictionary: Dictionary
    info: ModelInfo
    arrays: dict[str, Array]
    stored_vectors: DenseMatrix

    @classmethod
    def from_arrays(cls, dictionary: Dictionary, arrays: ModelArrays, info: ModelInfo) -> Self:
        """Create a model of this class from a trainer's or reader's output, without validation.

        Args:
            dictionary: The keys in row order.
            arrays: The arrays by stored name; "vectors" is the matrix. They are made read-only
                and are not copied.
            info: The metadata. `keys` and `dim` are added.

        Returns:
            The model.
        """
        model = cls.__new__(cls)
        model._set_data(dictionary, arrays, info)
        return model

    def copy_with(
        self,
        *,
        dictionary: Dictionary | None = None,
        arrays: ModelArrays | None = None,
        info: ModelInfo | None = None,
    ) -> Self:
        """Create a model of the same class that shares every part that is not passed.

        Args:
            dictionary: The new keys.
            arrays: All arrays of the new model.
            info: The new metadata.

        Returns:
            The new model.
        """
        return self.from_arrays(
            self.dictionary if dictionary is None else dictionary,
            self.arrays if arrays is None else arrays,
            self.info if info is None else info,
        )

    def _set_data(self, dictionary: Dictionary, arrays: ModelArrays, info: ModelInfo) -> None:
        for array in to_stored_arrays(arrays).values():
            array.flags.writeable = False
        self.dictionary = dictionary
        self.arrays = cast("dict[str, Array]", dict(arrays))
        self.info = info.copy()
        self.stored_vectors = self._load_vectors()
        self.info |= {"keys": len(dictionary), "dim": self.stored_vectors.shape[1]}
        # A derived model inherits metadata, but these entries describe arrays that it may lack.
        if "index.similar.rows" not in arrays:
            self.info.pop("index", None)
        if not isinstance(self.stored_vectors, QuantizedMatrix):
            self.info.pop("storage", None)

    def _load_vectors(self) -> DenseMatrix:
        return self.arrays["vectors"]

    @cached_property
    def keys(self) -> list[str]:
        """All keys, in row order."""
        return list(self.dictionary)

    @property
    def matrix(self) -> FloatArray:
        """All vectors, one per row. Quantized vectors are dequantized into memory once."""
        if isinstance(self.stored_vectors, QuantizedMatrix):
            return np.asarray(self.stored_vectors)
        return self.stored_vectors

    @property
    def dense_matrix(self) -> FloatArray:
        """`matrix`, for callers that require a dense array. A sparse model raises InputError."""
        return self.matrix

    @cached_property
    def inverse_norms(self) -> FloatArray:
        """The reciprocal of each row's L2 norm; NaN for a zero vector."""
        if "scales" in self.arrays:
            return self.arrays["scales"]
        if isinstance(self.stored_vectors, QuantizedMatrix):
            return compute_inverse_norms(self.stored_vectors.codes) / self.stored_vectors.row_scales
        return compute_inverse_norms(self.stored_vectors)

    @cached_property
    def key_resolver(self) -> KeyResolver:
        """The mapping from keys and labels to rows, and from rows to `Hits`."""
        return KeyResolver(self.dictionary, self.arrays, self.info)

    @cached_property
    def vector_index(self) -> VectorIndex:
        """The cosine similarity index that `similar` searches."""
        approximate_index = load_approximate_index(self.arrays, self.info, "similar")
        return VectorIndex(self.stored_vectors, self.inverse_norms, None, approximate_index)

    def __len__(self) -> int:
        return len(self.dictionary)

    def __iter__(self) -> Iterator[str]:
        return iter(self.dictionary)

    def __contains__(self, key: object) -> bool:
        return bool(self.key_resolver.find_rows(key))

    def __getitem__(self, key: Key) -> FloatArray:
        row = self.key_resolver.find_row(key)
        if row is not None:
            return np.asarray(self.stored_vectors[row])
        vector = self._embed_unknown_key(key)
        if vector is None:
            raise self.key_resolver.make_unknown_key_error(key)
        return vector

    def _embed_unknown_key(self, key: object) -> FloatArray | None:
        """Return a vector for an out-of-vocabulary `key`, or None if the model cannot embed it."""
        return None

    def get_label(self, key: Key) -> str | None:
        """Return the display name of an item.

        Args:
            key: The item's key.

        Returns:
            The label, or None if the item has none.

        Raises:
            UnknownKeyError: If the model has labels and `key` is not in it.
        """
        resolver = self.key_resolver
        if not resolver.has_labels:
            return None
        return resolver.get_labels([resolver.require_row(key)])[0]

    def get_canonical_keys(self) -> list[str]:
        """Return the keys in the form that matches an integer column.

        Returns:
            `keys` without the suffix ".0" if all are integral floats such as "7.0"; otherwise
                `keys` unchanged.
        """
        return normalize_ids_if_all_floats(self.keys)

    def get_unit_vectors(self, rows: Sequence[int]) -> FloatArray:
        """Return L2-normalized vectors by row index.

        Args:
            rows: The row indices.

        Returns:
            A dense matrix with one row per index. A zero vector stays zero.
        """
        if len(rows) == 1:  # a slice is faster than fancy indexing
            row = rows[0]
            inverse_norm = self.inverse_norms.item(row)
            return np.asarray(
                self.stored_vectors[row : row + 1] * (inverse_norm if inverse_norm > 0 else 0)
            )
        row_indices = np.array(rows, np.intp)
        row_scales = np.fmax(self.inverse_norms[row_indices], 0)
        return np.asarray(self.stored_vectors[row_indices] * row_scales[:, None])

    def save(self, path: StrPath) -> None:
        """Write the model to one `.kinvec` file, atomically.

        Args:
            path: The output file. If the write fails or is killed, an existing file is unchanged.

        Raises:
            ModelFileError: If the file that the model was loaded from fails its checksums.
            OSError: If the file cannot be written.
        """
        arrays = self.dictionary.to_arrays() | to_stored_arrays(self.arrays)
        arrays["scales"] = self.inverse_norms
        write_kinvec_file(path, "model", arrays, self.info, self.stored_class_name)

    def verify_checksums(self) -> bool:
        """Verify the checksums of the file that the model was loaded from.

        Returns:
            True if they match. False if there is no such file, or if it has no checksums.

        Raises:
            ModelFileError: If a checksum does not match.
        """
        return verify_source_files(to_stored_arrays(self.arrays).values())
