"""Hooks that step a layer's table with the `torch.optim` optimizer that holds its `anchor`.

A table's rows are not parameters, so `zero_grad`, `GradScaler` and `clip_grad_norm_` cannot see
their gradients. The backward pass therefore sets `anchor.grad` to a known probe value. Whatever
clears or rescales the probe before `optimizer.step()` is then applied to the rows' gradients.
"""

import gc
import inspect
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from kinvec.errors import InputError

# The smallest normal float16: exact in every dtype, and negligible in a gradient norm.
_PROBE_VALUE = 2.0**-14


class TableLayer(Protocol):
    """The members of an embedding layer that this module uses."""

    anchor: torch.nn.Parameter

    def step(self, scale: float = 1.0) -> None: ...

    def discard(self) -> None: ...


@dataclass
class _LayerState:
    optimizer: weakref.ref[Optimizer] | None
    backward_step_count: int = 0  # table steps by `backward()` since the last optimizer step
    was_mismatched: bool = False  # whether `_check_backward_steps` last detected a mismatch


# Stored outside the layers, so that a copied or unpickled layer searches for its own optimizer.
_LAYER_STATES: weakref.WeakKeyDictionary[TableLayer, _LayerState] = weakref.WeakKeyDictionary()


def has_optimizer(layer: TableLayer) -> bool:
    """Return whether a live optimizer holds `layer.anchor`."""
    layer_state = _LAYER_STATES.get(layer)
    if layer_state is None or (
        layer_state.optimizer is not None and layer_state.optimizer() is None
    ):
        layer_state = _LAYER_STATES[layer] = _LayerState(_find_optimizer(layer.anchor))
    return layer_state.optimizer is not None


def record_backward_step(layer: TableLayer) -> None:
    """Increment the count of table steps that `layer` took at the end of `backward()`."""
    _LAYER_STATES[layer].backward_step_count += 1


def is_probe_cleared(anchor: Tensor) -> bool:
    """Return whether `zero_grad` has cleared `anchor.grad` since `reset_probe`."""
    return anchor.grad is None or not anchor.grad.any()


def reset_probe(anchor: Tensor) -> None:
    """Set `anchor.grad` to `_PROBE_VALUE`, which starts a new gradient accumulation."""
    anchor.grad = torch.full_like(anchor, _PROBE_VALUE)


def compute_probe_increment(gradients: Tensor) -> Tensor:
    """Return 0, or NaN if `gradients` overflowed, so that a `GradScaler` skips the step."""
    return gradients.detach().sum(dtype=torch.float32).mul(0).reshape(1)


def _find_optimizer(anchor: Tensor) -> weakref.ref[Optimizer] | None:
    """Return the optimizer that holds `anchor`, or None.

    This scans the heap, once per layer, because PyTorch has no hook for optimizer construction.
    """
    optimizer_classes = [Optimizer]
    for optimizer_class in optimizer_classes:
        optimizer_classes.extend(optimizer_class.__subclasses__())
    for referrer in gc.get_referrers(*optimizer_classes):  # an instance refers to its class
        if type(referrer) in optimizer_classes and id(anchor) in _get_parameter_ids(referrer):
            return weakref.ref(referrer)
    return None


def _get_parameter_ids(optimizer: Optimizer) -> set[int]:
    parameter_groups = getattr(optimizer, "param_groups", ())  # absent if its constructor raised
    return {id(parameter) for group in parameter_groups for parameter in group["params"]}


def _step_tables_with_optimizer(
    optimizer: Optimizer, args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]] | None:
    """Step the tables of `optimizer`, or return `args` and `kwargs` with a stepping closure.

    This is a pre-hook of every `optimizer.step()`, so `args[0]` is the optimizer.
    """
    if callable(closure := kwargs.get("closure")):
        return args, kwargs | {"closure": partial(_run_closure, optimizer, closure)}
    if len(args) > 1 and callable(args[1]):
        return (args[0], partial(_run_closure, optimizer, args[1]), *args[2:]), kwargs
    _step_tables(optimizer)
    return None


def _run_closure(optimizer: Optimizer, closure: Callable[..., object], *args: object) -> object:
    """Call `closure` to compute gradients, step the tables of `optimizer`, and return the loss."""
    loss = closure(*args)
    _step_tables(optimizer)
    return loss


def _step_tables(optimizer: Optimizer) -> None:
    if not _LAYER_STATES:
        return
    parameter_ids = _get_parameter_ids(optimizer)
    # In order of first backward pass, which is the same on every rank of a sharded table.
    for layer, layer_state in list(_LAYER_STATES.items()):
        is_in_optimizer = id(layer.anchor) in parameter_ids
        _check_backward_steps(layer_state, is_in_optimizer)
        if is_in_optimizer:
            layer_state.optimizer = weakref.ref(optimizer)
            _step_table(layer, optimizer)


def _step_table(layer: TableLayer, optimizer: Optimizer) -> None:
    probe_gradient, layer.anchor.grad = layer.anchor.grad, None
    gradient_scale = 0.0 if probe_gradient is None else probe_gradient.item() / _PROBE_VALUE
    # A fused optimizer gets these two attributes from a GradScaler, and gradients still scaled.
    if gradient_scale == 0 or getattr(optimizer, "found_inf", False):
        layer.discard()
        return
    loss_scale = getattr(optimizer, "grad_scale", None)
    layer.step(gradient_scale if loss_scale is None else gradient_scale / float(loss_scale))


def _check_backward_steps(layer_state: _LayerState, is_in_optimizer: bool) -> None:
    """Raise InputError if a table steps per `backward()` under loss scaling or accumulation.

    A single mismatch may come from an unrelated earlier loop, so two consecutive ones are required.
    """
    step_count, layer_state.backward_step_count = layer_state.backward_step_count, 0
    is_scaled = step_count > 0 and _is_inside_scaler_step()
    is_mismatched = is_scaled or step_count > 1
    should_raise = (is_mismatched and layer_state.was_mismatched) or (is_scaled and is_in_optimizer)
    layer_state.was_mismatched = is_mismatched
    if should_raise:
        loop_description = (
            "uses a GradScaler" if is_scaled else f"accumulates {step_count} backward passes"
        )
        raise InputError(
            f"The training loop {loop_description}, but a kinvec "
            "embedding layer has stepped at each "
            "backward(), because no optimizer held its parameters at that time. Create the "
            "optimizer from model.parameters() before training, or pass `auto_step=False` and "
            "call `layer.step(scale)`."
        )


def _is_inside_scaler_step() -> bool:
    """Return whether an enabled `GradScaler` called the running `optimizer.step()`."""
    return any(
        frame.f_code is GradScaler.step.__code__ and frame.f_locals["self"].is_enabled()
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )


register_optimizer_step_pre_hook(_step_tables_with_optimizer)
