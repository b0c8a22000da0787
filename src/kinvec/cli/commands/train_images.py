"""The arguments and the handler of the command `kinvec train images`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import kinvec
from kinvec.algorithms.content.config import IMAGE_PARAMETERS
from kinvec.cli.command import Command
from kinvec.cli.training import run_trainer
from kinvec.cli.training_arguments import add_hyperparameter_flags, add_model_output_flag


def _add_arguments(parser: ArgumentParser) -> None:
    add_model_output_flag(parser)
    parser.add_argument("paths", metavar="DIR", nargs=1, help="directory of images")
    parser.add_argument(
        "--products",
        action=BooleanOptionalAction,
        default=True,
        help="treat each subdirectory as one product (default: yes)",
    )
    parser.add_argument(
        "--thumbnails",
        action=BooleanOptionalAction,
        default=True,
        help="store thumbnails in the model, for plot and explore (default: yes)",
    )
    add_hyperparameter_flags(parser, IMAGE_PARAMETERS)


def _run_command(args: Namespace) -> None:
    run_trainer(args, kinvec.train_images, "images", (*IMAGE_PARAMETERS, "products", "thumbnails"))


COMMAND = Command(_add_arguments, _run_command)
