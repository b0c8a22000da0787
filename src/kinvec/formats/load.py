"""Loading of a model from a `.kinvec` file or a vector file."""

import os
from pathlib import Path

from kinvec.errors import InputError, TruncatedModelError
from kinvec.model.loading import open_model
from kinvec.model.model import Model
from kinvec.storage.atomic import check_output_path
from kinvec.storage.tensor_file import has_tensor_layout
from kinvec.typing import StrPath
from kinvec.validation import check_integer

_MIN_KINVEC_FILE_BYTES = 9  # the header length, and the header's opening brace


def load(
    path: StrPath,
    *,
    limit: int | None = None,
    encoding: str | None = None,
    memory_map: bool = True,
) -> Model:
    """Open a `.kinvec` file, or read a word2vec, GloVe or fastText `.vec` or `.bin` file.

    The format and any compression are detected from the content.

    Args:
        path: The input file.
        limit: The maximum number of rows to load, from the start of the file.
        encoding: The text encoding of a vector file's keys. It is detected by default.
        memory_map: Whether to memory-map a `.kinvec` file. If false, it is read into memory, so
            that Windows allows replacing the file while the model is in use.

    Returns:
        The model.

    Raises:
        InputError: If the file is malformed or in an unsupported format.
        ModelFileError: If a `.kinvec` file is corrupt, truncated or of a newer format version.
        OSError: If the file cannot be opened.
    """
    if limit is not None:
        limit = check_integer("limit", limit)
    file_path = Path(path)
    if file_path.is_dir():
        raise InputError(f"{path} is a directory; expected a model or vector file.")
    if file_path.is_file():
        if has_tensor_layout(path):
            model = open_model(path, memory_map=memory_map)
            return model.select_first_keys(limit) if limit else model
        file_size = file_path.stat().st_size
        if file_path.suffix == ".kinvec" and file_size < _MIN_KINVEC_FILE_BYTES:
            raise TruncatedModelError(
                f"{path} is truncated to {file_size} bytes; expected at least "
                f"{_MIN_KINVEC_FILE_BYTES}. Restore it from a backup or retrain."
            )

    from kinvec.formats.vector_reader import read_vectors

    return read_vectors(path, limit, encoding)


def resolve_model(source: Model | StrPath, limit: int | None = None) -> Model:
    """Return `source` if it is a model, or else load at most `limit` rows from that path.

    The checksums of the model's file are verified, for operations that read the entire model.
    """
    if not isinstance(source, Model | str | os.PathLike):
        raise InputError(f"Expected a Model or a path; got a {type(source).__name__}.")
    model = source if isinstance(source, Model) else load(source, limit=limit)
    model.verify_checksums()
    return model


def resolve_source_model(output_path: StrPath, source: Model | StrPath) -> Model:
    """Return `resolve_model(source)`, or raise InputError if `output_path` is the same file."""
    if isinstance(source, str | os.PathLike) and Path(output_path).is_file():
        check_output_path(output_path, [source])
    return resolve_model(source)
