"""Scorers, which embed a history and score items, with stored `arrays` and a JSON `spec`."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np

from kinvec.data.interactions import Histories, compute_run_maxima, find_run_starts
from kinvec.devices import check_device
from kinvec.errors import create_corruption_error
from kinvec.metadata import ScorerSpec
from kinvec.parallel import get_search_thread_count
from kinvec.search.approximate_index import ApproximateIndex
from kinvec.search.norms import compute_normalization_factors
from kinvec.search.sparse_index import load_csr_array
from kinvec.search.top_k import ScoreAdjustments, TopKResult, rank_top_k
from kinvec.search.vector_index import VectorIndex
from kinvec.storage.csr import check_csr_indices
from kinvec.typing import (
    Array,
    BoolArray,
    Float64Array,
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
    NamedArrays,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_NUMPY_EVENTS = 10_000  # whose links NumPy sums in less time than loading Numba takes


class Scorer(ABC):
    """Scores an item as the dot product of the user and target vectors, plus the item's bias."""

    # The stored names of the scorer's arrays.
    required_arrays: ClassVar[tuple[str, ...]] = ("vectors",)
    optional_arrays: ClassVar[tuple[str, ...]] = ("targets", "bias", "loyalty")

    scores_all_items: ClassVar[bool] = False  # whether search bypasses `vector_index`
    # Whether `target_vectors` may have more columns than `item_vectors`.
    supports_extra_target_columns: ClassVar[bool] = False

    approximate_index: ApproximateIndex | None = None

    def __init__(self, arrays: NamedArrays, spec: ScorerSpec) -> None:
        self.arrays, self.spec = dict(arrays), spec.copy()
        self.item_vectors: FloatArray = arrays["vectors"]
        self.target_vectors: FloatArray = arrays.get("targets", self.item_vectors)
        self.bias: FloatArray = arrays.get("bias", np.zeros(len(self.item_vectors), np.float32))

    @classmethod
    def get_required_parameters(cls, arrays: NamedArrays) -> tuple[str, ...]:
        """Return the numeric fields that the spec of a scorer with `arrays` must have."""
        return ()

    def get_stored_arrays(self) -> dict[str, Array]:
        """Return the `required_arrays` and `optional_arrays` by name; they have no user data."""
        declared_names = self.required_arrays + self.optional_arrays
        return {name: array for name, array in self.arrays.items() if name in declared_names}

    @abstractmethod
    def embed_histories(self, histories: Histories) -> FloatArray:
        """Return a user vector for each of `histories`."""

    @abstractmethod
    def compute_contributions(
        self, history: Histories, hit_rows: Int32Array
    ) -> tuple[IntArray, FloatArray]:
        """Return the item rows of `history`, and their contributions to the `hit_rows` scores."""

    @cached_property
    def vector_index(self) -> VectorIndex:
        """The maximum inner product index that user vectors search."""
        bias = self.arrays.get("bias")
        return VectorIndex(self.target_vectors, None, bias, self.approximate_index)

    def warm_up(self) -> None:
        """Prepare for a stream of queries, which use compiled kernels."""
        self.vector_index.warm_up()

    def search_top_k(
        self,
        histories: Histories,
        user_vectors: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        allowed_mask: BoolArray | None = None,
        exact: bool | None = None,
        threads: int | None = None,
        device: str | None = None,
    ) -> TopKResult:
        """Return the top `k` items for each of `histories`; see `VectorIndex.search_top_k`."""
        return self.vector_index.search_top_k(
            user_vectors, k, adjustments, allowed_mask, exact, threads, device
        )


