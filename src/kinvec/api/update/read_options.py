"""Restoration of a model's stored read options, to parse the interactions of an update."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from kinvec.errors import InputError
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.interactions.options import INTERACTION_ROLES, InteractionReadOptions
from kinvec.io.tabular.stored_default import StoredDefault
from kinvec.metadata import DataStats, StoredReadOptions
from kinvec.training.parameters import create_config

type _TransientOption = Literal["where", "min_weight", "date_order"]

_TRANSIENT_OPTIONS: tuple[_TransientOption, ...] = ("where", "min_weight", "date_order")
_FILTER_BY_DROP_REASON = {
    DropReason.FAILED_CONDITION: "where",
    DropReason.BELOW_MIN_WEIGHT: "min_weight",
}


def resolve_read_options(
    stored_stats: DataStats, overrides: Mapping[str, object]
) -> InteractionReadOptions:
    """Return the stored columns and options with `overrides`. `where` conditions accumulate."""
    stored_options = stored_stats.get("options", {})
    options = {**stored_options, **overrides}
    if (date_order := stored_stats.get("inferred", {}).get("date_order")) is not None:
        options.setdefault("date_order", StoredDefault(date_order))
    if missing_names := [
        name for name in _find_unstored_filters(stored_stats) if name not in options
    ]:
        raise InputError(
            f"The model was trained with `{missing_names[0]}`, but does not store its value. "
            f"Pass it again: this update requires `{missing_names[0]}`; got None."
        )
    if not options.get("sequences"):
        columns = stored_stats["columns"]
        _check_required_columns(columns, overrides)
        options = {role: get_stored_column(columns, role) for role in INTERACTION_ROLES} | options
    read_options = create_config(InteractionReadOptions, options)
    if "where" in overrides:
        stored_conditions = _to_condition_list(stored_options.get("where"))
        conditions = stored_conditions + _to_condition_list(read_options.where)
        read_options = replace(read_options, where=conditions)
    return read_options


def get_stored_column(columns: Mapping[str, str], role: str) -> str:
    """Return the stored column name of `role` as an overridable default, or "none"."""
    return StoredDefault(columns[role]) if role in columns else "none"


def get_persistent_options(
    stored_stats: DataStats, update_options: StoredReadOptions
) -> StoredReadOptions:
    """Return `update_options` to store, with the filters and date order of `stored_stats`.

    Filters and a date order that are passed to an update apply only to that update.
    """
    options, stored_options = update_options.copy(), stored_stats.get("options", {})
    unstored_filters = _find_unstored_filters(stored_stats)
    for name in _TRANSIENT_OPTIONS:
        if name in stored_options:
            options[name] = stored_options[name]
        elif name not in unstored_filters:
            options.pop(name, None)
    return options


def _check_required_columns(columns: Mapping[str, str], overrides: Mapping[str, object]) -> None:
    """Raise InputError if `overrides` adds or removes the time or rating column."""
    for role in ("time", "rating"):
        if role in overrides and (overrides[role] == "none") == (role in columns):
            raise InputError(
                f"An update cannot add or remove the `{role}` column; got {overrides[role]!r}. "
                "Train a new model."
            )


def _find_unstored_filters(stored_stats: DataStats) -> list[str]:
    """Return the training filter names from the drop counts, if `stored_stats` lacks "options"."""
    if "options" in stored_stats:
        return []
    drop_counts = stored_stats["rows_dropped"]
    return [name for reason, name in _FILTER_BY_DROP_REASON.items() if reason in drop_counts]


def _to_condition_list(where: str | Sequence[str] | None) -> list[str]:
    return [where] if isinstance(where, str) else list(where or ())
