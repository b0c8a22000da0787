"""Batch recommendation, with the users sharded over the ranks."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl

from kinvec.cluster.devices import check_distributed_device
from kinvec.cluster.frame_serialization import deserialize_frame, serialize_frame
from kinvec.distributed.process_group import ProcessGroup
from kinvec.distributed.rendezvous import get_process_group
from kinvec.formats.result_export import ExportPlan, plan_recommendation_export, write_results
from kinvec.model.model import Model
from kinvec.model.query_options import Conditions, Key
from kinvec.training.checkpoint import compute_fingerprint, sample_rows
from kinvec.typing import StrPath


def export_recommended(
    model: Model,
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
    """Compute recommendations on all ranks, and write the file of `kinvec.export_recommended`.

    Args:
        model: The recommender, which must be the same on every rank.
        path: The output file, which rank 0 writes. Its suffix selects the format.
        users: The user ids, in the same order on every rank. The default is all users.
        k: The number of items per user.
        repeats: Whether a user's own items may be recommended. The default is the model's.
        allow: The only items that may be recommended.
        deny: Items that must not be recommended.
        where: Attribute filters, as in `Model.recommend`.
        active: Only recommend items with an event in this final period, such as "30d".
        exact: Whether to bypass the approximate index.
        device: None or "cpu".
        explain: Whether to add a column with the history items that explain each recommendation.

    Returns:
        The unknown users on rank 0, and an empty list on the other ranks.

    Raises:
        InputError: An argument is invalid, or `model`, `users` or `k` differs between ranks.
        LostRankError: Another rank exited or timed out.
    """
    process_group = get_process_group("gloo")
    check_distributed_device(device)

    def plan_export() -> tuple[ExportPlan, list[Key], str]:
        export_plan = plan_recommendation_export(
            model,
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
        queries = list(export_plan.queries)
        query_bytes = np.frombuffer(repr(queries).encode(errors="surrogatepass"), np.uint8)
        return (
            export_plan,
            queries,
            compute_fingerprint(sample_rows(model.dense_matrix), query_bytes, k),
        )

    export_plan, queries, fingerprint = process_group.run_with_heartbeat(plan_export)
    process_group.require_equal("the model or the users", fingerprint)
    batches = _gather_batches(process_group, export_plan, queries)
    if process_group.rank > 0:
        return [user for _, unknown_users in batches for user in unknown_users]
    return write_results(path, export_plan.schema, batches)


def _gather_batches(
    process_group: ProcessGroup, export_plan: ExportPlan, queries: list[Key]
) -> Iterator[tuple[pl.DataFrame, list[str]]]:
    """Run this rank's batches. On rank 0, yield all ranks' results and unknown users, in order."""
    global_batch_size = export_plan.batch_size * process_group.world_size
    for start in range(0, len(queries), global_batch_size):
        query_count = min(len(queries) - start, global_batch_size)
        local_batch_size = -(-query_count // process_group.world_size)
        local_start = start + process_group.rank * local_batch_size
        query_batch = queries[local_start : local_start + local_batch_size]
        results, unknown_users = process_group.run_with_heartbeat(
            partial(export_plan.run_batch, query_batch)
        )
        unknown_frame = pl.DataFrame({"key": unknown_users}, {"key": pl.String})
        message = serialize_frame(results), serialize_frame(unknown_frame)
        for result_bytes, user_bytes in process_group.gather_messages("the results", message):
            yield deserialize_frame(result_bytes), deserialize_frame(user_bytes)["key"].to_list()
