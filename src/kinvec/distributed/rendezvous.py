"""Initialization of the process group of a job that torchrun launched."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache

import torch.distributed as dist
from torch.distributed import PrefixStore, Store, rendezvous  # type: ignore[attr-defined]

from kinvec.distributed.process_group import ProcessGroup, summarize_error
from kinvec.errors import InputError, LostRankError

_DEFAULT_TIMEOUT_SECONDS = 120.0
_REQUIRED_VARIABLES = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}


def get_process_group(backend: str | None = None) -> ProcessGroup:
    """Return the group of all ranks, on `backend` or else on the default group's backend.

    Every rank must call this. If the application has no default group, one is created on gloo.
    """
    timeout = _read_timeout()
    try:
        if not dist.is_initialized():
            # Hosts start at different times, so a short timeout does not apply to the rendezvous.
            _initialize_default_group(timedelta(seconds=max(timeout, _DEFAULT_TIMEOUT_SECONDS)))
        return _create_process_group(dist.group.WORLD, backend or str(dist.get_backend()), timeout)
    except RuntimeError as error:
        raise LostRankError(f"The rendezvous failed: {summarize_error(error)}") from None


def _read_timeout() -> float:
    """Return KINVEC_TIMEOUT, or its default, in seconds."""
    timeout_setting = os.environ.get("KINVEC_TIMEOUT", _DEFAULT_TIMEOUT_SECONDS)
    with suppress(ValueError):
        if 1 <= float(timeout_setting) <= 1e7:
            return float(timeout_setting)
    raise InputError(
        f"KINVEC_TIMEOUT must be from 1 to 10,000,000 seconds; got {timeout_setting!r}."
    )


def _initialize_default_group(timeout: timedelta) -> None:
    if missing_variables := sorted(_REQUIRED_VARIABLES - os.environ.keys()):
        raise InputError(
            f"The environment variable {missing_variables[0]} is not set. Launch the program with "
            f"torchrun, which sets {', '.join(sorted(_REQUIRED_VARIABLES))}."
        )
    store, rank, world_size = next(rendezvous("env://", timeout=timeout))
    store.set_timeout(timeout)
    attempt_store = PrefixStore(_negotiate_attempt_prefix(store, rank, world_size, timeout), store)
    dist.init_process_group(
        "gloo", store=attempt_store, rank=rank, world_size=world_size, timeout=timeout
    )
    dist.barrier()


def _negotiate_attempt_prefix(store: Store, rank: int, world_size: int, timeout: timedelta) -> str:
    """Return a key prefix that is shared by all ranks and unique to this launch attempt.

    torchrun's store survives a restart with stale addresses in it, and restart counts differ
    between hosts. So each rank increments a request counter, and rank 0 replies with the prefix.
    """
    if rank != 0:
        request_id = store.add("kinvec/requests", 1)
        attempt_prefix = store.get(f"kinvec/response/{request_id}").decode()
        store.add(attempt_prefix, 1)
        return attempt_prefix
    attempt_prefix, response_count = f"kinvec/attempt/{store.add('kinvec/attempts', 1)}", 0
    deadline = time.monotonic() + timeout.total_seconds()
    while (peer_count := store.add(attempt_prefix, 0)) < world_size - 1:
        if time.monotonic() > deadline:
            raise RuntimeError(
                f"only {peer_count + 1} of {world_size} ranks joined within {timeout}"
            )
        while response_count < store.add("kinvec/requests", 0):
            response_count += 1
            store.set(f"kinvec/response/{response_count}", attempt_prefix)
        time.sleep(0.01)
    return attempt_prefix


@cache
def _create_process_group(default_group: object, backend: str, timeout: float) -> ProcessGroup:
    """Create a group with its own `timeout`, isolated from DistributedDataParallel's collectives.

    `default_group` is only a cache key, so that reinitialization creates a new group.
    """
    with _use_batch_scheduling():
        group = dist.new_group(backend=backend, timeout=timedelta(seconds=timeout))
        assert isinstance(group, dist.ProcessGroup)  # every rank is a member
        return ProcessGroup(group, timeout)


@contextmanager
def _use_batch_scheduling() -> Iterator[None]:
    """Give threads started in the block SCHED_BATCH, so that they do not preempt on wakeup.

    gloo's socket thread spins on a lock. If all cores are busy and it preempts the lock's holder,
    each message costs a full time slice.
    """
    is_policy_changed = False
    with suppress(AttributeError, OSError):  # the policy exists only on Linux
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_policy_changed = True
    try:
        yield
    finally:
        if is_policy_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
