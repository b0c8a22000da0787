"""`Embedding` and `EmbeddingBag` layers that take raw ids."""

from collections.abc import Collection, Iterable
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from kinvec.embedding_table.bags import POOLING_MODES, Bags, compute_bag_weights
from kinvec.embedding_table.table import Table
from kinvec.errors import InputError
from kinvec.model.model import Model
from kinvec.nn.table_module import TableModule, convert_nested_tensors, copy_to_array
from kinvec.typing import Array, StrPath
from kinvec.validation import check_choice


class Embedding(TableModule):
    """Maps raw 64-bit or string ids to embeddings on the layer's device.

    New ids get rows only in training mode. In `eval()` mode, under `no_grad`, and when the layer
    is frozen, the table does not change and an unknown id gives zeros.

    The parameters from `optimizer` to `threads` configure a new `Table`; None selects its default.

    Args:
        dim: The embedding dimension of a new table, or an existing `Table`.
        optimizer: "sgd", "adagrad", "rowwise-adagrad" or "adam".
        lr: The learning rate.
        dtype: The storage type of the embeddings: "float32" or "float16".
        init: The bound of the uniform initialization.
        seed: The random seed of the initialization.
        padding: An integer id that is treated as missing.
        admit_after: The number of occurrences after which an id gets a row.
        expire_after: The number of updates after which an unused row is deleted.
        max_rows: The row count above which rows are evicted.
        eps: The epsilon of Adagrad and Adam.
        beta1: The decay rate of Adam's first moment.
        beta2: The decay rate of Adam's second moment.
        folder: A directory for a memory-mapped scratch file of the rows.
        threads: The number of threads for large batches.
        backend: The torch.distributed backend, for `ShardedEmbedding` only.
        auto_step: Whether the table steps automatically: at each `step()` of the optimizer that
            holds the layer's parameters, or at the end of each `backward()` if none does. If
            false, gradients accumulate until the layer's own `step()` is called.

    Raises:
        InputError: If a parameter is out of range, or is passed together with an existing table.
    """

    def __init__(
        self,
        dim: int | Table,
        optimizer: str | None = None,
        lr: float | None = None,
        *,
        dtype: str | None = None,
        init: float | None = None,
        seed: int | None = None,
        padding: int | None = None,
        admit_after: int | None = None,
        expire_after: int | None = None,
        max_rows: int | None = None,
        eps: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        folder: StrPath | None = None,
        threads: int | None = None,
        backend: str | None = None,
        auto_step: bool = True,
    ) -> None:
        super().__init__(self._resolve_table(dim, locals()), auto_step)

    @classmethod
    def from_model(
        cls,
        model: Model,
        freeze: bool = True,
        *,
        optimizer: str | None = None,
        lr: float | None = None,
        dtype: str | None = None,
        init: float | None = None,
        seed: int | None = None,
        padding: int | None = None,
        admit_after: int | None = None,
        expire_after: int | None = None,
        max_rows: int | None = None,
        eps: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        folder: StrPath | None = None,
        threads: int | None = None,
        backend: str | None = None,
        auto_step: bool = True,
    ) -> Self:
        """Create a layer from pretrained embeddings.

        Args:
            model: The model whose keys and vectors are copied.
            freeze: Whether to exclude the embeddings from training.
            optimizer: "sgd", "adagrad", "rowwise-adagrad" or "adam".
            lr: The learning rate.
            dtype: The storage type of the embeddings: "float32" or "float16".
            init: The bound of the uniform initialization.
            seed: The random seed of the initialization.
            padding: An integer id that is treated as missing.
            admit_after: The number of occurrences after which an id gets a row.
            expire_after: The number of updates after which an unused row is deleted.
            max_rows: The row count above which rows are evicted.
            eps: The epsilon of Adagrad and Adam.
            beta1: The decay rate of Adam's first moment.
            beta2: The decay rate of Adam's second moment.
            folder: A directory for a memory-mapped scratch file of the rows.
            threads: The number of threads for large batches.
            backend: The torch.distributed backend, for `ShardedEmbedding` only.
            auto_step: Whether the table steps without an explicit call to `step()`.

        Returns:
            A layer whose ids are the keys of `model`.

        Raises:
            InputError: If `model` is sparse, or if a parameter is out of range.
        """
        table = cls._table_class.from_model(model, **cls._select_table_options(locals()))
        return cls(table, auto_step=auto_step).requires_grad_(not freeze)

    def forward(self, ids: Iterable[object]) -> Tensor:
        """Look up embeddings.

        Args:
            ids: A tensor, array or nested list of ids, of any shape.

        Returns:
            A tensor with the shape of `ids` plus a last axis of size `dim`.
        """
        return self._look_up_embeddings(copy_to_array(ids))


