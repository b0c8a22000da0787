"""Collective operations on NumPy arrays and JSON values, all built on all-to-all."""

import atexit
import contextvars
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from kinvec.errors import DivergedError, InputError, KinvecError, LostRankError
from kinvec.parallel import Job, start_daemon_thread
from kinvec.typing import Array, UInt8Array

type Message = Sequence[Array]

_MAX_ARRAYS_PER_MESSAGE = 15
_ALIGNMENT = 8  # each array in a payload starts at a multiple of this many bytes
_PADDING = np.zeros(_ALIGNMENT, np.uint8)
_HEARTBEAT_INTERVAL_SECONDS = 0.25
_ERROR_TAG = -1  # the tag of any other message is the CRC-32 of its operation name
_PROPAGATED_ATTRIBUTE = "is_propagated_to_all_ranks"


def summarize_error(error: BaseException) -> str:
    """Return the first sentence of a PyTorch `error`, without its source location."""
    first_sentence = re.sub(r"^\[.*?\] *", "", str(error)).split("\n")[0].split(". ")[0]
    return f"{first_sentence[:200].rstrip('.')}."


def encode_json(value: object) -> UInt8Array:
    """Return `value` as JSON bytes, for use in a `Message`."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


class ProcessGroup:
    """The ranks of a job. Every rank must call the same methods in the same order.

    The `operation` parameter of a method names the call, so that a mismatch between ranks is
    detected. If a rank exits or exceeds `timeout` seconds, all others raise LostRankError.
    """

    def __init__(self, group: dist.ProcessGroup, timeout: float) -> None:
        self.rank, self.world_size = dist.get_rank(group), dist.get_world_size(group)
        self.sent_bytes = 0  # to other ranks
        self._group, self._timeout = group, timeout
        self._uses_cuda = "gloo" not in str(dist.get_backend(group)) and torch.cuda.is_available()
        atexit.register(self._destroy_group)

    def _destroy_group(self) -> None:
        """Destroy the group: a backend thread that frees an array at shutdown would abort."""
        with suppress(ValueError, RuntimeError):  # the application destroyed all groups
            dist.destroy_process_group(self._group)
        del self._group

    def all_to_all_rows[Scalar: np.generic](
        self,
        rows: NDArray[Scalar],
        send_counts: Sequence[int],
        receive_counts: Sequence[int],
        padding_rows: int = 0,
    ) -> NDArray[Scalar]:
        """Send `send_counts[r]` consecutive `rows` to each rank r, and receive `receive_counts[r]`.

        Return the received rows in rank order, followed by `padding_rows` rows of zeros.
        """
        received_count = sum(receive_counts)
        received_rows = np.empty((received_count + padding_rows, *rows.shape[1:]), rows.dtype)
        received_rows[received_count:] = 0
        row_size = rows.itemsize * int(np.prod(rows.shape[1:]))
        output_splits = [int(count) * row_size for count in receive_counts]
        input_splits = [int(count) * row_size for count in send_counts]
        output_tensor, input_tensor = (
            _to_byte_tensor(received_rows[:received_count]),
            _to_byte_tensor(rows),
        )
        self.sent_bytes += rows.nbytes - input_splits[self.rank]
        try:
            if self._uses_cuda:  # NCCL requires device memory; the copy to the host synchronizes
                device_output = torch.empty_like(output_tensor, device="cuda")
                dist.all_to_all_single(
                    device_output, input_tensor.cuda(), output_splits, input_splits, self._group
                )
                output_tensor.copy_(device_output)
            else:
                dist.all_to_all_single(
                    output_tensor, input_tensor, output_splits, input_splits, self._group
                )
        except RuntimeError as error:
            raise LostRankError(
                f"Rank {self.rank} lost a peer, which exited or timed out after "
                f"{self._timeout:g} s (KINVEC_TIMEOUT): {summarize_error(error)}"
            ) from None
        return received_rows

    def all_to_all(self, operation: str, messages: Sequence[Message]) -> list[Message]:
        """Send `messages[r]` to each rank r, and return the message from each rank.

        All messages must have the same number of arrays, with the same dtypes and trailing shapes.
        """
        tag = zlib.crc32(operation.encode())
        tags, byte_messages = self._exchange_bytes(tag, messages)
        _raise_remote_error(tags, byte_messages)
        if set(tags) != {tag}:
            other_rank = next(rank for rank, remote_tag in enumerate(tags) if remote_tag != tag)
            raise InputError(
                f"Rank {self.rank} is in the collective operation {operation!r}, but rank "
                f"{other_rank} is not. Every rank must make the same calls in the same order, "
                "with empty `ids` if it has none."
            )
        return [
            [
                array_bytes.view(template.dtype).reshape(-1, *template.shape[1:])
                for template, array_bytes in zip(messages[self.rank], message, strict=True)
            ]
            for message in byte_messages
        ]

    def all_gather_json[Value](self, operation: str, value: Value) -> list[Value]:
        """Return the `value` of each rank, after a JSON round trip (tuples become lists)."""
        messages = self.all_to_all(operation, [[encode_json(value)]] * self.world_size)
        return [json.loads(json_bytes.tobytes()) for (json_bytes,) in messages]

    def require_equal(self, description: str, value: object) -> None:
        """Raise InputError on all ranks if the JSON `value` differs between them."""
        rank_values = self.all_gather_json(f"compare {description}", value)
        for rank, remote_value in enumerate(rank_values[1:], 1):
            if remote_value != rank_values[0]:
                raise InputError(
                    f"Ranks 0 and {rank} differ in {description}, which must be identical; got "
                    f"{rank_values[0]!r:.400} and {remote_value!r:.400}."
                )

    def send_message(
        self, operation: str, message: Message, source_rank: int, target_rank: int | None = None
    ) -> Message:
        """Send `message` from `source_rank` to `target_rank` (default: all), which returns it.

        On the other ranks, `message` supplies only the dtypes and trailing shapes.
        """
        empty_message = [array[:0] for array in message]
        messages = [
            message if self.rank == source_rank and target_rank in (None, rank) else empty_message
            for rank in range(self.world_size)
        ]
        return self.all_to_all(operation, messages)[source_rank]

    def gather_messages(self, operation: str, message: Message) -> list[Message]:
        """Return the `message` of each rank on rank 0, and an empty list on the other ranks."""
        empty_message = [array[:0] for array in message]
        messages = self.all_to_all(operation, [message] + [empty_message] * (self.world_size - 1))
        return messages if self.rank == 0 else []

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Forward an input, OS or memory error to all ranks, whose next collective raises it."""
        try:
            yield
        except LostRankError:
            raise
        except (KinvecError, OSError, MemoryError) as error:
            if not hasattr(error, _PROPAGATED_ATTRIBUTE):
                error_json = encode_json([type(error).__name__, str(error)])
                with suppress(LostRankError):
                    self._exchange_bytes(_ERROR_TAG, [[error_json]] * self.world_size)
            _mark_propagated(error)
            raise

    def run_with_heartbeat[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` on a thread, and return its result once every rank has finished.

        The ranks exchange heartbeats concurrently, so `function` may exceed the timeout.
        """
        job = Job(function)
        start_daemon_thread(partial(contextvars.copy_context().run, job.run_function))
        while True:
            if is_done := job.wait_until_done(_HEARTBEAT_INTERVAL_SECONDS):
                with self.propagate_errors():
                    job.get_result()
            if all(self.all_gather_json("heartbeat", is_done)):
                return job.get_result()

    def run_on_rank_zero[Result](self, function: Callable[[], Result]) -> Result | None:
        """Return the result of `function` on rank 0. The other ranks wait, and return None."""
        return self.run_with_heartbeat(lambda: function() if self.rank == 0 else None)

    def _exchange_bytes(
        self, tag: int, messages: Sequence[Message]
    ) -> tuple[list[int], list[Message]]:
        """Send `tag` and `messages` all-to-all; return each rank's tag and arrays as bytes."""
        headers = np.zeros((self.world_size, 1 + _MAX_ARRAYS_PER_MESSAGE), np.int64)
        headers[:, 0] = tag
        payload_chunks = [_PADDING[:0]]
        for rank, message in enumerate(messages):
            headers[rank, 1 : 1 + len(message)] = [array.nbytes for array in message]
            if rank != self.rank:
                for array in message:
                    payload_chunks += _view_as_bytes(array), _PADDING[: -array.nbytes % _ALIGNMENT]
        one_per_rank = [1] * self.world_size
        remote_headers = self.all_to_all_rows(headers, one_per_rank, one_per_rank)
        send_sizes = headers[:, 1:] + -headers[:, 1:] % _ALIGNMENT
        receive_sizes = remote_headers[:, 1:] + -remote_headers[:, 1:] % _ALIGNMENT
        send_sizes[self.rank] = receive_sizes[self.rank] = 0
        payload = self.all_to_all_rows(
            np.concatenate(payload_chunks),
            send_sizes.sum(1).tolist(),
            receive_sizes.sum(1).tolist(),
        )
        array_count = len(messages[self.rank])
        array_offsets = receive_sizes.cumsum().reshape(receive_sizes.shape) - receive_sizes
        byte_messages: list[Message] = [
            [payload[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
            for offsets, sizes in zip(
                array_offsets[:, :array_count].tolist(),
                remote_headers[:, 1 : 1 + array_count].tolist(),
                strict=True,
            )
        ]
        byte_messages[self.rank] = list(map(_view_as_bytes, messages[self.rank]))
        return remote_headers[:, 0].tolist(), byte_messages


def _raise_remote_error(tags: list[int], byte_messages: list[Message]) -> None:
    """Raise the error that another rank sent from `propagate_errors`, if any."""
    if _ERROR_TAG in tags:
        rank = tags.index(_ERROR_TAG)
        class_name, error_message = json.loads(byte_messages[rank][0].tobytes())
        error_class = DivergedError if class_name == "DivergedError" else InputError
        error = error_class(f"On rank {rank}: {error_message}")
        _mark_propagated(error)
        raise error


def _mark_propagated(error: Exception) -> None:
    """Record that all ranks have received `error`, so that outer blocks do not resend it."""
    setattr(error, _PROPAGATED_ATTRIBUTE, True)


def _to_byte_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.require(_view_as_bytes(array), requirements="W"))


def _view_as_bytes(array: Array) -> UInt8Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
