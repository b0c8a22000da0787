"""The base class of layers whose rows are stored in a `Table` and trained by its optimizer."""

import json
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Variable
from torch.nn.parallel import DistributedDataParallel

from kinvec.data.key_batches import normalize_column
from kinvec.embedding_table.schema import select_table_options
from kinvec.embedding_table.table import Table
from kinvec.errors import InputError
from kinvec.model.model import Model
from kinvec.nn import optimizer_hooks
from kinvec.typing import Array, FloatArray
from kinvec.validation import reject_unused_options

type ShardedStateMode = Literal["local", "none"]

# Which rows of a sharded table `state_dict()` includes; with None, it raises. This is a context
# variable because PyTorch passes no arguments to `get_extra_state`.
SHARDED_STATE_MODE: ContextVar[ShardedStateMode | None] = ContextVar(
    "sharded_state_mode", default=None
)


class _LookupContext(Protocol):
    layer: "TableModule"
    ids: Array


class _LookupFunction(torch.autograd.Function):
    """A table lookup whose backward pass passes the gradients to the layer."""

    @staticmethod
    def forward(ctx: _LookupContext, anchor: Tensor, layer: "TableModule", ids: Array) -> Tensor:
        ctx.layer, ctx.ids = layer, ids
        return _to_tensor_like(layer.table.lookup(ids, train=True), anchor)

    @staticmethod
    def backward(ctx: _LookupContext, gradients: Tensor) -> tuple[Tensor | None, None, None]:
        return ctx.layer._accumulate_gradients(ctx.ids, gradients), None, None


