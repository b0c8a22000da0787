"""The argument types of queries, and the record that carries their options."""

from collections.abc import Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from kinvec.errors import InputError
from kinvec.model.hits import Hits
from kinvec.typing import Array, StrPath

if TYPE_CHECKING:
    from PIL.Image import Image

type Key = str | int
type Keys = Key | Iterable[Key]
type History = Iterable[Keys]  # oldest first; a nested collection is one basket
type Conditions = str | Sequence[str] | Mapping[str, object]
type ImageSource = StrPath | IO[bytes] | Image | Array
type ExcludedRows = Sequence[Sequence[int]]  # for each query, the rows that cannot be hits


class QueryOptions(NamedTuple):
    """The options of a query. `Model.recommend` documents each field."""

    allow: Iterable[Key] | None = None
    deny: Iterable[Key] | None = None
    where: Conditions | None = None
    exact: bool | None = None
    device: str | None = None
    explain: bool = False
    repeats: bool | None = None
    active: str | float | None = None
    attributes: Conditions | None = None


def to_key_list(keys: Keys | Hits) -> list[Key]:
    """Return a single key, an iterable of keys, or the keys of a `Hits` as a list."""
    if isinstance(keys, Hits):
        return list(keys.keys)
    if isinstance(keys, Iterable) and not isinstance(keys, str):
        return list(keys)
    return [keys]


def create_argument_count_error(**arguments: object) -> InputError:
    """Return the error for a call that does not pass exactly one of `arguments`."""
    *leading_names, last_name = (f"`{parameter_name}`" for parameter_name in arguments)
    passed_names = [
        f"`{parameter_name}`" for parameter_name, value in arguments.items() if value is not None
    ]
    return InputError(
        f"Pass exactly one of {', '.join(leading_names)} and {last_name}; "
        f"got {' and '.join(passed_names) or 'none'}."
    )


def create_content_option_error(parameter_name: str) -> InputError:
    """Return the error for passing the option `parameter_name` to a model without
    content encoders.
    """
    return InputError(
        f"`{parameter_name}` requires a content model: one trained "
        "on a catalog or images, or a blend."
    )
