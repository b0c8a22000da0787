"""The arguments and the handler of the command `kinvec together`."""

from argparse import ArgumentParser, Namespace

from kinvec.cli.arguments import (
    add_json_flag,
    add_k_flag,
    add_model_arguments,
    decode_argument,
    load_model,
)
from kinvec.cli.command import Command
from kinvec.cli.filters import add_key_list_flags, read_key_list_options
from kinvec.cli.output import print_hits


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    parser.add_argument("key", metavar="KEY", type=decode_argument, help="item id or label")
    add_k_flag(parser)
    parser.add_argument(
        "--event",
        metavar="NAME",
        type=decode_argument,
        help="count only this event type, such as buy",
    )
    add_key_list_flags(parser.add_argument_group("candidate filters"))


def _run_command(args: Namespace) -> None:
    model = load_model(args)
    hits = model.together(args.key, args.k, event=args.event, **read_key_list_options(args, model))
    print_hits(hits, args.json, "no candidate co-occurs with the item")


COMMAND = Command(_add_arguments, _run_command)