class TableModule(torch.nn.Module):
    """Connects a `Table` to autograd, to optimizers and to `state_dict`.

    Attributes:
        table: The table that stores the embeddings.
        auto_step: Whether the table steps without an explicit call to `step`.
    """

    _table_class: type[Table] = Table

    def __init__(self, table: Table, auto_step: bool) -> None:
        super().__init__()
        self.table = table
        self.auto_step = auto_step
        # A dummy parameter. It gives the layer a device, a dtype and a node in the autograd
        # graph, and its gradient is the probe of `optimizer_hooks`.
        self.anchor = torch.nn.Parameter(torch.zeros(1))
        self._pending_gradients: list[tuple[Array, Tensor]] = []

    @classmethod
    def _resolve_table(cls, dim: int | Table, arguments: Mapping[str, object]) -> Table:
        """Return `dim` if it is a table, or else a new table from the constructor's `arguments`."""
        table_options = cls._select_table_options(arguments)
        if not isinstance(dim, Table):
            return cls._table_class(dim, **table_options)
        reject_unused_options(table_options, "when an existing table is passed")
        return dim

    @classmethod
    def _select_table_options(cls, arguments: Mapping[str, object]) -> dict[str, Any]:
        table_options = select_table_options(arguments)
        if arguments["backend"] is not None:
            if cls._table_class is Table:
                reject_unused_options(["backend"], f"on {cls.__name__}, which is not sharded")
            table_options["backend"] = arguments["backend"]
        return table_options

    def to_model(self) -> Model:
        """Copy the embeddings into a model for similarity queries.

        Returns:
            A model whose keys are the ids as strings.

        Raises:
            InputError: If the table is empty.
        """
        return self.table.to_model()

    def _accumulate_gradients(self, ids: Array, gradients: Tensor) -> Tensor | None:
        """Store `gradients` for the next step, and return the gradient of `anchor`."""
        if self.auto_step and optimizer_hooks.has_optimizer(self):
            if not self._pending_gradients or optimizer_hooks.is_probe_cleared(self.anchor):
                self.discard()
                optimizer_hooks.reset_probe(self.anchor)
            self._pending_gradients.append((ids, gradients))
            return optimizer_hooks.compute_probe_increment(gradients)
        self._pending_gradients.append((ids, gradients))
        if self.auto_step:  # DistributedDataParallel uses the same end-of-backward callback
            Variable._execution_engine.queue_callback(self._step_after_backward)
        return None

    def _step_after_backward(self) -> None:
        if self._pending_gradients:  # each lookup queues this callback, and only the first steps
            optimizer_hooks.record_backward_step(self)
            self.step()

    def step(self, scale: float = 1.0) -> None:
        """Apply the accumulated gradients to the table, and clear them.

        Args:
            scale: A factor for the gradients, such as the inverse of a loss scale.

        Raises:
            DivergedError: If the gradients are not finite. The table is unchanged.
        """
        gradient_batches = self._pending_gradients[:]
        self.discard()
        if not gradient_batches:
            return
        ids, gradients = gradient_batches[0]
        if len(gradient_batches) > 1:
            has_one_dtype = len({ids.dtype for ids, _ in gradient_batches}) == 1
            ids = np.concatenate(
                [ids.ravel() for ids, _ in gradient_batches],
                dtype=None if has_one_dtype else object,
            )
            gradients = torch.cat(
                [tensor.reshape(-1, self.table.dim) for _, tensor in gradient_batches]
            )
        gradient_array = _to_numpy(
            gradients if gradients.dtype is torch.float32 else gradients.float()
        )
        scale /= self.table.world_size  # average over ranks, as DistributedDataParallel does
        self.table.update(ids, gradient_array if scale == 1 else gradient_array * scale)

    def discard(self) -> None:
        """Clear the accumulated gradients without applying them."""
        self._pending_gradients.clear()

    def get_extra_state(self) -> dict[str, Tensor | str]:
        if self.table.world_size > 1:
            if SHARDED_STATE_MODE.get() == "none":
                return {}
            if SHARDED_STATE_MODE.get() != "local":
                raise InputError(
                    f"state_dict() of a sharded layer would contain only the rows of rank "
                    f"{self.table.rank} of {self.table.world_size}. Call "
                    "layer.table.save(directory) on every rank and save "
                    "kinvec.nn.get_dense_state_dict(model) on rank 0, or save "
                    "kinvec.nn.get_local_state_dict(model) to a separate file on every rank."
                )
        arrays, metadata = self.table.__getstate__()
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return {**tensors, "info": json.dumps(metadata)}

    def set_extra_state(self, state: Mapping[str, Tensor | str]) -> None:
        if not state:  # from `get_dense_state_dict`
            return
        metadata = json.loads(str(state["info"]))
        if (stored_dim := metadata["settings"]["dim"]) != self.table.dim:
            raise InputError(
                f"The state dict has `dim={stored_dim}`, but the layer has `dim={self.table.dim}`."
            )
        arrays = {
            name: value.cpu().numpy() for name, value in state.items() if isinstance(value, Tensor)
        }
        self.table.__setstate__((arrays, metadata))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        stored_anchor = state_dict.get(f"{prefix}anchor")
        if stored_anchor is not None:  # earlier releases stored it with shape (0,)
            state_dict[f"{prefix}anchor"] = stored_anchor.new_zeros(1)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.anchor.data = self.anchor.new_zeros(1)  # earlier releases stored shape (0,)

    def extra_repr(self) -> str:
        return repr(self.table)

    def _look_up_embeddings(self, ids: Array) -> Tensor:
        anchor = self.anchor
        if self.training and anchor.requires_grad and torch.is_grad_enabled():
            self._check_not_replicated()
            return _LookupFunction.apply(anchor, self, ids)  # type: ignore[no-any-return]
        return _to_tensor_like(self.table.lookup(ids), anchor)

    def _check_not_replicated(self) -> None:
        """Raise InputError if each rank of a DistributedDataParallel would train its own table."""
        ddp_module = DistributedDataParallel._get_active_ddp_module()  # type: ignore[no-untyped-call]
        if (
            ddp_module is not None
            and self.table.world_size == 1
            and ddp_module.process_group.size() > 1
        ):
            raise InputError(
                f"{type(self).__name__} cannot train inside DistributedDataParallel on "
                f"{ddp_module.process_group.size()} ranks, because their tables would diverge. Use "
                "kinvec.nn.ShardedEmbedding or ShardedEmbeddingBag, or freeze the layer."
            )


def _to_tensor_like(vectors: FloatArray, template: Tensor) -> Tensor:
    """Return `vectors` as a tensor with the device and dtype of `template`."""
    tensor = torch.from_numpy(vectors)
    if template.is_cpu and template.dtype is torch.float32:
        return tensor
    return tensor.to(template.device, template.dtype)


def _to_numpy(tensor: Tensor) -> Array:
    """Return `tensor` as an array. `force` is conditional, because it slows small batches."""
    return tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu)


def copy_to_array(values: Iterable[object]) -> Array:
    """Return `values` as a new array: the caller may reuse its buffer before the backward pass."""
    if isinstance(values, Tensor):
        return _to_numpy(values).copy()
    if isinstance(values, np.ndarray):
        return values.copy()
    column = normalize_column(values)
    to_list = getattr(column, "to_pylist", None) or getattr(column, "to_list", None)
    return np.array(to_list() if to_list else convert_nested_tensors(column), object)


def convert_nested_tensors(values: Iterable[object]) -> list[object]:
    """Convert each tensor in `values` to a list or scalar, so that it is not parsed as a string."""
    return [value.tolist() if isinstance(value, Tensor) else value for value in values]
