"""The arguments and the handler of the command `kinvec delete-users`."""

from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.cli.arguments import decode_argument
from kinvec.cli.command import Command
from kinvec.cli.output import log_info
from kinvec.errors import InputError
from kinvec.storage.atomic import check_output_path, guard_model_rewrite
from kinvec.storage.stdout import describe_output


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model of an interaction log or a graph")
    parser.add_argument(
        "user_ids", metavar="USER", nargs="*", type=decode_argument, help="user ids to delete"
    )
    parser.add_argument("--users", metavar="FILE", help="user ids, one per line or in a table")
    parser.add_argument(
        "-o", "--output", metavar="MODEL", help="output model file (default: overwrite MODEL)"
    )


def _run_command(args: Namespace) -> None:
    from kinvec.io.readers.key_lists import read_key_list

    if not args.user_ids and args.users is None:
        raise InputError(
            "No user ids were specified; expected at least one USER argument, or --users FILE."
        )
    output_path = args.output or args.model
    check_output_path(output_path, [] if args.users is None else [args.users])
    with guard_model_rewrite(args.model, output_path):
        previous_model = kinvec.load(args.model)
        user_ids = list(args.user_ids)
        if args.users is not None:
            # Inferring the column from its values could select counts that resemble user ids.
            find_rows = previous_model.users.key_resolver.find_rows
            user_ids += read_key_list(args.users, find_rows, "user", infer_column=False)
        model = kinvec.delete_users(previous_model, user_ids)
        model.save(output_path)
    remaining_count = len(model.users)
    deleted_count = len(previous_model.users) - remaining_count
    log_info(f"Users deleted: {deleted_count:,}. Remaining: {remaining_count:,}.")
    log_info(f"Saved {describe_output(output_path)}.")


COMMAND = Command(_add_arguments, _run_command)
