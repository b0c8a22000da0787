"""Inference of the column roles of an interaction log."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from kinvec.errors import InputError, NoRowsError
from kinvec.io.readers.column_mapping import (
    log_column_parameters,
    resolve_remaining_defaults,
    resolve_requested_columns,
)
from kinvec.io.readers.interactions import feedback_scores, id_scores, time_scores
from kinvec.io.readers.interactions.options import INTERACTION_ROLES, InteractionReadOptions
from kinvec.io.readers.interactions.positional_roles import assign_roles_by_position
from kinvec.io.readers.schema.assignment import (
    INFEASIBLE_SCORE,
    Assignment,
    PairScorer,
    RoleSpec,
    assign_roles,
    create_ambiguity_error,
)
from kinvec.io.readers.schema.profile import ID_TYPES, ColumnProfile, ValueType, profile_columns
from kinvec.io.tabular.input_table import InputTable
from kinvec.io.tabular.stored_default import StoredDefault

_MAX_CANDIDATE_COUNT = 6
_MAX_HINT_COUNT = 20
_PAIR_SCORERS: dict[tuple[str, str], PairScorer] = {
    ("item", "user"): id_scores.score_item_with_user,
    ("item", "label"): id_scores.score_item_with_label,
    ("basket", "user"): id_scores.score_basket_with_user,
    ("item", "time"): time_scores.score_item_with_time,
    ("user", "time"): time_scores.score_user_with_time,
    ("item", "weight"): feedback_scores.score_entity_with_number,
    ("user", "weight"): feedback_scores.score_entity_with_number,
    ("item", "rating"): feedback_scores.score_entity_with_number,
    ("user", "rating"): feedback_scores.score_entity_with_number,
    ("item", "event"): feedback_scores.score_entity_with_event,
    ("user", "event"): feedback_scores.score_entity_with_event,
}
# In a log of purchases or events ratings are sparse, so they are used only on request.
_RATING_EXCLUSIONS: dict[tuple[str, str], PairScorer] = {
    ("weight", "rating"): lambda *_: INFEASIBLE_SCORE,
    ("event", "rating"): lambda *_: INFEASIBLE_SCORE,
    ("basket", "rating"): lambda _, rating: (
        0.0 if rating.name.has_only("rating") else INFEASIBLE_SCORE
    ),
}
_logger = logging.getLogger("kinvec")


def infer_interaction_roles(
    table: InputTable,
    options: InteractionReadOptions,
    requires_ratings: bool,
    stored_roles: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Return the column of `table` for each role, or raise InputError if one is ambiguous.

    With `requires_ratings`, a rating column is used even with a weight or event column. The roles
    "day" and "offset" complete a time column that has only the time of day, or only the date. In an
    update, the offset is that of the model's `stored_roles`.
    """
    requested_columns = options.get_role_columns()
    if options.labels is not None:
        del requested_columns["label"]
    if isinstance(label_column := requested_columns.get("label"), StoredDefault):
        # Without the column, the model retains its stored labels.
        requested_columns["label"] = str(label_column) if label_column in table.columns else None
    declared_roles = {
        "rating" if role == "weight" and requires_ratings else role: column
        for role, column in table.declared_roles.items()
    }
    column_roles, open_roles = resolve_requested_columns(table, requested_columns, declared_roles)
    profiles = profile_columns(table)
    assignment = {role: profiles[column] for role, column in column_roles.items()}
    candidate_profiles = [profiles[column] for column in table.columns]
    if table.has_header:
        is_rating_requested = bool(
            options.rating
            or requires_ratings
            or (options.min_weight is not None and not options.weight)
        )
        assignment = _assign_roles_by_score(
            table, candidate_profiles, assignment, open_roles, is_rating_requested
        )
    else:
        should_reject_ambiguous = not any(requested_columns.values())
        assignment = assign_roles_by_position(
            table, candidate_profiles, assignment, open_roles, should_reject_ambiguous
        )
    assignment = _complete_time_columns(candidate_profiles, assignment, open_roles, stored_roles)
    column_roles = {role: profile.column for role, profile in assignment.items()}
    column_roles = resolve_remaining_defaults(table, requested_columns, column_roles)
    _validate_roles(table, column_roles, candidate_profiles)
    unused_profiles = [
        profile for profile in candidate_profiles if profile not in assignment.values()
    ]
    _log_roles(table, column_roles, unused_profiles)
    return column_roles


def _assign_roles_by_score(
    table: InputTable,
    profiles: Sequence[ColumnProfile],
    fixed_columns: Assignment,
    open_roles: Collection[str],
    is_rating_requested: bool,
) -> Assignment:
    has_group = not fixed_columns.keys().isdisjoint(["basket", "visit"])
    scorer = id_scores.IdScorer(profiles, has_group)
    role_specs = {
        "item": RoleSpec(scorer.score_item, True, partial(id_scores.is_same_entity, "item")),
        "user": RoleSpec(
            scorer.score_user, not scorer.has_group, partial(id_scores.is_same_entity, "user")
        ),
        "time": RoleSpec(time_scores.score_time, False, time_scores.is_same_time),
        "basket": RoleSpec(scorer.score_basket),
        "visit": RoleSpec(id_scores.score_visit),
        "weight": RoleSpec(feedback_scores.score_weight, False, feedback_scores.is_same_measure),
        "rating": RoleSpec(feedback_scores.score_rating, False, feedback_scores.is_same_measure),
        "event": RoleSpec(feedback_scores.score_event),
        "label": RoleSpec(id_scores.score_label, False, lambda *_: True),
    }
    open_specs = {role: spec for role, spec in role_specs.items() if role in open_roles}
    pair_scorers = _PAIR_SCORERS if is_rating_requested else _PAIR_SCORERS | _RATING_EXCLUSIONS
    return assign_roles(table, profiles, open_specs, fixed_columns, pair_scorers)


