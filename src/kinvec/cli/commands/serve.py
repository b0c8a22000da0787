"""The arguments and the handler of the command `kinvec serve`."""

from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.cli.arguments import add_model_arguments, select_arguments
from kinvec.cli.command import Command
from kinvec.cli.interrupts import restore_keyboard_interrupt


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="bind address; a non-loopback address requires a token (default: 127.0.0.1)",
    )
    parser.add_argument(
        "--port", type=int, default=8000, metavar="N", help="TCP port (default: 8000)"
    )
    parser.add_argument(
        "--token",
        help="authentication token (default: the environment variable KINVEC_TOKEN, which is not "
        "visible in the process list)",
    )
    parser.add_argument(
        "--workers", type=int, default=1, metavar="N", help="worker processes (default: 1)"
    )


def _run_command(args: Namespace) -> None:
    options = select_arguments(args, ("host", "port", "token", "workers", "limit", "encoding"))
    restore_keyboard_interrupt()  # so that requests complete and the model copies are deleted
    kinvec.serve(args.model, **options)


COMMAND = Command(_add_arguments, _run_command)
