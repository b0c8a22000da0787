"""The arguments and the handler of the command `kinvec train graph`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import kinvec
from kinvec.algorithms.graph_config import GRAPH_PARAMETERS
from kinvec.cli.arguments import add_encoding_flag, add_input_paths, add_query_flag
from kinvec.cli.command import Command
from kinvec.cli.training import run_trainer
from kinvec.cli.training_arguments import (
    add_checkpoint_flags,
    add_edge_column_flags,
    add_hyperparameter_flags,
    add_model_output_flag,
)

_READ_OPTIONS = ("source", "target", "weight", "directed", "labels", "encoding", "query")


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_output_flag(parser)
    add_input_paths(parser, "FILE")
    group = parser.add_argument_group("edge list input")
    add_edge_column_flags(group)
    group.add_argument("--weight", metavar="COL", help="edge weight column")
    group.add_argument(
        "--directed",
        action=BooleanOptionalAction,
        help="treat edges as directed (default: if the column names imply a direction, such as "
        "follower and followee)",
    )
    group.add_argument("--labels", metavar="FILE", help="table of node ids and labels")
    add_encoding_flag(group)
    add_query_flag(group)
    add_hyperparameter_flags(parser, GRAPH_PARAMETERS, "Defaults are derived from the graph.")
    add_checkpoint_flags(parser)


def _run_command(args: Namespace) -> None:
    run_trainer(args, kinvec.train_graph, "steps", (*GRAPH_PARAMETERS, *_READ_OPTIONS))


COMMAND = Command(_add_arguments, _run_command)
