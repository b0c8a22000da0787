"""The arguments and the handler of the command `kinvec similarity`."""

from argparse import ArgumentParser, Namespace

from kinvec.cli.arguments import add_json_flag, add_model_arguments, decode_argument, load_model
from kinvec.cli.command import Command
from kinvec.cli.output import print_score


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    parser.add_argument(
        "keys", metavar="KEY", type=decode_argument, nargs=2, help="two keys or labels"
    )


def _run_command(args: Namespace) -> None:
    print_score(load_model(args).similarity(*args.keys), args.json)


COMMAND = Command(_add_arguments, _run_command)
