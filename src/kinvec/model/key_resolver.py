"""Resolving keys and labels to row indices, and row indices to `Hits`."""

import logging
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.keys import require_iterable, to_key
from kinvec.errors import AmbiguousLabelError, UnknownKeyError
from kinvec.metadata import ModelInfo
from kinvec.model.hits import Hits
from kinvec.model.query_options import Key
from kinvec.search.top_k import TopKResult
from kinvec.text.normalize import normalize_text
from kinvec.typing import Array, BoolArray, NamedArrays

_KINDS_WITH_ID_KEYS = ("log", "graph", "users", "catalog", "blend")  # key 7 matches "7.0"
_MAX_SUGGESTIONS = 5
_MAX_FUZZY_QUERY_LENGTH = 200


def build_label_arrays(labels: Sequence[str | None]) -> dict[str, Array]:
    """Return the stored arrays of `labels`: the distinct values and each row's index into them."""
    if not any(labels):
        return {}
    distinct_labels, indices = Dictionary.fit_encode(labels)
    return distinct_labels.to_arrays("labels.") | {"labels.indices": indices}


def _normalize_label(label: str) -> str:
    return " ".join(normalize_text(label).split())


class KeyResolver:
    """Maps keys and labels to rows.

    The match precedence is: key, exact label, case-insensitive label.
    """

    def __init__(self, dictionary: Dictionary, arrays: NamedArrays, info: ModelInfo) -> None:
        self.dictionary = dictionary
        self.has_labels = "labels.indices" in arrays
        self._arrays, self._info = arrays, info

    @property
    def unlabeled_count(self) -> int:
        """The number of rows without a label; 0 if the model has no labels."""
        if not self.has_labels:
            return 0
        return int(np.count_nonzero(self._arrays["labels.indices"] == 0))

    @cached_property
    def _labels(self) -> Dictionary:
        return Dictionary.from_arrays(self._arrays, "labels.")

    @cached_property
    def _indices_by_normalized_label(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, label in enumerate(self._labels, 1):
            indices.setdefault(_normalize_label(label), []).append(index)
        return indices

    def get_key_variants(self, key: str) -> list[str]:
        """Return `key`, then its form after each preprocessing step that training applied."""
        variants = [key, normalize_text(key)] if self._info.get("normalized") else [key]
        if self._info.get("phrases"):
            from kinvec.text.phrases import join_phrase

            variants.append(join_phrase(re.findall(r"[^\s-]+", variants[-1])))
        return variants

    def find_rows(self, key: object) -> list[int]:
        """Return the rows that match the key or label `key`."""
        has_id_keys = self._info.get("kind") in _KINDS_WITH_ID_KEYS
        row = self.dictionary.find_id_row(key) if has_id_keys else self.dictionary.find_row(key)
        if row is not None:
            return [row]
        if not isinstance(key, str):
            return []
        for variant in self.get_key_variants(key)[1:]:
            if (row := self.dictionary.find_row(variant)) is not None:
                return [row]
        return self._find_rows_by_label(key) if self.has_labels else []

    def _find_rows_by_label(self, label: str) -> list[int]:
        label_row = self._labels.find_row(label)
        if label_row is not None:
            label_indices = [label_row + 1]
        else:
            label_indices = self._indices_by_normalized_label.get(_normalize_label(label), [])
        if not label_indices:
            return []
        return np.flatnonzero(np.isin(self._arrays["labels.indices"], label_indices)).tolist()

    def find_row(self, key: object) -> int | None:
        """Return the row of `key`, or None. Raises AmbiguousLabelError if several rows match."""
        rows = self.find_rows(key)
        if len(rows) > 1:
            raise AmbiguousLabelError(str(key), self.dictionary.get_keys(rows))
        return rows[0] if rows else None

    def require_row(self, key: object) -> int:
        """Return the row of the key or label `key`, or raise UnknownKeyError."""
        row = self.find_row(key)
        if row is None:
            raise self.make_unknown_key_error(key)
        return row

    def make_unknown_key_error(self, key: object) -> UnknownKeyError:
        """Return the error for the unknown `key`, with fuzzy matches as suggestions."""
        from rapidfuzz import fuzz, process

        query = (to_key(key) or "")[:_MAX_FUZZY_QUERY_LENGTH]
        find_matches = partial(
            process.extract, query, processor=str.lower, limit=_MAX_SUGGESTIONS, score_cutoff=60
        )
        fuzzy_matches = find_matches(list(self.dictionary), scorer=fuzz.ratio)
        if self.has_labels:
            fuzzy_matches += find_matches(list(self._labels), scorer=fuzz.WRatio)
        fuzzy_matches.sort(key=lambda match: -match[1])
        return UnknownKeyError(
            key, [suggested_key for suggested_key, _, _ in fuzzy_matches[:_MAX_SUGGESTIONS]]
        )

    def build_filter_mask(
        self, allow: Iterable[Key] | None, deny: Iterable[Key] | None
    ) -> BoolArray | None:
        """Return the mask of the rows in `allow` and not in `deny`; None if both are None."""
        if allow is None and deny is None:
            return None
        allowed_mask = np.full(len(self.dictionary), allow is None)
        if allow is not None:
            allowed_mask[self._resolve_key_list(allow, "allow")] = True
        if deny is not None:
            allowed_mask[self._resolve_key_list(deny, "deny")] = False
        return allowed_mask

    def _resolve_key_list(self, keys: Iterable[Key], parameter_name: str) -> list[int]:
        """Return the rows of `keys`, the argument `parameter_name`, and log a warning about unknown
        keys.
        """
        rows, unknown_keys = [], []
        for key in require_iterable(keys, parameter_name):
            if matching_rows := self.find_rows(key):
                rows += matching_rows
            else:
                unknown_keys.append(key)
        if unknown_keys:
            logging.getLogger("kinvec").warning(
                "Unknown items in the %s list: %d. The first is %r.",
                parameter_name,
                len(unknown_keys),
                unknown_keys[0],
            )
        return rows

    def get_labels(self, rows: list[int]) -> list[str | None]:
        """Return the label of each of `rows`. Requires `has_labels`."""
        return self._labels.decode(self._arrays["labels.indices"][rows])

    def build_hits(
        self,
        rows: list[int],
        scores: list[float],
        ignored: list[str] | None = None,
        fallback: list[bool] | None = None,
        counts: list[int] | None = None,
        terms: list[list[str]] | None = None,
    ) -> Hits:
        """Return `Hits` with the keys and labels of `rows`; the other arguments are its fields."""
        labels = self.get_labels(rows) if self.has_labels else None
        keys = self.dictionary.get_keys(rows)
        return Hits(keys, scores, ignored or [], labels, fallback, None, counts, terms)

    def build_cosine_hits(self, top_k: TopKResult) -> list[Hits]:
        """Return one `Hits` per query of `top_k`, with scores clipped to the range -1 to 1."""
        if len(top_k.rows) == 1:
            rows, scores = top_k.get_first_query_hits()
            if scores and (scores[0] > 1 or scores[-1] < -1):
                scores = [score if -1 < score < 1 else score / abs(score) for score in scores]
            return [self.build_hits(rows, scores)]
        is_hit = top_k.scores > -np.inf
        # One lookup for the whole batch is faster than one per query.
        all_hits = self.build_hits(
            top_k.rows[is_hit].tolist(), top_k.scores[is_hit].clip(-1, 1).tolist()
        )
        keys, scores, labels = all_hits.keys, all_hits.scores, all_hits.labels
        hit_offsets = [0, *is_hit.sum(axis=1).cumsum().tolist()]
        return [
            Hits(keys[start:stop], scores[start:stop], [], labels and labels[start:stop])
            for start, stop in pairwise(hit_offsets)
        ]
