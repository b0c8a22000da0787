"""Export of a model's vectors in the file formats of other tools."""

import io
import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kinvec.errors import InputError
from kinvec.formats.load import resolve_source_model
from kinvec.model.model import Model
from kinvec.model.user_data import remove_all_user_data
from kinvec.parallel import count_available_cores, run_jobs_in_order
from kinvec.storage.atomic import get_format_suffix, write_atomically, write_compressed_atomically
from kinvec.storage.stdout import is_stdout
from kinvec.typing import StrPath
from kinvec.validation import check_choice

_VALUES_PER_BLOCK = 1 << 19
_WORD2VEC_UNSAFE_PATTERN = re.compile(r"\A\Z|[\s\0]", re.ASCII)  # word2vec's key terminators
_PROJECTOR_UNSAFE_PATTERN = re.compile(r"\A\s*\Z|[\t\n\r]")  # the projector skips blank lines
_PROJECTOR_CONFIG = (
    b'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
)
_MULTI_FILE_FORMATS = ("npy", "projector")
_FORMAT_BY_SUFFIX = {
    ".txt": "word2vec",
    ".vec": "word2vec",
    ".bin": "word2vec-binary",
    ".glove": "glove",
    ".parquet": "parquet",
    ".npy": "npy",
    ".kinvec": "kinvec",
}


def export(
    model: Model | StrPath,
    path: StrPath,
    format: str | None = None,
    *,
    without_users: bool = False,
) -> None:
    """Write a model's vectors to a file. An existing file is replaced only on success.

    Args:
        model: A model, or the path of one.
        path: The output file, a directory for "projector", or "-" for standard output.
        format: "word2vec", "word2vec-binary", "glove", "parquet", "npy", "projector" or "kinvec".
            By default it is inferred from the suffix of `path`.
        without_users: Whether to omit user ids, histories, baskets and user vectors. The
            resulting `.kinvec` file still supports `recommend(history=...)`.

    Raises:
        InputError: If the format is unknown or cannot be inferred, if it requires dense vectors
            and the model is sparse, or if `path` is the model's own file.
        ModelFileError: If the model's file fails its checksums.
    """
    write_model = FORMATS[resolve_format(path, format)]
    source_model = resolve_source_model(path, model)
    write_model(remove_all_user_data(source_model) if without_users else source_model, path)


def resolve_format(path: StrPath, format: str | None) -> str:
    """Return `format` after validating it, or infer it from the suffix of `path`."""
    if is_stdout(path):
        if format in _MULTI_FILE_FORMATS:
            raise InputError(
                f"`format={format!r}` writes multiple files, so it cannot use standard output."
            )
        format = format or "word2vec"
    format = format or _FORMAT_BY_SUFFIX.get(get_format_suffix(path))
    if format is None:
        raise InputError(
            f"Cannot infer the format from the suffix of {path}. Pass `format` as one of "
            f"{', '.join(FORMATS)}."
        )
    return check_choice("format", format, FORMATS)


def _sanitize_keys(model: Model, unsafe_regex: re.Pattern[str]) -> list[str]:
    """Return the keys with "_" for each match of `unsafe_regex`, numbered where they collide."""
    keys = list(model.keys)
    all_characters = "".join(keys)
    if all(keys) and all_characters.isprintable() and " " not in all_characters:
        return keys
    unsafe_rows = [row for row, key in enumerate(keys) if unsafe_regex.search(key)]
    if not unsafe_rows:
        return keys
    last_suffixes = dict.fromkeys(keys, 1)
    for row in unsafe_rows:
        keys[row] = stem = unsafe_regex.sub("_", keys[row])
        while keys[row] in last_suffixes:
            last_suffixes[stem] += 1
            keys[row] = f"{stem}_{last_suffixes[stem]}"
        last_suffixes[keys[row]] = 1
    logging.getLogger("kinvec").warning(
        "Keys renamed because the format does not support their whitespace: %s. The first is %r, "
        "written as %r. Parquet preserves all keys.",
        f"{len(unsafe_rows):,}",
        model.keys[unsafe_rows[0]][:60],
        keys[unsafe_rows[0]][:60],
    )
    return keys


def _write_blocks(model: Model, file: BinaryIO, serialize_rows: Callable[[slice], bytes]) -> None:
    """Serialize blocks of rows in parallel, and write them to `file` in order."""
    block_size = _VALUES_PER_BLOCK // model.dense_matrix.shape[1] + 1
    jobs = (
        partial(serialize_rows, slice(start, start + block_size))
        for start in range(0, len(model), block_size)
    )
    file.writelines(run_jobs_in_order(jobs, count_available_cores()))


