"""gensim's `KeyedVectors`: mutation, evaluation and file formats."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kinvec.data.dictionary import Dictionary
from kinvec.data.keys import to_key
from kinvec.errors import InputError
from kinvec.formats.export import export
from kinvec.formats.load import load
from kinvec.formats.vector_reader import read_vectors
from kinvec.gensim.evaluation import (
    AnalogySection,
    CorrelationResult,
    score_analogies,
    score_word_pairs,
)
from kinvec.gensim.queries import Key, KeyedVectorQueries
from kinvec.gensim.unsupported_parameters import reject_unsupported
from kinvec.io.readers.word_benchmarks import read_analogy_questions, read_word_pairs
from kinvec.io.tabular.decoding import TextFile
from kinvec.metadata import ModelInfo
from kinvec.metrics.word_similarity import DEFAULT_VOCABULARY_LIMIT
from kinvec.model.model import Model
from kinvec.model.word_model import SubwordTable, WordModel, decode_json_array, encode_json_array
from kinvec.storage.atomic import write_compressed_atomically
from kinvec.typing import Array, FloatArray, NamedArrays, StrPath
from kinvec.validation import check_integer

_VOCABULARY_LINE_PATTERN = re.compile(r"(.*\S)\s+([0-9]{1,18})")
_WORD_PAIR_DELIMITERS = ("\t", ",", ";", "|", " ")


class KeyedVectors(KeyedVectorQueries):
    """A mutable mapping from keys to vectors, with similarity queries.

    Args:
        vector_size: The embedding dimension.
        count: Ignored; storage grows on demand.
        dtype: Must be float32.

    Attributes:
        expandos: Per-key attributes, such as "count": an array with one value per row.
        subwords: The character n-gram vectors, if any. With them, every string has a vector.
    """

    def __init__(self, vector_size: int, count: int = 0, dtype: DTypeLike = np.float32) -> None:
        reject_unsupported("dtype", np.dtype(dtype).name, "float32")
        super().__init__(vector_size)
        self.expandos: dict[str, Array] = {}
        self.subwords: SubwordTable | None = None
        self.vectors_lockf = np.ones(1, np.float32)

    def __str__(self) -> str:
        return f"{type(self).__name__}<vector_size={self.vector_size}, {len(self)} keys>"

    def __contains__(self, key: Key) -> bool:
        return self.has_index_for(key) or (self.subwords is not None and isinstance(key, str))

    def __setitem__(self, keys: Key | Iterable[Key], weights: ArrayLike) -> None:
        self.add_vectors(keys, weights, replace=True)

    def get_vecattr(self, key: Key, attr: str) -> object:
        """Return the attribute `attr` of `key`, such as its "count"."""
        return self.expandos[attr][self.get_index(key)]

    def set_vecattr(self, key: Key, attr: str, val: object) -> None:
        """Set the attribute `attr` of `key` to `val`. For other keys, it defaults to zero."""
        row, value_array = self.get_index(key), np.asarray(val)
        is_numeric_scalar = value_array.dtype.kind in "bif" and value_array.ndim == 0
        dtype = value_array.dtype if is_numeric_scalar else np.dtype(object)
        attribute_values = self.expandos.get(attr, np.zeros(len(self), dtype))
        self.expandos[attr] = attribute_values.astype(
            np.result_type(attribute_values, dtype), copy=False
        )
        self.expandos[attr][row] = val

    def add_vector(self, key: Key, vector: ArrayLike) -> int:
        """Append `key` with `vector` unless the key exists, and return its row index."""
        self.add_vectors([key], [np.asarray(vector)])
        return self.get_index(key)

    def add_vectors(
        self,
        keys: Key | Iterable[Key],
        weights: ArrayLike,
        extras: Mapping[str, Sequence[object]] | None = None,
        replace: bool = False,
    ) -> None:
        """Append keys and their vectors.

        Args:
            keys: One key or several.
            weights: One vector per key.
            extras: Attribute values for `set_vecattr`: a sequence per attribute name.
            replace: Whether to overwrite the vectors of existing keys.

        Raises:
            InputError: `weights` has the wrong shape or a value that is not finite.
        """
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            key_list = [keys]
        else:
            key_list = [key.item() if isinstance(key, np.generic) else key for key in keys]
        vectors = np.atleast_2d(np.asarray(weights, np.float32))
        expected_shape = (len(key_list), self.vector_size)
        if vectors.shape != expected_shape or not np.isfinite(vectors).all():
            raise InputError(
                f"`weights` must be finite and have shape {expected_shape}; got shape "
                f"{vectors.shape} with {np.count_nonzero(~np.isfinite(vectors))} NaN or infinite "
                "values."
            )
        previous_count = len(self)
        new_keys = list(dict.fromkeys(key for key in key_list if not self.has_index_for(key)))
        self.append_keys(new_keys, np.zeros((len(new_keys), self.vector_size), np.float32))
        rows = np.array(list(map(self.get_index, key_list)), np.intp)
        # Without `replace`, the order is reversed so that a duplicate key keeps its first vector.
        input_indices = (
            np.arange(len(key_list)) if replace else np.flatnonzero(rows >= previous_count)[::-1]
        )
        self.vectors[rows[input_indices]] = vectors[input_indices]
        self._vector_index = None
        for attribute_name, attribute_values in (extras or {}).items():
            for i in input_indices.tolist():
                self.set_vecattr(key_list[i], attribute_name, attribute_values[i])

    def append_keys(self, keys: Sequence[Key], vectors: FloatArray) -> None:
        """Append `keys`, which must all be new, with their `vectors`, without validation."""
        old_count, new_count = len(self), len(self) + len(keys)
        if not old_count:
            self.vectors = vectors
        elif keys or not self.vectors.flags.writeable:  # copies a read-only memory map
            row_buffer = self._row_buffer
            is_reusable = self.vectors.base is row_buffer and row_buffer.flags.writeable
            if new_count > len(row_buffer) or not is_reusable:
                row_buffer = np.zeros((new_count + old_count // 2, self.vector_size), np.float32)
                row_buffer[:old_count] = self.vectors
            row_buffer[old_count:new_count] = vectors
            self.vectors = row_buffer[:new_count]
            self._row_buffer = row_buffer
        if keys:
            self.key_to_index.update(zip(keys, range(old_count, new_count), strict=True))
            self.index_to_key += keys
            for attribute_name, attribute_values in self.expandos.items():
                self.expandos[attribute_name] = np.append(
                    attribute_values, np.zeros(len(keys), attribute_values.dtype)
                )

    def evaluate_word_analogies(
        self,
        analogies: StrPath,
        restrict_vocab: int = DEFAULT_VOCABULARY_LIMIT,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
        similarity_function: str = "most_similar",
    ) -> tuple[float, list[AnalogySection]]:
        """Measure the accuracy on a word analogy benchmark.

        Args:
            analogies: A file in the format of word2vec's questions-words.txt.
            restrict_vocab: The number of leading rows to use.
            case_insensitive: Whether to compare words in uppercase.
            dummy4unknown: Whether a question with an unknown word counts as incorrect.
            similarity_function: Must be "most_similar".

        Returns:
            The accuracy, and the correct and incorrect questions by section and then in total.
        """
        reject_unsupported("similarity_function", similarity_function, "most_similar")
        questions = read_analogy_questions(analogies)
        return score_analogies(
            self._create_vector_model(),
            questions,
            restrict_vocab or len(self),
            case_insensitive,
            dummy4unknown,
        )

    def evaluate_word_pairs(
        self,
        pairs: StrPath,
        delimiter: str = "\t",
        encoding: str = "utf8",
        restrict_vocab: int = DEFAULT_VOCABULARY_LIMIT,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
    ) -> tuple[CorrelationResult, CorrelationResult, float]:
        """Correlate cosine similarities with human similarity ratings.

        Args:
            pairs: A file with two words and a rating on each line.
            delimiter: A tab, space, comma, semicolon or "|". It is detected from the content.
            encoding: The file's encoding.
            restrict_vocab: The number of leading rows to use.
            case_insensitive: Whether to compare words in uppercase.
            dummy4unknown: Whether a pair with an unknown word scores 0 instead of being skipped.

        Returns:
            SciPy's Pearson and Spearman results, and the percentage of pairs with an unknown word.

        Raises:
            InputError: `delimiter` is unsupported, or fewer than 2 pairs can be scored.
        """
        if delimiter not in _WORD_PAIR_DELIMITERS:
            raise InputError(
                f"`delimiter` must be one of {_WORD_PAIR_DELIMITERS}; got {delimiter!r}."
            )
        word_pairs = read_word_pairs(pairs, _get_encoding_override(encoding))
        return score_word_pairs(
            self._create_vector_model(),
            word_pairs,
            restrict_vocab or len(self),
            case_insensitive,
            dummy4unknown,
        )

    @classmethod
    def load_word2vec_format(
        cls,
        fname: StrPath,
        fvocab: StrPath | None = None,
        binary: bool = False,
        encoding: str = "utf8",
        unicode_errors: str = "strict",
        limit: int | None = None,
        datatype: DTypeLike = np.float32,
        no_header: bool = False,
    ) -> Self:
        """Read a word2vec, GloVe or fastText vector file.

        Args:
            fname: The vector file.
            fvocab: A file with a key and its count on each line.
            binary: Ignored; the format is detected from the content.
            encoding: The encoding of the keys.
            unicode_errors: The codec's error handler. "strict" escapes invalid bytes.
            limit: The maximum number of vectors to read.
            datatype: Must be float32.
            no_header: Ignored; a header is detected from the content.

        Returns:
            The keys and vectors.

        Raises:
            InputError: Either file is malformed.
        """
        reject_unsupported("datatype", np.dtype(datatype).name, "float32")
        error_handler = "backslashreplace" if unicode_errors == "strict" else unicode_errors
        limit = check_integer("limit", limit) if limit else None
        model = read_vectors(fname, limit, _get_encoding_override(encoding), error_handler)
        keyed_vectors = cls.from_model(model)
        # Descending placeholder counts preserve the row order when the vectors are saved.
        key_counts = keyed_vectors.expandos.setdefault(
            "count", np.arange(len(keyed_vectors), 0, -1)
        )
        if fvocab is not None:
            for line_number, line in TextFile(fvocab).iter_lines():
                if not (match := _VOCABULARY_LINE_PATTERN.fullmatch(line)):
                    raise InputError(
                        f"{fvocab}, line {line_number:,}: expected a key and its count; got "
                        f"{line!r:.60}."
                    )
                if keyed_vectors.has_index_for(match[1]):
                    key_counts[keyed_vectors.get_index(match[1])] = int(match[2])
        return keyed_vectors

    def save_word2vec_format(
        self,
        fname: StrPath,
        fvocab: StrPath | None = None,
        binary: bool = False,
        total_vec: int | None = None,
        write_header: bool = True,
        prefix: str = "",
        append: bool = False,
        sort_attr: str = "count",
    ) -> None:
        """Write the vectors in word2vec format.

        Args:
            fname: The output file.
            fvocab: An output file for each key and its `sort_attr`.
            binary: Whether to write the binary format.
            total_vec: Must be None or the number of keys.
            write_header: Whether to write the shape line. The binary format requires it.
            prefix: A string to prepend to each key.
            append: Must be False.
            sort_attr: The attribute by which keys are sorted, in descending order.

        Raises:
            InputError: An argument is unsupported, or `fvocab` is set and `sort_attr` is missing.
        """
        reject_unsupported("total_vec", total_vec or len(self), len(self))
        reject_unsupported("append", append, False, "Merge with `add_vectors`, and write once.")
        if binary:
            hint = "The binary format requires a header."
            reject_unsupported("write_header", write_header, True, hint)
        if fvocab is not None and sort_attr not in self.expandos:
            raise InputError(
                f"With `fvocab`, `sort_attr` must be an existing attribute; got {sort_attr!r}."
            )
        sort_values = self.expandos.get(sort_attr, np.zeros(len(self)))
        sort_order = np.argsort(-sort_values, kind="stable")
        keys = [f"{prefix}{self.index_to_key[row]}" for row in sort_order.tolist()]
        text_format = "word2vec" if write_header else "glove"
        sorted_model = Model.from_arrays(
            Dictionary(keys), {"vectors": self.vectors[sort_order]}, {}
        )
        export(sorted_model, fname, "word2vec-binary" if binary else text_format)
        if fvocab is not None:
            vocabulary_entries = zip(keys, sort_values[sort_order].tolist(), strict=True)
            with write_compressed_atomically(fvocab) as file:
                file.write(
                    "".join(f"{key} {value}\n" for key, value in vocabulary_entries).encode()
                )

    def save(self, fname: StrPath) -> None:
        """Write the vectors and attributes to the single `.kinvec` file `fname`."""
        self.to_model().save(fname)

    @classmethod
    def load(cls, fname: StrPath, mmap: str | None = None) -> Self:
        """Read any file that `kinvec.load` supports. A pickle is rejected.

        Args:
            fname: A model or vector file.
            mmap: "r" to memory-map the vectors, or None to copy them.

        Returns:
            The keys and vectors.
        """
        reject_unsupported("mmap", mmap or "r", "r")
        return cls.from_model(load(fname), copy=not mmap)

    def to_model(self, arrays: NamedArrays | None = None, info: ModelInfo | None = None) -> Model:
        """Convert to a `kinvec.Model`.

        Args:
            arrays: Additional arrays to store in the model.
            info: Additional metadata.

        Returns:
            A model that shares memory with `vectors`.
        """
        model_arrays = dict(arrays or {})
        model_info: ModelInfo = {"kind": "vectors"}
        model_info.update(info or {})
        is_integer_key = np.array(
            [isinstance(key, Integral) for key in self.index_to_key], np.uint8
        )
        if is_integer_key.any():
            model_arrays["integers"] = is_integer_key
        attributes = {
            name: attribute_values.tolist()
            for name, attribute_values in self.expandos.items()
            if name != "count"
        }
        if attributes:
            model_arrays["attributes"] = encode_json_array(attributes)
        if self.subwords is not None:
            model_arrays |= self.subwords.to_arrays()
            model_info["subwords"] = self.subwords.hashing.to_info()
        # The model marks its arrays read-only, so it receives views.
        model_arrays = {name: array.view() for name, array in model_arrays.items()}
        model_arrays["vectors"] = self._create_vector_model().matrix
        model_class = WordModel if "subwords" in model_info or "phrases" in model_info else Model
        return model_class.from_arrays(self.to_dictionary(), model_arrays, model_info)

    @classmethod
    def from_model(cls, model: Model, copy: bool = True) -> Self:
        """Convert from a `kinvec.Model`.

        Args:
            model: A model with dense vectors.
            copy: Whether to copy the vectors instead of sharing them read-only.

        Returns:
            The model's keys, vectors, counts and subwords.

        Raises:
            ModelFileError: The model's file fails checksum verification.
        """
        model.verify_checksums()
        keyed_vectors = cls.__new__(cls)  # a subclass's constructor may have other parameters
        KeyedVectors.__init__(keyed_vectors, model.dense_matrix.shape[1])
        keys: list[Key] = list(model.keys)
        for row in np.flatnonzero(model.arrays.get("integers", [])).tolist():
            keys[row] = int(keys[row])
        keyed_vectors.append_keys(keys, np.array(model.dense_matrix, copy=copy))
        if "attributes" in model.arrays:
            for name, attribute_values in decode_json_array(model.arrays, "attributes").items():
                keyed_vectors.expandos[name] = _to_attribute_array(attribute_values)
        if model.dictionary.counts is not None:
            keyed_vectors.expandos["count"] = model.dictionary.counts.copy()
        if model.info.get("subwords"):
            subword_arrays = {
                name: np.array(array, copy=copy)
                for name, array in model.arrays.items()
                if name.startswith("subwords.")
            }
            keyed_vectors.subwords = SubwordTable(subword_arrays, model.info)
        return keyed_vectors

    def to_dictionary(self) -> Dictionary:
        """Return a `kinvec.Dictionary` of the keys as strings, with their counts."""
        keys: Sequence[Key | None] = self.index_to_key
        if not set(map(type, keys)) <= {str}:
            keys = list(map(to_key, keys))
        return Dictionary(cast("Sequence[str]", keys), self.expandos.get("count"))

    def _look_up_vector(self, key: Key) -> FloatArray:
        if self.subwords is None or self.has_index_for(key) or not isinstance(key, str):
            return super()._look_up_vector(key)
        subword_vector = self.subwords.embed_word(key)
        return np.zeros(self.vector_size, np.float32) if subword_vector is None else subword_vector

    def _create_vector_model(self) -> Model:
        """Return a `Model` of the keys and vectors, without the subword fallback."""
        if not len(self) or self.vectors.shape[:1] != (len(self),):
            raise InputError(
                f"`vectors` must be non-empty and have one row per key; got {len(self):,} keys "
                f"and {len(self.vectors):,} rows."
            )
        return Model.from_arrays(self.to_dictionary(), {"vectors": self.vectors.view()}, {})


def _get_encoding_override(encoding: str) -> str | None:
    """Return `encoding`, or None for gensim's default, since detection tries UTF-8 first."""
    return None if encoding.lower().replace("-", "") == "utf8" else encoding


def _to_attribute_array(values: Sequence[object]) -> Array:
    is_numeric = all(isinstance(value, int | float) for value in values)
    return np.array(values) if is_numeric else np.fromiter(values, object, len(values))


Word2VecKeyedVectors = KeyedVectors
