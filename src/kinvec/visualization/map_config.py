"""The scatter plot options that `plot` and `explore` share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from kinvec.io.tabular.sources import TableSource


@runtime_checkable
class ValueMapping(Protocol):
    """A mapping from keys to values, such as a dict or a pandas Series."""

    def items(self) -> Iterable[tuple[object, object]]: ...


type ColorSource = str | int | ValueMapping  # a column name or number, or a value for each key


@dataclass(frozen=True)
class MapConfig:
    """Point sampling, projection and coloring. `kinvec.explore` documents the fields."""

    color: ColorSource | None = None
    table: TableSource | None = None
    id: str | None = None
    method: str | None = None
    points: int | None = None
    seed: int = 0
