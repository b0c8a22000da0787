"""Models of item descriptions and images, which can also embed a new text or image."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from kinvec.data.keys import require_iterable
from kinvec.encoders.content_encoder import ContentEncoder, load_content_encoders
from kinvec.errors import InputError, create_corruption_error
from kinvec.model.attribute_filters import build_attribute_mask, get_attribute_values
from kinvec.model.history import parse_history, select_reasons
from kinvec.model.hits import Hits
from kinvec.model.model import Model
from kinvec.model.query_options import ExcludedRows, History, ImageSource, Key, QueryOptions
from kinvec.model.similarity_queries import DenseOrSparseMatrix
from kinvec.search.norms import compute_inverse_norms, normalize_rows
from kinvec.search.top_k import TopKResult, create_empty_result
from kinvec.search.vector_index import VectorIndex
from kinvec.typing import BoolArray, FloatArray, Int64Array
from kinvec.validation import check_integer

_RECENCY_EXPONENT = 0.5  # the n-th most recent basket of a history has the weight n ** -exponent


class ContentModel(Model):
    """A model whose vectors concatenate the outputs of content encoders.

    If images are grouped into products, a product is a label and yields at most one hit.
    """

    stored_class_name = "content"
    is_content_model = True

    @cached_property
    def encoders(self) -> list[ContentEncoder]:
        """The encoder of each block of columns."""
        return load_content_encoders(self.info["parts"], self.arrays)

    @cached_property
    def product_ids(self) -> Int64Array | None:
        """Each row's product id, or None without products. An unlabeled image has its own id."""
        if not (self.info.get("products") and self.key_resolver.has_labels):
            return None
        label_indices = self.arrays["labels.indices"]
        if label_indices.min() < 0 or label_indices.max() > len(self.arrays["labels.keys.order"]):
            raise create_corruption_error(
                "array 'labels.indices' must have values from 0 to "
                f"{len(self.arrays['labels.keys.order']):,}; got {label_indices.min():,} to "
                f"{label_indices.max():,}"
            )
        singleton_ids = label_indices.max() + 1 + np.arange(len(self))
        return np.where(label_indices > 0, label_indices, singleton_ids)

    def get_attribute_values(self, name: str) -> list[str | None]:
        """Return each item's value of the stored attribute `name`."""
        return get_attribute_values(self, name)

    def find_rows(self, key: object) -> list[int]:
        """Return the row of an item or the rows of a product's images; empty for an unknown key."""
        if self.product_ids is not None:
            return self.key_resolver.find_rows(key)
        row = self.key_resolver.find_row(key)
        return [] if row is None else [row]

    @override
    def embed_texts(
        self, texts: Iterable[str], device: str | None = None, is_query: bool = False
    ) -> DenseOrSparseMatrix:
        text_list = [
            text if isinstance(text, str) else "" for text in require_iterable(texts, "texts")
        ]

        def encode_batch(encoder: ContentEncoder) -> DenseOrSparseMatrix:
            return encoder.encode_texts([(text_list, 1)], device, is_query=is_query)

        return self._run_encoders("text", len(text_list), encode_batch)

    @override
    def embed_images(
        self,
        images: Iterable[ImageSource],
        crop: Sequence[float] | None = None,
        device: str | None = None,
    ) -> FloatArray:
        image_list = list(require_iterable(images, "images"))

        def encode_batch(encoder: ContentEncoder) -> FloatArray:
            from kinvec.model.image_encoding import encode_images

            vectors, _ = encode_images(encoder.spec, image_list, crop, device)
            return encoder.center_and_whiten(vectors)

        return np.asarray(self._run_encoders("image", len(image_list), encode_batch))

    def _run_encoders(
        self,
        modality: str,
        input_count: int,
        encode_batch: Callable[[ContentEncoder], DenseOrSparseMatrix],
    ) -> DenseOrSparseMatrix:
        """Concatenate the weighted outputs of the encoders of `modality`, and zeros for others."""
        if all(encoder.spec["input"] != modality for encoder in self.encoders):
            raise InputError(
                f"This model has no {modality} encoder, so it cannot embed {modality}s; its "
                f"encoder inputs are {[encoder.spec['input'] for encoder in self.encoders]}."
            )
        column_blocks = []
        for encoder in self.encoders:
            if encoder.spec["input"] == modality and input_count:
                column_blocks.append(
                    encode_batch(encoder) * np.float32(encoder.spec["weight"] ** 0.5)
                )
            else:
                column_blocks.append(np.zeros((input_count, encoder.spec["dim"]), np.float32))
        return np.hstack(column_blocks) if len(column_blocks) > 1 else column_blocks[0]

    @override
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
        if keys is not None:  # a product's key resolves to all of its images
            return self._search_histories(([key] for key in keys), k, options)[0]
        queries: DenseOrSparseMatrix
        if vectors is not None:
            queries, modality = self._to_query_matrix(vectors), None
        elif texts is not None:
            queries, modality = self.embed_texts(texts, options.device, is_query=True), "text"
        else:
            queries, modality = self.embed_images(images or [], crop, options.device), "image"
        if modality is not None:
            options = options._replace(device=None)  # `device` applies to the encoder only
        return self._search_content(queries, k, [()] * queries.shape[0], options, modality)

    @override
    def _search_unit_vectors(
        self, queries: FloatArray, k: int, excluded_rows: ExcludedRows, options: QueryOptions
    ) -> list[Hits]:
        return self._search_content(queries, k, excluded_rows, options)

    @override
    def _recommend_for_users(
        self, users: Sequence[Key], k: int, options: QueryOptions
    ) -> list[Hits]:
        raise InputError("A content model has no users. Pass `history` instead of `user`.")

    @override
    def _recommend_for_histories(
        self, histories: Iterable[History], k: int, options: QueryOptions
    ) -> list[Hits]:
        if options.attributes is not None:
            raise InputError(
                "`attributes` requires a model that stores `user_features`; got a content model."
            )
        if options.active is not None:
            raise InputError(
                "`active` requires timestamps, which a content model does not store; got "
                f"`active={options.active!r}`."
            )
        hits_by_query, history_rows = self._search_histories(histories, k, options)
        return (
            list(map(self._add_reasons, hits_by_query, history_rows))
            if options.explain
            else hits_by_query
        )

    def _search_histories(
        self, histories: Iterable[History], k: int, options: QueryOptions
    ) -> tuple[list[Hits], list[list[int]]]:
        """Search for the recency-weighted sum of each history; also return each one's rows.

        A basket of only unknown keys still counts toward the age of earlier baskets.
        """
        history_rows, unknown_keys = [], []
        weights: list[float] = []
        for history in histories:
            baskets, ignored_keys = parse_history(history, self._find_row_group)
            rows: list[int] = []
            for position, basket in enumerate(baskets):
                basket_weight = (len(baskets) - position) ** -_RECENCY_EXPONENT
                for row_group in basket:
                    rows += row_group
                    weights += [basket_weight / len(row_group)] * len(row_group)
            history_rows.append(rows)
            unknown_keys.append(ignored_keys)
        queries = self._sum_unit_vectors(history_rows, np.array(weights, np.float32))
        excluded_rows: ExcludedRows = [()] * len(history_rows) if options.repeats else history_rows
        hits_by_query = self._search_content(queries, k, excluded_rows, options)
        for hits, ignored_keys in zip(hits_by_query, unknown_keys, strict=True):
            hits.ignored.extend(ignored_keys)
        return hits_by_query, history_rows

    def _find_row_group(self, key: object) -> list[int] | None:
        return self.find_rows(key) or None

    def _sum_unit_vectors(
        self, row_lists: list[list[int]], weights: FloatArray
    ) -> DenseOrSparseMatrix:
        """Return the weighted sum of each list's unit vectors; `weights` is flat over all lists."""
        vector_sums = np.zeros((len(row_lists), self.info["dim"]), np.float32)
        list_indices = np.repeat(np.arange(len(row_lists)), list(map(len, row_lists)))
        unit_vectors = self.get_unit_vectors([row for rows in row_lists for row in rows])
        np.add.at(vector_sums, list_indices, unit_vectors * weights[:, None])
        return vector_sums

    def _add_reasons(self, hits: Hits, history_rows: list[int]) -> Hits:
        distinct_rows = list(dict.fromkeys(history_rows))
        hit_rows = list(map(self.key_resolver.require_row, hits.keys))
        contributions = self._compute_cosine_matrix(hit_rows, distinct_rows).T
        reasons = select_reasons(
            self.dictionary, np.array(distinct_rows, np.intp), contributions, has_bias=False
        )
        return replace(hits, reasons=reasons)

    def _compute_cosine_matrix(self, left_rows: list[int], right_rows: list[int]) -> FloatArray:
        return self.get_unit_vectors(left_rows) @ self.get_unit_vectors(right_rows).T

    def _build_allowed_mask(self, options: QueryOptions) -> BoolArray | None:
        """Return the mask of the items that pass `allow`, `deny` and `where`; None if all do."""
        allowed_mask = self.key_resolver.build_filter_mask(options.allow, options.deny)
        if options.where is None:
            return allowed_mask
        return build_attribute_mask(self, options.where, allowed_mask)

    @cached_property
    def _indexes_by_modality(self) -> dict[str, VectorIndex]:
        return {}

    def _get_modality_index(self, modality: str | None) -> VectorIndex:
        """Return the index whose norms cover only the columns of the `modality` encoders."""
        if modality is None or len(self.encoders) == 1:
            return self.vector_index
        if modality not in self._indexes_by_modality:
            encoder_specs = [encoder.spec for encoder in self.encoders]
            column_mask = np.repeat(
                [spec["input"] == modality for spec in encoder_specs],
                [spec["dim"] for spec in encoder_specs],
            )
            inverse_norms = compute_inverse_norms(self.matrix[:, column_mask])
            self._indexes_by_modality[modality] = VectorIndex(self.matrix, inverse_norms)
        return self._indexes_by_modality[modality]

    def _search_content(
        self,
        queries: DenseOrSparseMatrix,
        k: int,
        excluded_rows: ExcludedRows,
        options: QueryOptions,
        modality: str | None = None,
    ) -> list[Hits]:
        """Return the hits of `queries`, which are encoder outputs if `modality` is not None."""
        k, product_ids = check_integer("k", k), self.product_ids
        index, allowed_mask = self._get_modality_index(modality), self._build_allowed_mask(options)
        search_depth = k
        if product_ids is not None:
            # The total row count of the k largest products bounds the rows of any top k products.
            search_depth = int(np.sort(np.bincount(product_ids))[-k:].sum())
            excluded_rows = [
                np.flatnonzero(np.isin(product_ids, product_ids[list(rows)])).tolist()
                for rows in excluded_rows
            ]
        unit_queries = normalize_rows(queries)
        top_k = index.search_nearest(
            unit_queries, search_depth, excluded_rows, allowed_mask, options.exact, options.device
        )
        if product_ids is not None:
            top_k = _deduplicate_products(top_k, product_ids, min(k, search_depth))
        return self.key_resolver.build_cosine_hits(top_k)


def _deduplicate_products(top_k: TopKResult, product_ids: Int64Array, k: int) -> TopKResult:
    """Return `top_k` with only the highest-scoring row of each query's top `k` products."""
    product_top_k = create_empty_result(len(top_k.rows), k)
    for query_index, (rows, scores) in enumerate(zip(*top_k, strict=True)):
        first_indices = np.sort(np.unique(product_ids[rows], return_index=True)[1])[:k]
        product_top_k.rows[query_index, : len(first_indices)] = rows[first_indices]
        product_top_k.scores[query_index, : len(first_indices)] = scores[first_indices]
    return product_top_k
