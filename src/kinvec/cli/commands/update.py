"""The arguments and the handler of the command `kinvec update`."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import kinvec
from kinvec.algorithms.word2vec.config import WORD2VEC_PARAMETERS
from kinvec.cli.arguments import add_query_flag, select_arguments
from kinvec.cli.command import Command
from kinvec.cli.output import log_info
from kinvec.cli.training import check_training_output, resolve_checkpoint_path, save_and_summarize
from kinvec.cli.training_arguments import (
    INTERACTION_READ_OPTIONS,
    add_checkpoint_flags,
    add_edge_column_flags,
    add_hyperparameter_flags,
    add_interaction_read_flags,
)
from kinvec.storage.atomic import guard_model_rewrite
from kinvec.storage.stdout import describe_output

_PARAMETER_SPECS = {
    name: WORD2VEC_PARAMETERS[name]
    for name in ("epochs", "lr", "min_count", "seed", "threads", "device")
} | {
    name: WORD2VEC_PARAMETERS[name]._replace(help=f"text only: {WORD2VEC_PARAMETERS[name].help}")
    for name in ("window", "negative", "exponent", "sample")
}
_PARAMETER_SPECS["min_count"] = _PARAMETER_SPECS["min_count"]._replace(
    help="minimum frequency of a new word or item"
)
_READ_OPTIONS = [name for name in INTERACTION_READ_OPTIONS if name != "target_event"]
_PROGRESS_UNIT_BY_KIND = {"text": "tokens", "log": "events", "graph": "steps"}


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model trained by kinvec")
    parser.add_argument(
        "paths",
        metavar="NEW_DATA",
        nargs="*",
        help="new data, in the training data's format; optional with new features",
    )
    parser.add_argument(
        "-o", "--output", metavar="MODEL", help="output model file (default: overwrite MODEL)"
    )
    parser.add_argument(
        "--freeze", action="store_true", help="freeze the embeddings of the existing keys"
    )
    add_hyperparameter_flags(
        parser, _PARAMETER_SPECS, "Defaults are derived from the initial training run."
    )
    group = parser.add_argument_group(
        "interaction log or edge list input", "Defaults are those of the initial training run."
    )
    add_interaction_read_flags(group, _READ_OPTIONS)
    add_edge_column_flags(group)
    add_query_flag(parser)
    add_checkpoint_flags(parser)


def _run_command(args: Namespace) -> None:
    from kinvec.cli.progress import display_progress
    from kinvec.training.checkpoint import open_checkpoint

    args.output = args.output or args.model
    check_training_output(args)
    start_time = time.perf_counter()
    options = select_arguments(
        args, (*_PARAMETER_SPECS, *_READ_OPTIONS, "source", "target", "query", "freeze")
    )
    with (
        guard_model_rewrite(args.model, args.output),
        open_checkpoint(resolve_checkpoint_path(args), args.checkpoint_every) as checkpoint,
    ):
        previous_model = kinvec.load(args.model)
        progress_unit = _PROGRESS_UNIT_BY_KIND.get(previous_model.info.get("kind", ""), "items")
        with display_progress(progress_unit, args.quiet) as progress:
            model = kinvec.update(
                previous_model, *args.paths, progress=progress, checkpoint=checkpoint, **options
            )
        if model is not previous_model:
            save_and_summarize(model, args.output, start_time)
        elif Path(args.output).resolve() != Path(args.model).resolve():
            model.save(args.output)
            log_info(f"Saved {describe_output(args.output)}, a copy of {args.model}.")


COMMAND = Command(_add_arguments, _run_command)
