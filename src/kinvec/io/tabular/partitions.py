"""Listing of table files with the values of their Hive partitions, such as event=refund/."""

import itertools
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from kinvec.io.tabular.files import get_root_directory, is_regular_file, list_table_files
from kinvec.typing import StrPath

_PARTITION_DIRECTORY_PATTERN = re.compile(r"(?P<key>[^\W\d][^=]*)=(?P<value>.*)")
_NULL_VALUES = ("__HIVE_DEFAULT_PARTITION__", "")
_MAX_CATEGORY_COUNT = 8  # a sample has every value of a partition key with at most this many
_SAMPLE_BYTE_COUNT = 1 << 25
_MIN_SAMPLE_FILE_COUNT, _MAX_SAMPLE_FILE_COUNT = 2, 32


class TableFile(NamedTuple):
    """A file of a table. It `is_explicit` unless it was found in a directory or by a pattern."""

    path: StrPath
    partition_values: dict[str, str | None]
    is_explicit: bool

    @property
    def may_be_empty(self) -> bool:
        """Whether the file is a partition of a larger table, and may therefore have 0 rows."""
        return not self.is_explicit or bool(self.partition_values)


def list_partitioned_files(source: StrPath) -> list[TableFile]:
    """Return the table files of a path or glob pattern.

    The partition directories are those below `source`, and those directly above it, because a shell
    expands a pattern to single files.
    """
    paths = list_table_files(source)
    root_directory = Path(source).parent if paths[0] is source else get_root_directory(source)
    parent_names = itertools.takewhile(
        _PARTITION_DIRECTORY_PATTERN.fullmatch, reversed(root_directory.parts)
    )
    first_partition_index = len(root_directory.parts) - len(list(parent_names))
    return [
        TableFile(
            path,
            _parse_partition_values(Path(path).parts[first_partition_index:-1]),
            path is source,
        )
        for path in paths
    ]


def _parse_partition_values(directory_names: Sequence[str]) -> dict[str, str | None]:
    matches = filter(None, map(_PARTITION_DIRECTORY_PATTERN.fullmatch, directory_names))
    return {
        unquote(match["key"]): None if match["value"] in _NULL_VALUES else unquote(match["value"])
        for match in matches
    }


def select_sample_files(files: Sequence[TableFile]) -> list[int]:
    """Return the sorted indices of the files from which the roles of the columns are inferred.

    One file is not representative: a partition key, such as the event type, is constant in it.
    """
    if len(files) < 2 or not all(is_regular_file(file.path) for file in files):
        return []
    max_byte_count = max(Path(file.path).stat().st_size for file in files)
    file_count = max(_SAMPLE_BYTE_COUNT // (max_byte_count + 1), _MIN_SAMPLE_FILE_COUNT)
    file_count = min(file_count, _MAX_SAMPLE_FILE_COUNT, len(files))
    file_indices = {0, *random.Random(0).sample(range(len(files)), file_count)}
    for partition_key in files[-1].partition_values:
        index_by_value = {
            file.partition_values.get(partition_key): i for i, file in enumerate(files)
        }
        if len(index_by_value) <= _MAX_CATEGORY_COUNT:
            file_indices.update(index_by_value.values())
    return sorted(file_indices)
