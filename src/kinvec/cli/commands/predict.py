"""The arguments and the handler of the command `kinvec predict`."""

from argparse import ArgumentParser, Namespace

from kinvec.cli.arguments import add_json_flag, add_model_arguments, decode_argument, load_model
from kinvec.cli.command import Command
from kinvec.cli.output import print_score


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    parser.add_argument("key", metavar="KEY", type=decode_argument, help="item id or label")
    parser.add_argument(
        "--user", required=True, metavar="KEY", type=decode_argument, help="user id"
    )


def _run_command(args: Namespace) -> None:
    print_score(load_model(args).predict(args.user, args.key), args.json)


COMMAND = Command(_add_arguments, _run_command)
