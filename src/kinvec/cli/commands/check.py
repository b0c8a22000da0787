"""The arguments and the handler of the command `kinvec check`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import kinvec
from kinvec.cli.arguments import (
    add_image_query_flags,
    add_json_flag,
    add_model_arguments,
    decode_argument,
    load_model,
    select_arguments,
)
from kinvec.cli.command import Command
from kinvec.cli.output import print_json
from kinvec.storage.stdout import escape_control_characters


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    parser.add_argument("frames", metavar="FRAME", nargs="+", help="image frames of one scene")
    parser.add_argument(
        "--product", required=True, metavar="KEY", type=decode_argument, help="expected product"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="X",
        help="maximum score margin by which another product may exceed the expected one",
    )
    add_image_query_flags(parser, "encoder device, such as cpu or cuda")


def _run_command(args: Namespace) -> None:
    options = select_arguments(args, ("crop", "tolerance", "device"))
    result = kinvec.check(load_model(args), args.product, args.frames, **options)
    if args.json:
        print_json(asdict(result))
        return
    verdict_text = (
        f"{'Match' if result.match else 'No match'}: {result.product} scores {result.score:.3f}"
    )
    if result.score < result.floor:
        verdict_text += f", below the minimum score of {result.floor:.3f}"
    if result.rival is not None:
        verdict_text += f"; {result.rival} {'leads' if result.margin < 0 else 'trails'} by "
        verdict_text += f"{abs(result.margin):.3f} (tolerance {result.tolerance:.3f})"
    print(escape_control_characters(verdict_text + "."))


COMMAND = Command(_add_arguments, _run_command)
