"""The arguments and the handler of the command `kinvec train text`."""

from argparse import ArgumentParser, Namespace

from kinvec.algorithms.word2vec.config import WORD2VEC_PARAMETERS
from kinvec.cli.arguments import add_query_flag
from kinvec.cli.command import Command
from kinvec.cli.distributed_launch import get_api_module
from kinvec.cli.training import run_trainer
from kinvec.cli.training_arguments import (
    TEXT_READ_OPTIONS,
    add_checkpoint_flags,
    add_hyperparameter_flags,
    add_model_output_flag,
    add_text_arguments,
)


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_output_flag(parser)
    group = add_text_arguments(parser)
    add_query_flag(group)
    group.add_argument(
        "--pretokenized", action="store_true", help="split on whitespace, without normalization"
    )
    add_hyperparameter_flags(parser, WORD2VEC_PARAMETERS, "Defaults are derived from the corpus.")
    add_checkpoint_flags(parser)


def _run_command(args: Namespace) -> None:
    option_names = (*WORD2VEC_PARAMETERS, *TEXT_READ_OPTIONS, "pretokenized", "query")
    run_trainer(args, get_api_module().train_text, "tokens", option_names)


COMMAND = Command(_add_arguments, _run_command, supports_distributed=lambda args: True)
