"""The record that declares a command."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NamedTuple


class Command(NamedTuple):
    """A command's arguments, handler and capabilities.

    Attributes:
        add_arguments: Adds the command's arguments to its parser.
        run: Executes the command. It imports slow dependencies itself, so that `--help` is fast.
        writes_text: Returns whether the output file is text, so that `-o -` may be a terminal.
        supports_distributed: Returns whether the ranks of a torchrun job divide the work.
    """

    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], None]
    writes_text: Callable[[Namespace], bool] = lambda args: False
    supports_distributed: Callable[[Namespace], bool] = lambda args: False