def _complete_time_columns(
    profiles: Sequence[ColumnProfile],
    assignment: Assignment,
    open_roles: Collection[str],
    stored_roles: Mapping[str, str] | None,
) -> Assignment:
    """Return `assignment`, with a date joined to a separate time of day or offset."""
    time_profile = assignment.get("time")
    if time_profile is None:
        return assignment
    free_profiles = [profile for profile in profiles if profile not in assignment.values()]
    if time_profile.type == ValueType.TIME_OF_DAY:
        date_profile = time_scores.find_date_column(free_profiles)
        return assignment | {"day": date_profile} if date_profile else assignment
    if not time_scores.has_whole_days(time_profile):
        return assignment
    if "time" in open_roles and (
        time_of_day_profile := time_scores.find_time_of_day_column(free_profiles, time_profile)
    ):
        return assignment | {"time": time_of_day_profile, "day": time_profile}
    if stored_roles:
        offset_profile = {profile.column: profile for profile in free_profiles}.get(
            stored_roles.get("offset", "")
        )
        return assignment | {"offset": offset_profile} if offset_profile else assignment
    session_profile, basket_profile = assignment.get("visit"), assignment.get("basket")
    if basket_profile and (
        session_profile or "basket" not in open_roles or "basket" in basket_profile.name.tags
    ):
        return assignment
    offset_profile = time_scores.find_offset_column(
        free_profiles, session_profile or basket_profile
    )
    if offset_profile is None:
        return assignment
    if (
        basket_profile and "visit" in open_roles
    ):  # a group of an unknown kind, whose events are ordered
        assignment = assignment | {"visit": basket_profile}
        del assignment["basket"]
    return assignment | {"offset": offset_profile}


def _validate_roles(
    table: InputTable, column_roles: dict[str, str], profiles: Sequence[ColumnProfile]
) -> None:
    missing_roles = []
    if "item" not in column_roles:
        missing_roles.append("item")
    if column_roles.keys().isdisjoint(["user", "basket", "visit"]):
        missing_roles.append("user")
    if missing_roles and table.profile_rows.is_empty():
        raise NoRowsError(f"There are no rows in {table.name}; expected at least 1 data row.")
    if missing_roles:
        candidate_profiles = [
            profile
            for profile in profiles
            if profile.column not in column_roles.values() and profile.type in ID_TYPES
        ]
        raise create_ambiguity_error(
            table,
            dict.fromkeys(missing_roles, candidate_profiles[:_MAX_CANDIDATE_COUNT]),
            "If each line is a sequence of items, pass `sequences=True`.",
        )
    if column_roles.get("user") == column_roles["item"]:
        raise InputError(
            f"`user` and `item` must be different columns; both are {column_roles['item']!r}."
        )


def _log_roles(
    table: InputTable, column_roles: dict[str, str], unused_profiles: Sequence[ColumnProfile]
) -> None:
    """Log the roles as parameters, and the `unused_profiles` that have a candidate role."""
    roles = ("user", *(role for role in INTERACTION_ROLES if role != "user"))
    log_column_parameters(
        table, ((role, column_roles[role]) for role in roles if role in column_roles)
    )
    if "day" in column_roles:
        _logger.info("The dates are in column %r.", column_roles["day"])
    if "offset" in column_roles:
        _logger.info("Column %r orders the events of a session.", column_roles["offset"])
    role_hints = [
        f"`{role}={profile.column!r}`"
        for profile in unused_profiles
        if (role := _find_possible_role(profile, column_roles))
    ]
    if role_hints:
        _logger.info(
            "Unused columns that may have a role: %s.", ", ".join(role_hints[:_MAX_HINT_COUNT])
        )
    if "time" not in column_roles and "basket" not in column_roles:
        _logger.info("There is no `time` column, so the events are unordered.")


def _find_possible_role(profile: ColumnProfile, used_roles: Collection[str]) -> str | None:
    """Return the candidate role of the unassigned column `profile`, or None."""
    column_name = profile.name
    if profile.type == ValueType.EMPTY:
        return None
    if profile.type == ValueType.DATE or time_scores.score_time(profile) > 0:
        return "time"
    if feedback_scores.score_event(profile) or feedback_scores.has_event_values(profile):
        return "event"
    if feedback_scores.is_indicator_column(profile):
        return "weight"
    if column_name.head.tag == "rating" and profile.is_numeric:
        return "rating"
    may_be_user = column_name.has_only("user", "id", "") and column_name.has_tag("user", "id")
    if "user" not in used_roles and may_be_user and not profile.is_unique:
        return "user"
    return "label" if "label" not in used_roles and id_scores.score_label(profile) else None
