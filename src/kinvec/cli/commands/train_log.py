"""The arguments and the handler of the command `kinvec train log`."""

from argparse import ArgumentParser, Namespace

from kinvec.cli.command import Command
from kinvec.cli.distributed_launch import get_api_module
from kinvec.cli.training import run_trainer
from kinvec.cli.training_arguments import (
    RECOMMENDER_OPTIONS,
    add_checkpoint_flags,
    add_model_output_flag,
    add_recommender_arguments,
)


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_output_flag(parser)
    add_recommender_arguments(parser)
    add_checkpoint_flags(parser)


def _run_command(args: Namespace) -> None:
    run_trainer(args, get_api_module().train_log, "events", RECOMMENDER_OPTIONS)


COMMAND = Command(_add_arguments, _run_command, supports_distributed=lambda args: True)
