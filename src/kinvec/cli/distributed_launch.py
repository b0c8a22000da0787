"""Runs a command as one rank of a torchrun job."""

import logging
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NoReturn

import kinvec
from kinvec.errors import InputError, KinvecError, LostRankError

# torchrun terminates all local ranks when one exits, so local rank 0 needs time to print an error.
_EXIT_DELAY_SECONDS = 2


def _get_world_size() -> int:
    world_size = os.environ.get("WORLD_SIZE", "")
    has_rendezvous = {"RANK", "MASTER_ADDR"} <= os.environ.keys()
    return int(world_size) if world_size.isdecimal() and has_rendezvous else 1


def check_distributed_support(args: Namespace) -> None:
    """Raise InputError if the world size exceeds 1 and `args.command` is not distributed."""
    world_size = _get_world_size()
    if world_size > 1 and not args.command.supports_distributed(args):
        _raise_on_local_rank_zero(
            InputError(
                f"This command cannot be split over {world_size} ranks; only `train text`, "
                "`train log` and `recommend -o FILE` support distributed execution. Run it "
                "without torchrun, and with WORLD_SIZE unset."
            )
        )


def get_api_module() -> ModuleType:
    """Return `kinvec.cluster` in a job with several ranks, and `kinvec` otherwise."""
    if _get_world_size() == 1:
        return kinvec
    from kinvec import cluster

    return cluster


@contextmanager
def join_process_group() -> Iterator[bool]:
    """Yield whether this process is rank 0, and propagate an error in the block to all ranks."""
    if _get_world_size() == 1:
        yield True
        return
    from kinvec.distributed.rendezvous import get_process_group

    process_group = get_process_group("gloo")
    if process_group.rank != 0:
        logging.getLogger("kinvec").setLevel(logging.WARNING)
    try:
        with process_group.propagate_errors():
            yield process_group.rank == 0
    except LostRankError:
        raise
    except (KinvecError, OSError, MemoryError) as error:
        _raise_on_local_rank_zero(error)


def run_on_rank_zero(task: Callable[[], object]) -> None:
    """Call `task` on rank 0, while any other ranks wait for it."""
    if _get_world_size() == 1:
        task()
        return
    from kinvec.distributed.rendezvous import get_process_group

    get_process_group("gloo").run_on_rank_zero(task)


def _raise_on_local_rank_zero(error: Exception) -> NoReturn:
    """Raise the propagated `error` on local rank 0; other ranks exit silently with code 1."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        raise error
    time.sleep(_EXIT_DELAY_SECONDS)
    raise SystemExit(1)