class WeightedSumScorer(Scorer):
    """Embeds a history as the weighted sum of its item vectors, normalized to any `spec["length"]`.

    The array "positions" has a weight for each event age; the last also applies to all older ages.
    An event's weight is divided by its basket's size to the power `spec["spread"]`. With
    `spec["once"]`, only the last event of each item counts, with the largest of its factors in
    `spec["type_factors"]`, which has one for each event type.
    """

    required_arrays: ClassVar[tuple[str, ...]] = (*Scorer.required_arrays, "positions")

    def compute_weight_matrix(self, histories: Histories) -> "csr_array":
        """Return the event weights as a sparse matrix of histories by items."""
        weights = self._compute_event_weights(histories)
        matrix = histories.to_sparse_matrix(weights, len(self.item_vectors))
        matrix.eliminate_zeros()
        return matrix

    def _compute_event_weights(self, histories: Histories) -> FloatArray:
        is_positive, sequence_ids = histories.weights > 0, histories.compute_sequence_ids()
        position_weights = self.arrays["positions"]
        weights: FloatArray = position_weights.take(histories.ages, mode="clip") * is_positive
        if self.spec.get("spread"):
            basket_ids = find_run_starts(sequence_ids, histories.ages, is_positive).cumsum()
            basket_sizes = np.bincount(basket_ids)[basket_ids]
            weights /= (basket_sizes ** float(self.spec["spread"])).astype(np.float32)
        type_factors = None
        if histories.types is not None and self.spec.get("type_factors"):
            factors_by_code = np.array(self.spec["type_factors"], np.float32)
            type_factors = factors_by_code.take(histories.types, mode="clip")
        if self.spec.get("once"):
            pair_ids = sequence_ids * np.int64(len(self.item_vectors)) + histories.rows
            sort_order = pair_ids.argsort(kind="stable")
            has_later_event = pair_ids[sort_order[1:]] == pair_ids[sort_order[:-1]]
            weights[sort_order[:-1][has_later_event]] = 0
            if type_factors is not None:
                type_factors[sort_order] = compute_run_maxima(
                    type_factors[sort_order], pair_ids[sort_order]
                )
        if type_factors is not None:
            weights *= type_factors
        return weights

    @override
    def embed_histories(self, histories: Histories) -> FloatArray:
        if histories.sequence_count == 1:  # avoids importing SciPy
            weighted_sums = (
                self._compute_event_weights(histories)[None] @ self.item_vectors[histories.rows]
            )
        else:
            weighted_sums = self.compute_weight_matrix(histories) @ self.item_vectors
        return np.asarray(weighted_sums * self._compute_scale_factors(weighted_sums))

    @override
    def compute_contributions(
        self, history: Histories, hit_rows: Int32Array
    ) -> tuple[IntArray, FloatArray]:
        rows, weights = _sum_by_row(history.rows, self._compute_event_weights(history))
        weighted_vectors = weights.astype(np.float32)[:, None] * self.item_vectors[rows]
        scale_factor = self._compute_scale_factors(weighted_vectors.sum(axis=0, keepdims=True))
        return rows, scale_factor * weighted_vectors @ self.target_vectors[hit_rows].T

    def _compute_scale_factors(self, weighted_sums: FloatArray) -> FloatArray | np.float32 | int:
        """Return per-row scale factors to the L2 norm `spec["length"]`, or 1 if it is unset."""
        if "length" not in self.spec:
            return 1
        return self.spec["length"] * compute_normalization_factors(weighted_sums)


