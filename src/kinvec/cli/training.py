"""Output validation, checkpoint paths and model saving for the training commands."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from kinvec.cli.arguments import list_source_files, select_arguments
from kinvec.cli.distributed_launch import join_process_group, run_on_rank_zero
from kinvec.cli.output import log_info
from kinvec.cli.summary import format_training_summary
from kinvec.errors import InputError
from kinvec.io.tabular.files import get_root_directory
from kinvec.model.model import Model
from kinvec.storage.atomic import check_output_path
from kinvec.storage.stdout import describe_output

_INPUT_FILE_FLAGS = (
    "stopwords",
    "user_dict",
    "labels",
    "user_features",
    "item_features",
    "vectors",
)
_MAX_NAME_BYTES = 240  # reserves bytes for the suffix within a file system's 255-byte limit
_TRUNCATED_NAME_LENGTH = 50


def run_trainer(
    args: Namespace, trainer: Callable[..., Model], unit: str, option_names: Iterable[str]
) -> None:
    """Call `trainer` with the input paths and the arguments in `option_names`; save its model.

    `unit` is the unit of progress. A checkpoint is deleted only after the model is saved.
    """
    from kinvec.cli.progress import display_progress
    from kinvec.training.checkpoint import open_checkpoint

    start_time, options = time.perf_counter(), select_arguments(args, option_names)
    with join_process_group() as is_rank_zero, ExitStack() as exit_stack:
        if is_rank_zero:
            check_training_output(args)
        if is_rank_zero and "checkpoint" in args:
            options["checkpoint"] = exit_stack.enter_context(
                open_checkpoint(resolve_checkpoint_path(args), args.checkpoint_every)
            )
        with display_progress(unit, args.quiet or not is_rank_zero) as progress:
            model = trainer(*args.paths, progress=progress, **options)
        run_on_rank_zero(lambda: save_and_summarize(model, args.output, start_time))


def check_training_output(args: Namespace) -> None:
    """Raise InputError if `args.output` is not writable or would overwrite an input."""
    flag_paths = filter(None, map(vars(args).get, _INPUT_FILE_FLAGS))
    check_output_path(args.output, [*list_source_files(args.paths), *flag_paths])


def resolve_checkpoint_path(args: Namespace) -> str | Path | None:
    """Return --checkpoint, or a path beside the output file, or None if there is no checkpoint."""
    output_path = Path(args.output)
    if args.checkpoint is not None:
        if Path(args.checkpoint).resolve() == output_path.resolve():
            raise InputError(
                f"--checkpoint must differ from -o; got {args.checkpoint}, which is also the "
                "output file."
            )
        return str(args.checkpoint)
    if args.no_checkpoint or (output_path.exists() and not output_path.is_file()):
        return None
    output_path = output_path.resolve()
    file_name = output_path.name
    if len(bytes(Path(file_name))) >= _MAX_NAME_BYTES:
        file_name = file_name[:_TRUNCATED_NAME_LENGTH]
    if any(output_path.is_relative_to(get_root_directory(path).resolve()) for path in args.paths):
        file_name = f".{file_name}"  # readers skip hidden files in an input directory
    return output_path.with_name(f"{file_name}.checkpoint")


def save_and_summarize(model: Model, output_path: str, start_time: float) -> None:
    """Save `model` to `output_path`; log its summary and the time since `start_time`."""
    model.save(output_path)
    for line in format_training_summary(model):
        log_info(line)
    elapsed_seconds = time.perf_counter() - start_time
    log_info(f"Saved {describe_output(output_path)} after {elapsed_seconds:.1f} s.")
