"""Inference of the source, target and weight columns of an edge list."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from kinvec.errors import InputError
from kinvec.io.readers.column_mapping import (
    log_column_parameters,
    resolve_remaining_defaults,
    resolve_requested_columns,
)
from kinvec.io.readers.schema.assignment import (
    Assignment,
    RoleSpec,
    assign_roles,
    create_ambiguity_error,
)
from kinvec.io.readers.schema.profile import ID_TYPES, ColumnProfile, ValueType, profile_columns
from kinvec.io.tabular.input_table import InputTable

ENDPOINT_ROLES = ("source", "target")

_EDGE_WEIGHT_PATTERN = re.compile(
    r"-?\d{0,7}([.,]\d+)?([eE][-+]?\d+)?"
)  # a longer one may be a Unix time
_NODE_TAGS = ("user", "item", "node", "id", "name", "contact", "url")


def infer_edge_roles(
    table: InputTable, requested_columns: Mapping[str, str | None]
) -> dict[str, str]:
    """Return the column of `table` for each role, or raise InputError if one is ambiguous."""
    column_roles, open_roles = resolve_requested_columns(
        table, requested_columns, table.declared_roles
    )
    profiles = profile_columns(table)
    assignment = {role: profiles[column] for role, column in column_roles.items()}
    candidate_profiles = [profiles[column] for column in table.columns]
    if table.has_header:
        role_specs = {
            role: RoleSpec(
                partial(_score_endpoint, role, len(candidate_profiles)), True, _is_same_node
            )
            for role in ENDPOINT_ROLES
        }
        role_specs["weight"] = RoleSpec(_score_weight)
        open_specs = {role: role_specs[role] for role in open_roles}
        assignment = assign_roles(
            table, candidate_profiles, open_specs, assignment, {ENDPOINT_ROLES: _score_edge}
        )
    else:
        assignment = _assign_roles_by_position(table, candidate_profiles, assignment, open_roles)
    column_roles = {role: profile.column for role, profile in assignment.items()}
    column_roles = resolve_remaining_defaults(table, requested_columns, column_roles)
    if not column_roles.keys() >= set(ENDPOINT_ROLES):
        raise create_ambiguity_error(table, dict.fromkeys(ENDPOINT_ROLES, ()))
    if column_roles["source"] == column_roles["target"]:
        raise InputError(
            f"`source` and `target` must be different columns; both are {column_roles['source']!r}."
        )
    log_column_parameters(table, column_roles.items())
    return column_roles


def _score_endpoint(role: str, column_count: int, profile: ColumnProfile) -> float:
    column_name = profile.name
    if column_count > 2 and profile.type in (ValueType.EMPTY, ValueType.DATE):
        return 0.0
    is_node_name = column_name.has_only(*ENDPOINT_ROLES, *_NODE_TAGS, "")
    direction_words = [word for word in column_name.words if word.tag in ENDPOINT_ROLES]
    if is_node_name and direction_words:
        if direction_words[0].tag != role:  # `following` is the source if `followed` exists
            return 0.6 if direction_words[0].is_weak else 0.05
        score = 0.7 if direction_words[0].is_weak else 1.0
        if profile.type == ValueType.SHORT_TEXT and profile.has_few_categories:
            score *= 0.6  # `source` may be a channel
        return score * (0.8 if column_name.head.tag in ("", "name", "url") else 1.0)
    if column_count <= 2:
        return 0.3
    if not is_node_name or profile.type not in ID_TYPES:
        return 0.0
    return 0.3 if column_name.has_tag(*_NODE_TAGS) else 0.2


def _score_edge(source_profile: ColumnProfile, target_profile: ColumnProfile) -> float:
    """Return a pair score that increases with value overlap and source-first column order."""
    common_count = len(set(source_profile.values) & set(target_profile.values))
    overlap_fraction = common_count / max(len(source_profile.values), len(target_profile.values), 1)
    # The column order must not override `user_id` as the source if the other name is unknown.
    is_user_first = ("user" in source_profile.name.tags) - ("user" in target_profile.name.tags)
    return (
        0.5 * overlap_fraction
        + 0.08 * (source_profile.position < target_profile.position)
        + 0.09 * is_user_first
    )


def _is_same_node(first_profile: ColumnProfile, second_profile: ColumnProfile) -> bool:
    """Return whether two named columns, such as `from_id` and `from_name`, are a bijection."""
    is_named = first_profile.name.has_tag(*ENDPOINT_ROLES)
    return (
        is_named
        and first_profile.may_determine(second_profile)
        and second_profile.may_determine(first_profile)
    )


def _score_weight(profile: ColumnProfile) -> float:
    column_name = profile.name
    if column_name.head.tag != "quantity" or profile.type == ValueType.EMPTY:
        return 0.0
    if column_name.has_only("quantity"):
        return 1.0 if column_name.has_word("weight", "权重") else 0.8
    is_of_edge = column_name.tags.isdisjoint([*ENDPOINT_ROLES, "user", "node"])
    return 0.6 * (is_of_edge and profile.is_numeric)


def _assign_roles_by_position(
    table: InputTable,
    profiles: Sequence[ColumnProfile],
    fixed_columns: Assignment,
    open_roles: Sequence[str],
) -> Assignment:
    """Return the first columns as the endpoints, and the next as the weight. Dates are skipped."""
    free_profiles = [
        profile
        for profile in profiles
        if profile not in fixed_columns.values() and profile.type != ValueType.DATE
    ]
    endpoint_roles = [role for role in ENDPOINT_ROLES if role in open_roles]
    assignment = dict(zip(endpoint_roles, free_profiles, strict=False)) | fixed_columns
    extra_profiles = free_profiles[len(endpoint_roles) :]
    if not extra_profiles or "weight" not in open_roles:
        return assignment
    if len(extra_profiles) > 1 or not all(
        map(_EDGE_WEIGHT_PATTERN.fullmatch, extra_profiles[0].examples)
    ):
        raise InputError(
            f"Cannot infer whether {table.name} has edge weights. {table.describe_columns()} "
            "Pass a column position as `weight`, or `weight='none'`."
        )
    return assignment | {"weight": extra_profiles[0]}
