"""The arguments and the handler of the command `kinvec info`."""

from argparse import ArgumentParser, Namespace

from kinvec.cli.arguments import add_json_flag, add_model_arguments, load_model
from kinvec.cli.command import Command
from kinvec.cli.model_report import format_model_report
from kinvec.cli.output import log_info, print_diagnostic, print_fields, print_json
from kinvec.model.integrity import verify_model
from kinvec.model.model import Model


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    parser.add_argument(
        "--verify", action="store_true", help="read the whole file and verify its checksums"
    )


def _run_command(args: Namespace) -> None:
    model = load_model(args)
    if args.verify:
        _verify_and_report(model, args.model)
    if args.json:
        print_json(model.info)
    else:
        print_fields(format_model_report(model))


def _verify_and_report(model: Model, path: str) -> None:
    """Run the server's integrity checks on `model`, loaded from `path`, and report the result."""
    verify_model(model)
    if model.verify_checksums():
        log_info(f"Verified {path}: its checksums match, and its arrays are consistent.")
    else:
        print_diagnostic(
            f"{path} has no checksums, so only the consistency of its arrays was verified."
        )


COMMAND = Command(_add_arguments, _run_command)
