"""Encoding of each event's name as a type code, and marking of the target event."""

from collections.abc import Mapping, Sequence

import numpy as np

from kinvec.errors import InputError
from kinvec.io.tabular.column_names import normalize_column_name
from kinvec.metadata import InferredSchema
from kinvec.typing import Array, FloatArray, IntArray

_MAX_LISTED_NAME_COUNT = 20


def list_event_names(stored_names: Sequence[str], weight_by_name: Mapping[str, float]) -> list[str]:
    """Return `stored_names`, then the other names with a positive weight, by ascending weight.

    The type code of a name is its index plus one. `weight_by_name` has at most 255 names.
    """
    new_names = {name for name, weight in weight_by_name.items() if weight > 0} - {*stored_names}
    return [*stored_names, *sorted(new_names, key=lambda name: (weight_by_name[name], name))]


def encode_event_types(
    names: Sequence[str], name_indices: IntArray, event_names: list[str], target_event: str | None
) -> dict[str, Array]:
    """Return the column "types", and with `target_event` the column "is_target".

    The normalized name of row i is `names[name_indices[i]]`. One outside `event_names` has code 0.
    """
    code_by_name = {event_name: code for code, event_name in enumerate(event_names, 1)}
    type_codes = np.array([code_by_name.get(event_name, 0) for event_name in names], np.uint8)
    columns: dict[str, Array] = {"types": type_codes[name_indices]}
    if target_event is not None:
        target_code = find_event_code(event_names, target_event, "target_event")
        columns["is_target"] = (columns["types"] == target_code).view(np.uint8)
    return columns


def find_event_code(event_names: list[str], event_name: str, parameter: str) -> int:
    """Return the type code of the event `event_name`, which is the value of `parameter`."""
    normalized_name = normalize_column_name(str(event_name))
    if normalized_name not in event_names:
        raise InputError(
            f"`{parameter}` must be an event type with a positive weight: "
            f"{', '.join(event_names[:_MAX_LISTED_NAME_COUNT]) or 'the log has none'}; "
            f"got {event_name!r}."
        )
    return event_names.index(normalized_name) + 1


def get_type_weights(schema: InferredSchema) -> FloatArray | None:
    """Return the event weight of each type code, or None if the log has no event types.

    Code 0, and a type that an update has disabled, get the smallest positive weight.
    """
    if not schema.get("event_names"):
        return None
    type_weights = np.array(
        [0, *map(schema["event_weights"].get, schema["event_names"])], np.float32
    )
    is_positive = type_weights > 0
    type_weights[~is_positive] = type_weights[is_positive].min() if is_positive.any() else 1
    return type_weights
