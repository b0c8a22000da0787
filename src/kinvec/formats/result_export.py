"""Batch export of nearest neighbors and recommendations to a file or a database table."""

import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from kinvec.data.keys import require_iterable
from kinvec.errors import create_corruption_error
from kinvec.formats.export import get_all_labels
from kinvec.formats.load import resolve_source_model
from kinvec.formats.table_writer import write_frames
from kinvec.model.hits import Hits, RankedBatch
from kinvec.model.model import Model
from kinvec.model.query_options import Conditions, Key
from kinvec.storage.urls import is_url
from kinvec.typing import StrPath
from kinvec.validation import check_integer

type BatchResult = tuple[pl.DataFrame, list[str]]  # one row per hit, and the unknown queries

_BASE_SCHEMA = {"query": pl.String, "rank": pl.Int32, "key": pl.String, "score": pl.Float32}
_HITS_PER_BATCH = 1 << 18


class ExportPlan(NamedTuple):
    """The queries of an export, and a function that runs up to `batch_size` of them."""

    queries: Iterable[Key]
    batch_size: int
    schema: pl.Schema
    run_batch: Callable[[list[Key]], BatchResult]


def export_similar(
    model: Model | StrPath,
    path: StrPath,
    keys: Iterable[Key] | None = None,
    k: int = 10,
    *,
    allow: Iterable[Key] | None = None,
    deny: Iterable[Key] | None = None,
    where: Conditions | None = None,
    exact: bool | None = None,
    device: str | None = None,
) -> list[str]:
    """Write the nearest neighbors of many keys, with the columns `query,rank,key,score`.

    A model with labels adds the column `label`.

    Args:
        model: A model, or the path of one.
        path: A `.parquet` or `.jsonl` file, any other file for CSV, or a database URL that ends in
            `?table=NAME`. That table's rows are replaced in one transaction.
        keys: The query keys. Defaults to all keys of the model.
        k: The number of neighbors per query.
        allow: The only keys that may be returned.
        deny: Keys to exclude from the results.
        where: Attribute filters such as "city=Seattle", for a content model.
        exact: Whether to use exact search instead of the approximate index.
        device: "cpu" (the default) or "cuda".

    Returns:
        The query keys that are not in the model.

    Raises:
        InputError: If an argument is invalid, or if `path` is the model's own file.
        ModelFileError: If the model's file is corrupt.
    """
    model = resolve_source_model(path, model)
    queries = model if keys is None else list(require_iterable(keys, "keys"))
    allow, deny = _materialize_keys(allow, "allow"), _materialize_keys(deny, "deny")
    search_hits = partial(
        model.similar_many, allow=allow, deny=deny, where=where, exact=exact, device=device
    )
    search_rows = None
    if not model.is_content_model:
        search_rows = partial(model.rank_similar_rows, **search_hits.keywords)
    return _run_export(path, _plan_export(model, queries, k, search_hits, search_rows, {}))


def export_recommended(
    model: Model | StrPath,
    path: StrPath,
    users: Iterable[Key] | None = None,
    k: int = 10,
    *,
    repeats: bool | None = None,
    allow: Iterable[Key] | None = None,
    deny: Iterable[Key] | None = None,
    where: Conditions | None = None,
    active: str | float | None = None,
    exact: bool | None = None,
    device: str | None = None,
    explain: bool = False,
) -> list[str]:
    """Write recommendations for many users, with the columns `query,rank,key,score,fallback`.

    A model with labels adds the column `label`.

    Args:
        model: A model, or the path of one.
        path: A `.parquet` or `.jsonl` file, any other file for CSV, or a database URL that ends in
            `?table=NAME`. That table's rows are replaced in one transaction.
        users: The user ids. Defaults to all users of the model.
        k: The number of items per user.
        repeats: Whether items in a user's history may be recommended. Defaults to the value
            selected in training.
        allow: The only items that may be recommended.
        deny: Items to exclude from the results.
        where: Attribute filters, as for `Model.recommend`.
        active: Recommend only items with an event in this final period of the training data,
            such as "30d".
        exact: Whether to use exact search instead of the approximate index.
        device: "cpu" (the default) or "cuda".
        explain: Whether to add the column `reasons`: a JSON list of the history items that
            contributed most to each hit.

    Returns:
        The user ids that are not in the model. Those users get popular items.

    Raises:
        InputError: If the model has no users, if an argument is invalid, or if `path` is the
            model's own file.
        ModelFileError: If the model's file is corrupt.
    """
    plan = plan_recommendation_export(
        resolve_source_model(path, model),
        users,
        k,
        repeats=repeats,
        allow=allow,
        deny=deny,
        where=where,
        active=active,
        exact=exact,
        device=device,
        explain=explain,
    )
    return _run_export(path, plan)


def plan_recommendation_export(
    model: Model,
    users: Iterable[Key] | None,
    k: int,
    *,
    repeats: bool | None = None,
    allow: Iterable[Key] | None = None,
    deny: Iterable[Key] | None = None,
    where: Conditions | None = None,
    active: str | float | None = None,
    exact: bool | None = None,
    device: str | None = None,
    explain: bool = False,
) -> ExportPlan:
    """Return the plan of `export_recommended`, which documents the parameters."""
    queries = model.users if users is None else list(require_iterable(users, "users"))
    model.recommend_many([])  # raises if the model has no users
    search_rows = partial(
        model.rank_recommended_rows,
        repeats=repeats,
        allow=_materialize_keys(allow, "allow"),
        deny=_materialize_keys(deny, "deny"),
        where=where,
        active=active,
        exact=exact,
        device=device,
    )
    search_hits = partial(model.recommend_many, explain=explain, **search_rows.keywords)
    if explain:
        extra_columns = {"fallback": pl.Boolean(), "reasons": pl.String()}
        return _plan_export(model, queries, k, search_hits, None, extra_columns)
    return _plan_export(model, queries, k, search_hits, search_rows, {"fallback": pl.Boolean()})


