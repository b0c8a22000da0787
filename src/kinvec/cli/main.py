"""Runs a command, and converts its exceptions to messages and exit codes.

Most imports are deferred, so that the SIGINT handler is installed before they run.
"""

import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from kinvec.cli.interrupts import INTERRUPTED_EXIT_CODE, exit_on_interrupt
from kinvec.errors import KinvecError

if TYPE_CHECKING:
    from argparse import Namespace


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` and return its exit code.

    If `argv` is None, the arguments come from `sys.argv` and SIGINT terminates the process.
    """
    if argv is not None:
        return _parse_and_run(argv)
    with exit_on_interrupt() as cleanup_callbacks:
        from kinvec.storage.atomic import remove_temporary_files

        cleanup_callbacks.append(remove_temporary_files)
        try:
            return _parse_and_run(sys.argv[1:])
        finally:
            _flush_or_discard_stdout()


def _parse_and_run(argv: Sequence[str]) -> int:
    from kinvec.cli.parser import build_parser, select_commands

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    parser = build_parser(select_commands(argv))
    args, unknown_arguments = parser.parse_known_args(argv)
    if unknown_arguments:
        command_parser = vars(args).get("parser", parser)
        command_parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    if "command" not in args:
        parser.print_help(sys.stderr)
        return 2
    return _run_command(args)


def _run_command(args: "Namespace") -> int:
    from kinvec.cli.distributed_launch import check_distributed_support
    from kinvec.cli.output import print_diagnostic, print_log_records
    from kinvec.cli.parser import format_diagnostic
    from kinvec.cli.redirection import redirect_reports

    if args.quiet:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with print_log_records(partial(format_diagnostic, parser=args.parser), args.quiet):
            check_distributed_support(args)
            with redirect_reports(args):
                args.command.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader closed the pipe, as `| head` does
        pass
    except KeyboardInterrupt:
        print_diagnostic("Interrupted.")
        return INTERRUPTED_EXIT_CODE
    except KinvecError as error:
        print_diagnostic(f"Error: {format_diagnostic(str(error), args.parser)}")
        return 1
    except (OSError, MemoryError) as error:
        print_diagnostic(f"Error: {_format_system_error(error)}")
        return 1
    return 0


def _flush_or_discard_stdout() -> None:
    """Flush standard output, or redirect it so that the interpreter's exit reports no error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _format_system_error(error: OSError | MemoryError) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}".strip()
    if not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
