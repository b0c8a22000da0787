"""Device initialization and validation. PyTorch is imported lazily."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeGuard

from kinvec.errors import InputError
from kinvec.validation import require_extra

if TYPE_CHECKING:
    import torch

_MIN_CAPABILITY = 8, 0


def is_cuda_requested(device: str | None) -> TypeGuard[str]:
    """Return whether `device` is "cuda" or "cuda:N"."""
    return isinstance(device, str) and re.fullmatch(r"cuda(:[0-9]+)?", device) is not None


def check_device(device: str | None, unsupported_option: str | None = None) -> None:
    """Raise an error unless `device` is None, "cpu" or a CUDA device that can run the kernels.

    `unsupported_option`, such as "`hs=True`", names a requested option that has no CUDA kernel.
    """
    if device in (None, "cpu"):
        return
    if not is_cuda_requested(device):
        raise InputError(f"`device` must be cpu, cuda or cuda:N; got {device!r}.")
    if unsupported_option:
        raise InputError(
            f"`device={device!r}` does not support {unsupported_option}. Pass `device='cpu'`."
        )
    open_cuda_device(device)


def check_free_memory(device: str, required_bytes: int, description: str) -> None:
    """Raise InputError if the CUDA `device` has less than `required_bytes` of free memory."""
    free_bytes = get_free_bytes(open_cuda_device(device))
    if required_bytes > free_bytes:
        raise InputError(
            f"`device={device!r}` has {free_bytes / 1e9:.2f} GB of free memory, and {description} "
            f"requires {required_bytes / 1e9:.2f} GB. Lower `dim`, or pass `device='cpu'`."
        )


def open_cuda_device(device: str) -> "torch.device":
    """Return the PyTorch device for the Triton kernels: the CPU under Triton's interpreter.

    Raises MissingExtraError without PyTorch or Triton, and InputError without a suitable GPU.
    """
    with require_extra("torch", f"`device={device!r}`, which is available on Linux only,"):
        import torch

        from kinvec.kernels.cuda.runtime import load_driver
    if os.environ.get("TRITON_INTERPRET") == "1":
        return torch.device("cpu")
    device_index, device_count = int(device.partition(":")[2] or 0), torch.cuda.device_count()
    if device_index >= device_count:
        build_note = "" if torch.version.cuda else ", and was built without CUDA"
        raise InputError(
            f"`device={device!r}` is unavailable: PyTorch {torch.__version__} finds {device_count} "
            f"CUDA devices{build_note}."
        )
    torch_device = get_torch_device(device)
    if (capability := torch.cuda.get_device_capability(torch_device)) < _MIN_CAPABILITY:
        raise InputError(
            f"`device={device!r}` has compute capability {capability[0]}.{capability[1]}; "
            f"{_MIN_CAPABILITY[0]}.{_MIN_CAPABILITY[1]} or higher is required."
        )
    load_driver()
    # The current device is a per-thread setting, and kernels are launched from worker threads.
    return torch.device("cuda", torch.cuda.current_device()) if device == "cuda" else torch_device


def get_torch_device(device: str) -> "torch.device":
    """Return the `torch.device` named `device`; "auto" selects CUDA if it is available.

    Raises InputError if PyTorch cannot allocate a tensor on `device`.
    """
    import torch

    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch_device = torch.device(device)
        torch.zeros(1, device=torch_device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"`device={device!r}` is unusable: {reason}") from None
    return torch_device


def get_free_bytes(device: "torch.device") -> int:
    """Return the memory that can be allocated on `device`, including PyTorch's cached blocks."""
    import torch

    if device.type == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


@contextmanager
def use_device(device: "torch.device") -> Iterator[None]:
    """Launch this thread's kernels on `device`, and report exhausted memory as an InputError."""
    import torch

    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    except torch.OutOfMemoryError as error:
        reason = ". ".join(str(error).split(". ")[:2])
        raise InputError(
            f"`device={str(device)!r}` is out of memory: {reason}. Pass `device='cpu'`."
        ) from None


@contextmanager
def use_torch_threads(thread_count: int) -> Iterator[None]:
    """Set PyTorch's CPU thread count to `thread_count` within the `with` block."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
