"""The `.kinvec` container: its format version, its content types, and validation on reading."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from kinvec.errors import InputError, ModelTooNewError
from kinvec.model.schema import validate_features, validate_model, validate_table
from kinvec.search.scalar_quantization import from_stored_arrays
from kinvec.storage.tensor_file import TensorFile, has_tensor_layout, write_tensors
from kinvec.typing import Array, NamedArrays, StrPath

FORMAT_VERSION = 3
# A file has the lowest version that supports its arrays, so that earlier releases can read it.
_VERSIONS_BY_ARRAY = {"vectors.steps": 2, "ranker.trees.features": 3}
CLASS_NAME_KEY = "class"  # the optional metadata entry that names a model's class


class _ContentFormat(NamedTuple):
    stored_name: str  # the metadata entry "format"
    loader_hint: str  # the function or command that loads this format, for error messages


_CONTENT_FORMATS = {
    "model": _ContentFormat("kinvec", "kinvec.load"),
    "table": _ContentFormat("kinvec-table", "kinvec.Table.load"),
    "checkpoint": _ContentFormat("kinvec-checkpoint", "the training command that wrote it"),
    "set of phrases": _ContentFormat("kinvec-phrases", "kinvec.gensim.Phrases.load"),
    "feature encoder": _ContentFormat(
        "kinvec-features", "kinvec.Features.load or the command `kinvec encode`"
    ),
}


def write_kinvec_file(
    path: StrPath,
    content_type: str,
    arrays: NamedArrays,
    info: Mapping[str, object],
    class_name: str | None = None,
) -> None:
    """Write `arrays` and the JSON of `info` to `path` atomically. Only models have `class_name`."""
    versions = (version for name, version in _VERSIONS_BY_ARRAY.items() if name in arrays)
    metadata = {
        "format": _CONTENT_FORMATS[content_type].stored_name,
        "version": str(max(versions, default=1)),
        "info": json.dumps(info),
    }
    if class_name is not None:
        metadata[CLASS_NAME_KEY] = class_name
    write_tensors(path, arrays, metadata)


def read_kinvec_file(
    path: StrPath, content_type: str, memory_map: bool = True
) -> tuple[TensorFile, dict[str, Array], dict[str, Any]]:
    """Return the file at `path`, its arrays and its metadata, after schema validation.

    A model is memory-mapped in constant time, or read into memory with `memory_map=False`. Every
    other `content_type` is used in full, so its array checksums are verified here.
    """
    file = TensorFile(path, memory_map)
    _check_content_type(file, path, content_type)
    _check_format_version(file, path)
    try:
        info = dict(json.loads(file.metadata["info"]))
    except (KeyError, ValueError, TypeError, RecursionError):
        raise file.create_corruption_error(
            f"metadata entry 'info' must be a JSON object; got {file.metadata.get('info')!r:.40}"
        ) from None
    arrays = file.read_arrays()
    if content_type != "model":
        file.verify_checksums()
    try:
        if content_type == "model":
            arrays = from_stored_arrays(arrays)
            validate_model(arrays, info)
        elif content_type == "table":
            arrays = from_stored_arrays(arrays)
            validate_table(info)
        elif content_type == "feature encoder":
            arrays = from_stored_arrays(arrays)
            validate_features(arrays, info)
    except KeyError as error:
        raise file.create_corruption_error(
            f"the required array or metadata field {error} is missing"
        ) from None
    except ValueError as error:
        raise file.create_corruption_error(str(error)) from None
    return file, arrays, info


def _check_content_type(file: TensorFile, path: StrPath, expected_type: str) -> None:
    stored_name = file.metadata.get("format")
    content_types = {spec.stored_name: name for name, spec in _CONTENT_FORMATS.items()}
    actual_type = content_types.get(str(stored_name))
    if actual_type is None:
        raise InputError(
            f"{path} is a safetensors file, but not a kinvec {expected_type}: metadata entry "
            f"'format' must be {_CONTENT_FORMATS[expected_type].stored_name!r}; got "
            f"{stored_name!r:.40}."
        )
    if actual_type != expected_type:
        raise InputError(
            f"{path} holds a {actual_type}, not a {expected_type}. "
            f"Open it with {_CONTENT_FORMATS[actual_type].loader_hint}."
        )


def _check_format_version(file: TensorFile, path: StrPath) -> None:
    try:
        version = int(file.metadata["version"])
    except (KeyError, ValueError, TypeError):
        raise file.create_corruption_error(
            "the format version in metadata entry 'version' must be an integer; got "
            f"{file.metadata.get('version')!r:.40}"
        ) from None
    if version > FORMAT_VERSION:
        raise ModelTooNewError(
            f"{path} has format version {version}; this release supports versions up to "
            f"{FORMAT_VERSION}. Upgrade kinvec."
        )


def verify_checksums(path: StrPath) -> bool:
    """Verify the checksums of the header and every array of a stored file of any content type.

    Args:
        path: The file.

    Returns:
        True if they match. False, without reading any array, if the file has no checksums: one
            from an earlier release, or another tool's vector file.

    Raises:
        ModelFileError: If a checksum does not match.
    """
    return has_tensor_layout(path) and TensorFile(path).verify_checksums()