class ItemToItemScorer(WeightedSumScorer):
    """Scores an item as the weighted sum of its similarities to the items of the history."""

    required_arrays = (
        *WeightedSumScorer.required_arrays,
        *("links.weights", "links.rows", "links.offsets"),
    )
    scores_all_items = True

    _summed_event_count = 0

    @cached_property
    def neighbor_matrix(self) -> "csr_array":
        """The sparse matrix of similarities from each item to its nearest neighbors."""
        return load_csr_array(
            self.arrays["links.weights"],
            self.arrays["links.rows"],
            self.arrays["links.offsets"],
            len(self.item_vectors),
        )

    def scale_item_scores(self, factors: FloatArray) -> Scorer:
        """Return a scorer whose similarities to each item are scaled by `factors[item]`."""
        weights = self.arrays["links.weights"] * factors[self.arrays["links.rows"]]
        return create_scorer({**self.arrays, "links.weights": weights}, self.spec)

    @override
    def search_top_k(
        self,
        histories: Histories,
        user_vectors: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        allowed_mask: BoolArray | None = None,
        exact: bool | None = None,
        threads: int | None = None,
        device: str | None = None,
    ) -> TopKResult:
        check_device(device, "queries on an itemcf or ease model")
        weights, bias = self._compute_event_weights(histories), self.bias
        (indices,) = weights.nonzero()
        offsets = indices.searchsorted(histories.offsets)
        rows, weights = histories.rows[indices], weights[indices]
        if allowed_mask is not None:
            bias = np.where(allowed_mask, bias, np.float32(-np.inf))

        def score_block(query_slice: slice, row_slice: slice) -> FloatArray:
            start, stop, _ = query_slice.indices(histories.sequence_count)
            return self._sum_links(offsets[start : stop + 1], rows, weights)

        thread_count = threads or get_search_thread_count()
        return rank_top_k(score_block, bias, adjustments, k, len(bias), thread_count)

    @override
    def warm_up(self) -> None:
        self._summed_event_count += _MAX_NUMPY_EVENTS

    @cached_property
    def _links(self) -> tuple[Int64Array, Int32Array, FloatArray]:
        offsets, rows = self.arrays["links.offsets"], self.arrays["links.rows"]
        check_csr_indices(rows, offsets, len(self.item_vectors))
        return offsets, rows, self.arrays["links.weights"]

    def _sum_links(self, offsets: Int64Array, rows: Int32Array, weights: FloatArray) -> FloatArray:
        """Return each history's weighted sum of its items' rows of `neighbor_matrix`.

        NumPy sums the first events, which takes less time than loading the kernel.
        """
        scores = np.zeros((len(offsets) - 1, len(self.item_vectors)), np.float32)
        self._summed_event_count += offsets.item(-1) - offsets.item(0)
        if self._summed_event_count > _MAX_NUMPY_EVENTS:
            from kinvec.kernels.inverted_index import accumulate_sparse_products

            accumulate_sparse_products(offsets, rows, weights, *self._links, scores)
            return scores
        link_offsets, link_rows, link_weights = self._links
        for query_scores, (start, stop) in zip(scores, pairwise(offsets), strict=True):
            for row, weight in zip(rows[start:stop], weights[start:stop], strict=True):
                span = slice(link_offsets[row], link_offsets[row + 1])
                query_scores[link_rows[span]] += weight * link_weights[span]
        return scores

    @override
    def compute_contributions(
        self, history: Histories, hit_rows: Int32Array
    ) -> tuple[IntArray, FloatArray]:
        weights = self.compute_weight_matrix(history)
        similarities = self.neighbor_matrix[weights.indices][:, hit_rows].toarray()
        return weights.indices, weights.data[:, None] * similarities


