"""The arguments and the handler of the command `kinvec similar`."""

from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.cli.arguments import (
    add_image_query_flags,
    add_json_flag,
    add_k_flag,
    add_model_arguments,
    add_result_output_flag,
    check_result_output,
    decode_argument,
    load_model,
    parse_numbers,
    select_arguments,
)
from kinvec.cli.command import Command
from kinvec.cli.filters import (
    SEARCH_DEVICE_HELP,
    add_search_flags,
    read_key_file,
    read_search_options,
)
from kinvec.cli.output import log_info, print_hits
from kinvec.errors import InputError
from kinvec.storage.stdout import describe_output


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    query_group = parser.add_mutually_exclusive_group(required=True)
    key_action = query_group.add_argument(
        "key",
        metavar="KEY",
        type=decode_argument,
        nargs="?",
        help="query key or label; put -- before one that starts with a hyphen",
    )
    key_action.nargs = None  # with "?", argparse misses KEY if a flag separates it from MODEL
    query_group.add_argument(
        "--user", metavar="KEY", type=decode_argument, help="query user id; the results are users"
    )
    query_group.add_argument(
        "--vector",
        type=parse_numbers,
        metavar="NUMBERS",
        help='query vector, such as "0.1, -0.2, 0.3"',
    )
    query_group.add_argument("--text", type=decode_argument, help="query text, for a catalog")
    query_group.add_argument("--image", metavar="FILE", help="query image, for an image model")
    query_group.add_argument("--keys", metavar="FILE", help="query keys, one per line; requires -o")
    query_group.add_argument("--all", action="store_true", help="query every key; requires -o")
    add_result_output_flag(parser)
    add_image_query_flags(
        parser, f"{SEARCH_DEVICE_HELP}; with --text or --image, the encoder device"
    )
    add_k_flag(parser)
    add_search_flags(parser.add_argument_group("candidate filters"))


def _run_command(args: Namespace) -> None:
    if args.output is None:
        _print_neighbors(args)
    else:
        _export_neighbors(args)


def _print_neighbors(args: Namespace) -> None:
    if args.all or args.keys is not None:
        raise InputError("--all and --keys require an output table; got no -o. Pass -o FILE.")
    model, key = load_model(args), args.key
    if args.user is not None:
        model, key = model.users, args.user
    options = select_arguments(args, ("vector", "text", "image", "crop", "device"))
    hits = model.similar(key, args.k, **options, **read_search_options(args, model))
    print_hits(
        hits, args.json, "the query is empty or has no known token, or no candidate matches it"
    )


def _export_neighbors(args: Namespace) -> None:
    if args.json or select_arguments(args, ("vector", "user", "text", "image", "crop")):
        raise InputError(
            "-o requires KEY, --keys or --all, and cannot be combined with --user, --vector, "
            "--text, --image, --crop or --json."
        )
    check_result_output(args.output, [args.model, args.keys, args.allow, args.deny])
    model = load_model(args)
    keys = read_key_file(args.keys, model)
    if args.key is not None:
        model[args.key]  # raises UnknownKeyError, whereas a batch only reports an unknown key
        keys = [args.key]
    unknown_keys = kinvec.export_similar(
        model, args.output, keys, args.k, device=args.device, **read_search_options(args, model)
    )
    known_count = len(model if keys is None else keys) - len(unknown_keys)
    log_info(f"Wrote {describe_output(args.output)}. Query keys: {known_count:,}.")


COMMAND = Command(_add_arguments, _run_command, writes_text=lambda args: True)
