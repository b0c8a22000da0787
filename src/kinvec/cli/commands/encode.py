"""The arguments and the handler of the command `kinvec encode`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from kinvec.cli.arguments import (
    add_encoding_flag,
    add_input_paths,
    add_json_flag,
    add_query_flag,
    list_source_files,
    select_arguments,
)
from kinvec.cli.command import Command
from kinvec.cli.flags import to_flag
from kinvec.cli.output import log_info, print_json, print_table
from kinvec.errors import InputError
from kinvec.storage.atomic import check_output_path
from kinvec.storage.stdout import describe_output, escape_control_characters, is_stdout
from kinvec.validation import reject_unused_options

if TYPE_CHECKING:
    from kinvec.preprocessing.column_encoder import ColumnEncoder

_INTEGER_OPTION_HELP = {
    "max_one_hot": "a column with more categories is high-cardinality (default: 20)",
    "dim": "embedding dimension (default: the fourth root of the category count)",
    "min_count": "encode categories with a lower frequency as unknown",
    "max_size": "maximum number of categories per column",
    "buckets": "number of hash buckets for high-cardinality columns",
}
_FIT_OPTIONS = (*_INTEGER_OPTION_HELP, "categorical", "drop", "large", "separator")
_TABLE_HEADER = ("column", "categories", "encoding", "dimension", "parameters", "memory", "missing")
_BYTES_PER_PARAMETER = 4


class _ColumnReport(TypedDict):
    """One element of "columns" in the --json output."""

    column: str
    categories: int
    encoding: str
    dimension: int
    parameters: int
    bytes: int
    blank: int


def _add_arguments(parser: ArgumentParser) -> None:
    add_input_paths(parser, "FILE")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="output file: .csv, .jsonl, .parquet, .npy or sparse .npz",
    )
    parser.add_argument("--save", metavar="FILE", help="save the fitted encoder, for --using")
    parser.add_argument("--using", metavar="FILE", help="apply a saved encoder instead of fitting")
    add_encoding_flag(parser)
    add_query_flag(parser)
    add_json_flag(parser)
    group = parser.add_argument_group("fitting", "Specify a column by name or by 1-based index.")
    group.add_argument(
        "--categorical",
        action="append",
        metavar="COL",
        help="numeric column to treat as categorical; repeatable",
    )
    group.add_argument("--drop", action="append", metavar="COL", help="column to drop; repeatable")
    group.add_argument(
        "--large",
        choices=("index", "embedding", "one-hot"),
        help="encoding of high-cardinality columns (default: index)",
    )
    group.add_argument(
        "--separator", metavar="TEXT", help="delimiter of multi-valued cells (default: detected)"
    )
    for name, help_text in _INTEGER_OPTION_HELP.items():
        group.add_argument(to_flag(name), type=int, metavar="N", help=help_text)


def _run_command(args: Namespace) -> None:
    from kinvec.formats.table_writer import write_encoded_features
    from kinvec.io.readers.feature_tables import read_feature_table
    from kinvec.io.tabular.sources import bind_query
    from kinvec.preprocessing.features import Features

    fit_options = select_arguments(args, _FIT_OPTIONS)
    if args.using:
        reject_unused_options(fit_options, "with --using, which loads a fitted encoder")
    output_paths = [path for path in (args.output, args.save) if path]
    _check_output_paths(args, output_paths)
    sources = bind_query(args.paths, args.query)
    if args.using:
        features = Features.load(args.using)
        table = features.read_cells(sources, args.encoding)
    else:
        column_names = [*(args.categorical or ()), *(args.drop or ())]
        table = read_feature_table(sources, args.encoding, *column_names)
        features = Features.fit(table, **fit_options)
    encoded_blocks, missing_counts = zip(
        *(column.encode_block(table) for column in features.columns), strict=True
    )
    column_reports = list(map(_create_column_report, features.columns, missing_counts))
    _print_reports(column_reports, len(table.frame), args.json)
    if args.output:
        write_encoded_features(args.output, features.names(), list(encoded_blocks))
    if args.save:
        features.save(args.save)
    for path in output_paths:
        log_info(f"Wrote {describe_output(path)}.")


def _check_output_paths(args: Namespace, output_paths: list[str]) -> None:
    if args.output and args.save and Path(args.output).resolve() == Path(args.save).resolve():
        raise InputError(f"-o and --save must differ; both are the same file, {args.output}.")
    input_paths = list_source_files(args.paths)
    for output_path in output_paths:
        check_output_path(output_path, [*input_paths, args.using or "-"])


def _create_column_report(column: "ColumnEncoder", missing_count: int) -> _ColumnReport:
    return {
        "column": column.name,
        "categories": len(column.categories),
        "encoding": column.encoding,
        "dimension": column.dim,
        "parameters": column.parameter_count,
        "bytes": _BYTES_PER_PARAMETER * column.parameter_count,
        "blank": missing_count,
    }


def _print_reports(column_reports: list[_ColumnReport], row_count: int, as_json: bool) -> None:
    if as_json:
        print_json({"rows": row_count, "columns": column_reports})
    else:
        print_table([_TABLE_HEADER, *map(_format_report_row, column_reports)])
    parameter_count = sum(report["parameters"] for report in column_reports)
    total_size = _format_size(_BYTES_PER_PARAMETER * parameter_count)
    log_info(f"Rows: {row_count:,}. Parameters: {parameter_count:,} ({total_size}).")


def _format_report_row(report: _ColumnReport) -> list[str]:
    category_count, dimension = report["categories"], report["dimension"]
    parameter_count = report["parameters"]
    return [
        escape_control_characters(report["column"]),
        "" if report["encoding"] == "number" else f"{category_count:,}",
        report["encoding"],
        f"{dimension:,}",
        f"{category_count:,} x {dimension} = {parameter_count:,}" if parameter_count else "0",
        _format_size(report["bytes"]),
        f"{report['blank']:,}",
    ]


def _format_size(byte_count: int) -> str:
    exponent = min((len(str(byte_count)) - 1) // 3, 4)
    return f"{byte_count / 1000**exponent:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[exponent]}"


COMMAND = Command(_add_arguments, _run_command, writes_text=lambda args: not is_stdout(args.save))
