"""Prints results to standard output, and diagnostics to standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from kinvec.model.hits import Hits
from kinvec.storage.stdout import CONTROL_CHARACTERS, escape_control_characters
from kinvec.storage.urls import mask_message

_logger = logging.getLogger("kinvec")


def print_diagnostic(message: str) -> None:
    """Print `message` to standard error, even with --quiet. Passwords in URLs are masked."""
    print(escape_control_characters(mask_message(message)), file=sys.stderr, flush=True)


def log_info(message: str) -> None:
    """Log `message` at the INFO level, which --quiet suppresses."""
    _logger.info("%s", message)


class _DiagnosticHandler(logging.Handler):
    """Prints log records to standard error, after `format_message`."""

    def __init__(self, format_message: Callable[[str], str]) -> None:
        super().__init__()
        self._format_message = format_message

    def emit(self, record: logging.LogRecord) -> None:
        print_diagnostic(self._format_message(record.getMessage()))


@contextmanager
def print_log_records(format_message: Callable[[str], str], quiet: bool) -> Iterator[None]:
    """Print the library's log records during the block; with `quiet`, only its warnings."""
    handler, previous_level = _DiagnosticHandler(format_message), _logger.level
    _logger.addHandler(handler)
    _logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(previous_level)


def print_json(value: object) -> None:
    """Print `value` as one line of JSON. Non-ASCII text is unescaped if the stream is UTF."""
    is_unicode_stream = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    json_text = json.dumps(value, ensure_ascii=not is_unicode_stream)
    print(CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text))


def print_hits(
    hits: Hits,
    as_json: bool,
    empty_reason: str = "the query is a zero vector, or the model has no other key",
    format_key: Callable[[str], str] = str,
) -> None:
    """Print one tab-separated line per hit: its key, score, label and annotations.

    `empty_reason` is reported if there are no hits. `format_key` formats an explanation's keys.
    """
    if as_json:
        print_json(hits.to_dict())
        return
    for i, (key, score) in enumerate(hits):
        output_cells = [key, f"{score:.5f}"]
        if hits.labels:
            output_cells.append(hits.labels[i] or "")
        if hits.counts:
            output_cells.append(
                f"together {hits.counts[i]:,} {'times' if hits.counts[i] > 1 else 'time'}"
            )
        if hits.terms:
            output_cells.append("shares " + ", ".join(hits.terms[i]))
        if hits.fallback and hits.fallback[i]:
            output_cells.append("(popular)")
        elif hits.reasons and hits.reasons[i]:
            output_cells.append("because of " + "; ".join(map(format_key, hits.reasons[i])))
        print(*map(escape_control_characters, output_cells), sep="\t")
    if not hits:
        print_diagnostic(f"No hits: {empty_reason}.")


def print_score(score: float, as_json: bool) -> None:
    """Print `score` as a number, or as a JSON object."""
    if as_json:
        print_json({"score": score})
    else:
        print(f"{score:.5f}")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print `rows`, unescaped, with the first column left-aligned and the others right-aligned."""
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *value_cells in rows:
        print(
            name.ljust(column_widths[0]),
            *map(str.rjust, value_cells, column_widths[1:]),
            sep="  ",
            flush=True,
        )


def print_fields(fields: Iterable[tuple[str, str]]) -> None:
    """Print the (label, value) pairs of `fields` in two aligned columns."""
    rows = [tuple(map(escape_control_characters, field)) for field in fields]
    label_width = max(len(label) for label, _ in rows)
    for label, value in rows:
        print(f"{label:{label_width}}  {value}")
