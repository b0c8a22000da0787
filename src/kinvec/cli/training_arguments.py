"""Shared command-line arguments of the commands that read training data."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Collection, Mapping
from dataclasses import fields

from kinvec.algorithms.recommenders.registry import RECOMMENDER_PARAMETERS
from kinvec.cli.arguments import (
    ArgumentContainer,
    add_encoding_flag,
    add_input_paths,
    add_query_flag,
)
from kinvec.cli.flags import to_flag
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.training.parameters import ParameterSpec

TEXT_READ_OPTIONS = ("stopwords", "user_dict", "encoding")
INTERACTION_READ_OPTIONS = tuple(field.name for field in fields(InteractionReadOptions))
RECOMMENDER_OPTIONS = (*INTERACTION_READ_OPTIONS, *RECOMMENDER_PARAMETERS, "repeats", "query")
USER_DICT_HELP = "user dictionary in jieba's format: words that the tokenizer does not split"

_METAVAR_BY_TYPE: dict[type, str] = {int: "N", float: "X"}
_METAVAR_BY_NAME = {"vectors": "MODEL", "encoder": "NAME"}


def add_model_output_flag(parser: ArgumentParser) -> None:
    """Add the required flag -o, for the model file to write."""
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="output model file")


def add_hyperparameter_flags(
    parser: ArgumentParser, specs: Mapping[str, ParameterSpec], description: str | None = None
) -> None:
    """Add a flag for each of `specs`. Its default is None, so that the library selects a value."""
    group = parser.add_argument_group("hyperparameters", description)
    for name, spec in specs.items():
        if spec.value_type is bool:
            group.add_argument(to_flag(name), action=BooleanOptionalAction, help=spec.help)
        else:
            group.add_argument(
                to_flag(name),
                type=spec.value_type,
                choices=spec.choices or None,
                metavar=_METAVAR_BY_TYPE.get(spec.value_type, _METAVAR_BY_NAME.get(name)),
                help=spec.help,
            )


def add_checkpoint_flags(parser: ArgumentParser) -> None:
    """Add --checkpoint, --no-checkpoint and --checkpoint-every to `parser`."""
    group = parser.add_argument_group(
        "checkpoints", "An interrupted run resumes from its checkpoint when the command is rerun."
    )
    path_group = group.add_mutually_exclusive_group()
    path_group.add_argument(
        "--checkpoint", metavar="FILE", help="checkpoint file (default: MODEL.checkpoint)"
    )
    path_group.add_argument(
        "--no-checkpoint", action="store_true", help="do not write or resume from a checkpoint"
    )
    group.add_argument(
        "--checkpoint-every",
        type=float,
        metavar="SECONDS",
        help="checkpoint interval (default: 60, or longer if writing would exceed 5%% of the "
        "training time)",
    )


def add_text_arguments(parser: ArgumentParser) -> ArgumentContainer:
    """Add the corpus paths and the flags of `TEXT_READ_OPTIONS`; return the flags' group."""
    add_input_paths(parser, "PATH")
    group = parser.add_argument_group("text input")
    group.add_argument("--stopwords", metavar="FILE", help="stop words to remove")
    group.add_argument("--user-dict", metavar="FILE", help=USER_DICT_HELP)
    add_encoding_flag(group)
    return group


def add_edge_column_flags(container: ArgumentContainer) -> None:
    """Add --source and --target, the node columns of an edge list."""
    container.add_argument(
        "--source", metavar="COL", help="source node column, such as follower (default: detected)"
    )
    container.add_argument(
        "--target", metavar="COL", help="target node column, such as followee (default: detected)"
    )


def add_interaction_read_flags(container: ArgumentContainer, names: Collection[str]) -> None:
    """Add a flag for each field of `InteractionReadOptions` that is in `names`."""
    for field in fields(InteractionReadOptions):
        if field.name in names:
            container.add_argument(to_flag(field.name), default=None, **field.metadata)


def add_recommender_arguments(
    parser: ArgumentParser, specs: Mapping[str, ParameterSpec] = RECOMMENDER_PARAMETERS
) -> None:
    """Add the paths of an interaction log, its read options, --repeats and `specs`."""
    add_input_paths(parser, "FILE")
    group = parser.add_argument_group(
        "interaction log input",
        'Specify a column by name, by 1-based index, or as "none". Unspecified columns are '
        "inferred from the header.",
    )
    add_interaction_read_flags(group, INTERACTION_READ_OPTIONS)
    add_query_flag(group)
    parser.add_argument(
        "--repeats",
        action=BooleanOptionalAction,
        help="whether items in a user's history are recommended (default: inferred from the "
        "log's repeat rate)",
    )
    add_hyperparameter_flags(parser, specs, "Defaults are derived from the interaction log.")
