"""Reader for the word and character n-gram vectors in fastText's native `.bin` format."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.errors import InputError
from kinvec.formats.format_detection import MAX_DIM, MAX_MATRIX_BYTES
from kinvec.formats.vector_parser import MAX_KEY_BYTES
from kinvec.metadata import ModelInfo
from kinvec.model.model import Model
from kinvec.model.word_model import WordModel
from kinvec.text.subwords import MAX_NGRAM_LENGTH, SubwordHasher
from kinvec.typing import Array, FloatArray, Int64Array

FASTTEXT_MAGIC = b"\xba\x16\x4f\x2f"

_SUPPORTED_VERSIONS = (11, 12)
_SUPERVISED_MODEL_TYPE = 3
_ENTRY_PATTERN = re.compile(rb"([^\0]*+)\0(.{8}).", re.DOTALL)  # word, count, entry type
_WORDS_PER_BLOCK = 1 << 16


class FastTextFile(NamedTuple):
    """The content of a `.bin` file. A word's embedding is the mean of its row and n-gram rows."""

    words: list[bytes]
    counts: Int64Array
    word_vectors: FloatArray
    ngram_vectors: FloatArray
    subword_hasher: SubwordHasher | None

    def to_model(self, keys: list[str]) -> Model:
        """Return a model with `keys`, the decoded `words`. This overwrites `word_vectors`."""
        dictionary = Dictionary(keys, self.counts)
        arrays: dict[str, Array] = {"vectors": self.word_vectors}
        info: ModelInfo = {"kind": "vectors", "format": "fasttext"}
        if self.subword_hasher is None:
            return Model.from_arrays(dictionary, arrays, info)
        for start in range(0, len(keys), _WORDS_PER_BLOCK):
            word_slice = slice(start, start + _WORDS_PER_BLOCK)
            offsets, buckets = self.subword_hasher.compute_buckets(keys[word_slice])
            self._average_with_ngrams(self.word_vectors[word_slice], offsets, buckets)
        arrays["subwords.buckets"] = np.arange(len(self.ngram_vectors))
        arrays["subwords.vectors"] = self.ngram_vectors
        info["subwords"] = self.subword_hasher.to_info()
        return WordModel.from_arrays(dictionary, arrays, info)

    def _average_with_ngrams(
        self, vectors: FloatArray, offsets: Int64Array, buckets: Int64Array
    ) -> None:
        """Average `vectors[i]` in place with the n-grams `buckets[offsets[i]:offsets[i + 1]]`."""
        from scipy.sparse import csr_array

        ones, shape = np.ones(len(buckets), np.float32), (len(vectors), len(self.ngram_vectors))
        vectors += csr_array((ones, buckets, offsets), shape) @ self.ngram_vectors
        vectors /= np.diff(offsets)[:, None] + 1


class _BlockReader:
    """Reads incrementally from `blocks`, so that a corrupt size cannot cause a huge allocation."""

    def __init__(self, blocks: Iterator[bytes], source_name: str) -> None:
        self._blocks, self._source_name = blocks, source_name
        self._buffer, self._offset = b"", 0

    def read_bytes(self, size: int) -> bytearray:
        content = bytearray()
        while len(content) < size:
            if self._offset == len(self._buffer):
                self._refill_buffer()
            chunk = memoryview(self._buffer)[self._offset : self._offset + size - len(content)]
            content += chunk
            self._offset += len(chunk)
        return content

    def read_integers(self, struct_format: str) -> tuple[int, ...]:
        return struct.unpack(struct_format, self.read_bytes(struct.calcsize(struct_format)))

    def read_matrix(self, row_count: int, dim: int) -> FloatArray:
        return np.frombuffer(self.read_bytes(4 * row_count * dim), "<f4").reshape(-1, dim)

    def read_entry(self) -> tuple[bytes, bytes]:
        """Return the next dictionary entry's word, and its count as 8 bytes."""
        while not (match := _ENTRY_PATTERN.match(self._buffer, self._offset)):
            if len(self._buffer) - self._offset > MAX_KEY_BYTES:
                raise self.create_corruption_error(
                    f"a dictionary entry must have a NUL terminator within {MAX_KEY_BYTES:,} "
                    f"bytes; got {len(self._buffer) - self._offset:,} bytes without one"
                )
            self._refill_buffer()
        self._offset = match.end()
        return match[1], match[2]

    def create_corruption_error(self, reason: str) -> InputError:
        return InputError(
            f"{self._source_name} is a corrupt fastText model: {reason}. Restore it from a backup."
        )

    def _refill_buffer(self) -> None:
        if not (block := next(self._blocks, b"")):
            raise self.create_corruption_error(
                "the file is truncated: expected the dictionary and input matrix that the header "
                "declares; got end of file"
            )
        self._buffer, self._offset = self._buffer[self._offset :] + block, 0


