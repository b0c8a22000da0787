"""The settings of an embedding table, and the record layout derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from kinvec.data.key_index import MAX_ROWS, KeyIndex
from kinvec.kernels.embedding_table import (
    ACCUMULATOR_WORD,
    ADAGRAD,
    ADAM,
    HEADER_BYTES,
    LAST_STEP_WORD,
    ROWWISE_ADAGRAD,
    SGD,
    RecordLayout,
)
from kinvec.typing import Array
from kinvec.validation import check_choice, check_integer, check_number


class OptimizerSpec(NamedTuple):
    """An optimizer's id in the kernels, the stored names of its state vectors, and its defaults."""

    kernel_id: int
    state_names: tuple[str, ...] = ()
    default_lr: float = 0.05
    default_eps: float = 1e-10


OPTIMIZERS = {
    "sgd": OptimizerSpec(SGD),
    "adagrad": OptimizerSpec(ADAGRAD, ("sums",)),
    "rowwise-adagrad": OptimizerSpec(ROWWISE_ADAGRAD),
    "adam": OptimizerSpec(ADAM, ("means", "squares"), default_lr=0.001, default_eps=1e-8),
}

# The parameters of `Table` after `dim`. Subclasses and layers repeat them in their signatures.
TABLE_OPTION_NAMES = (
    "optimizer",
    "lr",
    "dtype",
    "init",
    "seed",
    "padding",
    "admit_after",
    "expire_after",
    "max_rows",
    "eps",
    "beta1",
    "beta2",
    "folder",
    "threads",
)

_MAX_BETA = 0.999999


def select_table_options(arguments: Mapping[str, object]) -> dict[str, Any]:
    """Return the keyword arguments for `Table` among `arguments`, omitting those that are None."""
    return {name: arguments[name] for name in TABLE_OPTION_NAMES if arguments[name] is not None}


class StoredTableSettings(TypedDict):
    """The JSON form of `TableSettings`. The keys are part of the file format."""

    dim: int
    optimizer: str
    lr: float
    eps: float
    dtype: str
    init: float
    seed: int
    admit_after: int
    expire_after: int | None
    max_rows: int | None
    padding: int | None
    beta1: float
    beta2: float


@dataclass(frozen=True, kw_only=True)
class TableSettings:
    """The hyperparameters of a `Table`, which documents each of them."""

    dim: int
    optimizer: str
    lr: float
    eps: float
    dtype: str
    init: float
    seed: int
    admit_after: int
    expire_after: int | None
    max_rows: int | None
    padding: int | None
    beta1: float
    beta2: float

    def validate_values(self) -> Self:
        """Return a copy with built-in numeric types. Raise InputError for an invalid value."""
        return type(self)(
            optimizer=check_choice("optimizer", self.optimizer, OPTIMIZERS),
            dtype=check_choice("dtype", self.dtype, ("float32", "float16")),
            dim=check_integer("dim", self.dim, 1, 100_000),
            lr=check_number("lr", self.lr, 0, 1_000_000),
            init=check_number("init", self.init, 0, 10_000),
            seed=check_integer("seed", self.seed, 0, 2**62),
            admit_after=check_integer("admit_after", self.admit_after, 1, 2**31),
            expire_after=_check_optional_integer("expire_after", self.expire_after, 1, 2**31),
            max_rows=_check_optional_integer("max_rows", self.max_rows, 1, MAX_ROWS),
            padding=_check_optional_integer("padding", self.padding, -(2**63), 2**63 - 1),
            eps=check_number("eps", self.eps, 1e-30, 1),
            beta1=check_number("beta1", self.beta1, 0, _MAX_BETA),
            beta2=check_number("beta2", self.beta2, 0, _MAX_BETA),
        )

    def to_stored(self) -> StoredTableSettings:
        """Return the settings under their names in the file format."""
        return {
            "dim": self.dim,
            "optimizer": self.optimizer,
            "lr": self.lr,
            "eps": self.eps,
            "dtype": self.dtype,
            "init": self.init,
            "seed": self.seed,
            "admit_after": self.admit_after,
            "expire_after": self.expire_after,
            "max_rows": self.max_rows,
            "padding": self.padding,
            "beta1": self.beta1,
            "beta2": self.beta2,
        }

    @classmethod
    def from_stored(cls, stored_settings: StoredTableSettings) -> Self:
        """Deserialize `stored_settings`. Raise KeyError or InputError if they are invalid."""
        return cls(
            dim=stored_settings["dim"],
            optimizer=stored_settings["optimizer"],
            lr=stored_settings["lr"],
            eps=stored_settings["eps"],
            dtype=stored_settings["dtype"],
            init=stored_settings["init"],
            seed=stored_settings["seed"],
            admit_after=stored_settings["admit_after"],
            expire_after=stored_settings["expire_after"],
            max_rows=stored_settings["max_rows"],
            padding=stored_settings["padding"],
            beta1=stored_settings["beta1"],
            beta2=stored_settings["beta2"],
        ).validate_values()

    @property
    def record_layout(self) -> RecordLayout:
        """The byte layout of a record and the initialization parameters, for the kernels."""
        is_float16 = self.dtype == "float16"
        state_offset = HEADER_BYTES + 4 * ((self.dim + 1) // 2 if is_float16 else self.dim)
        return RecordLayout(self.dim, is_float16, state_offset, self.seed, self.init)

    @property
    def record_words(self) -> int:
        """The size of a record in 64-bit words, rounded up."""
        state_size = 4 * self.dim * len(OPTIMIZERS[self.optimizer].state_names)
        return -(-(self.record_layout.state_offset + state_size) // 8)


def _check_optional_integer(name: str, value: int | None, minimum: int, maximum: int) -> int | None:
    return None if value is None else check_integer(name, value, minimum, maximum)


# The keys of the dictionaries below are array names in the file format.


def get_header_views(key_index: KeyIndex) -> dict[str, Array]:
    """Return views of each row's id or string offset, and of the step of its last update."""
    return {
        "ids": key_index.records[:, 0],
        "stamps": key_index.records.view(np.uint32)[:, LAST_STEP_WORD],
    }


def get_candidate_views(key_index: KeyIndex) -> dict[str, Array]:
    """Return the header views and the occurrence counts of the ids that await admission."""
    return get_header_views(key_index) | {
        "counts": key_index.records.view(np.uint32)[:, ACCUMULATOR_WORD]
    }


def get_row_views(key_index: KeyIndex, settings: TableSettings) -> dict[str, Array]:
    """Return views of the headers, embeddings and optimizer state in the records of `key_index`."""
    record_words, dim = key_index.records.view(np.float32), settings.dim
    row_views = get_header_views(key_index)
    row_views["vectors"] = record_words[:, HEADER_BYTES // 4 :].view(settings.dtype)[:, :dim]
    for i, name in enumerate(OPTIMIZERS[settings.optimizer].state_names):
        row_views[name] = record_words[:, settings.record_layout.state_offset // 4 + i * dim :][
            :, :dim
        ]
    if settings.optimizer == "rowwise-adagrad":
        row_views["sums"] = record_words[:, ACCUMULATOR_WORD]
    return row_views
