"""The arguments and the handler of the command `kinvec align`."""

from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.cli.arguments import add_json_flag, add_k_flag
from kinvec.cli.command import Command
from kinvec.cli.output import log_info, print_hits, print_json
from kinvec.storage.atomic import check_output_path, guard_model_rewrite
from kinvec.storage.stdout import describe_output


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the retrained model, which is rotated")
    parser.add_argument(
        "earlier", metavar="EARLIER", help="the previous model, which defines the embedding space"
    )
    parser.add_argument(
        "-o", "--output", metavar="MODEL", help="output model file (default: report only)"
    )
    add_k_flag(parser, "number of keys to report")
    parser.add_argument(
        "--min-count",
        type=int,
        default=1,
        metavar="N",
        help="report only keys with at least this frequency in both models (default: 1)",
    )
    add_json_flag(parser)


def _run_command(args: Namespace) -> None:
    if args.output is not None:
        check_output_path(args.output, [args.earlier])
    with guard_model_rewrite(args.model, args.output):
        alignment = kinvec.align(args.model, args.earlier, args.k, args.min_count)
        if args.output is not None:
            alignment.model.save(args.output)
    if args.json:
        print_json(
            {
                "shared": alignment.shared,
                "before": alignment.before,
                "after": alignment.after,
                "moved": alignment.moved.to_dict()["hits"],
            }
        )
    else:
        print_hits(alignment.moved, False, "no shared key reaches --min-count")
        log_info(
            f"Shared keys: {alignment.shared:,}. Mean cosine similarity to the previous model: "
            f"{alignment.before:.3f} before alignment, {alignment.after:.3f} after. "
            "Scores are cosine distances."
        )
    if args.output is not None:
        log_info(f"Saved {describe_output(args.output)}.")


COMMAND = Command(_add_arguments, _run_command)
