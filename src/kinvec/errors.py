"""Exceptions caused by user input or the environment. Each message gives the cause and the fix."""

_MAX_LISTED_KEYS = 20


class KinvecError(Exception):
    """The base class of kinvec's exceptions."""


class InputError(KinvecError, ValueError):
    """An input file, argument or hyperparameter is invalid."""


class MissingExtraError(KinvecError, ImportError):
    """An optional dependency is not installed."""


class NotTextError(InputError):
    """A file that must be text has binary content, such as an image or an archive."""


class NoWordsError(InputError):
    """A corpus has no tokens: it is empty or only punctuation."""


class NoRowsError(InputError):
    """A table has no rows."""


class NoNewDataError(InputError):
    """An update's input has no new data. `kinvec.update` then returns the model unchanged."""


class ModelFileError(InputError):
    """A model file is corrupt."""


class TruncatedModelError(ModelFileError):
    """A model file is shorter than its header declares."""


class ModelTooNewError(ModelFileError):
    """A model file has a later format version than this release supports."""


class DivergedError(KinvecError, ArithmeticError):
    """Training diverged: the loss exceeds that of random vectors, or a parameter is not finite."""


class LostRankError(KinvecError, ConnectionError):
    """Another rank of a distributed job exited or timed out."""


class AmbiguousLabelError(InputError):
    """Several items have the same label.

    Attributes:
        label: The label in the query.
        keys: The ids of the items with `label`.
    """

    def __init__(self, label: str, keys: list[str]) -> None:
        super().__init__(label, keys)
        self.label, self.keys = label, keys

    def __str__(self) -> str:
        ids = ", ".join(self.keys[:_MAX_LISTED_KEYS])
        if len(self.keys) > _MAX_LISTED_KEYS:
            ids += ", ..."
        return f"{self.label!r} is the label of {len(self.keys)} items. Use one of the ids: {ids}."


class UnknownKeyError(KinvecError, KeyError):
    """A key is not in the model.

    Attributes:
        key: The key in the query.
        suggestions: Known keys within a small edit distance of `key`.
    """

    def __init__(self, key: object, suggestions: list[str]) -> None:
        super().__init__(key, suggestions)
        self.key = key
        self.suggestions = suggestions

    def __str__(self) -> str:
        message = f"{self.key!r} is not in the model."
        if self.suggestions:
            message += f" Similar keys: {', '.join(map(repr, self.suggestions))}."
        return message


def create_corruption_error(reason: object) -> ModelFileError:
    """Return the `ModelFileError` with `reason`, for corruption detected at query time."""
    return ModelFileError(
        f"The model file is corrupt: {reason}. Restore it from a backup or retrain."
    )
