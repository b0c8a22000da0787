"""Detection of a vector file's layout, or of an unsupported format, from its first bytes."""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from kinvec.errors import InputError

MAX_DIM = 100_000
MAX_MATRIX_BYTES = 1 << 39

# A pattern for each unsupported format's signature, with its description and the remedy.
_UNSUPPORTED_SIGNATURES = {
    rb"\x80[\x02-\x05]": "a pickle, such as gensim's save() writes, and kinvec never unpickles. In "
    "gensim, load it and call save_word2vec_format()",
    rb"(?i)\s*<(!doctype|html|head|body|\?xml)\b": "an HTML or XML page. Download the file again",
    rb"version https://git-lfs": "a Git LFS pointer. Run: git lfs pull",
    rb"PK\x03\x04": "a zip archive. Extract it first",
    rb"(?s).{257}ustar": "a tar archive. Extract it first",
    rb"\x93NUMPY": "a NumPy array, which has no keys. In Python, use kinvec.Model(keys, matrix)",
    rb"PAR1\x15": "a Parquet file. In Python, use kinvec.Model(keys, matrix)",
    rb"(?s).{4}\0{4}\{": "a compressed or piped .kinvec file. Decompress it to a regular file",
}
_HEADER_PATTERN = re.compile(rb"\s*([0-9]{1,30})[ \t]+([0-9]{1,30})[ \t\r]*\n")
_NUMBER_PATTERN = re.compile(rb"(?i)[-+]?(\d+\.?\d*(e[-+]?\d+)?|\.\d+(e[-+]?\d+)?|nan|inf)")
_CONTROL_CHARACTER_PATTERN = re.compile(rb"[\0-\x08\x0e-\x1f]")
_SAMPLE_LINE_COUNT = 50


class VectorFileLayout(NamedTuple):
    """The structure of a word2vec or GloVe file."""

    is_binary: bool
    dim: int
    row_count: int | None  # None if the file has no header
    data_offset: int  # the byte offset of the first row


def detect_layout(file_prefix: bytes, source_name: str, limit: int | None) -> VectorFileLayout:
    """Return the layout of the file that starts with `file_prefix`, of which `limit` rows
    are read.
    """
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, file_prefix):
            raise InputError(f"{source_name} is not a vector file: it appears to be {description}.")
    header_match = _HEADER_PATTERN.match(file_prefix)
    layout = _parse_header(file_prefix, header_match, source_name) if header_match else None
    if layout is None:
        layout = VectorFileLayout(False, _infer_dim(file_prefix, source_name), None, 0)
    row_count = min(layout.row_count or 1, limit or MAX_MATRIX_BYTES)
    if not 0 < layout.dim <= MAX_DIM or 4 * row_count * layout.dim > MAX_MATRIX_BYTES:
        raise InputError(
            f"{source_name} declares {layout.row_count or 1:,} vectors of dimension "
            f"{layout.dim:,}. The limits are dimension 1 to {MAX_DIM:,} and "
            f"{MAX_MATRIX_BYTES >> 30} GiB; its first line may be corrupt."
        )
    return layout


def _parse_header(
    file_prefix: bytes, header_match: re.Match[bytes], source_name: str
) -> VectorFileLayout | None:
    """Return the layout that `header_match` declares, or None if the line is a key and a 1-D
    vector.
    """
    row_count, dim, body = (
        int(header_match[1]),
        int(header_match[2]),
        file_prefix[header_match.end() :],
    )
    first_line = body.lstrip().partition(b"\n")[0]
    value_counts = _count_values_per_line(body)
    is_printable = first_line.partition(b" ")[2].isascii() and not _has_control_characters(body)
    if not (is_printable or (value_counts and value_counts[0] >= dim)):
        return VectorFileLayout(True, dim, row_count, header_match.end())
    if dim != 1 and set(value_counts) == {1} and len(value_counts) != row_count:
        return None
    if value_counts and min(value_counts) > dim:
        raise InputError(
            f"{source_name}, line 1: the header declares dimension {dim:,}, but the rows have "
            f"{min(value_counts):,} values. Correct or remove the header."
        )
    return VectorFileLayout(False, dim, row_count, header_match.end())


def _infer_dim(file_prefix: bytes, source_name: str) -> int:
    """Return the most frequent number of values on the lines of `file_prefix`."""
    value_counts = _count_values_per_line(file_prefix)
    if not value_counts:
        raise InputError(
            f"{source_name} is empty; expected at least 1 line with a key and a vector."
        )
    dim = Counter(value_counts).most_common(1)[0][0]
    if dim == 0:
        excerpt = file_prefix.lstrip()[:40].decode(errors="replace")
        is_binary = _has_control_characters(file_prefix)
        description = "binary data" if is_binary else f"text that starts with {excerpt!r}"
        raise InputError(
            f"{source_name} is not a model or a vector file: it appears to be {description}. Each "
            "line of a vector file has a key and its values, delimited by spaces."
        )
    return dim


def _has_control_characters(content: bytes) -> bool:
    return _CONTROL_CHARACTER_PATTERN.search(content, 0, 4096) is not None


def _count_values_per_line(content: bytes) -> list[int]:
    """Return the number of trailing numeric fields after the key on each of the first lines."""
    value_counts = []
    for line in islice(re.finditer(rb"\S[^\n]*", content), _SAMPLE_LINE_COUNT):
        reversed_fields = line[0].rsplit(None, MAX_DIM + 1)[:0:-1]
        non_numeric_indices = (i for i, field in enumerate(reversed_fields) if not is_number(field))
        value_counts.append(next(non_numeric_indices, len(reversed_fields)))
    return value_counts


def is_number(field: bytes) -> bool:
    """Return whether `field` is a decimal or scientific number literal, "nan" or "inf"."""
    return len(field) < 400 and _NUMBER_PATTERN.fullmatch(field) is not None