class LeastSquaresScorer(Scorer):
    """Folds in a history by regularized least squares, with the item factors fixed.

    With the array "gram", event weights are implicit feedback and become confidences. Without it
    they are ratings, and the user vector fits their residuals after the item biases.
    """

    optional_arrays = (*Scorer.optional_arrays, "gram")
    supports_extra_target_columns = True

    @classmethod
    @override
    def get_required_parameters(cls, arrays: NamedArrays) -> tuple[str, ...]:
        parameter_names = ("ridge", "ridge_per_link", "unit")
        return (*parameter_names, "alpha") if "gram" in arrays else parameter_names

    @override
    def embed_histories(self, histories: Histories) -> FloatArray:
        shape = histories.sequence_count, self.target_vectors.shape[1]
        user_vectors = np.zeros(shape, np.float32)
        for i in range(histories.sequence_count):
            _, coefficients, basis_vectors = self._solve_fold_in(histories.get_sequence(i))
            user_vectors[i] = coefficients @ basis_vectors
        return user_vectors

    @override
    def compute_contributions(
        self, history: Histories, hit_rows: Int32Array
    ) -> tuple[IntArray, FloatArray]:
        rows, coefficients, basis_vectors = self._solve_fold_in(history)
        weighted_vectors = (coefficients[:, None] * basis_vectors).astype(np.float32)
        return rows, weighted_vectors @ self.target_vectors[hit_rows].T

    def _solve_fold_in(self, history: Histories) -> tuple[IntArray, Float64Array, Array]:
        """Return the item rows of `history`, and a coefficient and a basis vector for each.

        The user vector is `coefficients @ basis_vectors`. The system is solved in the eigenbasis of
        the Gram matrix, and in its dual form if there are fewer items than dimensions.
        """
        spec = self.spec
        rows, weights = _sum_by_row(history.rows, np.maximum(history.weights, 0))
        if "gram" in self.arrays:
            confidence = compute_confidence(weights, spec["alpha"], spec["unit"]).astype(np.float64)
            coefficients = 1 + confidence
        else:
            confidence = np.ones(len(rows))
            _, rating_counts = _sum_by_row(history.rows, history.weights > 0)
            coefficients = weights / rating_counts - self.bias[rows]
        if not len(rows):
            return rows, coefficients, self.target_vectors[:0]
        try:
            eigenvalues, eigenvectors = self._gram_eigendecomposition
            rotated_factors = self.target_vectors[rows] @ eigenvectors
            diagonal = eigenvalues + compute_regularization(len(rows), spec)
            if len(rows) < len(eigenvectors):
                scaled_factors = rotated_factors / diagonal
                system_matrix = np.eye(len(rows)) + scaled_factors @ rotated_factors.T * confidence
                solution = np.linalg.solve(system_matrix, scaled_factors)
            else:
                system_matrix = (
                    np.diag(diagonal) + (rotated_factors.T * confidence) @ rotated_factors
                )
                solution = np.linalg.solve(system_matrix, rotated_factors.T).T
        except np.linalg.LinAlgError:  # regularization prevents this in a valid model
            raise create_corruption_error(
                f"the least-squares system for {len(rows):,} items must be invertible; got a "
                f"singular matrix with ridge={spec['ridge']} and "
                f"ridge_per_link={spec['ridge_per_link']}"
            ) from None
        return rows, coefficients, solution @ eigenvectors.T

    @cached_property
    def _gram_eigendecomposition(self) -> tuple[Float64Array, Float64Array]:
        dim = self.target_vectors.shape[1]
        gram_matrix = self.arrays.get("gram", np.zeros((dim, dim))).astype(np.float64)
        eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
        return eigenvalues.clip(0), eigenvectors


def _sum_by_row(rows: Int32Array, values: FloatArray | BoolArray) -> tuple[IntArray, Float64Array]:
    """Return the sorted distinct `rows` with nonzero `values`, and the sum for each row."""
    sum_by_row: dict[int, float] = {}
    for row, value in sorted(zip(rows.tolist(), values.tolist(), strict=True)):
        if value:
            sum_by_row[row] = sum_by_row.get(row, 0.0) + value
    return np.array(list(sum_by_row), np.intp), np.array(list(sum_by_row.values()))


def compute_confidence(
    weights: FloatArray | Float64Array, alpha: float, median_weight: float
) -> FloatArray:
    """Return the ALS confidence `alpha * log2(1 + weights / median_weight)`."""
    return np.asarray(alpha * np.log2(1 + weights / median_weight), np.float32)


def compute_regularization(interaction_counts: IntArray | int, spec: ScorerSpec) -> FloatArray:
    """Return the L2 penalties `spec["ridge"] + spec["ridge_per_link"] * interaction_counts`."""
    return np.asarray(spec["ridge"] + spec["ridge_per_link"] * interaction_counts, np.float32)


# The scorer class for each stored name in `spec["rule"]`.
SCORER_CLASSES: dict[str, type[Scorer]] = {
    "summing": WeightedSumScorer,
    "linking": ItemToItemScorer,
    "solving": LeastSquaresScorer,
}


def create_scorer(arrays: NamedArrays, spec: ScorerSpec) -> Scorer:
    """Return a scorer of the class that `spec["rule"]` names."""
    return SCORER_CLASSES[spec["rule"]](arrays, spec)