def _materialize_keys(keys: Iterable[Key] | None, parameter_name: str) -> list[Key] | None:
    """Return `keys` as a list, because each batch iterates over it again."""
    return None if keys is None else list(require_iterable(keys, parameter_name))


def _plan_export(
    model: Model,
    queries: Model | list[Key],
    k: int,
    search_hits: Callable[[list[Key], int], list[Hits]],
    search_rows: Callable[[list[Key], int], RankedBatch] | None,
    extra_columns: Mapping[str, pl.DataType],
) -> ExportPlan:
    """Return a plan that runs `search_rows` if possible, and otherwise `search_hits`.

    `search_rows` returns the same result as arrays, which avoids a Python object for each hit.
    """
    schema = pl.Schema(_BASE_SCHEMA)
    if model.key_resolver.has_labels:
        schema["label"] = pl.String
    schema.update(extra_columns)
    if len(queries) * check_integer("k", k) < len(model):
        search_rows = None  # too few hits to amortize decoding every key

    @cache
    def get_item_table() -> pl.DataFrame:
        columns = {"key": model.keys, "label": get_all_labels(model)}
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))

    def run_batch(batch: list[Key]) -> BatchResult:
        if search_rows is None:
            batch_results = search_hits(batch, k)
            columns = {name: _collect_column(name, batch, batch_results) for name in schema}
            return pl.DataFrame(columns, schema), [
                key for hits in batch_results for key in hits.ignored
            ]
        ranked_batch = search_rows(batch, k)
        frame = _tabulate_ranked_batch(batch, ranked_batch, get_item_table())
        return frame.select(schema.names()), ranked_batch.unknown_queries

    return ExportPlan(queries, _HITS_PER_BATCH // min(k, len(model)) + 1, schema, run_batch)


def _tabulate_ranked_batch(
    queries: list[Key], ranked_batch: RankedBatch, item_table: pl.DataFrame
) -> pl.DataFrame:
    is_hit = ranked_batch.top_k.scores > -np.inf
    (query_indices, ranks), scores = is_hit.nonzero(), ranked_batch.top_k.scores[is_hit]
    if not np.isfinite(scores).all():
        raise create_corruption_error(
            f"scores must be finite; got {np.count_nonzero(~np.isfinite(scores)):,} NaN or "
            "infinite values"
        )
    return item_table[ranked_batch.top_k.rows[is_hit]].with_columns(
        query=pl.Series(list(map(str, queries)), dtype=pl.String).gather(query_indices),
        rank=pl.Series(ranks + 1, dtype=pl.Int32),
        score=pl.Series(scores),
        fallback=None
        if ranked_batch.is_fallback is None
        else pl.Series(ranked_batch.is_fallback[is_hit]),
    )


def _collect_column(
    column_name: str, queries: list[Key], batch_results: list[Hits]
) -> Sequence[object]:
    """Return the output column `column_name`, with one value for each hit in `batch_results`."""
    match column_name:
        case "query":
            query_hit_pairs = zip(queries, batch_results, strict=True)
            return [str(query) for query, hits in query_hit_pairs for _ in hits.keys]
        case "rank":
            return [rank for hits in batch_results for rank in range(1, len(hits) + 1)]
        case "key":
            return [key for hits in batch_results for key in hits.keys]
        case "score":
            return [score for hits in batch_results for score in hits.scores]
        case "label":
            return [label for hits in batch_results for label in hits.labels or ()]
        case "fallback":
            return [is_fallback for hits in batch_results for is_fallback in hits.fallback or ()]
        case _:  # "reasons"
            reason_lists = (reasons for hits in batch_results for reasons in hits.reasons or ())
            return [json.dumps(reasons, ensure_ascii=False) for reasons in reason_lists]


def _run_export(path: StrPath, plan: ExportPlan) -> list[str]:
    batches = map(list, itertools.batched(plan.queries, plan.batch_size))
    return write_results(path, plan.schema, map(plan.run_batch, batches))


def write_results(
    path: StrPath, schema: pl.Schema, batch_results: Iterable[BatchResult]
) -> list[str]:
    """Write the `batch_results` of `ExportPlan.run_batch`, and return the unknown queries."""
    unknown_queries: list[str] = []

    def iter_frames() -> Iterator[pl.DataFrame]:
        for frame, batch_unknown_queries in batch_results:
            unknown_queries.extend(batch_unknown_queries)
            yield frame

    if is_url(path):
        from kinvec.formats.database_writer import replace_table_rows

        replace_table_rows(str(path), schema, iter_frames())
    else:
        write_frames(path, schema.to_frame(), iter_frames())
    if unknown_queries:
        logging.getLogger("kinvec").warning(
            "Queries that are not in the model: %s. The first is %r.",
            f"{len(unknown_queries):,}",
            unknown_queries[0][:60],
        )
    return unknown_queries
