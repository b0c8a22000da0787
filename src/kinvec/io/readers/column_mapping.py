"""Resolution of explicit and name-matched columns, and logging of the column roles."""

import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from kinvec.io.readers.schema.names import find_entity_column, is_known_column_name
from kinvec.io.tabular.column_names import ColumnNamePredicate, normalize_column_name
from kinvec.io.tabular.stored_default import StoredDefault

if TYPE_CHECKING:
    from kinvec.io.tabular.input_table import InputTable

NO_COLUMN = "none"  # the column name that disables a role
ID_ROLES = ("user", "item", "basket", "visit", "source", "target")

_logger = logging.getLogger("kinvec")


def create_column_name_predicate(*names: object) -> ColumnNamePredicate:
    """Return a predicate that accepts the name of any role, and the strings in `names`."""
    normalized_names = {
        normalize_column_name(column_name)
        for column_name in names
        if isinstance(column_name, str) and not column_name.isdecimal()
    }

    def is_column_name(cell: str) -> bool:
        return bool(cell) and (
            normalize_column_name(cell) in normalized_names or is_known_column_name(cell)
        )

    return is_column_name


def resolve_requested_columns(
    table: "InputTable",
    requested_columns: Mapping[str, str | None],
    declared_roles: Mapping[str, str],
) -> tuple[dict[str, str], list[str]]:
    """Return the column of each role that `requested_columns` specifies, and the roles to infer.

    A role is inferred if its value is None, or a `StoredDefault` from a table with other names.
    The `declared_roles` of a matrix or graph replace inference.
    """
    column_roles, open_roles = {}, []
    for role, column_name in requested_columns.items():
        if column_name is None or (
            isinstance(column_name, StoredDefault) and _is_renamed(table, column_name)
        ):
            open_roles.append(role)
        elif column_name != NO_COLUMN or column_name in table.columns:
            column_roles[role] = table.resolve_column(column_name, role)
    if not declared_roles:
        return column_roles, open_roles
    for role in open_roles:
        if role in declared_roles and declared_roles[role] not in column_roles.values():
            column_roles[role] = declared_roles[role]
    return column_roles, []


def _is_renamed(table: "InputTable", column_name: str) -> bool:
    """Return whether `table` lacks the column `column_name`, but has a recognized column name."""
    normalized_columns = map(normalize_column_name, table.columns)
    return normalize_column_name(column_name) not in normalized_columns and any(
        map(is_known_column_name, table.columns)
    )


def resolve_remaining_defaults(
    table: "InputTable", requested_columns: Mapping[str, str | None], column_roles: dict[str, str]
) -> dict[str, str]:
    """Return `column_roles`. Raise InputError if it lacks a role that a model was trained with."""
    return column_roles | {
        role: table.resolve_column(column_name, role)
        for role, column_name in requested_columns.items()
        if isinstance(column_name, StoredDefault) and role not in column_roles
    }


def list_unassigned_columns(table: "InputTable", column_roles: Mapping[str, str]) -> list[str]:
    """Return the columns of `table` that have no role in `column_roles`."""
    return [column for column in table.columns if column not in column_roles.values()]


def find_id_column(table: "InputTable", role: str, preferred_name: str | None) -> str | None:
    """Return the first column named `preferred_name`, "id" or an alias of `role`, or None."""
    candidate_names = ["id"]
    if preferred_name and table.has_header and not preferred_name.isdecimal():
        candidate_names.insert(0, normalize_column_name(preferred_name))
    matching_columns = (
        column
        for column_name in candidate_names
        for column in table.columns
        if normalize_column_name(column) == column_name
    )
    return next(matching_columns, None) or find_entity_column(role, table.columns)


def log_column_roles(table: "InputTable", column_roles: Mapping[str, str]) -> None:
    """Log which column of `table` has which role, for roles that are not parameters."""
    formatted_roles = ", ".join(f"{role} = {column}" for role, column in column_roles.items())
    _logger.info("Columns of %s: %s.", table.name, formatted_roles)


def log_column_parameters(table: "InputTable", arguments: Iterable[tuple[str, str]]) -> None:
    """Log the (parameter, column) pairs that select the same columns. The CLI prints flags."""
    formatted_arguments = " ".join(f"`{parameter}={column!r}`" for parameter, column in arguments)
    _logger.info("Columns of %s: %s", table.name, formatted_arguments)
