"""Normalization of column names."""

import re
from collections.abc import Callable

from kinvec.text.normalize import normalize_text

# Returns whether a cell is a column name, which indicates that its row is the header.
type ColumnNamePredicate = Callable[[str], bool]


def normalize_column_name(name: str) -> str:
    """Return `name` in lowercase, without whitespace and punctuation."""
    return re.sub(r"[\W_]", "", normalize_text(name))
