"""The arguments and the handler of the command `kinvec tune`."""

import time
from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.cli.arguments import add_json_flag, select_arguments
from kinvec.cli.command import Command
from kinvec.cli.flags import format_as_flags
from kinvec.cli.output import log_info, print_json
from kinvec.cli.training import check_training_output, save_and_summarize
from kinvec.cli.training_arguments import RECOMMENDER_OPTIONS, add_recommender_arguments


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=float,
        default=60,
        metavar="SECONDS",
        help="time budget of the search (default: 60)",
    )
    parser.add_argument(
        "-o", "--output", metavar="MODEL", help="train the best configuration and save it here"
    )
    add_recommender_arguments(parser)
    add_json_flag(parser)


def _run_command(args: Namespace) -> None:
    from kinvec.cli.progress import display_progress

    if args.output is not None:
        check_training_output(args)
    start_time = time.perf_counter()
    options = select_arguments(args, (*RECOMMENDER_OPTIONS, "budget"))
    with display_progress("events", args.quiet) as progress:
        result = kinvec.tune(*args.paths, train=bool(args.output), progress=progress, **options)
    if args.json:
        print_json(
            {
                "settings": result.settings,
                "score": result.score,
                "default_score": result.default_score,
                "trials": result.trials,
            }
        )
    else:
        print(format_as_flags(result.settings), flush=True)
        log_info(
            f"Trials: {result.trials:,}. Validation NDCG@50: {result.score:.4f} "
            f"({result.default_score:.4f} with the default hyperparameters)."
        )
    if result.model is not None:
        save_and_summarize(result.model, args.output, start_time)


COMMAND = Command(_add_arguments, _run_command)
