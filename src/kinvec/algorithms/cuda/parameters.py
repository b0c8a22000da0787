"""The device copy of the arrays that a training run changes."""

from collections.abc import Mapping

import torch

from kinvec.kernels.cuda.runtime import upload_array
from kinvec.typing import Array


class DeviceParameters:
    """Uploads each host array at its first use, which follows any restore from a checkpoint."""

    def __init__(self, arrays: Mapping[str, Array], device: torch.device) -> None:
        self._arrays, self._device = arrays, device
        self._tensors: dict[str, torch.Tensor] = {}

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self._tensors:
            self._tensors[name] = upload_array(self._arrays[name], self._device)
        return self._tensors[name]

    def copy_to_host(self) -> None:
        """Overwrite the host arrays with their current values."""
        for name, tensor in self._tensors.items():
            torch.from_numpy(self._arrays[name]).copy_(tensor)
