"""The arguments and the handler of the command `kinvec export`."""

from argparse import ArgumentParser, Namespace

from kinvec.cli.arguments import add_model_arguments, load_model
from kinvec.cli.command import Command
from kinvec.cli.output import log_info
from kinvec.formats.export import FORMATS, export, resolve_format
from kinvec.storage.atomic import check_output_path
from kinvec.storage.stdout import describe_output

_TEXT_FORMATS = (None, "word2vec", "glove")  # without --format, standard output receives text


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    output_group = parser.add_mutually_exclusive_group(required=True)
    file_action = output_group.add_argument(
        "file", metavar="FILE", nargs="?", help="output file, or directory for --format projector"
    )
    file_action.nargs = None  # with "?", argparse misses FILE if a flag separates it from MODEL
    output_group.add_argument("-o", "--output", metavar="FILE", help="alternative to FILE")
    parser.add_argument(
        "--format", choices=FORMATS, help="output format (default: inferred from FILE's suffix)"
    )
    content_group = parser.add_mutually_exclusive_group()
    content_group.add_argument(
        "--users", action="store_true", help="export the user embeddings instead of the items'"
    )
    content_group.add_argument(
        "--without-users",
        action="store_true",
        help="omit user ids, histories and embeddings from a .kinvec file",
    )


def _run_command(args: Namespace) -> None:
    output_path = args.output if args.file is None else args.file
    output_format = resolve_format(output_path, args.format)
    if output_format != "projector":
        check_output_path(output_path, [args.model])
    model = load_model(args).users if args.users else load_model(args)
    export(model, output_path, output_format, without_users=args.without_users)
    shape_text = f"{len(model):,} x {model.info['dim']}"
    log_info(f"Wrote {describe_output(output_path)} as {output_format}: {shape_text}.")


COMMAND = Command(
    _add_arguments, _run_command, writes_text=lambda args: args.format in _TEXT_FORMATS
)
