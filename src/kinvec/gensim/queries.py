"""The lookup and similarity methods of gensim's `KeyedVectors`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from numbers import Integral
from typing import TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from kinvec.data.keys import to_key
from kinvec.errors import InputError, UnknownKeyError
from kinvec.gensim.unsupported_parameters import reject_unsupported
from kinvec.search.norms import compute_inverse_norms, normalize_rows
from kinvec.search.top_k import ScoreAdjustments
from kinvec.search.vector_index import VectorIndex
from kinvec.typing import Array, FloatArray, IntArray

type Key = str | int
type KeyOrVector = Key | Array
type WeightedOperand = KeyOrVector | tuple[KeyOrVector, float]
type Neighbors = list[tuple[Key, float]]

_COSMUL_EPSILON = 1e-6  # prevents division by zero in 3CosMul


def _normalize_vector(vector: ArrayLike) -> FloatArray:
    unit_vector: FloatArray = normalize_rows(np.asarray(vector, np.float32)[None])[0]
    return unit_vector


def _is_vector(operand: object) -> TypeGuard[Array]:
    return isinstance(operand, np.ndarray) and operand.ndim == 1 and operand.dtype.kind in "fiu"


def _to_operand_list[Operand](
    operands: KeyOrVector | Iterable[Operand] | None,
) -> list[KeyOrVector | Operand]:
    if operands is None:
        return []
    if isinstance(operands, str | int | Integral) or _is_vector(operands):
        return [operands]
    return list(operands)


class KeyedVectorQueries:
    """Queries on `vectors`, where row i belongs to the key `index_to_key[i]`.

    A zero vector is never a result, and a query with one returns no results. A method that takes
    a key raises `UnknownKeyError`, a `KeyError`, for an unknown one unless it states otherwise.
    """

    def __init__(self, vector_size: int) -> None:
        self.vector_size = vector_size
        self.index_to_key: list[Key] = []
        self.key_to_index: dict[Key, int] = {}
        self.vectors = np.zeros((0, vector_size), np.float32)

    @property
    def vectors(self) -> FloatArray:
        """The embedding matrix. After modifying it in place, call `fill_norms(force=True)`."""
        return self._vectors

    @vectors.setter
    def vectors(self, vectors: ArrayLike) -> None:
        self._vectors = np.asarray(vectors, np.float32)
        self._vector_index: VectorIndex | None = None
        self._row_buffer = self._vectors  # after an append, `vectors` is a prefix view of this

    def fill_norms(self, force: bool = False) -> None:
        """Compute and cache the L2 norms that queries use.

        Args:
            force: Whether to recompute norms that are already cached.
        """
        if force:
            self._vector_index = None
        self._get_vector_index()

    @property
    def norms(self) -> FloatArray:
        """The L2 norm of each vector."""
        return np.asarray(np.linalg.norm(self.vectors, axis=1))

    def __len__(self) -> int:
        return len(self.index_to_key)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.index_to_key)

    def __contains__(self, key: Key) -> bool:
        return self.has_index_for(key)

    def __getitem__(self, key_or_keys: Key | Iterable[Key]) -> FloatArray:
        if isinstance(key_or_keys, str) or not isinstance(key_or_keys, Iterable):
            return self.get_vector(key_or_keys)
        return np.vstack([self.get_vector(key) for key in key_or_keys])

    def has_index_for(self, key: Key) -> bool:
        """Test whether a key is in the vocabulary.

        Args:
            key: The key to look up.

        Returns:
            True if the key has a row, so False for a word that has only subword vectors.
        """
        return self.get_index(key, -1) >= 0

    def get_index(self, key: Key, default: int | None = None) -> int:
        """Look up the row of a key.

        Args:
            key: The key. An integer is never a row index; it also matches its decimal string.
            default: The result for an unknown key. If None, an unknown key is an error.

        Returns:
            The row index in `vectors`.
        """
        row = self.key_to_index.get(key)
        if row is None:
            string_key = to_key(key)
            row = default if string_key is None else self.key_to_index.get(string_key, default)
        if row is None:
            raise UnknownKeyError(key, [])
        return row

    def get_vector(self, key: Key, norm: bool = False) -> FloatArray:
        """Look up the vector of a key.

        Args:
            key: The key.
            norm: Whether to L2-normalize the vector.

        Returns:
            A read-only vector.
        """
        vector = self._look_up_vector(key)
        if norm:
            vector = _normalize_vector(vector)
        vector.flags.writeable = False
        return vector

    def get_normed_vectors(self) -> FloatArray:
        """Return a copy of `vectors` with L2-normalized rows."""
        return normalize_rows(self.vectors)

    def get_mean_vector(
        self,
        keys: Collection[KeyOrVector],
        weights: Collection[float] | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> FloatArray:
        """Compute a weighted mean of vectors.

        Args:
            keys: Keys or raw vectors.
            weights: One weight per key; 1 by default.
            pre_normalize: Whether to L2-normalize each key's vector. Raw vectors are unchanged.
            post_normalize: Whether to L2-normalize the mean.
            ignore_missing: Whether to skip unknown keys.

        Returns:
            The weighted sum, divided by the sum of the absolute weights.

        Raises:
            InputError: `keys` is empty, or `weights` has a different length.
        """
        if weights is None:
            weights = np.ones(len(keys))
        if not len(keys) or len(weights) != len(keys):
            raise InputError(
                f"`keys` must be non-empty and as long as `weights`; got {len(keys)} keys and "
                f"{len(weights)} weights."
            )
        mean_vector, weight_sum = np.zeros(self.vectors.shape[1]), 0.0
        for key, weight in zip(keys, weights, strict=True):
            if _is_vector(key) or not ignore_missing or cast("Key", key) in self:
                mean_vector += weight * self._resolve_vector(key, pre_normalize)
                weight_sum += abs(weight)
        mean_vector /= weight_sum or 1
        return _normalize_vector(mean_vector) if post_normalize else mean_vector.astype(np.float32)

    def most_similar(
        self,
        positive: KeyOrVector | Iterable[WeightedOperand] | None = None,
        negative: KeyOrVector | Iterable[WeightedOperand] | None = None,
        topn: int | None = 10,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        indexer: None = None,
    ) -> Neighbors | FloatArray:
        """Find the nearest neighbors of a weighted sum, by cosine similarity.

        Args:
            positive: Keys, vectors or (operand, weight) pairs. The default weight is 1.
            negative: Keys, vectors or (operand, weight) pairs. The default weight is -1.
            topn: The number of results, or None for the score of every candidate.
            clip_start: The first candidate row.
            clip_end: The end of the candidate rows, exclusive.
            restrict_vocab: If set, the candidates are this many leading rows instead.
            indexer: Unsupported; must be None.

        Returns:
            (key, cosine) pairs without the query keys, or an array if `topn` is None.
        """
        reject_unsupported("indexer", indexer, None, "Add an index with `kinvec index`.")
        weighted_operands = [
            operand if isinstance(operand, tuple | list) else (operand, sign)
            for sign, operands in ((1.0, positive), (-1.0, negative))
            for operand in _to_operand_list(operands)
        ]
        keys = [key for key, _ in weighted_operands]
        weights = [weight for _, weight in weighted_operands]
        query_vector = self.get_mean_vector(
            keys, weights, post_normalize=True, ignore_missing=False
        )
        row_slice = slice(restrict_vocab) if restrict_vocab else slice(clip_start, clip_end or None)
        if topn is None:
            return self._compute_cosines(query_vector, row_slice)
        candidate_rows, vector_index = range(len(self))[row_slice], self._get_vector_index()
        if topn < 1 or not query_vector.any() or not candidate_rows:
            return []
        if len(candidate_rows) < len(self):
            inverse_norms = vector_index.scales[row_slice]
            inverse_norms = np.where(inverse_norms > 0, inverse_norms, np.float32(np.nan))
            vector_index = VectorIndex(self.vectors[row_slice], inverse_norms)
        excluded_rows = [
            row - candidate_rows.start for row in self._find_key_rows(keys) if row in candidate_rows
        ]
        exclusions = ScoreAdjustments.from_excluded_rows([excluded_rows])
        top_k = vector_index.search_top_k(query_vector[None], topn, exclusions)
        return self._to_neighbors(top_k.rows[0] + candidate_rows.start, top_k.scores[0])

    def most_similar_cosmul(
        self,
        positive: KeyOrVector | Iterable[KeyOrVector] | None = None,
        negative: KeyOrVector | Iterable[KeyOrVector] | None = None,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
    ) -> Neighbors | FloatArray:
        """Rank keys by the multiplicative 3CosMul objective of Levy and Goldberg (2014).

        Args:
            positive: The keys or vectors in the numerator; at least one.
            negative: The keys or vectors in the denominator.
            topn: The number of results, or None for the score of every candidate.
            restrict_vocab: If set, the candidates are this many leading rows.

        Returns:
            (key, score) pairs without the query keys, or an array if `topn` is None.
        """
        positive_operands, negative_operands = (
            _to_operand_list(positive),
            _to_operand_list(negative),
        )
        if not positive_operands:
            raise InputError("`positive` must contain at least one key or vector; got none.")
        row_slice = slice(restrict_vocab or None)
        numerators = self._multiply_shifted_cosines(positive_operands, row_slice)
        denominators = self._multiply_shifted_cosines(negative_operands, row_slice)
        scores = (numerators / (denominators + _COSMUL_EPSILON)).astype(np.float32)
        if topn is None:
            return scores
        scores[self._get_vector_index().scales[row_slice] == 0] = -np.inf
        query_rows = self._find_key_rows(positive_operands + negative_operands)
        scores[[row for row in query_rows if row < len(scores)]] = -np.inf
        top_rows = np.argsort(-scores, kind="stable")[: max(topn, 0)]
        return self._to_neighbors(top_rows, scores[top_rows])

    def similar_by_key(
        self, key: Key, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Neighbors | FloatArray:
        """Return the result of `most_similar` for a single `key`."""
        return self.most_similar([key], topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_word(
        self, word: Key, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Neighbors | FloatArray:
        """Return the result of `most_similar` for a single `word`."""
        return self.similar_by_key(word, topn, restrict_vocab)

    def similar_by_vector(
        self, vector: ArrayLike, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Neighbors | FloatArray:
        """Return the result of `most_similar` for a single `vector`."""
        query_vector = np.asarray(vector, np.float32)
        return self.most_similar([query_vector], topn=topn, restrict_vocab=restrict_vocab)

    def similarity(self, w1: Key, w2: Key) -> np.float32:
        """Return the cosine similarity of the keys `w1` and `w2`."""
        return np.float32(self.get_vector(w1, norm=True) @ self.get_vector(w2, norm=True))

    def n_similarity(self, ws1: Sequence[Key], ws2: Sequence[Key]) -> np.float32:
        """Return the cosine of the mean vectors of `ws1` and `ws2`, skipping unknown keys."""
        left_mean = self.get_mean_vector(ws1, pre_normalize=False, post_normalize=True)
        right_mean = self.get_mean_vector(ws2, pre_normalize=False, post_normalize=True)
        return np.float32(left_mean @ right_mean)

    def distance(self, w1: Key, w2: Key) -> np.float32:
        """Return the cosine distance, 1 minus the cosine similarity, of the keys `w1` and `w2`."""
        return 1 - self.similarity(w1, w2)

    def distances(
        self, word_or_vector: KeyOrVector, other_words: Iterable[Key] | None = ()
    ) -> FloatArray:
        """Return the cosine distances from `word_or_vector` to `other_words`, or to all keys."""
        rows = [] if other_words is None else list(map(self.get_index, other_words))
        query_vector = _normalize_vector(self._resolve_vector(word_or_vector))
        return 1 - self._compute_cosines(query_vector, rows or slice(None))

    def closer_than(self, key1: Key, key2: Key) -> list[Key]:
        """Return the other keys whose cosine distance to `key1` is less than that of `key2`."""
        distances, query_row = self.distances(key1), self.get_index(key1, -1)
        closer_rows = np.flatnonzero(distances < distances[self.get_index(key2)]).tolist()
        return [self.index_to_key[row] for row in closer_rows if row != query_row]

    def rank(self, key1: Key, key2: Key) -> int:
        """Return the 1-based rank of `key2` among the nearest neighbors of `key1`."""
        return len(self.closer_than(key1, key2)) + 1

    def most_similar_to_given(self, key1: Key, keys_list: Sequence[Key]) -> Key:
        """Return the key in `keys_list` with the highest cosine similarity to `key1`."""
        return max(keys_list, key=lambda key: float(self.similarity(key1, key)))

    def rank_by_centrality(
        self, words: Iterable[Key], use_norm: bool = True
    ) -> list[tuple[np.float32, Key]]:
        """Rank keys by their similarity to their mean vector.

        Args:
            words: The keys to rank. Unknown keys are skipped.
            use_norm: Whether to L2-normalize each vector first.

        Returns:
            (score, key) pairs in descending order.

        Raises:
            InputError: No key is known.
        """
        known_words = [word for word in words if word in self]
        if not known_words:
            raise InputError(
                "`words` must contain at least one key that is in the model; got 0 known keys."
            )
        vectors = np.array([self.get_vector(word, use_norm) for word in known_words])
        scores = vectors @ _normalize_vector(vectors.mean(axis=0))
        return sorted(zip(scores, known_words, strict=True), reverse=True)

    def doesnt_match(self, words: Iterable[Key]) -> Key:
        """Return the known key in `words` that is least similar to their mean vector."""
        return self.rank_by_centrality(words)[-1][1]

    def _get_vector_index(self) -> VectorIndex:
        if self._vector_index is None:
            self._vector_index = VectorIndex(self.vectors, compute_inverse_norms(self.vectors))
        return self._vector_index

    def _look_up_vector(self, key: Key) -> FloatArray:
        vector: FloatArray = self.vectors[self.get_index(key)]
        return vector

    def _resolve_vector(self, operand: KeyOrVector, normalize_key: bool = True) -> FloatArray:
        if not _is_vector(operand):
            return self.get_vector(cast("Key", operand), normalize_key)
        dimension = self.vectors.shape[1]
        if len(operand) != dimension or not np.isfinite(operand).all():
            raise InputError(
                f"A query vector must have {dimension} finite values; got {len(operand)} values, "
                f"of which {np.count_nonzero(~np.isfinite(operand))} are NaN or infinite."
            )
        return np.asarray(operand, np.float32)

    def _find_key_rows(self, operands: list[KeyOrVector]) -> list[int]:
        keys = (operand for operand in operands if not isinstance(operand, np.ndarray))
        return [self.get_index(key) for key in keys if self.has_index_for(key)]

    def _compute_cosines(self, unit_query: FloatArray, rows: slice | list[int]) -> FloatArray:
        return np.asarray(self.vectors[rows] @ unit_query * self._get_vector_index().scales[rows])

    def _multiply_shifted_cosines(self, operands: list[KeyOrVector], rows: slice) -> FloatArray:
        """Return the product over `operands` of each row's cosine, rescaled to [0, 1]."""
        cosines = (self._compute_cosines(self._resolve_vector(key), rows) for key in operands)
        cosine_product: FloatArray = np.prod([(1 + cosine) / 2 for cosine in cosines], axis=0)
        return cosine_product

    def _to_neighbors(self, rows: IntArray, scores: FloatArray) -> Neighbors:
        scored_rows = zip(rows.tolist(), scores.tolist(), strict=True)
        return [(self.index_to_key[row], score) for row, score in scored_rows if score > -np.inf]
