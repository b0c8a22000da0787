"""A model's cosine similarity queries: nearest neighbors, pairs, analogies and outliers."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from kinvec.data.keys import require_iterable
from kinvec.errors import InputError
from kinvec.model.base import BaseModel
from kinvec.model.hits import Hits, RankedBatch
from kinvec.model.query_options import (
    Conditions,
    ExcludedRows,
    ImageSource,
    Key,
    Keys,
    QueryOptions,
    create_argument_count_error,
    create_content_option_error,
    to_key_list,
)
from kinvec.search.norms import compute_inverse_norms, normalize_rows
from kinvec.search.top_k import TopKResult
from kinvec.typing import FloatArray
from kinvec.validation import check_integer

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type DenseOrSparseMatrix = FloatArray | csr_array

_MIN_ODD_ONE_OUT_KEYS = 3


class SimilarityQueries(BaseModel):
    """The queries that every model supports. Scores are cosine similarities."""

    def similar(
        self,
        key: Key | None = None,
        k: int = 10,
        *,
        vector: ArrayLike | None = None,
        text: str | None = None,
        image: ImageSource | None = None,
        crop: Sequence[float] | None = None,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        exact: bool | None = None,
        device: str | None = None,
        explain: bool = True,
    ) -> Hits:
        """Return the nearest neighbors of exactly one of `key`, `vector`, `text` and `image`.

        `text`, `image`, `crop` and `where` require a model from `train_catalog`, `train_images`
        or `blend`.

        Args:
            key: A key or label. It is excluded from the hits.
            k: The maximum number of hits.
            vector: A query vector of the model's dimension.
            text: A query text.
            image: A query image: a path, a binary file, a PIL image or an array.
            crop: The region of `image` as (left, top, right, bottom), in pixels or as fractions.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: Attribute conditions such as "city=Seattle", or a mapping from an attribute to
                a value or a list of values.
            exact: True forces exact search and False the approximate index. By default the index
                is used if it was measured to be faster.
            device: "cpu" or "cuda". With `text` or `image` it runs the encoder, and otherwise the
                search, whose default is "cpu".
            explain: Whether the hits of a TF-IDF model list the `terms` shared with the query.

        Returns:
            The hits, in descending order of cosine similarity.

        Raises:
            UnknownKeyError: If `key` is not in the model.
            InputError: If an argument is invalid, or the model does not support it.
        """
        if (key is None) + (vector is None) + (text is None) + (image is None) != 3:
            raise create_argument_count_error(key=key, vector=vector, text=text, image=image)
        hits = self._search_similar(
            None if key is None else [key],
            None if vector is None else [vector],
            None if text is None else [text],
            None if image is None else [image],
            crop,
            k,
            QueryOptions(allow, deny, where, exact, device, explain),
        )[0]
        if hits.ignored:
            raise self.key_resolver.make_unknown_key_error(hits.ignored[0])
        return hits

    def similar_many(
        self,
        keys: Iterable[Key] | None = None,
        k: int = 10,
        *,
        vectors: Iterable[ArrayLike] | None = None,
        texts: Iterable[str] | None = None,
        images: Iterable[ImageSource] | None = None,
        crop: Sequence[float] | None = None,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        exact: bool | None = None,
        device: str | None = None,
        explain: bool = False,
    ) -> list[Hits]:
        """Run `similar` on a batch: exactly one of `keys`, `vectors`, `texts` and `images`.

        Args:
            keys: Query keys or labels.
            k: The maximum number of hits per query.
            vectors: Query vectors, one per row.
            texts: Query texts.
            images: Query images.
            crop: The region of every image, as in `similar`.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: Attribute conditions, as in `similar`.
            exact: True forces exact search and False the approximate index.
            device: "cpu" or "cuda", as in `similar`.
            explain: Whether the hits of a TF-IDF model list the `terms` shared with the query.

        Returns:
            One `Hits` per query. For an unknown key it is empty, with the key in `ignored`.

        Raises:
            InputError: If an argument is invalid, or the model does not support it.
        """
        if (keys is None) + (vectors is None) + (texts is None) + (images is None) != 3:
            raise create_argument_count_error(
                keys=keys, vectors=vectors, texts=texts, images=images
            )
        if keys is not None:
            keys = list(require_iterable(keys, "keys"))
        options = QueryOptions(allow, deny, where, exact, device, explain)
        return self._search_similar(keys, vectors, texts, images, crop, k, options)

    def rank_similar_rows(
        self,
        keys: Sequence[Key],
        k: int,
        *,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        exact: bool | None = None,
        device: str | None = None,
    ) -> RankedBatch:
        """Return the result of `similar_many` as arrays, for a model that is not a content model.

        Args:
            keys: Query keys or labels.
            k: The maximum number of hits per query.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: Must be None, because attribute filters require a content model.
            exact: True forces exact search and False the approximate index.
            device: "cpu" or "cuda".

        Returns:
            The row indices and scores of the hits, and the unknown keys.

        Raises:
            InputError: If an argument is invalid.
        """
        options = QueryOptions(allow, deny, where, exact, device)
        top_k, unknown_indices = self._rank_keys(keys, k, options)
        np.clip(top_k.scores, -1, 1, out=top_k.scores, where=top_k.scores > -np.inf)
        return RankedBatch(top_k, [str(keys[i]) for i in unknown_indices])

    def similarity(self, a: Key, b: Key) -> float:
        """Return the cosine similarity of two keys.

        Args:
            a: A key or label.
            b: Another key or label.

        Returns:
            A score from -1 to 1; 0 if either vector is zero.

        Raises:
            UnknownKeyError: If a key is not in the model.
        """
        score = self._compute_pair_similarity(a, b)
        if score is None:
            _, _, unknown_indices = self._embed_keys([a, b])
            raise self.key_resolver.make_unknown_key_error((a, b)[unknown_indices[0]])
        return score

    def similarity_many(self, pairs: Iterable[tuple[Key, Key]]) -> list[float | None]:
        """Run `similarity` on a batch.

        Args:
            pairs: Pairs of keys or labels.

        Returns:
            One score per pair; None if either key is unknown.

        Raises:
            InputError: If a pair is a single string or value.
        """
        checked_pairs = (require_iterable(pair, "pairs[i]") for pair in pairs)
        return [self._compute_pair_similarity(a, b) for a, b in checked_pairs]

    def analogy(
        self,
        plus: Keys,
        minus: Keys = (),
        k: int = 10,
        *,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        exact: bool | None = None,
        device: str | None = None,
    ) -> Hits:
        """Return the nearest neighbors of a sum and difference of unit vectors (3CosAdd).

        Args:
            plus: One or more keys to add. They are excluded from the hits.
            minus: Keys to subtract. They are excluded from the hits.
            k: The maximum number of hits.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: Attribute conditions, as in `similar`.
            exact: True forces exact search and False the approximate index.
            device: "cpu" (the default) or "cuda".

        Returns:
            The hits, in descending order of cosine similarity.

        Raises:
            UnknownKeyError: If a key is not in the model.
            InputError: If no key is passed, or an option is invalid.
        """
        hits = self.analogy_many(
            [(plus, minus)], k, allow=allow, deny=deny, where=where, exact=exact, device=device
        )[0]
        if hits.ignored:
            raise self.key_resolver.make_unknown_key_error(hits.ignored[0])
        return hits

    def analogy_many(
        self,
        questions: Iterable[tuple[Keys, Keys]],
        k: int = 10,
        *,
        allow: Iterable[Key] | None = None,
        deny: Iterable[Key] | None = None,
        where: Conditions | None = None,
        exact: bool | None = None,
        device: str | None = None,
    ) -> list[Hits]:
        """Run `analogy` on a batch.

        Args:
            questions: A (plus, minus) pair per query.
            k: The maximum number of hits per query.
            allow: The only keys or labels that may be hits.
            deny: Keys or labels to exclude.
            where: Attribute conditions, as in `similar`.
            exact: True forces exact search and False the approximate index.
            device: "cpu" (the default) or "cuda".

        Returns:
            One `Hits` per query. With unknown keys, it is empty and lists them in `ignored`.

        Raises:
            InputError: If a query has no key, or an option is invalid.
        """
        operands = [(to_key_list(plus), to_key_list(minus)) for plus, minus in questions]
        queries = np.zeros((len(operands), self.info["dim"]), np.float32)
        excluded_rows, unknown_keys = [], []
        for query_index, (plus, minus) in enumerate(operands):
            keys = plus + minus
            if not keys:
                raise InputError(
                    "An analogy requires at least one key in `plus` or `minus`; got 0 in query "
                    f"{query_index}."
                )
            unit_vectors, rows, unknown_indices = self._embed_keys(keys)
            excluded_rows.append([row for row in rows if row is not None])
            unknown_keys.append([str(keys[i]) for i in unknown_indices])
            if not unknown_indices:
                queries[query_index] = np.dot([1.0] * len(plus) + [-1.0] * len(minus), unit_vectors)
        options = QueryOptions(allow, deny, where, exact, device)
        hits_by_query = self._search_unit_vectors(
            normalize_rows(queries), k, excluded_rows, options
        )
        return [
            Hits(ignored=ignored_keys) if ignored_keys else hits
            for hits, ignored_keys in zip(hits_by_query, unknown_keys, strict=True)
        ]

    def odd_one_out(self, keys: Iterable[Key]) -> Hits:
        """Rank keys by their cosine similarity to the mean of their unit vectors.

        Args:
            keys: At least three distinct keys or labels.

        Returns:
            The keys in ascending order of score, so the outlier is first.

        Raises:
            UnknownKeyError: If a key is not in the model.
            InputError: If there are fewer than three distinct keys.
        """
        all_rows = map(self.key_resolver.require_row, require_iterable(keys, "keys"))
        rows = list(dict.fromkeys(all_rows))
        if len(rows) < _MIN_ODD_ONE_OUT_KEYS:
            raise InputError(
                f"`keys` must contain at least {_MIN_ODD_ONE_OUT_KEYS} distinct keys; "
                f"got {len(rows)}."
            )
        unit_vectors = self.get_unit_vectors(rows)
        mean_vector = unit_vectors.mean(axis=0, keepdims=True)
        scores = np.nan_to_num(
            unit_vectors @ mean_vector[0] * compute_inverse_norms(mean_vector)
        ).clip(-1, 1)
        sort_order = np.argsort(scores, kind="stable")
        return self.key_resolver.build_hits(
            [rows[i] for i in sort_order], scores[sort_order].tolist()
        )

    def _search_similar(
        self,
        keys: Sequence[Key] | None,
        vectors: Iterable[ArrayLike] | None,
        texts: Iterable[str] | None,
        images: Iterable[ImageSource] | None,
        crop: Sequence[float] | None,
        k: int,
        options: QueryOptions,
    ) -> list[Hits]:
        """Return the hits of whichever of `keys`, `vectors`, `texts` and `images` is not None."""
        if crop is not None:
            raise create_content_option_error("crop")
        if keys is not None:
            top_k, unknown_indices = self._rank_keys(keys, k, options)
            hits_by_query = self.key_resolver.build_cosine_hits(top_k)
            for i in unknown_indices:
                hits_by_query[i] = Hits(ignored=[str(keys[i])])
            return hits_by_query
        if vectors is None:
            raise create_content_option_error("image" if texts is None else "text")
        queries = normalize_rows(self._to_query_matrix(vectors))
        return self._search_unit_vectors(queries, k, [()] * len(queries), options)

    def _search_unit_vectors(
        self, queries: FloatArray, k: int, excluded_rows: ExcludedRows, options: QueryOptions
    ) -> list[Hits]:
        top_k = self._rank_unit_vectors(queries, k, excluded_rows, options)
        return self.key_resolver.build_cosine_hits(top_k)

    def _rank_keys(
        self, keys: Sequence[Key], k: int, options: QueryOptions
    ) -> tuple[TopKResult, list[int]]:
        """Return the top `k` rows for each of `keys`, and the indices of the unknown keys."""
        queries, rows, unknown_indices = self._embed_keys(keys)
        excluded_rows = [() if row is None else (row,) for row in rows]
        return self._rank_unit_vectors(queries, k, excluded_rows, options), unknown_indices

    def _rank_unit_vectors(
        self, queries: FloatArray, k: int, excluded_rows: ExcludedRows, options: QueryOptions
    ) -> TopKResult:
        if options.where is not None:
            raise create_content_option_error("where")
        k = check_integer("k", k)
        allowed_mask = self.key_resolver.build_filter_mask(options.allow, options.deny)
        return self.vector_index.search_nearest(
            queries, k, excluded_rows, allowed_mask, options.exact, options.device
        )

    def _embed_keys(self, keys: Sequence[Key]) -> tuple[FloatArray, list[int | None], list[int]]:
        """Return each key's unit vector and row, and the indices of the keys without a vector."""
        rows = self.dictionary.find_rows(keys)
        if None not in rows:
            return self.get_unit_vectors(cast("list[int]", rows)), rows, []
        rows = [
            self.key_resolver.find_row(key) if row is None else row
            for key, row in zip(keys, rows, strict=True)
        ]
        unit_vectors, unknown_indices = self.get_unit_vectors([row or 0 for row in rows]), []
        for i, row in enumerate(rows):
            if row is not None:
                continue
            vector = self._embed_unknown_key(keys[i])
            if vector is None:
                unit_vectors[i] = 0
                unknown_indices.append(i)
            else:
                unit_vectors[i] = normalize_rows(vector[None])[0]
        return unit_vectors, rows, unknown_indices

    def _to_query_matrix(self, vectors: Iterable[ArrayLike]) -> FloatArray:
        queries, dim = to_finite_matrix(vectors, "vectors"), self.info["dim"]
        if queries.shape[1] != dim:
            raise InputError(
                f"A query vector must have the model's dimension, {dim}; got {queries.shape[1]}."
            )
        return queries

    def _compute_pair_similarity(self, first_key: Key, second_key: Key) -> float | None:
        """Return the cosine similarity of `first_key` and `second_key`, or None if either has no
        vector.
        """
        row_a, row_b = self.dictionary.find_row(first_key), self.dictionary.find_row(second_key)
        vectors = self.stored_vectors
        if row_a is not None and row_b is not None and type(vectors) is np.ndarray:
            inverse_norm_product = self.inverse_norms.item(row_a) * self.inverse_norms.item(row_b)
            if 1e-30 < inverse_norm_product < 1e30:  # the dot product then fits in float32
                return min(
                    max(float(vectors[row_a].dot(vectors[row_b])) * inverse_norm_product, -1.0), 1.0
                )
        unit_vectors, _, unknown_indices = self._embed_keys([first_key, second_key])
        if unknown_indices:
            return None
        return min(max(float(unit_vectors[0] @ unit_vectors[1]), -1.0), 1.0)


def to_finite_matrix(values: object, parameter_name: str) -> FloatArray:
    """Copy `values`, the argument `parameter_name`, to a 2-D float32 array that must be finite."""
    try:
        with np.errstate(over="ignore"):
            matrix = np.array(values, np.float32, order="C")
    except (ValueError, TypeError) as error:
        raise InputError(
            f"`{parameter_name}` must have numeric rows of equal length: {error}"
        ) from None
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise InputError(
            f"`{parameter_name}` must be 2-D and finite; got shape {matrix.shape} with "
            f"{np.count_nonzero(~np.isfinite(matrix)):,} NaN or infinite values."
        )
    return matrix