class EmbeddingBag(TableModule):
    """Maps each bag of raw 64-bit or string ids to the sum or mean of their embeddings.

    The parameters from `optimizer` to `threads` configure a new `Table`; None selects its default.

    Args:
        dim: The embedding dimension of a new table, or an existing `Table`.
        optimizer: "sgd", "adagrad", "rowwise-adagrad" or "adam".
        lr: The learning rate.
        dtype: The storage type of the embeddings: "float32" or "float16".
        init: The bound of the uniform initialization.
        seed: The random seed of the initialization.
        padding: An integer id that is treated as missing.
        admit_after: The number of occurrences after which an id gets a row.
        expire_after: The number of updates after which an unused row is deleted.
        max_rows: The row count above which rows are evicted.
        eps: The epsilon of Adagrad and Adam.
        beta1: The decay rate of Adam's first moment.
        beta2: The decay rate of Adam's second moment.
        folder: A directory for a memory-mapped scratch file of the rows.
        threads: The number of threads for large batches.
        backend: The torch.distributed backend, for `ShardedEmbeddingBag` only.
        auto_step: Whether the table steps automatically, as for `Embedding`.
        mode: The pooling function: "mean" or "sum".

    Raises:
        InputError: If a parameter is out of range, or is passed together with an existing table.
    """

    def __init__(
        self,
        dim: int | Table,
        optimizer: str | None = None,
        lr: float | None = None,
        *,
        dtype: str | None = None,
        init: float | None = None,
        seed: int | None = None,
        padding: int | None = None,
        admit_after: int | None = None,
        expire_after: int | None = None,
        max_rows: int | None = None,
        eps: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        folder: StrPath | None = None,
        threads: int | None = None,
        backend: str | None = None,
        auto_step: bool = True,
        mode: str = "mean",
    ) -> None:
        super().__init__(self._resolve_table(dim, locals()), auto_step)
        self.mode = check_choice("mode", mode, POOLING_MODES)

    @classmethod
    def from_model(
        cls,
        model: Model,
        freeze: bool = True,
        *,
        optimizer: str | None = None,
        lr: float | None = None,
        dtype: str | None = None,
        init: float | None = None,
        seed: int | None = None,
        padding: int | None = None,
        admit_after: int | None = None,
        expire_after: int | None = None,
        max_rows: int | None = None,
        eps: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        folder: StrPath | None = None,
        threads: int | None = None,
        backend: str | None = None,
        auto_step: bool = True,
        mode: str = "mean",
    ) -> Self:
        """Create a layer from pretrained embeddings.

        Args:
            model: The model whose keys and vectors are copied.
            freeze: Whether to exclude the embeddings from training.
            optimizer: "sgd", "adagrad", "rowwise-adagrad" or "adam".
            lr: The learning rate.
            dtype: The storage type of the embeddings: "float32" or "float16".
            init: The bound of the uniform initialization.
            seed: The random seed of the initialization.
            padding: An integer id that is treated as missing.
            admit_after: The number of occurrences after which an id gets a row.
            expire_after: The number of updates after which an unused row is deleted.
            max_rows: The row count above which rows are evicted.
            eps: The epsilon of Adagrad and Adam.
            beta1: The decay rate of Adam's first moment.
            beta2: The decay rate of Adam's second moment.
            folder: A directory for a memory-mapped scratch file of the rows.
            threads: The number of threads for large batches.
            backend: The torch.distributed backend, for `ShardedEmbeddingBag` only.
            auto_step: Whether the table steps without an explicit call to `step()`.
            mode: The pooling function: "mean" or "sum".

        Returns:
            A layer whose ids are the keys of `model`.

        Raises:
            InputError: If `model` is sparse, or if a parameter is out of range.
        """
        table = cls._table_class.from_model(model, **cls._select_table_options(locals()))
        return cls(table, auto_step=auto_step, mode=mode).requires_grad_(not freeze)

    def forward(
        self,
        ids: Iterable[object],
        offsets: Iterable[int] | None = None,
        per_sample_weights: Tensor | Iterable[float] | None = None,
    ) -> Tensor:
        """Look up embeddings and pool them by bag. A mean excludes the ids without a row.

        Args:
            ids: A 2-D tensor or array with one bag per row, a list of lists, or, with `offsets`,
                the concatenated ids of all bags.
            offsets: The start index of each bag in flat `ids`.
            per_sample_weights: The weight of each id. A tensor of weights receives gradients.

        Returns:
            A tensor of shape `(bag_count, dim)`.

        Raises:
            InputError: If `offsets` is invalid, or is omitted for flat `ids`.
        """
        if offsets is None:
            ids, offsets = _flatten_bags(ids)
        flat_ids, bag_offsets = copy_to_array(ids).ravel(), copy_to_array(offsets).astype(np.int64)
        id_count, bag_count = len(flat_ids), len(bag_offsets)
        bag_weights = compute_bag_weights(Bags(bag_offsets, None, "sum"), np.ones(id_count, bool))
        vectors = self._look_up_embeddings(flat_ids)
        bag_indices = torch.from_numpy(bag_weights.bag_indices).to(self.anchor.device)
        weights = vectors.new_ones(id_count)
        if per_sample_weights is not None:
            weights = torch.as_tensor(per_sample_weights).to(vectors).reshape(id_count)
        if self.mode == "mean":
            is_known = torch.from_numpy(self.table.known(flat_ids)).to(weights)
            weight_sums = weights.new_zeros(bag_count).index_add(0, bag_indices, weights * is_known)
            weights = weights / weight_sums.masked_fill(weight_sums == 0, 1)[bag_indices]
        pooled_vectors = vectors.new_zeros(bag_count, self.table.dim)
        return pooled_vectors.index_add(0, bag_indices, vectors * weights[:, None])


def _flatten_bags(ids: Iterable[object]) -> tuple[Iterable[object], Array]:
    """Return the ids of a 2-D array or a list of lists, and the start offset of each bag."""
    bags: Array | list[Collection[object]]
    if isinstance(ids, Tensor | np.ndarray):
        bags = copy_to_array(ids)
    else:
        raw_bags = [[] if bag is None else bag for bag in convert_nested_tensors(ids)]
        bags = cast(list[Collection[object]], raw_bags)
    if len(bags) and (isinstance(bags[0], str) or not hasattr(bags[0], "__len__")):
        raise InputError(
            "Without `offsets`, `ids` must be 2-D or a list of lists; got a flat sequence of "
            f"{len(bags):,} {type(bags[0]).__name__} values."
        )
    offsets = np.cumsum([0, *map(len, bags)])[:-1]
    return bags if isinstance(bags, np.ndarray) else [key for bag in bags for key in bag], offsets
