"""An embedding table whose rows are hash-partitioned over the ranks of a job."""

import copy
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kinvec.distributed.process_group import Message
from kinvec.distributed.rendezvous import get_process_group
from kinvec.distributed.routing import KeyExchange, KeyPartition, partition_keys
from kinvec.embedding_table.bags import Bags, compute_bag_weights
from kinvec.embedding_table.row_store import MIXED_SIGNS_MESSAGE, RowStore
from kinvec.embedding_table.schema import get_row_views, select_table_options
from kinvec.embedding_table.shard_files import (
    commit_shard_files,
    has_checkpoint,
    list_shard_files,
    make_shard_file_names,
    read_shard,
    to_key_batch,
)
from kinvec.embedding_table.table import Table, TableState
from kinvec.errors import InputError
from kinvec.kernels.hash_index import KeyBatch
from kinvec.model.model import Model
from kinvec.typing import BoolArray, FloatArray, NamedArrays, StrPath


class ShardedTable(Table):
    """A `Table` whose rows are partitioned over ranks by id hash. Any rank may look up any id.

    It behaves like one `Table` that receives the concatenated batches of all ranks. Every rank
    must construct it, and call each method that takes ids or a path, in the same order; a batch
    may be empty. An error on one rank is raised on all. `len`, `keys` and `nbytes` describe only
    the local shard.

    All parameters except `backend` are those of `Table`, and must be equal on all ranks, apart
    from `folder` and `threads`.

    Args:
        dim: The embedding dimension.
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
        backend: The torch.distributed backend. Defaults to that of the default process group.

    Raises:
        InputError: If a parameter is out of range or differs between ranks, or if the program
            was not launched with torchrun.
        LostRankError: If the rendezvous fails.
    """

    def __init__(
        self,
        dim: int,
        optimizer: str = "adagrad",
        lr: float | None = None,
        *,
        dtype: str = "float32",
        init: float = 0.05,
        seed: int = 1,
        padding: int | None = None,
        admit_after: int = 1,
        expire_after: int | None = None,
        max_rows: int | None = None,
        eps: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        folder: StrPath | None = None,
        threads: int | None = None,
        backend: str | None = None,
    ) -> None:
        table_options = select_table_options(locals())
        self._join_process_group(backend)
        with self._process_group.propagate_errors():
            super().__init__(dim, **table_options)
        self._process_group.require_equal("the table's settings", self.settings.to_stored())

    def _join_process_group(self, backend: str | None) -> None:
        self._process_group = get_process_group(backend)
        self.rank, self.world_size = self._process_group.rank, self._process_group.world_size
        self._cached_partition: tuple[object, KeyPartition] | None = None

    def __repr__(self) -> str:
        return f"Sharded{super().__repr__()[:-1]}, rank {self.rank} of {self.world_size})"

    def sizes(self) -> list[int]:
        """Gather the shard sizes. Every rank must call this.

        Returns:
            The row count of each rank.
        """
        return self._process_group.all_gather_json("sizes", len(self))

    def known(self, ids: Iterable[object]) -> BoolArray:
        exchange, _ = self._exchange_keys("known", ids, False)
        return self._fetch_known_mask(exchange)

    def lookup(self, ids: Iterable[object], train: bool = False) -> FloatArray:
        if isinstance(ids, np.ndarray) and ids.ndim != 1:
            return super().lookup(ids, train)  # flattens `ids`, and calls this method again
        operation = f"lookup(train={bool(train)})"
        exchange, _ = self._exchange_keys(operation, ids, self._should_insert(train))
        vectors = exchange.receive_from_owners(super().lookup(exchange.keys, train))
        return vectors.take(exchange.inverse_indices, axis=0)

    def lookup_bags(
        self,
        ids: Iterable[object],
        offsets: ArrayLike,
        weights: ArrayLike | None = None,
        mode: str = "sum",
        train: bool = False,
    ) -> FloatArray:
        bags = Bags(offsets, weights, mode)
        exchange, bag_weights = self._exchange_keys(
            f"lookup_bags(mode={mode}, train={bool(train)})",
            ids,
            self._should_insert(train),
            lambda id_count: compute_bag_weights(bags, np.ones(id_count, np.bool_)),
        )
        vectors = exchange.receive_from_owners(super().lookup(exchange.keys, train))
        if mode == "mean":
            bag_weights = compute_bag_weights(bags, self._fetch_known_mask(exchange))
        pooling_matrix = exchange.build_pooling_matrix(offsets, bag_weights.coefficients)
        return np.asarray(pooling_matrix @ vectors)

    def assign(self, ids: Iterable[object], vectors: ArrayLike) -> None:
        """Overwrite embeddings. For a repeated id, the last vector of the highest rank is kept.

        Args:
            ids: A list or column of integer or string ids.
            vectors: The embedding of each id.

        Raises:
            InputError: If `vectors` has the wrong shape, or overflows the table's `dtype`.
            DivergedError: If `vectors` is not finite.
        """
        exchange, validated_vectors = self._exchange_keys(
            "assign", ids, True, lambda id_count: self._validate_embeddings(vectors, id_count)
        )
        last_indices = np.zeros(exchange.distinct_count + 1, np.intp)
        last_indices[exchange.inverse_indices] = np.arange(len(validated_vectors))
        super().assign(exchange.keys, exchange.send_to_owners(validated_vectors[last_indices[:-1]]))

    def remove(self, ids: Iterable[object]) -> None:
        exchange, _ = self._exchange_keys("remove", ids, False)
        super().remove(exchange.keys)

    def to_model(self) -> Model:
        """Gather all shards into a model on every rank.

        To build it in a single process, call `Table.load` on a checkpoint instead.

        Returns:
            A model whose keys are the ids as strings.

        Raises:
            InputError: If the table is empty.
        """
        with self._lock:
            rows = self._row_store.rows
            row_views = get_row_views(rows, self.settings)
            local_shard = row_views["ids"], rows.text, row_views["vectors"]
            shards = self._process_group.all_to_all("to_model", [local_shard] * self.world_size)
            ids, text_bytes, vectors = map(np.concatenate, zip(*shards, strict=True))
        full_table = Table(self.dim, "sgd")
        full_table._row_store.id_type = self._row_store.id_type
        full_table._row_store.is_unsigned = self._row_store.is_unsigned
        full_table.assign(to_key_batch(ids, text_bytes, self._row_store.id_type == "text"), vectors)
        return full_table.to_model()

    @classmethod
    def from_model(
        cls,
        model: Model,
        *,
        optimizer: str = "adagrad",
        lr: float | None = None,
        dtype: str = "float32",
        init: float = 0.05,
        seed: int = 1,
        padding: int | None = None,
        admit_after: int = 1,
        expire_after: int | None = None,
        max_rows: int | None = None,
        eps: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        folder: StrPath | None = None,
        threads: int | None = None,
        backend: str | None = None,
    ) -> Self:
        """Create a sharded table from pretrained embeddings. Every rank must call this.

        Args:
            model: The model whose keys and vectors are copied.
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
            backend: The torch.distributed backend. Defaults to that of the default process group.

        Returns:
            A table with one row per key of `model`.

        Raises:
            InputError: If `model` is sparse, or if a parameter is out of range.
            ModelFileError: If the model's file fails its checksums.
        """
        table = cls(model.info["dim"], backend=backend, **select_table_options(locals()))
        table._assign_model(model)
        return table

    def save(self, path: StrPath) -> None:
        """Write one file per rank, and commit them atomically once all are complete.

        Args:
            path: The checkpoint directory, on a file system that all hosts share.

        Raises:
            InputError: If `path` is a file, or if rank 0 cannot see another rank's file.
        """
        super().save(path)

    @classmethod
    def load(cls, path: StrPath, folder: StrPath | None = None, backend: str | None = None) -> Self:
        """Read a checkpoint that was written by any number of ranks, or by a `Table`.

        Args:
            path: A checkpoint directory or a table file.
            folder: A directory for a memory-mapped scratch file of the rows.
            backend: The torch.distributed backend. Defaults to that of the default process group.

        Returns:
            The table, resharded over the current ranks.

        Raises:
            InputError: If `path` does not contain a table, or if its content differs between ranks.
            ModelFileError: If a file is corrupt.
        """
        table = cls.__new__(cls)
        table._join_process_group(backend)
        table._read_checkpoint(path, folder)
        return table

    def resume(self, path: StrPath) -> bool:
        """Load a checkpoint into this table, if rank 0 finds one.

        Args:
            path: A checkpoint directory or a table file, which need not exist.

        Returns:
            Whether a checkpoint was loaded.

        Raises:
            InputError: If the checkpoint has a different embedding dimension.
            ModelFileError: If a file is corrupt.
        """
        checkpoint_exists = self._process_group.all_gather_json("resume", has_checkpoint(path))[0]
        if checkpoint_exists:
            self._read_checkpoint(path, self._scratch_directory, self.dim)
        return checkpoint_exists

    def __setstate__(self, state: TableState) -> None:
        if not hasattr(self, "_process_group"):
            self._join_process_group(None)
        super().__setstate__(state)

    def _read_checkpoint(
        self, path: StrPath, scratch_directory: StrPath | None, expected_dim: int | None = None
    ) -> None:
        def read_local_shard() -> tuple[list[str], RowStore, int]:
            paths = list_shard_files(path)
            row_store, step_count = read_shard(paths, self.rank, self.world_size, scratch_directory)
            if expected_dim not in (None, row_store.settings.dim):
                raise InputError(
                    f"The checkpoint {path} has `dim={row_store.settings.dim}`, but the table has "
                    f"`dim={expected_dim}`."
                )
            return [shard_path.name for shard_path in paths], row_store, step_count

        file_names, row_store, step_count = self._process_group.run_with_heartbeat(read_local_shard)
        self._process_group.require_equal("the checkpoint files", [file_names, step_count])
        self._initialize_state(row_store, step_count, scratch_directory)

    def _write_arrays(self, path: StrPath, get_arrays: Callable[[RowStore], NamedArrays]) -> None:
        process_group, directory = self._process_group, Path(path)
        checkpoint_id = process_group.all_gather_json("save", secrets.token_hex(8))[0]
        file_names = make_shard_file_names(checkpoint_id, self.world_size)

        def write_local_shard() -> None:
            if directory.is_file():
                raise InputError(
                    f"`path` must be a directory for a sharded table; {path} is a file."
                )
            directory.mkdir(parents=True, exist_ok=True)
            Table._write_arrays(self, directory / file_names[self.rank], get_arrays)

        process_group.run_with_heartbeat(write_local_shard)
        process_group.run_on_rank_zero(lambda: commit_shard_files(directory, file_names))

    def _fetch_known_mask(self, exchange: KeyExchange) -> BoolArray:
        """Return whether each local id of `exchange` has a row on its owner rank."""
        return exchange.receive_from_owners(super().known(exchange.keys))[exchange.inverse_indices]

    def _update_rows(self, ids: Iterable[object], grads: ArrayLike, bags: Bags | None) -> None:
        def validate_arguments(id_count: int) -> tuple[FloatArray, FloatArray | None]:
            if bags is None:
                return self._validate_matrix(grads, id_count, "grads"), None
            gradients = self._validate_matrix(grads, np.size(bags.offsets), "grads")
            return gradients, compute_bag_weights(bags, np.ones(id_count, np.bool_)).coefficients

        operation = f"update_bags(mode={bags.mode})" if bags else "update"
        exchange, (gradients, weights) = self._exchange_keys(
            operation, ids, True, validate_arguments
        )
        occurrence_counts = None
        if self.settings.admit_after > 1:
            local_counts = np.bincount(exchange.inverse_indices).astype(np.uint32)
            occurrence_counts = exchange.send_to_owners(local_counts)
        with self._lock:
            self.steps += 1
            first_new_row, keys = len(self), exchange.keys
            thread_count = self._get_thread_count(keys.key_count)
            rows = self._row_store.admit_keys(keys, self.steps, thread_count, occurrence_counts)
            if bags and bags.mode == "mean":
                is_known = exchange.receive_from_owners(rows >= 0)[exchange.inverse_indices]
                weights = compute_bag_weights(bags, is_known).coefficients
            pooling_matrix = exchange.build_pooling_matrix(bags.offsets if bags else None, weights)
            key_gradients = exchange.send_to_owners(pooling_matrix.T @ gradients)
            self._apply_gradients(keys, rows, first_new_row, key_gradients)

    def _exchange_keys[Result](
        self,
        operation: str,
        ids: Iterable[object],
        is_training: bool,
        validate_arguments: Callable[[int], Result] = int,  # type: ignore[assignment]
    ) -> tuple[KeyExchange, Result]:
        """Send `ids` to their owner ranks; return the `KeyExchange` and the validation result.

        `validate_arguments` is first called with the id count. An error that it raises is
        propagated to all ranks.
        """
        with self._process_group.propagate_errors():
            # Parsing may set the id type, which takes effect only after all ranks agree on it.
            tentative_store = copy.copy(self._row_store)
            keys = tentative_store.parse_ids(ids, is_training)
            validation_result = validate_arguments(keys.key_count)
            partition = self._get_partition(ids, keys)
        type_flags = _compute_id_type_flags(partition, keys.is_text, tentative_store.is_unsigned)
        messages = self._process_group.all_to_all(
            operation, [[*message, type_flags] for message in partition.messages]
        )
        is_text = self._reconcile_id_type(messages, is_training)
        return KeyExchange(self._process_group, partition, messages, is_text), validation_result

    def _reconcile_id_type(self, messages: list[Message], is_training: bool) -> bool:
        """Set the id type from all ranks' type flags, and return whether the keys are strings."""
        row_store = self._row_store
        type_flags = np.any([message[2] for message in messages], axis=0)
        has_text, has_integers, is_unsigned, has_negatives = type_flags
        if has_text and has_integers:
            raise InputError(
                "Some ranks passed integer ids and others strings; expected `ids` of the same "
                f"type on all {self.world_size} ranks."
            )
        if is_unsigned and not row_store.is_unsigned:
            if has_negatives or any(
                self._process_group.all_gather_json("check signs", row_store.has_negative_ids())
            ):
                raise InputError(MIXED_SIGNS_MESSAGE)
            row_store.is_unsigned = True
        if is_training and not row_store.id_type and (has_text or has_integers):
            row_store.id_type = "text" if has_text else "integer"
        return bool(has_text) or row_store.id_type == "text"

    def _get_partition(self, ids: Iterable[object], keys: KeyBatch) -> KeyPartition:
        """Return `partition_keys(keys)`, cached because an update repeats the preceding lookup."""
        cache_key = self._make_cache_key(ids), keys.is_text, keys.missing_mask.tobytes()
        if self._cached_partition is None or self._cached_partition[0] != cache_key:
            self._cached_partition = cache_key, partition_keys(keys, self.world_size)
        return self._cached_partition[1]


def _compute_id_type_flags(partition: KeyPartition, is_text: bool, is_unsigned: bool) -> BoolArray:
    """Return `[has_text, has_integers, is_unsigned, has_negatives]` for the local batch."""
    ids = np.zeros(0) if is_text else np.concatenate([message[0] for message in partition.messages])
    has_negatives = not is_unsigned and ids.min(initial=0) < 0
    has_text = is_text and any(partition.key_counts)
    return np.array([has_text, len(ids) > 0, is_unsigned, has_negatives], np.bool_)
