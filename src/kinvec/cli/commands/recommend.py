"""The arguments and the handler of the command `kinvec recommend`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from kinvec.cli.arguments import (
    add_json_flag,
    add_k_flag,
    add_model_arguments,
    add_result_output_flag,
    check_result_output,
    decode_argument,
    load_model,
    select_arguments,
)
from kinvec.cli.command import Command
from kinvec.cli.distributed_launch import get_api_module, join_process_group
from kinvec.cli.filters import (
    SEARCH_DEVICE_HELP,
    add_search_flags,
    read_key_file,
    read_search_options,
)
from kinvec.cli.output import log_info, print_diagnostic, print_hits
from kinvec.errors import InputError
from kinvec.storage.stdout import describe_output

_QUERY_OPTIONS = ("repeats", "active", "explain", "device")
_MAX_REPORTED_UNKNOWN_KEYS = 3


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_json_flag(parser)
    query_group = parser.add_mutually_exclusive_group()
    query_group.add_argument("--user", metavar="KEY", type=decode_argument, help="user id")
    query_group.add_argument(
        "--history",
        action="append",
        metavar="KEY",
        type=decode_argument,
        help="item in an anonymous user's history; repeatable, oldest first",
    )
    query_group.add_argument("--users", metavar="FILE", help="user ids, one per line; requires -o")
    query_group.add_argument("--all", action="store_true", help="query every user; requires -o")
    parser.add_argument(
        "--attributes",
        action="append",
        metavar="COL=VALUE",
        type=decode_argument,
        help="a new user's value of a --user-features column, such as age=31; repeatable",
    )
    add_result_output_flag(parser)
    add_k_flag(parser)
    parser.add_argument(
        "--explain",
        action="store_true",
        help="list the history items that contribute most to each score",
    )
    parser.add_argument("--device", help=SEARCH_DEVICE_HELP)
    filter_group = parser.add_argument_group("candidate filters")
    filter_group.add_argument(
        "--repeats",
        action=BooleanOptionalAction,
        help="whether items in the history are candidates (default: as set in training)",
    )
    filter_group.add_argument(
        "--active",
        metavar="TIME",
        help="only items with an event in this final period of the log, such as 30d",
    )
    add_search_flags(filter_group)


def _run_command(args: Namespace) -> None:
    if not args.all and (args.user, args.history, args.users, args.attributes) == (None,) * 4:
        args.parser.error("one of --user, --history, --attributes, --users and --all is required")
    if args.output is None:
        _print_recommendations(args)
    else:
        _export_recommendations(args)


def _print_recommendations(args: Namespace) -> None:
    if args.all or args.users is not None:
        raise InputError("--all and --users require an output table; got no -o. Pass -o FILE.")
    model = load_model(args)
    options = select_arguments(args, _QUERY_OPTIONS)
    hits = model.recommend(
        args.user,
        args.k,
        history=args.history,
        attributes=args.attributes,
        **options,
        **read_search_options(args, model),
    )
    key_resolver = model.key_resolver if args.user is None else model.users.key_resolver
    for key in hits.ignored[:_MAX_REPORTED_UNKNOWN_KEYS]:
        if key == args.user or key in (args.history or ()):
            print_diagnostic(f"Ignored: {key_resolver.make_unknown_key_error(key)}")
        else:
            print_diagnostic(f"Ignored: fewer than two users have the attribute {key!r}.")
    if unreported_keys := hits.ignored[_MAX_REPORTED_UNKNOWN_KEYS:]:
        print_diagnostic(f"Ignored: {len(unreported_keys):,} more unknown keys.")
    print_hits(
        hits, args.json, "no candidate item remains", lambda key: model.get_label(key) or key
    )


def _export_recommendations(args: Namespace) -> None:
    if args.history or args.attributes or args.json:
        raise InputError(
            "-o requires --user, --users or --all, and cannot be combined with --history, "
            "--attributes or --json."
        )
    export_recommended = get_api_module().export_recommended
    with join_process_group() as is_rank_zero:
        if is_rank_zero:
            input_paths = args.model, args.users, args.allow, args.deny
            check_result_output(args.output, input_paths)
        model = load_model(args)
        user_ids = None if args.user is None else [args.user]
        if args.users is not None:
            user_ids = read_key_file(args.users, model.users, "user")
        options = select_arguments(args, _QUERY_OPTIONS)
        export_recommended(
            model, args.output, user_ids, args.k, **options, **read_search_options(args, model)
        )
    if is_rank_zero:
        user_count = len(model.users if user_ids is None else user_ids)
        log_info(f"Wrote {describe_output(args.output)}. Users: {user_count:,}.")


COMMAND = Command(
    _add_arguments,
    _run_command,
    writes_text=lambda args: True,
    supports_distributed=lambda args: args.output is not None,
)