def _write_text_rows(model: Model, file: BinaryIO, delimiter: str, keys: list[str] | None) -> None:
    """Write one line per vector, each value in the shortest form that round-trips as float32."""
    import polars as pl

    def serialize_rows(rows: slice) -> bytes:
        frame = pl.from_numpy(model.dense_matrix[rows], orient="row")
        if keys is not None:
            frame.insert_column(0, pl.Series("key", keys[rows], pl.String))
        buffer = io.BytesIO()
        frame.write_csv(buffer, include_header=False, separator=delimiter, quote_style="never")
        return buffer.getvalue()

    _write_blocks(model, file, serialize_rows)


def _write_text_vectors(model: Model, path: StrPath, include_header: bool) -> None:
    with write_compressed_atomically(path) as file:
        if include_header:
            file.write(b"%d %d\n" % model.dense_matrix.shape)
        _write_text_rows(model, file, " ", _sanitize_keys(model, _WORD2VEC_UNSAFE_PATTERN))


def _write_binary_vectors(model: Model, path: StrPath) -> None:
    keys = _sanitize_keys(model, _WORD2VEC_UNSAFE_PATTERN)

    def serialize_rows(rows: slice) -> bytes:
        vectors = model.dense_matrix[rows].astype("<f4", copy=False)
        fields = [b"\n"] * (3 * len(vectors))  # for each row: key and space, vector, newline
        fields[::3] = " \n".join([*keys[rows], ""]).encode().split(b"\n")[:-1]
        fields[1::3] = vectors.view(f"V{vectors[0].nbytes}").ravel().tolist()
        return b"".join(fields)

    with write_compressed_atomically(path) as file:
        file.write(b"%d %d\n" % model.dense_matrix.shape)
        _write_blocks(model, file, serialize_rows)


def get_all_labels(model: Model) -> list[str | None] | None:
    """Return the label of each row of `model`, or None if it has no labels."""
    resolver = model.key_resolver
    return resolver.get_labels(list(range(len(model)))) if resolver.has_labels else None


def _write_parquet(model: Model, path: StrPath) -> None:
    import polars as pl

    columns = {
        "key": model.keys,
        "vector": model.dense_matrix,
        "count": model.dictionary.counts,
        "label": get_all_labels(model),
    }
    frame = pl.DataFrame({name: values for name, values in columns.items() if values is not None})
    with write_atomically(path) as file:
        frame.write_parquet(file)


def _write_npy(model: Model, path: StrPath) -> None:
    keys_path = Path(path).with_suffix(".keys.json")
    with write_atomically(keys_path) as keys_file, write_atomically(path) as matrix_file:
        keys_file.write(json.dumps(model.keys, ensure_ascii=False, indent=0).encode())
        np.save(matrix_file, model.dense_matrix)


@contextmanager
def _create_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if it is missing, and in that case delete it if it is left empty."""
    is_new = not directory.exists()
    directory.mkdir(exist_ok=True)
    try:
        yield
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def _write_projector(model: Model, path: StrPath) -> None:
    """Write the three files of the TensorBoard embedding projector to the directory `path`."""
    directory = Path(path)
    if directory.is_file():
        raise InputError(f"`format='projector'` requires an output directory; {path} is a file.")
    with (
        _create_output_directory(directory),
        write_atomically(directory / "projector_config.pbtxt") as config_file,
        write_atomically(directory / "metadata.tsv") as metadata_file,
        write_atomically(directory / "vectors.tsv") as vectors_file,
    ):
        config_file.write(_PROJECTOR_CONFIG)
        metadata_lines = _sanitize_keys(model, _PROJECTOR_UNSAFE_PATTERN)
        if (labels := get_all_labels(model)) is not None:
            single_line_labels = (" ".join((label or "").split()) for label in labels)
            # With two columns, the projector expects a header.
            metadata_lines = [
                "key\tlabel",
                *map("\t".join, zip(metadata_lines, single_line_labels, strict=True)),
            ]
        metadata_file.write("\n".join([*metadata_lines, ""]).encode())
        _write_text_rows(model, vectors_file, "\t", None)


FORMATS: dict[str, Callable[[Model, StrPath], None]] = {
    "word2vec": partial(_write_text_vectors, include_header=True),
    "word2vec-binary": _write_binary_vectors,
    "glove": partial(_write_text_vectors, include_header=False),
    "parquet": _write_parquet,
    "npy": _write_npy,
    "projector": _write_projector,
    "kinvec": Model.save,
}
