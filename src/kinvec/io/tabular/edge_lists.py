"""Conversion of sparse matrices and networkx graphs, in memory or as text, to tables of edges."""

import io
import logging
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeGuard

import numpy as np
import polars as pl

from kinvec.errors import InputError
from kinvec.io.tabular.delimited import LINE_NUMBER_COLUMN
from kinvec.io.tabular.records import create_series

if TYPE_CHECKING:
    from scipy.sparse import sparray

MATRIX_MARKET_PATTERN = re.compile(r"(?i)%%MatrixMarket\b")
# networkx's `write_edgelist` writes two nodes and the Python literal of the edge's attributes.
NETWORKX_EDGE_LIST_PATTERN = re.compile(
    r"(#.*\n)*+[^\s,{]++(?P<delimiter>[ \t,])[^\s,{]++(?P=delimiter)\{('.*)?\}[ \t]*(\n|$)"
)

_NETWORKX_EDGE_PATTERN = r"^(?<source>[^D]+)D(?<target>[^D]+)D(?<attributes>\{.*\})$"
_NETWORKX_WEIGHT_PATTERN = r"'weight': (?:np\.\w+\()?'?([^,')}]*)"
_logger = logging.getLogger("kinvec")


class EdgeList(NamedTuple):
    """The columns "source", "target" and optionally "weight"; and the direction, if it is known."""

    frame: pl.DataFrame
    is_directed: bool | None

    def get_column_roles(self) -> dict[str, str]:
        """Return the column for each role of a graph, and of an interaction log."""
        column_roles = {"user": "source", "item": "target", "source": "source", "target": "target"}
        return (
            column_roles | {"weight": "weight"} if "weight" in self.frame.columns else column_roles
        )


class NetworkxGraph(Protocol):
    """The part of `networkx.Graph` that the readers use. networkx is not a dependency."""

    def is_directed(self) -> bool: ...

    def edges(self, data: str) -> Iterable[tuple[object, object, object]]: ...

    def __len__(self) -> int: ...


def is_networkx_graph(source: object) -> TypeGuard[NetworkxGraph]:
    """Return whether `source` is a networkx graph, without importing networkx."""
    return hasattr(type(source), "is_multigraph")


def is_sparse_matrix(source: object) -> TypeGuard["sparray"]:
    """Return whether `source` is a SciPy sparse matrix or array, without importing SciPy."""
    return hasattr(type(source), "tocoo")


def convert_sparse_matrix(matrix: "sparray", first_id: int = 0) -> EdgeList:
    """Return an edge for each nonzero of `matrix`. An id is an index plus `first_id`."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"A sparse matrix must be 2-D and real; got shape {matrix.shape} and dtype "
            f"{matrix.dtype}."
        )
    coo_matrix = matrix.tocoo(copy=True).astype(np.float64, copy=False)
    coo_matrix.sum_duplicates()  # also sorts the entries
    coo_matrix.eliminate_zeros()
    frame = pl.DataFrame(
        {
            "source": coo_matrix.row + first_id,
            "target": coo_matrix.col + first_id,
            "weight": coo_matrix.data,
        }
    )
    transposed_edges = frame.select(source="target", target="source", weight="weight")
    is_square = matrix.shape[0] == matrix.shape[1]
    return EdgeList(
        frame, not (is_square and transposed_edges.sort("source", "target").equals(frame))
    )


def parse_matrix_market(file_text: str, source_name: str) -> EdgeList:
    """Return the nonzeros of a Matrix Market file. The ids are its 1-based indices, as written."""
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    content = file_text.encode()
    try:
        # The header determines the allocation, so it is checked against the file size first.
        entry_count = mminfo(io.BytesIO(content))[2]
        if entry_count > 2 * len(content):
            raise ValueError(
                f"the header declares {entry_count:,} entries in {len(content):,} bytes; expected "
                "at most 2 entries per byte"
            )
        matrix = coo_array(mmread(io.BytesIO(content), spmatrix=False))
    except (ValueError, OverflowError) as error:
        reason = str(error).rstrip(".")
        raise InputError(f"{source_name} is not a valid Matrix Market file: {reason}.") from None
    return convert_sparse_matrix(matrix, first_id=1)


def convert_networkx_graph(graph: NetworkxGraph) -> EdgeList:
    """Return the edges of `graph`, with their attribute "weight", which defaults to 1."""
    edges = list(graph.edges(data="weight"))
    source_nodes, target_nodes, weights = ([edge[i] for edge in edges] for i in range(3))
    node_count = len({*source_nodes, *target_nodes})
    if isolated_count := len(graph) - node_count:
        _logger.info("Nodes without an edge, which are omitted: %s.", f"{isolated_count:,}")
    frame = pl.DataFrame(
        [_convert_nodes("source", source_nodes), _convert_nodes("target", target_nodes)]
    )
    if pl.concat(frame.get_columns()).n_unique() < node_count:
        raise InputError(
            "Distinct nodes of the graph have the same text, as 1 and '1' do: expected "
            f"{node_count:,} distinct node ids; got {pl.concat(frame.get_columns()).n_unique():,}. "
            "Relabel the nodes."
        )
    return EdgeList(_add_weights(frame, create_series("weight", weights)), graph.is_directed())


def _convert_nodes(name: str, nodes: list[object]) -> pl.Series:
    """Return `nodes` as text. A tuple, such as a grid coordinate, is one node."""
    keys = [str(node) if isinstance(node, tuple | frozenset) else node for node in nodes]
    return create_series(name, keys)


def parse_networkx_edge_list(file_text: str, delimiter: str, source_name: str) -> EdgeList:
    """Return the edges in lines such as `1 2 {}` or `1 2 {'weight': 0.5}`."""
    lines = pl.Series("line", [file_text]).str.split("\n").explode().str.strip_chars().to_frame()
    line = pl.col("line")
    lines = lines.with_row_index(LINE_NUMBER_COLUMN, 1)
    lines = lines.filter(line != "", ~line.str.starts_with("#"))
    fields = lines["line"].str.extract_groups(_NETWORKX_EDGE_PATTERN.replace("D", delimiter))
    frame = fields.struct.unnest().with_columns(lines[LINE_NUMBER_COLUMN])
    if frame["source"].has_nulls():
        line_number, invalid_line = lines.filter(frame["source"].is_null()).row(0)
        raise InputError(
            f"{source_name}, line {line_number:,}: expected two nodes and a dict of edge "
            f"attributes; got {invalid_line[:60]!r}."
        )
    weights = frame.drop_in_place("attributes").str.extract(_NETWORKX_WEIGHT_PATTERN)
    return EdgeList(_add_weights(frame, weights), None)


def _add_weights(frame: pl.DataFrame, weights: pl.Series) -> pl.DataFrame:
    """Return `frame` with the text column `weights`, unless no edge has a weight."""
    return frame.with_columns(weight=weights.fill_null("1")) if weights.count() else frame
