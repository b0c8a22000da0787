"""The arguments and the handler of the command `kinvec blend`."""

import time
from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.cli.arguments import parse_numbers
from kinvec.cli.command import Command
from kinvec.cli.training import save_and_summarize
from kinvec.cli.training_arguments import add_model_output_flag
from kinvec.storage.atomic import check_output_path


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_output_flag(parser)
    parser.add_argument("paths", metavar="MODEL", nargs="+", help="models of the same items")
    parser.add_argument(
        "--weights", type=parse_numbers, metavar="LIST", help="one weight per model, such as 2,1,1"
    )


def _run_command(args: Namespace) -> None:
    check_output_path(args.output, args.paths)
    start_time = time.perf_counter()
    save_and_summarize(kinvec.blend(args.paths, args.weights), args.output, start_time)


COMMAND = Command(_add_arguments, _run_command)
