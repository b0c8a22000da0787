"""The TF-IDF model, whose vectors are sparse rows of term weights."""

from collections.abc import Iterable
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from kinvec.data.dictionary import Dictionary
from kinvec.devices import check_device
from kinvec.errors import InputError
from kinvec.model.content_model import ContentModel
from kinvec.model.hits import Hits
from kinvec.model.query_options import ExcludedRows, Key, QueryOptions
from kinvec.search.sparse_index import SparseIndex, load_csr_array, normalize_sparse_rows
from kinvec.typing import Array, FloatArray
from kinvec.validation import check_integer

_MAX_SHARED_TERMS = 5  # per hit


def build_sparse_arrays(matrix: csr_array) -> dict[str, Array]:
    """Return the stored arrays of `matrix`, whose rows must be L2-normalized."""
    matrix.sum_duplicates()  # sorts each row, which SciPy cannot do once the arrays are read-only
    return {
        "sparse.values": matrix.data,
        "sparse.terms": matrix.indices,
        "sparse.offsets": matrix.indptr,
    }


class SparseModel(ContentModel):
    """A TF-IDF content model.

    `matrix` is a SciPy CSR array of items by `terms`, and `model[key]` is a sparse row.
    """

    stored_class_name = "sparse"
    is_sparse = True
    stored_vectors: csr_array

    @override
    def _load_vectors(self) -> csr_array:
        return load_csr_array(
            self.arrays["sparse.values"],
            self.arrays["sparse.terms"],
            self.arrays["sparse.offsets"],
            self.info["parts"][0]["dim"],
        )

    @cached_property
    def terms(self) -> Dictionary:
        """The term of each column of `matrix`."""
        return Dictionary.from_arrays(self.arrays, "part0.terms.")

    @cached_property
    def inverse_norms(self) -> FloatArray:
        """1 for each row, since the rows are L2-normalized; NaN for an empty row."""
        is_nonempty = np.diff(self.stored_vectors.indptr) > 0
        return np.where(is_nonempty, np.float32(1), np.float32(np.nan))

    @property
    @override
    def dense_matrix(self) -> FloatArray:
        raise InputError(
            "This operation requires dense vectors, but a TF-IDF model is sparse. Train with "
            "`method='lsa'` instead of `method='tfidf'`."
        )

    @cached_property
    def _sparse_index(self) -> SparseIndex:
        return SparseIndex(self.stored_vectors)

    @override
    def __getitem__(self, key: Key) -> csr_array:
        return self.stored_vectors[self.key_resolver.require_row(key)]

    @override
    def get_unit_vectors(self, rows: Iterable[int]) -> FloatArray:
        return np.asarray(self._select_rows(rows).toarray())

    def _select_rows(self, rows: Iterable[int]) -> csr_array:
        return self.stored_vectors[np.array(rows, np.intp)]

    @override
    def _warm_up_indexes(self) -> None:
        self._sparse_index.warm_up()

    @override
    def _compute_cosine_matrix(self, left_rows: list[int], right_rows: list[int]) -> FloatArray:
        cosines = self._select_rows(left_rows) @ self._select_rows(right_rows).T
        return np.asarray(cosines.toarray())

    @override
    def _to_query_matrix(self, vectors: Iterable[ArrayLike | csr_array]) -> FloatArray:
        return super()._to_query_matrix(list(map(_to_dense_vector, vectors)))

    @override
    def _sum_unit_vectors(self, row_lists: list[list[int]], weights: FloatArray) -> csr_array:
        all_rows = np.array([row for rows in row_lists for row in rows], np.int32)
        offsets = np.cumsum([0, *map(len, row_lists)], dtype=np.int32)
        weight_matrix = csr_array((weights, all_rows, offsets), (len(row_lists), len(self)))
        return weight_matrix @ self.stored_vectors

    @override
    def _search_content(
        self,
        queries: csr_array,
        k: int,
        excluded_rows: ExcludedRows,
        options: QueryOptions,
        modality: str | None = None,
    ) -> list[Hits]:
        check_device(options.device, "queries on a tfidf model")
        allowed_mask = self._build_allowed_mask(options)
        if not queries.shape[0]:
            return []
        if modality is None:  # encoder outputs are already normalized
            queries = normalize_sparse_rows(csr_array(queries))
        k = check_integer("k", k)
        top_k = self._sparse_index.search_top_k(queries, k, excluded_rows, allowed_mask)
        ranked_lists = zip(top_k.rows.tolist(), top_k.scores.clip(max=1).tolist(), strict=True)
        hits_by_query = []
        for query_index, (padded_rows, padded_scores) in enumerate(ranked_lists):
            scores = [score for score in padded_scores if score > 0]
            rows = padded_rows[: len(scores)]
            terms = self._find_shared_terms(queries, query_index, rows) if options.explain else None
            hits_by_query.append(self.key_resolver.build_hits(rows, scores, terms=terms))
        return hits_by_query

    def _find_shared_terms(
        self, queries: csr_array, query_index: int, rows: list[int]
    ) -> list[list[str]]:
        """Return, for each of `rows`, the terms that contribute most to its score."""
        matrix, query_slice = self.stored_vectors, slice(*queries.indptr[query_index:][:2])
        query_terms, query_weights = queries.indices[query_slice], queries.data[query_slice]
        shared_terms = []
        for row in rows:
            row_slice = slice(*matrix.indptr[row : row + 2].tolist())
            row_terms, row_weights = matrix.indices[row_slice], matrix.data[row_slice]
            term_indices = row_terms.searchsorted(query_terms) % len(row_terms)
            is_shared = row_terms[term_indices] == query_terms
            contributions = query_weights * row_weights[term_indices] * is_shared
            candidate_count = min(int(np.count_nonzero(contributions > 0)), 4 * _MAX_SHARED_TERMS)
            top_terms = query_terms[np.argsort(-contributions, kind="stable")[:candidate_count]]
            candidate_terms = self.terms.get_keys(top_terms.tolist())
            shared_terms.append(_drop_nested_terms(candidate_terms)[:_MAX_SHARED_TERMS])
        return shared_terms


def _to_dense_vector(vector: csr_array) -> ArrayLike:
    dense_vector: ArrayLike = vector.toarray().ravel() if issparse(vector) else vector
    return dense_vector


def _drop_nested_terms(terms: list[str]) -> list[str]:
    """Return the `terms` that are not contained in a longer one."""

    def is_nested(inner_term: str, outer_term: str) -> bool:
        if inner_term == outer_term:
            return False
        if len(inner_term) == 1 and not inner_term.isascii():  # a Han character
            return inner_term in outer_term
        return f" {inner_term} " in f" {outer_term} "

    return [term for term in terms if not any(is_nested(term, other_term) for other_term in terms)]
