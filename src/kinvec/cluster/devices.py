"""The devices that distributed jobs support."""

from kinvec.errors import InputError


def check_distributed_device(device: object) -> None:
    """Raise InputError unless `device` is None or "cpu"."""
    if device not in (None, "cpu"):
        raise InputError(
            f"`device={device!r}` is not supported in a distributed job; expected None or 'cpu'. "
            "To use one GPU, run without torchrun."
        )
