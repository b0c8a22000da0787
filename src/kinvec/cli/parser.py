"""The list of commands, and the argparse parser that is built from it."""

from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from importlib import import_module
from typing import NoReturn

from kinvec import __version__
from kinvec.cli.command import Command
from kinvec.cli.flags import has_quoted_parameter, replace_parameters_with_flags
from kinvec.cli.output import print_diagnostic

# In the order of `--help`, which prints these without importing any command's module. The module of
# "train text" is `commands/train_text.py`.
COMMAND_SUMMARIES = {
    "demo": (
        "Train word embeddings on Python's standard library, and a recommender on synthetic data."
    ),
    "train text": "Train word2vec embeddings on a Chinese, English or mixed corpus.",
    "train log": (
        "Train a recommender on implicit feedback (orders, clicks, plays) or explicit ratings."
    ),
    "train graph": (
        "Train node2vec embeddings on an edge list, for node similarity and link prediction."
    ),
    "train catalog": "Build content-based item embeddings from the text descriptions in a catalog.",
    "train images": "Embed a directory of images with a pretrained encoder, for visual search.",
    "segment": (
        "Tokenize text with the tokenizer of `train text`, and write space-separated tokens."
    ),
    "blend": (
        "Concatenate a catalog's text, image and interaction embeddings into one hybrid model."
    ),
    "check": "Verify that image frames show the expected product, and report the best alternative.",
    "update": "Update a model incrementally with new text, events, edges, descriptions or images.",
    "delete-users": "Delete users' ids, histories and embeddings from a model.",
    "align": (
        "Procrustes-align a retrained model to a previous one, and list the keys that drifted most."
    ),
    "similar": (
        "List the nearest neighbors of a key, user, vector, text or image by cosine similarity."
    ),
    "similarity": "Compute the cosine similarity of two keys.",
    "analogy": "List the nearest neighbors of a vector sum, such as king + woman - man.",
    "odd-one-out": (
        "Rank keys by ascending cosine similarity to their mean, so that the outlier is first."
    ),
    "recommend": "Recommend the top-k items for a user, for an item history, or for all users.",
    "together": "List the items that co-occur most often with an item in a basket or session.",
    "predict": "Predict a user's rating of an item, with a model trained with --method ratings.",
    "evaluate": (
        "Evaluate recommenders on held-out interactions, or word embeddings on benchmark files."
    ),
    "tune": "Tune a recommender's method and hyperparameters on a validation split.",
    "encode": "Encode a table's categorical features as one-hot columns, indices or embeddings.",
    "plot": (
        "Plot a 2-D projection, a heatmap, vector arrows, a similarity matrix or the loss curve."
    ),
    "explore": "Write a self-contained HTML page that visualizes and queries a model offline.",
    "index": (
        "Build an approximate nearest neighbor index for a target recall, or quantize the vectors."
    ),
    "serve": "Serve queries over HTTP, and reload the model whenever its file is replaced.",
    "info": "Print a model's size, hyperparameters and training statistics.",
    "export": "Export a model's embeddings in another file format.",
}
COMMAND_NAMES = tuple(COMMAND_SUMMARIES)
_TRAIN_SUMMARY = "Train a model on text, an interaction log, a graph, a catalog or images."


class _Parser(ArgumentParser):
    """Reports a usage error in one line. Subparsers inherit this class."""

    def error(self, message: str) -> NoReturn:
        """Print `message` to standard error without the usage text, and exit with code 2."""
        print_diagnostic(f"Error: {message[0].upper()}{message[1:]}. See `{self.prog} --help`.")
        self.exit(2)


def build_parser(command_names: Collection[str] = COMMAND_NAMES) -> ArgumentParser:
    """Return the parser, with the arguments of `command_names`; by default, of all commands.

    Parsing one of them sets `command` to its `Command` and `parser` to its subparser.
    """
    root_parser = _Parser(
        prog="kinvec",
        description="Train embeddings and recommenders on text, interaction logs, graphs, catalogs "
        "and images; query nearest neighbors and recommendations.",
        epilog="Start with `kinvec demo`. `kinvec COMMAND --help` lists a command's options. "
        "`-o -` writes to standard output.",
    )
    root_parser.add_argument("--version", action="version", version=f"kinvec {__version__}")
    root_subparsers = root_parser.add_subparsers(title="commands", metavar="COMMAND")
    train_subparsers = None
    for name, summary in COMMAND_SUMMARIES.items():
        subparsers = root_subparsers
        if name.startswith("train "):
            if train_subparsers is None:
                train_parser = root_subparsers.add_parser(
                    "train", help=_TRAIN_SUMMARY, description=_TRAIN_SUMMARY
                )
                train_subparsers = train_parser.add_subparsers(
                    title="input types", metavar="KIND", required=True
                )
            subparsers = train_subparsers
        parser = subparsers.add_parser(
            name.split()[-1], help=summary, description=summary, allow_abbrev=False
        )
        if name in command_names:
            _configure_parser(parser, _load_command(name))
    return root_parser


def select_commands(argv: Sequence[str]) -> Sequence[str]:
    """Return the commands whose arguments are needed to parse `argv`.

    Importing only their modules shortens start-up.
    """
    if not argv or argv[0] in ("-h", "--help", "--version"):
        return []
    for name in COMMAND_NAMES:
        command_words = name.split()
        if list(argv[: len(command_words)]) == command_words:
            return [name]
    return COMMAND_NAMES


def format_diagnostic(message: str, parser: ArgumentParser) -> str:
    """Return a library `message` with flags in place of its Python parameters.

    A parameter that the running command's `parser` lacks takes its flag from a training command,
    since a query's error message often names a training parameter.
    """
    message = replace_parameters_with_flags(message, parser)
    for name in COMMAND_NAMES:
        if name.startswith("train ") and has_quoted_parameter(message):
            training_parser = _Parser()
            _load_command(name).add_arguments(training_parser)
            message = replace_parameters_with_flags(message, training_parser)
    return message


def _load_command(name: str) -> Command:
    module_name = name.replace(" ", "_").replace("-", "_")
    command: Command = import_module(f"kinvec.cli.commands.{module_name}").COMMAND
    return command


def _configure_parser(parser: ArgumentParser, command: Command) -> None:
    parser.set_defaults(command=command, parser=parser)
    parser.add_argument(
        "-q", "--quiet", action="store_true", help="suppress progress and summary messages"
    )
    command.add_arguments(parser)
    for action in parser._actions:  # help text from the library names Python parameters
        if action.help:
            action.help = replace_parameters_with_flags(action.help, parser)
