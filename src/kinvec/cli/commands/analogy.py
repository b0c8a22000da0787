"""The arguments and the handler of the command `kinvec analogy`."""

from argparse import ArgumentParser, Namespace

from kinvec.cli.arguments import (
    add_json_flag,
    add_k_flag,
    add_model_arguments,
    decode_argument,
    load_model,
)
from kinvec.cli.command import Command
from kinvec.cli.filters import add_search_flags, read_search_options
from kinvec.cli.output import print_hits


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    parser.add_argument(
        "--plus",
        action="append",
        required=True,
        metavar="KEY",
        type=decode_argument,
        help="key whose vector is added; repeatable",
    )
    parser.add_argument(
        "--minus",
        action="append",
        default=[],
        metavar="KEY",
        type=decode_argument,
        help="key whose vector is subtracted; repeatable",
    )
    add_k_flag(parser)
    add_search_flags(parser.add_argument_group("candidate filters"))


def _run_command(args: Namespace) -> None:
    model = load_model(args)
    hits = model.analogy(args.plus, args.minus, args.k, **read_search_options(args, model))
    print_hits(hits, args.json)


COMMAND = Command(_add_arguments, _run_command)
