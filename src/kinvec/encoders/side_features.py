"""Encoding of side features as IDF-weighted terms. Encoding one query imports only NumPy.

A term is a column's index and one of its tokens: a category, a number's quantile bin, or a word.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.data.id_normalization import normalize_id
from kinvec.data.keys import COLLECTION_TYPES, to_key
from kinvec.encoders.tfidf import TfidfVectorizer
from kinvec.errors import InputError
from kinvec.metadata import EncoderSpec, FeatureColumnSpec
from kinvec.text.stopwords import STOPWORDS
from kinvec.typing import Array, Float64Array, FloatArray, IntArray, NamedArrays

MAX_ROW_LENGTH = 64  # a row keeps this many of its largest weights
# A column's weights are divided by its term count to this power, so that a description outweighs
# a category, but not in proportion to its length.
_LENGTH_EXPONENT = 0.25
_TEXT_SPEC = EncoderSpec(
    ngrams=1, characters=True, tf="log", stopwords=sorted(STOPWORDS), user_words=[]
)


def find_quantile_bins(values: Float64Array, edges: Sequence[float]) -> IntArray:
    """Return the bin of each of `values`. A value equal to one of `edges` has its own bin."""
    return np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")


def create_text_vectorizer() -> TfidfVectorizer:
    """Return the vectorizer that extracts the terms of a text column."""
    return TfidfVectorizer(_TEXT_SPEC, {})


class SideFeatureEncoder:
    """The fitted `columns` of a feature table, and its vocabulary in `arrays` under `prefix`."""

    def __init__(self, columns: list[FeatureColumnSpec], arrays: NamedArrays, prefix: str) -> None:
        self.columns, self.prefix = columns, prefix
        name_prefixes = f"{prefix}.terms.", f"{prefix}.idf", f"{prefix}.projection"
        self.arrays: dict[str, Array] = {
            name: array for name, array in arrays.items() if name.startswith(name_prefixes)
        }
        self.idf: FloatArray = arrays[f"{prefix}.idf"]

    @cached_property
    def terms(self) -> Dictionary:
        """The term of each column of the feature matrix."""
        return Dictionary.from_arrays(self.arrays, f"{self.prefix}.terms.")

    def build_matrix(
        self,
        row_count: int,
        rows: IntArray,
        column_indices: IntArray,
        term_ids: IntArray,
        frequencies: Array,
    ) -> FeatureMatrix:
        """Return the L2-normalized TF-IDF matrix of the COO entries `rows` and `term_ids`."""
        cell_ids = rows.astype(np.int64) * len(self.columns) + column_indices
        cell_lengths = np.bincount(cell_ids)[cell_ids]
        weights = frequencies * self.idf[term_ids] / cell_lengths**_LENGTH_EXPONENT
        entry_order = np.lexsort((-np.abs(weights), rows))
        sorted_rows = rows[entry_order]
        entry_order = entry_order[
            np.arange(len(entry_order)) - sorted_rows.searchsorted(sorted_rows) < MAX_ROW_LENGTH
        ]
        entry_order = entry_order[np.lexsort((term_ids[entry_order], rows[entry_order]))]
        rows, weights = rows[entry_order], weights[entry_order]
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        return FeatureMatrix(
            rows.searchsorted(np.arange(row_count + 1)).astype(np.int64),
            term_ids[entry_order].astype(np.int32),
            weights.astype(np.float32),
            len(self.idf),
        )

    def encode_attributes(
        self, attributes: Mapping[str, object]
    ) -> tuple[FeatureMatrix, list[str]]:
        """Encode `attributes` as one row; also return each out-of-vocabulary "column=value"."""
        entries_by_term_id: dict[int, tuple[int, float]] = {}
        unknown_values = []
        for column_name, cell in attributes.items():
            column_index = self._find_column(str(column_name))
            for value in cell if isinstance(cell, COLLECTION_TYPES) else [cell]:
                if not (value_text := (to_key(value) or "").strip()):
                    continue
                token_frequencies = self._tokenize_value(self.columns[column_index], value_text)
                known_entries = {
                    term_id: (column_index, frequency)
                    for token, frequency in token_frequencies.items()
                    if (term_id := self.terms.find_row(f"{column_index}:{token}")) is not None
                }
                entries_by_term_id |= known_entries
                if not known_entries:
                    unknown_values.append(f"{column_name}={value_text}")
        column_indices, term_frequencies = (
            np.array(list(entries_by_term_id.values())).reshape(-1, 2).T
        )
        matrix = self.build_matrix(
            1,
            np.zeros(len(entries_by_term_id), np.int64),
            column_indices.astype(np.int64),
            np.array(list(entries_by_term_id), np.int64),
            term_frequencies,
        )
        return matrix, unknown_values

    def _find_column(self, name: str) -> int:
        names = [column["name"] for column in self.columns if column["type"] != "vector"]
        if name in names:
            return names.index(name)
        lowercase_names = [column_name.lower() for column_name in names]
        if name.lower() not in lowercase_names:
            raise InputError(
                f"`attributes` must name columns of `{self.prefix}`: {', '.join(names) or 'none'}; "
                f"got {name!r}."
            )
        return lowercase_names.index(name.lower())

    def _tokenize_value(self, column: FeatureColumnSpec, text: str) -> dict[str, float]:
        """Return the frequency of each token of `text`, as for a cell of the training table."""
        if column["type"] == "text":
            word_counts = create_text_vectorizer().extract_terms(text)
            return {word: 1 + np.log(word_count) for word, word_count in word_counts.items()}
        if column["type"] == "number":
            bin_ids = find_quantile_bins(np.array([_parse_number(column, text)]), column["edges"])
            return {str(bin_ids[0]): 1.0}
        categories = text.split(column["separator"]) if column["separator"] else [text]
        return {normalize_id(category.strip().lower()): 1.0 for category in categories}


def _parse_number(column: FeatureColumnSpec, text: str) -> float:
    """Return `text` as a finite number, or in a date column as Unix seconds."""
    is_date = column["format"].isalpha()
    try:
        if is_date:
            parsed_date = datetime.fromisoformat(text)
            return parsed_date.replace(tzinfo=parsed_date.tzinfo or UTC).timestamp()
        if np.isfinite(parsed_number := float(text)):
            return parsed_number
    except ValueError:
        pass
    expected_format = "a date such as 2024-03-05" if is_date else "a number such as 12.5"
    raise InputError(f"In `attributes`, {column['name']} must be {expected_format}; got {text!r}.")
