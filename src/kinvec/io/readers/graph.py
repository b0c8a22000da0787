"""Reading of an edge list as `Interactions`, in which a node's history is its out-neighbors."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csr_array

from kinvec.data.dictionary import Dictionary
from kinvec.data.fingerprints import combine_hashes
from kinvec.data.interactions import Interactions, compute_run_ids, find_run_starts
from kinvec.io.readers.column_mapping import create_column_name_predicate
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.edge_roles import ENDPOINT_ROLES, infer_edge_roles
from kinvec.io.readers.interactions.applied_rows import (
    AppliedRows,
    drop_applied_rows,
    hash_id_column,
    hash_numbers,
)
from kinvec.io.readers.interactions.reader import InteractionDataset, build_frequency_dictionary
from kinvec.io.readers.labels import align_labels, read_labels
from kinvec.io.readers.row_set import RowSet
from kinvec.io.readers.schema.names import is_directed_name
from kinvec.io.tabular.input_table import InputTable, open_tables, translate_polars_errors
from kinvec.io.tabular.sources import TableSource
from kinvec.io.tabular.value_parsing import (
    factorize_ids_with_rounding_mask,
    parse_numbers,
    unify_id_formats,
)
from kinvec.metadata import DataStats
from kinvec.typing import Int32Array


@translate_polars_errors()
def read_graph(
    sources: Sequence[TableSource],
    columns: Mapping[str, str | None],
    directed: bool | None,
    labels: TableSource | None,
    encoding: str | None,
    applied_rows: AppliedRows | None = None,
) -> InteractionDataset:
    """Read the edge lists `sources`. `columns` has the "source", "target" and "weight" columns.

    The weights of parallel edges are summed, but an undirected edge that is listed in both
    directions counts once. If `directed` is None, it is inferred from the column names. In an
    update, files recorded in `applied_rows` are skipped, and the result may have no edges.
    """
    is_update = applied_rows is not None
    is_column_name = create_column_name_predicate(*columns.values())
    tables = open_tables(sources, encoding, is_column_name, skip_empty=is_update)

    def infer_roles(table: InputTable) -> dict[str, str]:
        nonlocal directed
        directed = table.is_directed if directed is None else directed
        return infer_edge_roles(table, columns)

    rows = RowSet(tables, infer_roles, allow_empty=is_update)
    if directed is None:
        directed = any(is_directed_name(rows.column_roles[role]) for role in ENDPOINT_ROLES)
    node_ids, endpoint_codes = _pop_endpoints(rows)
    weights = np.ones(len(rows.keep_mask))
    if "weight" in rows.column_roles:
        weights = parse_numbers(rows.pop_column("weight"), rows.create_cell_locator("weight"))
        rows.drop_rows(~(weights > 0), DropReason.NONPOSITIVE_EDGE_WEIGHT)
    rows.drop_rows(endpoint_codes[0] == endpoint_codes[1], DropReason.SELF_LOOP)
    fingerprints = combine_hashes(
        [*hash_id_column(node_ids, endpoint_codes), hash_numbers(weights)]
    )
    applied_rows = drop_applied_rows(rows, fingerprints, None, applied_rows)
    del fingerprints

    endpoint_codes = endpoint_codes[:, rows.keep_mask]
    nodes, node_rows = build_frequency_dictionary(node_ids, endpoint_codes.ravel(), 1, "nodes")
    shape = (len(nodes), len(nodes))
    adjacency = coo_array((weights[rows.keep_mask], node_rows[endpoint_codes]), shape).tocsr()
    if not directed:
        adjacency = adjacency.maximum(adjacency.T).tocsr()
    adjacency.sort_indices()
    interactions = _create_interactions(nodes, adjacency)
    edge_count = len(interactions) if directed else len(interactions) // 2
    read_stats = DataStats(
        columns=rows.column_roles,
        rows_read=len(rows.keep_mask),
        rows_dropped=rows.drop_counts,
        rows_merged=int(rows.keep_mask.sum()) - edge_count,
        directed=bool(directed),
        edges=edge_count,
        nodes=len(nodes),
        dead_ends=int(np.count_nonzero(np.diff(adjacency.indptr) == 0)),
    )
    labels_by_id = {} if labels is None else read_labels(labels, None, None, encoding)
    node_labels = align_labels(nodes, labels_by_id)
    return InteractionDataset(interactions, node_labels, read_stats, applied_rows=applied_rows)


def _pop_endpoints(rows: RowSet) -> tuple[pl.Series, Int32Array]:
    """Return the node ids and a (2, row count) array of codes. Drop rows with an invalid node."""
    columns = unify_id_formats([rows.pop_column(role) for role in ENDPOINT_ROLES])
    endpoints = pl.concat([column.to_frame("node") for column in columns], how="vertical_relaxed")
    node_ids, node_codes, is_rounded = factorize_ids_with_rounding_mask(endpoints["node"])
    endpoint_codes = node_codes.reshape(2, -1)
    rows.drop_rows(np.logical_or(*is_rounded.reshape(2, -1)), DropReason.ROUNDED_ID)
    rows.drop_rows((endpoint_codes[0] < 0) | (endpoint_codes[1] < 0), DropReason.MISSING_NODE)
    return node_ids, endpoint_codes


def _create_interactions(nodes: Dictionary, adjacency: csr_array) -> Interactions:
    """Return each row of `adjacency` as one basket. A node is never recommended to itself."""
    node_rows = np.arange(len(nodes), dtype=np.int32)
    source_rows = np.repeat(node_rows, np.diff(adjacency.indptr))
    basket_ids = compute_run_ids(find_run_starts(source_rows))
    return Interactions(
        users=nodes,
        items=nodes,
        sequence_count=len(nodes),
        sequence_ids=source_rows,
        item_rows=adjacency.indices.astype(np.int32),
        weights=adjacency.data.astype(np.float32),
        basket_ids=basket_ids,
        session_ids=basket_ids,
        excluded_pairs=np.tile(node_rows, (2, 1)),
    )
