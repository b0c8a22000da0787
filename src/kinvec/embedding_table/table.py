"""A dynamic, trainable embedding table keyed by raw ids."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from kinvec.embedding_table import checkpoint
from kinvec.embedding_table.bags import NO_POOLING, Bags, BagWeights, compute_bag_weights
from kinvec.embedding_table.checkpoint import TableMetadata
from kinvec.embedding_table.row_store import RowStore
from kinvec.embedding_table.schema import (
    OPTIMIZERS,
    TableSettings,
    get_header_views,
    get_row_views,
    select_table_options,
)
from kinvec.embedding_table.shard_files import list_shard_files, read_shard
from kinvec.errors import DivergedError, InputError
from kinvec.kernels.embedding_table import (
    OptimizerStep,
    apply_gradients,
    compute_squared_norm,
    create_update_workspace,
    gather_embeddings,
    initialize_rows,
)
from kinvec.kernels.hash_index import KeyBatch
from kinvec.model.model import Model
from kinvec.model.serialization import write_kinvec_file
from kinvec.parallel import count_available_cores, run_in_parallel
from kinvec.typing import Array, BoolArray, FloatArray, Int32Array, IntArray, NamedArrays, StrPath
from kinvec.validation import check_choice, check_integer

type TableState = tuple[dict[str, Array], TableMetadata]

_MIN_IDS_PER_THREAD = 4096
_MAX_CACHED_IDS = 1 << 20  # the rows and workspace of a larger batch are not cached
_MAX_FLOAT16 = 65_504


class _CachedLookup(NamedTuple):
    """The keys and rows of the most recent lookup, cached for an update of the same ids."""

    cache_key: object
    keys: KeyBatch
    rows: Int32Array
    inserted_new_ids: bool


class Table:
    """A collision-free embedding table that allocates a row for each 64-bit or string id.

    A row is allocated when its id is first trained. An unknown or missing id has a zero
    embedding. Calls from several threads are serialized.

    Args:
        dim: The embedding dimension.
        optimizer: "sgd", "adagrad", "rowwise-adagrad" or "adam".
        lr: The learning rate. Defaults to 0.05, or to 0.001 for Adam.
        dtype: The storage type of the embeddings: "float32", or "float16" for half the memory.
        init: A new embedding is drawn uniformly from `[-init, init]`.
        seed: The random seed. A new embedding depends only on the seed and its id.
        padding: An integer id that is treated as missing, such as a `Dictionary`'s index 0.
        admit_after: The number of occurrences in updates after which an id gets a row.
        expire_after: The number of consecutive updates without an id after which its row is
            deleted.
        max_rows: The row count above which the least recently updated rows are evicted.
        eps: The epsilon of Adagrad and Adam. Defaults to 1e-10, or to 1e-8 for Adam.
        beta1: The decay rate of Adam's first moment.
        beta2: The decay rate of Adam's second moment.
        folder: A directory for a memory-mapped scratch file of the rows, so that the table may
            be larger than memory.
        threads: The number of threads for large batches; by default, one per core. It does not
            affect the result.

    Attributes:
        steps: The number of optimizer steps taken.

    Raises:
        InputError: If a parameter is out of range.
    """

    rank, world_size = 0, 1  # a `ShardedTable` overrides these
    _scratch_directory: StrPath | None = None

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
    ) -> None:
        self.threads = (
            count_available_cores() if threads is None else check_integer("threads", threads)
        )
        optimizer_spec = OPTIMIZERS[check_choice("optimizer", optimizer, OPTIMIZERS)]
        settings = TableSettings(
            dim=dim,
            optimizer=optimizer,
            lr=optimizer_spec.default_lr if lr is None else lr,
            eps=optimizer_spec.default_eps if eps is None else eps,
            dtype=dtype,
            init=init,
            seed=seed,
            admit_after=admit_after,
            expire_after=expire_after,
            max_rows=max_rows,
            padding=padding,
            beta1=beta1,
            beta2=beta2,
        )
        self._initialize_state(RowStore(settings.validate_values(), folder), 0, folder)

    def _initialize_state(
        self, row_store: RowStore, step_count: int, scratch_directory: StrPath | None
    ) -> None:
        self._row_store, self._scratch_directory = row_store, scratch_directory
        self.steps = step_count
        row_store.world_size = self.world_size
        if not hasattr(self, "threads"):  # `load` and unpickling bypass `__init__`
            self.threads = count_available_cores()
        self._layout = self.settings.record_layout
        self._workspaces = [create_update_workspace(0, self.dim)]
        self._cached_lookup: _CachedLookup | None = None
        self._lock = threading.Lock()  # the kernels release the GIL, and growth remaps the rows

    @property
    def settings(self) -> TableSettings:
        """The hyperparameters of the table."""
        return self._row_store.settings

    @property
    def dim(self) -> int:
        """The embedding dimension."""
        return self._row_store.settings.dim

    @property
    def lr(self) -> float:
        """The learning rate, which may be assigned between updates."""
        return self.settings.lr

    @lr.setter
    def lr(self, learning_rate: float) -> None:
        self._row_store.settings = replace(self.settings, lr=learning_rate).validate_values()

    @property
    def nbytes(self) -> int:
        """The total size of the embeddings, optimizer state and hash index, in bytes."""
        return self._row_store.rows.nbytes + self._row_store.candidates.nbytes

    def __len__(self) -> int:
        return self._row_store.rows.row_count

    def __contains__(self, key: object) -> bool:
        return bool(self.known([key])[0])

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows, {self.dim} dimensions, {self.settings.optimizer})"

    def keys(self) -> list[str] | IntArray:
        """List the ids that have a row.

        Returns:
            The ids in insertion order: a list of strings, or an array of integers.
        """
        with self._lock:
            return self._row_store.get_keys()

    def known(self, ids: Iterable[object]) -> BoolArray:
        """Return a Boolean mask of the `ids` that have a row.

        Args:
            ids: A list or column of integer or string ids.

        Returns:
            A Boolean array with one element per id.
        """
        with self._lock:
            return self._find_rows(ids, False) >= 0

    def lookup(self, ids: Iterable[object], train: bool = False) -> FloatArray:
        """Look up embeddings.

        Args:
            ids: A list or column of integer or string ids, or a NumPy array of any shape.
            train: Whether to allocate a randomly initialized row for each new id.

        Returns:
            A float32 array with the shape of `ids` plus a last axis of size `dim`. An id without
            a row gives zeros.

        Raises:
            InputError: If the type of `ids` conflicts with the ids in the table.
        """
        if isinstance(ids, np.ndarray) and ids.ndim != 1:
            return self.lookup(ids.ravel(), train).reshape(*ids.shape, self.dim)
        with self._lock:
            rows = self._find_rows(ids, train)
            vectors = np.empty((len(rows), self.dim), np.float32)
            thread_count = self._get_thread_count(len(rows))

            def gather_chunk(i: int) -> None:
                chunk_slice = slice(
                    len(rows) * i // thread_count, len(rows) * (i + 1) // thread_count
                )
                records = self._get_float_records()
                gather_embeddings(
                    self._layout, records, rows[chunk_slice], *NO_POOLING, vectors[chunk_slice]
                )

            run_in_parallel(gather_chunk, thread_count)
            self._row_store.enforce_limits(self.steps, check_expiry=False)
        return vectors

    def lookup_bags(
        self,
        ids: Iterable[object],
        offsets: ArrayLike,
        weights: ArrayLike | None = None,
        mode: str = "sum",
        train: bool = False,
    ) -> FloatArray:
        """Look up embeddings and pool them by bag, as `torch.nn.EmbeddingBag` does.

        Args:
            ids: The concatenated ids of all bags.
            offsets: The start index of each bag in `ids`.
            weights: The weight of each id; 1 by default.
            mode: "sum" or "mean". A mean excludes the ids without a row.
            train: Whether to allocate a randomly initialized row for each new id.

        Returns:
            A float32 array of shape `(len(offsets), dim)`.

        Raises:
            InputError: If `ids`, `offsets`, `weights` or `mode` is invalid.
        """
        with self._lock:
            rows = self._find_rows(ids, train)
            vectors = np.zeros((np.size(offsets), self.dim), np.float32)
            bag_weights = compute_bag_weights(Bags(offsets, weights, mode), rows >= 0)
            gather_embeddings(self._layout, self._get_float_records(), rows, *bag_weights, vectors)
            self._row_store.enforce_limits(self.steps, check_expiry=False)
        return vectors

    def update(self, ids: Iterable[object], grads: ArrayLike) -> None:
        """Take one optimizer step. The gradients of a duplicate id are summed.

        The row of a new id starts from the zeros that `lookup` returned for it, or is randomly
        initialized if its gradient is also zero.

        Args:
            ids: The ids that were passed to `lookup`.
            grads: The gradient of the loss with respect to each id's embedding.

        Raises:
            InputError: If `ids` is invalid, or if `grads` has the wrong shape.
            DivergedError: If `grads` is not finite. The table is unchanged.
        """
        self._update_rows(ids.ravel() if isinstance(ids, np.ndarray) else ids, grads, None)

    def update_bags(
        self,
        ids: Iterable[object],
        offsets: ArrayLike,
        grads: ArrayLike,
        weights: ArrayLike | None = None,
        mode: str = "sum",
    ) -> None:
        """Take one optimizer step from the gradients of the result of `lookup_bags`.

        Args:
            ids: The concatenated ids of all bags.
            offsets: The start index of each bag in `ids`.
            grads: The gradient of the loss with respect to each bag's pooled embedding.
            weights: The weight of each id; 1 by default.
            mode: "sum" or "mean".

        Raises:
            InputError: If an argument is invalid or has the wrong shape.
            DivergedError: If `grads` is not finite. The table is unchanged.
        """
        self._update_rows(ids, grads, Bags(offsets, weights, mode))

    def assign(self, ids: Iterable[object], vectors: ArrayLike) -> None:
        """Overwrite embeddings. A new id gets a row immediately, regardless of `admit_after`.

        Args:
            ids: A list or column of integer or string ids.
            vectors: The embedding of each id.

        Raises:
            InputError: If `vectors` has the wrong shape, or overflows the table's `dtype`.
            DivergedError: If `vectors` is not finite.
        """
        with self._lock:
            keys = self._row_store.parse_ids(ids, is_training=True)
            new_vectors = self._validate_embeddings(vectors, keys.key_count)
            rows = self._row_store.rows.find_rows(keys, add=True)
            if not (has_row := rows >= 0).all():
                rows, new_vectors = rows[has_row], new_vectors[has_row]
            row_views = get_row_views(self._row_store.rows, self.settings)
            row_views["vectors"][rows] = new_vectors
            row_views["stamps"][rows] = self.steps
            self._row_store.enforce_limits(self.steps, check_expiry=False)

    def remove(self, ids: Iterable[object]) -> None:
        """Delete rows. Each call takes time linear in the size of the table.

        Args:
            ids: The ids to delete. Unknown ids are ignored.
        """
        with self._lock:
            rows = self._find_rows(ids, False)
            keep_mask = np.ones(len(self), np.bool_)
            keep_mask[rows[rows >= 0]] = False
            self._row_store.rows.retain_rows(keep_mask)

    def expire(self, steps: int) -> None:
        """Delete the rows that were not updated in the last `steps` optimizer steps.

        Args:
            steps: A row is kept if one of this many most recent updates included it.

        Raises:
            InputError: If `steps` is not a positive integer.
        """
        with self._lock:
            self._row_store.expire_rows(self.steps - check_integer("steps", steps))

    def to_model(self) -> Model:
        """Copy the embeddings into a model for similarity queries.

        Returns:
            A model whose keys are the ids as strings.

        Raises:
            InputError: If the table is empty.
        """
        with self._lock:
            if not len(self):
                raise InputError(
                    "Cannot convert an empty table to a model: `to_model` requires at least 1 "
                    "row; got 0."
                )
            vectors = get_row_views(self._row_store.rows, self.settings)["vectors"]
            keys = self._row_store.get_keys()
            return Model(keys if isinstance(keys, list) else keys.tolist(), vectors)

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
    ) -> Self:
        """Create a table from pretrained embeddings, for lookup or fine-tuning.

        The keyword parameters are those of `Table`.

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

        Returns:
            A table with one row per key of `model`.

        Raises:
            InputError: If `model` is sparse, or if a parameter is out of range.
            ModelFileError: If the model's file fails its checksums.
        """
        table = cls(model.info["dim"], **select_table_options(locals()))
        table._assign_model(model)
        return table

    def _assign_model(self, model: Model) -> None:
        model.verify_checksums()
        self.assign(model.get_canonical_keys(), model.dense_matrix)

    def save(self, path: StrPath) -> None:
        """Write a checkpoint, including the optimizer state, from which training resumes exactly.

        Args:
            path: The output file. It is replaced atomically.
        """
        self._write_arrays(path, checkpoint.get_array_views)

    def export_int8(self, path: StrPath) -> None:
        """Write the ids and int8-quantized embeddings, without optimizer state, for `load`.

        Args:
            path: The output file. It is replaced atomically.
        """
        self._write_arrays(path, checkpoint.quantize_arrays)

    def _write_arrays(self, path: StrPath, get_arrays: Callable[[RowStore], NamedArrays]) -> None:
        with self._lock:
            metadata = checkpoint.to_metadata(self._row_store, self.steps)
            write_kinvec_file(path, "table", get_arrays(self._row_store), metadata)

    @classmethod
    def load(cls, path: StrPath, folder: StrPath | None = None) -> Self:
        """Read a table that `save` or `export_int8` wrote.

        Args:
            path: A table file, or the checkpoint directory of a `ShardedTable`.
            folder: A directory for a memory-mapped scratch file of the rows. By default, the
                rows are held in memory.

        Returns:
            The table, with the rows of all shards.

        Raises:
            InputError: If `path` does not contain a table.
            ModelFileError: If a file is corrupt.
        """
        table = cls.__new__(cls)
        table._initialize_state(*read_shard(list_shard_files(path), 0, 1, folder), folder)
        return table

    def __getstate__(self) -> TableState:
        with self._lock:
            row_views = checkpoint.get_array_views(self._row_store)
            metadata = checkpoint.to_metadata(self._row_store, self.steps)
            metadata["share"] = [self.rank, self.world_size]
            return {name: view.copy() for name, view in row_views.items()}, metadata

    def __setstate__(self, state: TableState) -> None:
        arrays, metadata = state
        rank, world_size = metadata.get("share", (0, 1))
        if (rank, world_size) != (self.rank, self.world_size):
            raise InputError(
                f"The state contains only the rows of rank {rank} of {world_size}, but this is "
                f"rank {self.rank} of {self.world_size}. Use `table.save()` and `load()` instead."
            )
        row_store = checkpoint.restore_row_store(arrays, metadata, self._scratch_directory)
        self._initialize_state(row_store, metadata["steps"], self._scratch_directory)

    def _get_float_records(self) -> FloatArray:
        return self._row_store.rows.records.view(np.float32)

    def _get_thread_count(self, id_count: int) -> int:
        if id_count < 2 * _MIN_IDS_PER_THREAD:
            return 1
        return min(id_count // _MIN_IDS_PER_THREAD, self.threads)

    def _should_insert(self, train: bool) -> bool:
        """Return whether a lookup allocates rows: only if `train` is set and `admit_after` is 1."""
        return train and self.settings.admit_after == 1

    def _find_rows(self, ids: Iterable[object], train: bool) -> Int32Array:
        """Return the row of each id, or -1. With `train`, insert and initialize new ids."""
        key_index, should_insert = self._row_store.rows, self._should_insert(train)
        keys, first_new_row = self._row_store.parse_ids(ids, should_insert), key_index.row_count
        rows = key_index.find_rows(
            keys, should_insert, None, self._get_thread_count(keys.key_count)
        )
        if key_index.row_count > first_new_row:
            records, scratch_row = self._get_float_records(), self._workspaces[0].scratch_row
            initialize_rows(self._layout, records, keys, rows, first_new_row, scratch_row)
            get_header_views(key_index)["stamps"][first_new_row:] = self.steps
        if not keys.is_text:
            self._cached_lookup = _CachedLookup(
                self._make_cache_key(ids), keys, rows, should_insert
            )
        return rows

    def _make_cache_key(self, ids: Iterable[object]) -> object:
        """Return a value that compares equal only for the same `ids` with the same rows."""
        if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and len(ids) <= _MAX_CACHED_IDS:
            return self._row_store.rows.compaction_count, ids.dtype, ids.tobytes()
        return object()

    def _pop_cached_lookup(self, ids: Iterable[object]) -> _CachedLookup | None:
        """Clear the cache, and return its entry if an update of `ids` can reuse the rows."""
        cached_lookup, self._cached_lookup = self._cached_lookup, None
        if cached_lookup is None or cached_lookup.cache_key != self._make_cache_key(ids):
            return None
        return (
            cached_lookup
            if cached_lookup.inserted_new_ids or (cached_lookup.rows >= 0).all()
            else None
        )

    def _update_rows(self, ids: Iterable[object], grads: ArrayLike, bags: Bags | None) -> None:
        with self._lock:
            cached_lookup = self._pop_cached_lookup(ids)
            keys = (
                cached_lookup.keys
                if cached_lookup
                else self._row_store.parse_ids(ids, is_training=True)
            )
            gradient_count = np.size(bags.offsets) if bags else keys.key_count
            gradients = self._validate_matrix(grads, gradient_count, "grads")
            if bags:  # validate before any state changes
                compute_bag_weights(bags, np.ones(keys.key_count, np.bool_))
            self.steps += 1
            first_new_row = len(self)
            if cached_lookup:
                rows = cached_lookup.rows
            else:
                thread_count = self._get_thread_count(keys.key_count)
                rows = self._row_store.admit_keys(keys, self.steps, thread_count)
            bag_weights = compute_bag_weights(bags, rows >= 0) if bags else NO_POOLING
            self._apply_gradients(keys, rows, first_new_row, gradients, bag_weights)

    def _apply_gradients(
        self,
        keys: KeyBatch,
        rows: Int32Array,
        first_new_row: int,
        gradients: FloatArray,
        bag_weights: BagWeights = NO_POOLING,
    ) -> None:
        """Run the optimizer kernel. Each thread updates a disjoint subset of `rows`."""
        workspaces, thread_count = self._workspaces, self._get_thread_count(keys.key_count)
        if len(workspaces) < thread_count or len(workspaces[0].batch_indices) <= len(rows):
            workspaces = [create_update_workspace(len(rows), self.dim) for _ in range(thread_count)]
            if len(rows) <= _MAX_CACHED_IDS:
                self._workspaces = workspaces
        step, records = self._create_optimizer_step(), self._get_float_records()
        pooled_gradients = *bag_weights, gradients
        kernel_arguments = self._layout, step, records, keys, rows, pooled_gradients, first_new_row
        run_in_parallel(
            lambda i: apply_gradients(*kernel_arguments, (i, thread_count), workspaces[i]),
            thread_count,
        )
        self._row_store.enforce_limits(self.steps, check_expiry=True)

    def _create_optimizer_step(self) -> OptimizerStep:
        settings = self.settings
        learning_rate, beta1, beta2 = settings.lr, settings.beta1, settings.beta2
        if settings.optimizer == "adam":  # bias correction
            learning_rate *= (1 - beta2**self.steps) ** 0.5 / (1 - beta1**self.steps)
        kernel_id = OPTIMIZERS[settings.optimizer].kernel_id
        return OptimizerStep(kernel_id, self.steps, learning_rate, settings.eps, beta1, beta2)

    def _validate_embeddings(self, vectors: ArrayLike, row_count: int) -> FloatArray:
        """Return `vectors` as a finite float32 matrix that the table's `dtype` can represent."""
        matrix = self._validate_matrix(vectors, row_count, "vectors")
        if self._layout.is_float16 and matrix.size and np.abs(matrix).max() > _MAX_FLOAT16:
            raise InputError(
                f"`vectors` must be at most {_MAX_FLOAT16:,} in magnitude with `dtype='float16'`; "
                f"got {np.abs(matrix).max():g}."
            )
        return matrix

    def _validate_matrix(self, values: ArrayLike, row_count: int, name: str) -> FloatArray:
        """Return `values`, the argument `name`, as a finite float32 matrix of `row_count` rows."""
        array = np.ascontiguousarray(values, np.float32)
        if array.size != row_count * self.dim or (row_count and array.shape[-1] != self.dim):
            raise InputError(
                f"`{name}` must have shape ({row_count}, {self.dim}); got {array.shape}."
            )
        if not compute_squared_norm(array.ravel()) < np.inf:
            raise DivergedError(
                f"`{name}` contains NaN, or values whose squared norm overflows: expected a finite "
                f"squared norm; got {compute_squared_norm(array.ravel())}. The table is unchanged."
            )
        return array.reshape(row_count, self.dim)
