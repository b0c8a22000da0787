"""A marker for option values that come from a model file instead of the caller."""


class StoredDefault(str):
    """A column name or date order of a model's training data.

    Unlike an explicit value, it is ignored where a later file contradicts it.
    """
