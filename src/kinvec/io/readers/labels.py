"""Reading of item labels, the display names that accompany item ids."""

import logging
from collections.abc import Sequence

import polars as pl

from kinvec.data.dictionary import Dictionary
from kinvec.data.keys import to_key
from kinvec.errors import InputError
from kinvec.io.readers.column_mapping import (
    create_column_name_predicate,
    log_column_roles,
    resolve_requested_columns,
)
from kinvec.io.readers.schema.item_tables import infer_id_column, infer_label_column
from kinvec.io.readers.schema.profile import ColumnProfile, profile_columns
from kinvec.io.tabular.column_names import normalize_column_name
from kinvec.io.tabular.input_table import InputTable, open_tables
from kinvec.io.tabular.sources import TableSource
from kinvec.io.tabular.value_parsing import factorize_column, factorize_ids
from kinvec.typing import Int32Array

type LabelsById = dict[str, str]

_logger = logging.getLogger("kinvec")


def select_most_frequent_labels(
    ids: pl.Series, id_codes: Int32Array, label_column: pl.Series, is_inferred: bool = False
) -> LabelsById:
    """Return the most frequent label of each id. Ties are broken by label sort order.

    If `label_column` `is_inferred`, the result is empty when its labels are numbers, or when under
    60% of the rows have their id's most frequent label.
    """
    labels, label_codes = factorize_column(label_column)
    code_pairs = pl.DataFrame({"id_code": id_codes, "label_code": label_codes})
    pair_counts = code_pairs.filter(pl.col("id_code") >= 0).group_by("id_code", "label_code").len()
    pair_counts = pair_counts.with_columns(label=labels.gather(pair_counts["label_code"]))
    pair_counts = pair_counts.filter(pl.col("label") != "")
    modal_labels = pair_counts.sort("len", "label", descending=[True, False]).unique(
        "id_code", keep="first"
    )
    if is_inferred and len(modal_labels):
        is_numeric = modal_labels["label"].str.contains(r"^[-0-9.]+$").all()
        if is_numeric or 5 * modal_labels["len"].sum() < 3 * pair_counts["len"].sum():
            _logger.info("The inferred `label` column does not identify the items; it is ignored.")
            return {}
    return dict(zip(ids.gather(modal_labels["id_code"]), modal_labels["label"], strict=True))


def read_labels(
    source: TableSource, item_column: str | None, label_column: str | None, encoding: str | None
) -> LabelsById:
    """Return the labels in `source`: a table, or a mapping or pandas Series from id to label.

    A table's ids are in the column named like the log's `item_column`, or else are inferred.
    """
    if hasattr(source, "items") and not hasattr(source, "columns"):
        entries = list(source.items())
        if all(isinstance(value, str) or not hasattr(value, "__len__") for _, value in entries):
            return {to_key(key) or "": label for key, value in entries if (label := to_key(value))}
    labels_by_id: LabelsById = {}
    is_column_name = create_column_name_predicate(item_column, label_column)
    for table in open_tables([source], encoding, is_column_name):
        frame = table.read_columns(_infer_label_roles(table, item_column, label_column))
        labels_by_id |= select_most_frequent_labels(*factorize_ids(frame["item"]), frame["label"])
    if not labels_by_id:
        raise InputError("`labels` has no row with both an id and a label; expected at least 1.")
    return labels_by_id


def _infer_label_roles(
    table: InputTable, item_column: str | None, label_column: str | None
) -> dict[str, str]:
    """Return the "item" and "label" columns of the label table `table`."""
    column_roles, _ = resolve_requested_columns(table, {"label": label_column}, {})
    profiles = profile_columns(table)
    candidate_profiles = [
        profiles[name] for name in table.columns if name not in column_roles.values()
    ]
    if not column_roles and (
        label_profile := infer_label_column(candidate_profiles, is_required=False)
    ):
        column_roles["label"] = label_profile.column
        candidate_profiles.remove(label_profile)
    if id_profile := _find_id_column(table, candidate_profiles, item_column):
        column_roles = {"item": id_profile.column, **column_roles}
        candidate_profiles.remove(id_profile)
    if "label" not in column_roles and (
        label_profile := infer_label_column(candidate_profiles, is_required=True)
    ):
        column_roles["label"] = label_profile.column
    if len(column_roles) < 2:
        raise InputError(
            f"{table.name} must have an id column and a label column. {table.describe_columns()}"
        )
    log_column_roles(table, column_roles)
    return column_roles


def _find_id_column(
    table: InputTable, profiles: Sequence[ColumnProfile], item_column: str | None
) -> ColumnProfile | None:
    """Return the one of `profiles` that is named `item_column`, or else has the ids."""
    if not table.has_header or len(profiles) < 2:
        return next(iter(profiles), None)
    if item_column and not item_column.isdecimal():
        for profile in profiles:
            if normalize_column_name(profile.column) == normalize_column_name(item_column):
                return profile
    return infer_id_column(table, profiles)


def align_labels(items: Dictionary, labels_by_id: LabelsById) -> list[str | None]:
    """Return the label, or None, of each of `items`. The ids "7" and "7.0" are equivalent."""
    labels = list(map(labels_by_id.get, items))
    if None in labels:
        for key in labels_by_id.keys() - set(items):
            if (row := items.find_id_row(key)) is not None:
                labels[row] = labels[row] or labels_by_id[key]
    if labels_by_id and labels and not any(labels):
        raise InputError(
            f"No item has a label: the data has item ids such as {items.get_key(0)!r}, but "
            f"`labels` has ids such as {next(iter(labels_by_id))!r}."
        )
    return labels
