"""The input of a text encoder: one or more weighted columns, each with one text per item."""

from collections.abc import Sequence

type WeightedTextColumns = Sequence[tuple[Sequence[str], float]]


def concatenate_columns(columns: WeightedTextColumns) -> list[str]:
    """Return all the texts of `columns`, in column-major order."""
    return [text for texts, _ in columns for text in texts]