def read_fasttext(blocks: Iterator[bytes], source_name: str, limit: int | None) -> FastTextFile:
    """Read the first `limit` words and all n-grams. Labels and the output matrix are skipped."""
    reader = _BlockReader(blocks, source_name)
    version, dim, model_type, bucket_count, min_n, max_n = reader.read_integers("<4x2i24x4i12x")
    if version not in _SUPPORTED_VERSIONS:
        raise InputError(
            f"{source_name} has fastText format version {version}; only 11 and 12 are supported."
        )
    entry_count, word_count, pruned_index_size = reader.read_integers("<2i12xq")
    is_header_valid = (
        0 < dim <= MAX_DIM
        and 0 < word_count <= entry_count
        and bucket_count >= 0
        and 0 <= max_n <= MAX_NGRAM_LENGTH
        and 4 * (word_count + bucket_count) * dim <= MAX_MATRIX_BYTES
    )
    if not is_header_valid:
        raise reader.create_corruption_error(
            f"the header declares {word_count:,} words and {bucket_count:,} n-grams of up to "
            f"{max_n:,} characters, with dimension {dim:,}; expected at least 1 word, n-grams of "
            f"at most {MAX_NGRAM_LENGTH} characters, dimension 1 to {MAX_DIM:,} and at most "
            f"{MAX_MATRIX_BYTES >> 30} GiB"
        )
    entries = [reader.read_entry() for _ in range(entry_count)]
    words, packed_counts = zip(*entries[:word_count][:limit], strict=True)
    del entries
    if pruned_index_size > 0 or reader.read_integers("?")[0]:
        raise InputError(
            f"{source_name} is a quantized fastText model, which is not supported. Use the .bin "
            "or .vec file."
        )
    matrix_shape, expected_shape = reader.read_integers("<2q"), (word_count + bucket_count, dim)
    if matrix_shape != expected_shape:
        raise reader.create_corruption_error(
            f"the input matrix must have the shape in the header, {expected_shape}; got "
            f"{matrix_shape}"
        )
    word_vectors = reader.read_matrix(word_count, dim)
    ngram_vectors = reader.read_matrix(bucket_count, dim)
    for matrix in (word_vectors, ngram_vectors):
        if not np.isfinite([matrix.min(initial=0), matrix.max(initial=0)]).all():
            raise reader.create_corruption_error(
                f"the input matrix must be finite; got {np.count_nonzero(~np.isfinite(matrix)):,} "
                "NaN or infinite values"
            )
    has_subwords = bucket_count and max_n and (version, model_type) != (11, _SUPERVISED_MODEL_TYPE)
    return FastTextFile(
        list(words),
        np.frombuffer(b"".join(packed_counts), "<i8"),
        word_vectors if len(words) == word_count else word_vectors[:limit].copy(),
        ngram_vectors,
        SubwordHasher(min_n, max_n, bucket_count) if has_subwords else None,
    )
