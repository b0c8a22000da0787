"""A layer that embeds each row of a feature table as one vector."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kinvec.data.dictionary import Dictionary
from kinvec.errors import InputError
from kinvec.io.readers.feature_tables import FeatureTable
from kinvec.io.tabular.sources import TableSource
from kinvec.model.model import Model
from kinvec.preprocessing.column_encoder import ColumnEncoder
from kinvec.preprocessing.features import Features
from kinvec.typing import FloatArray, Int64Array

if TYPE_CHECKING:
    from kinvec.preprocessing.sklearn_encoder import FeatureEncoder

_MAX_POOLED_CATEGORIES = 256  # the maximum category count in one cell of an embedded column


class FeatureEmbedding(torch.nn.Module):
    """Concatenates standardized numbers, one-hot vectors and trainable category embeddings.

    The embeddings, one matrix per high-cardinality column, are ordinary parameters for the
    network's optimizer. Row 0 of each is for unknown and missing values, and remains zero.

    Args:
        features: Fitted `Features`, or a fitted `FeatureEncoder`.

    Attributes:
        dim: The output dimension.
    """

    def __init__(self, features: "Features | FeatureEncoder") -> None:
        super().__init__()
        self.features = features if isinstance(features, Features) else features.features_
        self.dim = sum(column.dim for column in self.features.columns)
        # An empty buffer that tracks the layer's device and dtype.
        self.register_buffer("anchor", torch.zeros(0), persistent=False)
        self.tables = torch.nn.ParameterDict()
        for i, column in enumerate(self.features.columns):
            if column.parameter_count:
                weights = torch.empty(len(column.categories), column.dim).uniform_(-0.05, 0.05)
                if column.vectors is not None:
                    weights = torch.tensor(column.vectors)
                self.tables[str(i)] = torch.nn.Parameter(functional.pad(weights, (0, 0, 1, 0)))

    def prepare(self, table: TableSource) -> list[Tensor]:
        """Convert a table to tensors once, so that batches can be sliced from them.

        Args:
            table: A path, or a pandas, Polars, Arrow or NumPy table.

        Returns:
            One tensor per column, each with the rows on its first axis.

        Raises:
            InputError: If the table cannot be read, or lacks a fitted column.
        """
        feature_table = self.features.read_cells(table)
        return [
            torch.from_numpy(_encode_column(column, feature_table))
            for column in self.features.columns
        ]

    def forward(self, batch: TableSource | Sequence[Tensor]) -> Tensor:
        """Embed a batch of rows.

        Args:
            batch: A raw table, or the same rows of each tensor from `prepare`.

        Returns:
            A tensor of shape `(row_count, dim)`.
        """
        if isinstance(batch, list | tuple) and all(isinstance(entry, Tensor) for entry in batch):
            inputs = batch
        else:
            inputs = self.prepare(batch)
        anchor, outputs = self.get_buffer("anchor"), []
        for i, (column, column_values) in enumerate(
            zip(self.features.columns, inputs, strict=True)
        ):
            column_values = column_values.to(anchor.device)
            if column.encoding == "number":
                outputs.append(column_values.to(anchor))
            elif column.parameter_count:
                table = self.tables[str(i)]
                outputs.append(
                    functional.embedding_bag(column_values, table, mode="mean", padding_idx=0)
                )
            else:
                indicators = anchor.new_zeros(len(column_values), column.dim + 1).scatter_(
                    1, column_values, 1
                )
                outputs.append(indicators[:, 1:])
        return torch.cat(outputs, dim=1)

    def to_model(self, name: str) -> Model:
        """Copy one column's embeddings into a model for similarity queries.

        Args:
            name: The column name.

        Returns:
            A model whose keys are the column's categories.

        Raises:
            InputError: If the column does not exist, has no embedding, or is hashed.
        """
        for column_index, table in self.tables.items():
            column = self.features.columns[int(column_index)]
            if column.name == name and isinstance(column.categories, Dictionary):
                return Model(column.categories, table[1:].detach().float().cpu().numpy())
        raise InputError(f"`name` must be an embedded column that is not hashed; got {name!r}.")


def _encode_column(column: ColumnEncoder, table: FeatureTable) -> FloatArray | Int64Array:
    """Return the z-scores of a numeric `column`, or else zero-padded category indices."""
    if column.encoding == "number":
        return column.standardize_numbers(table)[:, None]
    indicators = column.encode_indicators(table)
    category_counts = np.diff(indicators.indptr)
    padded_width = int(category_counts.max(initial=1))
    if column.parameter_count:
        padded_width = min(padded_width, _MAX_POOLED_CATEGORIES)
    rows = np.repeat(np.arange(len(category_counts)), category_counts)
    cell_positions = np.arange(indicators.nnz) - np.repeat(indicators.indptr[:-1], category_counts)
    category_indices, keep_mask = (
        np.zeros((len(category_counts), padded_width), np.int64),
        cell_positions < padded_width,
    )
    category_indices[rows[keep_mask], cell_positions[keep_mask]] = indicators.indices[keep_mask] + 1
    return category_indices
