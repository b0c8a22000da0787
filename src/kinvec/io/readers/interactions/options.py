"""The options for reading an interaction log. The CLI generates its flags from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kinvec.io.tabular.sources import TableSource
from kinvec.metadata import StoredReadOptions

INTERACTION_ROLES = (
    "item",
    "user",
    "time",
    "basket",
    "visit",
    "weight",
    "rating",
    "event",
    "label",
)


def _create_flag(help_text: str, metavar: str = "COL", **arguments: object) -> dict[str, object]:
    """Return the keyword arguments of `ArgumentParser.add_argument` for an option with a value."""
    return {"help": help_text, "metavar": metavar, **arguments}


@dataclass(frozen=True)
class InteractionReadOptions:
    """Column roles, filters and parsing options. None means that the value is inferred or unused.

    A column is specified by name, by 1-based position, or as "none" to disable its role.
    """

    user: str | None = field(default=None, metadata=_create_flag("user id column"))
    item: str | None = field(default=None, metadata=_create_flag("item id column"))
    time: str | None = field(
        default=None, metadata=_create_flag("timestamp column: dates, Unix times or step numbers")
    )
    basket: str | None = field(
        default=None, metadata=_create_flag("order id column; the items of a basket are unordered")
    )
    visit: str | None = field(
        default=None, metadata=_create_flag("session id column; the items of a session are ordered")
    )
    gap: str | float | None = field(
        default=None,
        metadata=_create_flag("inactivity timeout that starts a new session, such as 30m", "TIME"),
    )
    weight: str | None = field(
        default=None,
        metadata=_create_flag("quantity or count column; a negative value is a return"),
    )
    rating: str | None = field(default=None, metadata=_create_flag("explicit rating column"))
    min_weight: float | None = field(
        default=None,
        metadata=_create_flag(
            "minimum weight or rating of a positive interaction "
            "(default: the midpoint of the rating scale)",
            "X",
            type=float,
        ),
    )
    event: str | None = field(
        default=None, metadata=_create_flag("event type column, with values such as click or buy")
    )
    event_weights: str | Mapping[str, float] | None = field(
        default=None,
        metadata=_create_flag("weight of each event type, as in click=1,buy=5", "LIST"),
    )
    target_event: str | None = field(
        default=None,
        metadata=_create_flag("event type to optimize and evaluate for, such as buy", "NAME"),
    )
    where: str | Sequence[str] | None = field(
        default=None,
        metadata=_create_flag(
            "row filter, such as Country=France or Price>0; repeatable", "TEST", action="append"
        ),
    )
    label: str | None = field(
        default=None, metadata=_create_flag("item label column, in the log or in the label table")
    )
    labels: TableSource | None = field(
        default=None, metadata=_create_flag("table of item ids and labels", "FILE")
    )
    user_features: TableSource | None = field(
        default=None, metadata=_create_flag("table of user ids and features", "FILE")
    )
    item_features: TableSource | None = field(
        default=None, metadata=_create_flag("table of item ids and features", "FILE")
    )
    sequences: bool | None = field(
        default=None,
        metadata={
            "help": "parse each line as a sequence of items; with `user=1`, after a user id",
            "action": "store_true",
        },
    )
    date_order: str | None = field(
        default=None,
        metadata=_create_flag("field order of ambiguous dates: ymd, mdy or dmy", "ORDER"),
    )
    encoding: str | None = field(
        default=None,
        metadata=_create_flag("text encoding, such as gb18030 (default: detected)", "NAME"),
    )

    def get_role_columns(self) -> dict[str, str | None]:
        """Return the specified column, or None, for each of `INTERACTION_ROLES`."""
        return {role: getattr(self, role) for role in INTERACTION_ROLES}

    def to_stored(self) -> StoredReadOptions:
        """Return the options that also apply to the files of an update, as JSON values."""
        stored_options = StoredReadOptions()
        if self.gap is not None:
            stored_options["gap"] = _convert_numpy_scalar(self.gap)
        if self.min_weight is not None:
            stored_options["min_weight"] = _convert_numpy_scalar(self.min_weight)
        if isinstance(self.event_weights, Mapping):
            stored_options["event_weights"] = {
                str(event_name): float(weight) for event_name, weight in self.event_weights.items()
            }
        elif self.event_weights is not None:
            stored_options["event_weights"] = self.event_weights
        if self.target_event is not None:
            stored_options["target_event"] = str(self.target_event)
        if self.where is not None:
            stored_options["where"] = (
                self.where if isinstance(self.where, str) else list(self.where)
            )
        if self.sequences is not None:
            stored_options["sequences"] = self.sequences
        if self.date_order is not None:
            stored_options["date_order"] = self.date_order
        return stored_options


def _convert_numpy_scalar[Value](value: Value) -> Value | float:
    """Return a NumPy number as a float, and any other `value` unchanged."""
    return float(value) if isinstance(value, np.number) else value
