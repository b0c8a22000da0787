"""Reading of the values that color a scatter plot: from an attribute, a table or a mapping."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from kinvec.data.keys import COLLECTION_TYPES, to_key
from kinvec.errors import InputError
from kinvec.io.tabular.sources import TableSource
from kinvec.model.attribute_filters import resolve_attribute_name
from kinvec.model.content_model import ContentModel
from kinvec.model.html_repr import get_display_names
from kinvec.model.model import Model
from kinvec.typing import Int64Array
from kinvec.visualization.map_config import ColorSource, MapConfig, ValueMapping


class ColorColumn(NamedTuple):
    """The legend title, and the value of each point or None if it is missing."""

    title: str
    values: list[str | None]


def read_color_column(model: Model, rows: Int64Array, config: MapConfig) -> ColorColumn | None:
    """Return the values that `config.color` and `config.table` specify for `rows`, if any."""
    color = config.color
    if config.table is not None:
        title, values_by_key = _read_table_column(config.table, color, config.id)
    elif config.id is not None:
        raise InputError(f"`id` requires `table`; got `id={config.id!r}` and no `table`.")
    elif color is None:
        return None
    elif isinstance(color, ValueMapping):
        title = ""
        values_by_key = {to_key(key) or "": _format_value(value) for key, value in color.items()}
    elif isinstance(color, str):
        return _read_model_attribute(model, rows, color)
    else:
        raise InputError(
            f"`color` must be a column name or a mapping from keys to values; got {color!r:.60}."
        )
    values_by_row = _join_values(model, values_by_key)
    point_values = [values_by_row[row] for row in rows.tolist()]
    if missing_count := point_values.count(None):
        logging.getLogger("kinvec").info("Points with no `color` value: %s.", f"{missing_count:,}")
    return ColorColumn(title, point_values)


def _join_values(model: Model, values_by_key: Mapping[str, str | None]) -> list[str | None]:
    """Return the value of each row of `model`, joined by key or, if no key matches, by label."""
    values_by_row: list[str | None] = [None] * len(model)
    for key, value in values_by_key.items():
        if (row := model.dictionary.find_id_row(key)) is not None:
            values_by_row[row] = value
    if not any(values_by_row):  # for example, a product table for a model of product images
        values_by_row = list(map(values_by_key.get, get_display_names(model, range(len(model)))))
    if not any(values_by_row):
        raise InputError(
            f"No model key has a `color` value: the first key is {model.dictionary.get_key(0)!r}, "
            f"but the first id with a value is {next(iter(values_by_key), '')!r}. Check `table` "
            "and `id`."
        )
    return values_by_row


def _format_value(value: object) -> str | None:
    if isinstance(value, COLLECTION_TYPES):
        return "|".join(map(str, value))
    return to_key(value)


def _read_model_attribute(model: Model, rows: Int64Array, name: str) -> ColorColumn:
    hint = "Pass a table that has this column with `table`."
    if not isinstance(model, ContentModel):
        raise InputError(f"`color` is {name!r}, but the model has no attribute columns. {hint}")
    attribute_name = resolve_attribute_name(name, model.info["columns"], hint)
    values_by_row = model.get_attribute_values(attribute_name)
    return ColorColumn(attribute_name, [values_by_row[row] for row in rows.tolist()])


def _read_table_column(
    source: TableSource, color: ColorSource | None, id: str | None
) -> tuple[str, Mapping[str, str | None]]:
    """Return the name of the `color` column of `source`, and its value for each id."""
    import polars as pl

    from kinvec.io.readers.column_mapping import (
        create_column_name_predicate,
        find_id_column,
        log_column_roles,
    )
    from kinvec.io.readers.labels import select_most_frequent_labels
    from kinvec.io.tabular.input_table import open_tables, translate_polars_errors
    from kinvec.io.tabular.value_parsing import factorize_ids

    if not isinstance(color, str | int | None):
        raise InputError(
            f"With `table`, `color` must be a column name; got a {type(color).__name__}."
        )
    title = ""
    values_by_id: dict[str, str] = {}
    with translate_polars_errors():
        for table in open_tables([source], None, create_column_name_predicate(id, color)):
            id_column = (
                table.resolve_column(id, "id") if id else find_id_column(table, "item", None)
            )
            id_column = id_column or table.columns[0]
            value_columns = [name for name in table.columns if name != id_column]
            if color is not None:
                color_column = table.resolve_column(color, "color")
            elif len(value_columns) == 1:
                color_column = value_columns[0]
            else:
                raise InputError(
                    f"`color` is required to select a column of {table.name}. "
                    f"{table.describe_columns()}"
                )
            column_roles = {"id": id_column, "color": color_column}
            log_column_roles(table, column_roles)
            ids, values, _ = table.read_columns(column_roles)
            if values.dtype == pl.List:
                values = values.cast(pl.List(pl.String)).list.join("|")
            values_by_id |= select_most_frequent_labels(*factorize_ids(ids), values)
            title = color_column if table.has_header else ""
    return title, values_by_id
