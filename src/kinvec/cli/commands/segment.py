"""The arguments and the handler of the command `kinvec segment`."""

import sys
from argparse import ArgumentParser, Namespace

from kinvec.cli.arguments import select_arguments
from kinvec.cli.command import Command
from kinvec.cli.output import log_info
from kinvec.cli.training import check_training_output
from kinvec.cli.training_arguments import TEXT_READ_OPTIONS, add_text_arguments
from kinvec.storage.atomic import write_compressed_atomically
from kinvec.storage.stdout import describe_output


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="output file (default: standard output)"
    )
    add_text_arguments(parser)


def _run_command(args: Namespace) -> None:
    from kinvec.io.readers.corpus.segmentation import iter_segmented_text
    from kinvec.io.readers.corpus.text_reader import TextReader

    if args.output is not None:
        check_training_output(args)
    reader = TextReader(args.paths, **select_arguments(args, TEXT_READ_OPTIONS))
    encoded_chunks = map(str.encode, iter_segmented_text(reader))
    if args.output is None:
        sys.stdout.buffer.writelines(encoded_chunks)
        return
    with write_compressed_atomically(args.output) as file:
        file.writelines(encoded_chunks)
    log_info(f"Wrote {describe_output(args.output)}.")


COMMAND = Command(_add_arguments, _run_command, writes_text=lambda args: True)
