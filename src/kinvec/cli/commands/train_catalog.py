"""The arguments and the handler of the command `kinvec train catalog`."""

from argparse import ArgumentParser, Namespace

import kinvec
from kinvec.algorithms.content.config import CATALOG_PARAMETERS
from kinvec.cli.arguments import add_encoding_flag, add_input_paths, add_query_flag
from kinvec.cli.command import Command
from kinvec.cli.training import run_trainer
from kinvec.cli.training_arguments import (
    TEXT_READ_OPTIONS,
    USER_DICT_HELP,
    add_hyperparameter_flags,
    add_model_output_flag,
)

_READ_OPTIONS = ("id", "text", "label", "attribute", "vectors", "query", *TEXT_READ_OPTIONS)


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_output_flag(parser)
    add_input_paths(parser, "FILE")
    group = parser.add_argument_group(
        "catalog input", "A directory of text files needs no column options."
    )
    group.add_argument("--id", metavar="COL", help="item id column")
    group.add_argument(
        "--text",
        action="append",
        metavar="COL",
        help="text column, with an optional weight as in title:3; repeatable",
    )
    group.add_argument("--label", metavar="COL", help="item label column")
    group.add_argument(
        "--attribute",
        action="append",
        metavar="COL",
        help="column to store in the model, for --where and --color; repeatable",
    )
    group.add_argument(
        "--stopwords", metavar="FILE", help='stop words that replace the built-in list, or "none"'
    )
    group.add_argument("--user-dict", metavar="FILE", help=USER_DICT_HELP)
    group.add_argument("--vectors", metavar="MODEL", help="word embeddings, for --method words")
    add_encoding_flag(group)
    add_query_flag(group)
    add_hyperparameter_flags(parser, CATALOG_PARAMETERS, "Defaults are derived from the catalog.")


def _run_command(args: Namespace) -> None:
    run_trainer(args, kinvec.train_catalog, "texts", (*CATALOG_PARAMETERS, *_READ_OPTIONS))


COMMAND = Command(_add_arguments, _run_command)
