"""Joint assignment of columns to roles by beam search, with a minimum score margin."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from kinvec.errors import InputError
from kinvec.io.readers.schema.profile import ColumnProfile
from kinvec.io.tabular.input_table import InputTable

type Assignment = dict[str, ColumnProfile]
# The score of a column for a role. It is about 1 if name and values match; 0 excludes the column.
type ColumnScorer = Callable[[ColumnProfile], float]
# The pairwise bonus or penalty of two assigned columns.
type PairScorer = Callable[[ColumnProfile, ColumnProfile], float]

INFEASIBLE_SCORE = -10.0  # the pair score of two incompatible role assignments

_MIN_MARGIN = 0.07  # a smaller score difference between assignments is ambiguous
_MAX_CANDIDATE_COUNT = 5  # for each role
_BEAM_WIDTH = 48
_MISSING_ROLE_PENALTY = 5.0


class RoleSpec(NamedTuple):
    """The column scorer of a role, whether it is required, and its column equivalence test."""

    score_column: ColumnScorer
    is_required: bool = False
    # Whether two columns are equivalent, so that a near tie is not an ambiguity error.
    is_interchangeable: Callable[[ColumnProfile, ColumnProfile], bool] = (
        ColumnProfile.is_nested_with
    )


class _ScoredAssignment(NamedTuple):
    score: float
    columns: Assignment


def assign_roles(
    table: InputTable,
    profiles: Iterable[ColumnProfile],
    role_specs: Mapping[str, RoleSpec],
    fixed_columns: Assignment,
    pair_scorers: Mapping[tuple[str, str], PairScorer],
) -> Assignment:
    """Return `fixed_columns`, plus the best-scoring distinct `profiles` for the other roles.

    A role without a candidate is omitted. Raise InputError if an assignment within `_MIN_MARGIN`
    of the best score has a column that is not interchangeable with the best one.
    """
    free_profiles = [profile for profile in profiles if profile not in fixed_columns.values()]
    # The sorts below are stable, so this order breaks ties.
    free_profiles.sort(key=lambda profile: (profile.name.ranks, profile.position))
    beam = [_ScoredAssignment(0.0, fixed_columns)]
    for role, role_spec in role_specs.items():
        if role not in fixed_columns:
            beam = _extend_beam(beam, role, role_spec, free_profiles, pair_scorers)
    best_assignment = beam[0]
    ambiguous_profiles: dict[str, dict[ColumnProfile, None]] = {}
    for score, columns in beam[1:]:
        for role, role_spec in role_specs.items():
            selected_profile, alternative_profile = (
                best_assignment.columns.get(role),
                columns.get(role),
            )
            is_close = (
                best_assignment.score - score < _MIN_MARGIN
                and selected_profile is not alternative_profile
            )
            if (
                is_close
                and selected_profile
                and alternative_profile
                and not role_spec.is_interchangeable(selected_profile, alternative_profile)
            ):
                ambiguous_profiles.setdefault(role, {selected_profile: None})[
                    alternative_profile
                ] = None
    if ambiguous_profiles:
        raise create_ambiguity_error(table, ambiguous_profiles)
    return best_assignment.columns


def _extend_beam(
    beam: list[_ScoredAssignment],
    role: str,
    role_spec: RoleSpec,
    profiles: Sequence[ColumnProfile],
    pair_scorers: Mapping[tuple[str, str], PairScorer],
) -> list[_ScoredAssignment]:
    """Return the best extensions of `beam` with a column for `role`, or with none."""
    column_scores = {profile: role_spec.score_column(profile) for profile in profiles}
    candidates = [profile for profile in profiles if column_scores[profile] > 0]
    candidates.sort(key=column_scores.__getitem__, reverse=True)
    pair_scores: dict[tuple[tuple[str, str], ColumnProfile, ColumnProfile], float] = {}
    extensions = []
    for score, columns in beam:
        extensions.append(
            _ScoredAssignment(score - _MISSING_ROLE_PENALTY * role_spec.is_required, columns)
        )
        for candidate in candidates[:_MAX_CANDIDATE_COUNT]:
            if candidate in columns.values():
                continue
            new_columns, new_score = columns | {role: candidate}, score + column_scores[candidate]
            for roles, score_pair in pair_scorers.items():
                if role in roles and new_columns.keys() >= set(roles):
                    cache_key = roles, new_columns[roles[0]], new_columns[roles[1]]
                    if cache_key not in pair_scores:
                        pair_scores[cache_key] = score_pair(*cache_key[1:])
                    new_score += pair_scores[cache_key]
            extensions.append(_ScoredAssignment(new_score, new_columns))
    return sorted(extensions, key=lambda extension: -round(extension.score, 6))[:_BEAM_WIDTH]


def create_ambiguity_error(
    table: InputTable, candidates: Mapping[str, Collection[ColumnProfile]], hint: str = ""
) -> InputError:
    """Return an InputError that lists each ambiguous role's `candidates` and sample values."""
    sentences = [
        f"Cannot infer the column roles of {table.name}: pass "
        f"{' and '.join(f'`{role}`' for role in candidates)}. {table.describe_columns()}"
    ]
    for role, profiles in candidates.items():
        formatted_candidates = [
            f"`{role}={profile.column!r}` ({profile.describe_values()})"
            for profile in sorted(profiles, key=lambda profile: profile.position)
        ]
        if formatted_candidates:
            sentences.append(f"Candidates: {' or '.join(formatted_candidates)}.")
    return InputError(" ".join([*sentences, hint]).strip())
