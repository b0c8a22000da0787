"""Query results."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NotRequired, TypedDict, overload

from kinvec.errors import create_corruption_error
from kinvec.search.top_k import TopKResult
from kinvec.typing import BoolArray

_MAX_HTML_HITS = 100
_MAX_HTML_IGNORED_KEYS = 8


class RankedBatch(NamedTuple):
    """The hits of many queries as arrays of row indices, for exports that need no `Hits`."""

    top_k: TopKResult
    unknown_queries: list[str]
    is_fallback: BoolArray | None = None


class HitJson(TypedDict):
    """The JSON form of one hit."""

    key: str
    score: float
    label: NotRequired[str]
    count: NotRequired[int]
    reasons: NotRequired[list[str]]
    fallback: NotRequired[bool]
    terms: NotRequired[list[str]]


class HitsJson(TypedDict):
    """The JSON form of a `Hits`."""

    hits: list[HitJson]
    ignored: list[str]


@dataclass(frozen=True, slots=True)
class Hits:
    """Ranked keys, highest score first and never padded. Iterates as (key, score) pairs.

    Each optional field is None if it does not apply, and otherwise has one entry per hit.

    Attributes:
        keys: The key of each hit.
        scores: The score of each hit.
        ignored: The unknown keys of a batch query or a history.
        labels: The display name of each hit; None for an item without one.
        fallback: Whether each hit is ranked by popularity alone, as at cold start.
        reasons: For each hit, the keys of the history items that contribute most to its score.
        counts: The number of baskets that contain both the hit and the query item.
        terms: For each hit, the highest-weighted terms that it shares with the query.
    """

    keys: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    labels: list[str | None] | None = None
    fallback: list[bool] | None = None
    reasons: list[list[str]] | None = None
    counts: list[int] | None = None
    terms: list[list[str]] | None = None

    def __post_init__(self) -> None:
        if not math.isfinite(sum(self.scores)):
            raise create_corruption_error(
                f"scores must be finite; got a sum of {sum(self.scores)} over {len(self.scores):,} "
                "hits"
            )

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return zip(self.keys, self.scores, strict=True)

    @overload
    def __getitem__(self, index: int) -> tuple[str, float]: ...

    @overload
    def __getitem__(self, index: slice) -> list[tuple[str, float]]: ...

    def __getitem__(self, index: int | slice) -> tuple[str, float] | list[tuple[str, float]]:
        return list(self)[index]

    def to_dict(self) -> HitsJson:
        """Convert the hits to the JSON form that the CLI and the server return.

        Returns:
            `{"hits": [{"key": ..., "score": ...}], "ignored": [...]}`. A hit omits a label that is
                None and a fallback flag that is False.
        """
        hit_records: list[HitJson] = [{"key": key, "score": score} for key, score in self]
        for i, label in enumerate(self.labels or ()):
            if label is not None:
                hit_records[i]["label"] = label
        for i, basket_count in enumerate(self.counts or ()):
            hit_records[i]["count"] = basket_count
        for i, reasons in enumerate(self.reasons or ()):
            hit_records[i]["reasons"] = reasons
        for i, is_fallback in enumerate(self.fallback or ()):
            if is_fallback:
                hit_records[i]["fallback"] = True
        for i, terms in enumerate(self.terms or ()):
            hit_records[i]["terms"] = terms
        return {"hits": hit_records, "ignored": self.ignored}

    def _repr_html_(self) -> str:
        """Return an HTML table for notebooks, with a row and a score bar for each hit."""
        from kinvec.model import html_table

        row_slice = slice(_MAX_HTML_HITS)
        scores = self.scores[row_slice]
        max_score = max([1.0, *scores])
        columns = {"key": html_table.escape_cells(self.keys[row_slice])}
        if self.labels:
            columns["label"] = html_table.escape_cells(self.labels[row_slice])
        columns["score"] = [f"{score:.4f}" for score in scores]
        bar_widths = [80 * max(score, 0) / max_score for score in scores]
        columns[""] = [html_table.render_bar(bar_width, "#3b74c4") for bar_width in bar_widths]
        if self.counts:
            columns["count"] = [f"{basket_count:,}" for basket_count in self.counts[row_slice]]
        for heading, key_lists in (("reasons", self.reasons), ("shared terms", self.terms)):
            if key_lists:
                columns[heading] = html_table.escape_cells(map(", ".join, key_lists[row_slice]))
        if self.fallback and any(self.fallback):
            columns["note"] = [
                "popular" if is_fallback else "" for is_fallback in self.fallback[row_slice]
            ]
        footer = html_table.render_omitted_count(len(self) - len(scores))
        if self.ignored:
            key_list = ", ".join(self.ignored[:_MAX_HTML_IGNORED_KEYS])
            if len(self.ignored) > _MAX_HTML_IGNORED_KEYS:
                key_list += ", ..."
            footer += f"<div>Ignored unknown keys: {html_table.escape_text(key_list)}</div>"
        if not self:
            return html_table.render_table("No hits.", {}, footer)
        return html_table.render_table("", columns, footer)
