"""`kinvec demo`: word embeddings from Python's source code, and a recommender on synthetic data."""

import time
import tokenize
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import kinvec
from kinvec.cli.command import Command
from kinvec.cli.demo_data import generate_purchases
from kinvec.cli.output import log_info
from kinvec.cli.summary import format_training_summary
from kinvec.errors import InputError
from kinvec.model.model import Model
from kinvec.storage.atomic import check_output_path
from kinvec.storage.stdout import is_stdout

_EXCLUDED_DIRECTORIES = {
    "test",
    "tests",
    "idle_test",
    "encodings",
    "site-packages",
    "dist-packages",
}
_QUERY_WORDS = ("socket", "thread", "directory", "integer", "month")


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL", help="save the word embeddings here")


def _run_command(args: Namespace) -> None:
    _demonstrate_word_embeddings(args.output, args.quiet)
    _demonstrate_recommendations(args.quiet)


def _list_source_files(library_directory: Path) -> list[Path]:
    """Return the Python files under `library_directory`, outside `_EXCLUDED_DIRECTORIES`."""
    paths = []
    for entry in sorted(library_directory.iterdir()):
        if entry.name not in _EXCLUDED_DIRECTORIES:
            paths += [entry, *sorted(entry.rglob("*.py"))]
    return [
        path
        for path in paths
        if path.suffix == ".py"
        and _EXCLUDED_DIRECTORIES.isdisjoint(path.relative_to(library_directory).parts)
    ]


def _iter_paragraphs(paths: list[Path]) -> Iterator[str]:
    """Yield each paragraph as one line, since a source line is shorter than a context window."""
    for path in paths:
        with tokenize.open(path) as file:
            yield from (paragraph.replace("\n", " ") for paragraph in file.read().split("\n\n"))


def _train_and_report(trainer: Callable[..., Model], unit: str, quiet: bool) -> Model:
    """Call `trainer`, then log the elapsed time and the model's training summary."""
    from kinvec.cli.progress import display_progress

    start_time = time.perf_counter()
    with display_progress(unit, quiet, log_epochs=False) as progress:
        model = trainer(progress=progress)
    elapsed_seconds = time.perf_counter() - start_time
    log_info(f"Trained {model.info['settings']['method']} in {elapsed_seconds:.1f} s.")
    for line in format_training_summary(model):
        log_info(line)
    return model


def _demonstrate_word_embeddings(output_path: str | None, quiet: bool) -> None:
    import sysconfig

    if output_path is not None:
        check_output_path(output_path)
    library_directory = Path(sysconfig.get_path("stdlib"))
    source_files = _list_source_files(library_directory)
    if not source_files:
        raise InputError(
            f"The demo corpus is empty: {library_directory} has no .py files. "
            "Run `kinvec train text` on your own corpus."
        )
    log_info(f"Training on {len(source_files):,} files of Python's standard library.")
    trainer = partial(kinvec.train_text, _iter_paragraphs(source_files))
    model = _train_and_report(trainer, "tokens", quiet)
    print()
    for word, hits in zip(_QUERY_WORDS, model.similar_many(_QUERY_WORDS, k=6), strict=True):
        print(f"near {word + ':':11} {', '.join(hits.keys)}")
    print(flush=True)
    if output_path is not None:
        model.save(output_path)
        if not is_stdout(output_path):
            log_info(f"Saved {output_path}. Query it with: kinvec similar {output_path} socket")
    log_info(
        "For your own text: kinvec train text PATH -o my.kinvec; kinvec similar my.kinvec WORD"
    )


def _demonstrate_recommendations(quiet: bool) -> None:
    log_info("")
    log_info("Training on a generated purchase log; its customers and orders are synthetic.")
    model = _train_and_report(partial(kinvec.train_log, generate_purchases()), "events", quiet)
    print("\nIn the generated shop:")
    for history in (["tent"], ["flour", "yeast"], ["bicycle", "helmet", "guitar"]):
        hits = model.recommend(history=history, k=4)
        print(f"after {', '.join(history)}, recommend: {', '.join(hits.keys)}")
    print(f"bought together with canvas: {', '.join(model.together('canvas', k=3).keys)}")
    print(flush=True)
    log_info(
        "For your own log: kinvec train log FILE -o my.kinvec; kinvec recommend my.kinvec --user ID"
    )


COMMAND = Command(_add_arguments, _run_command)
