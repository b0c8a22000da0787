"""Support for the output path `-`, which means standard output."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from kinvec.errors import InputError
from kinvec.storage.stdout import check_binary_stdout, is_stdout, reserve_stdout

_OUTPUT_ARGUMENTS = ("output", "file", "save")


@contextmanager
def redirect_reports(args: Namespace) -> Iterator[None]:
    """If an output path is `-`, send everything else that the command prints to standard error.

    Raises `InputError`, before any work starts, for binary output to a terminal.
    """
    arguments = vars(args)
    if is_stdout(arguments.get("checkpoint")):
        raise InputError("--checkpoint must be a file path; got '-' (standard output).")
    if not any(is_stdout(arguments.get(name)) for name in _OUTPUT_ARGUMENTS):
        yield
        return
    if not args.command.writes_text(args):
        check_binary_stdout()
    if "checkpoint" in arguments and args.checkpoint is None:
        args.no_checkpoint = True  # the default checkpoint path derives from the output path
    with reserve_stdout():
        yield
