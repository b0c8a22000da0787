"""The arguments and the handler of the command `kinvec explore`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import kinvec
from kinvec.cli.arguments import add_model_arguments, decode_argument, load_model, select_arguments
from kinvec.cli.command import Command
from kinvec.cli.output import log_info
from kinvec.cli.scatter_arguments import SCATTER_OPTIONS, add_scatter_flags
from kinvec.storage.atomic import check_output_path
from kinvec.storage.stdout import is_stdout


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="output HTML file")
    parser.add_argument(
        "--title", type=decode_argument, help="page title (default: the model's file name)"
    )
    add_scatter_flags(parser, default_point_count=50_000)


def _run_command(args: Namespace) -> None:
    check_output_path(args.output, filter(None, [args.model, args.table]))
    options = select_arguments(args, (*SCATTER_OPTIONS, "title"))
    options.setdefault("title", decode_argument(Path(args.model).name.removesuffix(".kinvec")))
    kinvec.explore(load_model(args), args.output, **options)
    if is_stdout(args.output):
        log_info("Wrote standard output.")
    else:
        log_info(f"Wrote {args.output}: {Path(args.output).stat().st_size / 1e6:,.1f} MB.")


COMMAND = Command(_add_arguments, _run_command, writes_text=lambda args: True)
