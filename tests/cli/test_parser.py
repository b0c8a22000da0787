"""The parser is complete, and its flags equal the parameters of the Python functions."""

import argparse
import inspect
import pkgutil
from operator import attrgetter

import pytest

import kinvec
from kinvec.cli import commands
from kinvec.cli.parser import COMMAND_NAMES, build_parser, select_commands

# Flags that control the terminal output or the output file, which no Python function receives.
CLI_ONLY_FLAGS = {"help", "quiet", "json", "output", "no_checkpoint"}
# Parameters of a callback, of a positional argument or of `-o`, and one with no use in a command.
PYTHON_ONLY_PARAMETERS = {"progress", "key", "path", "memory_map"}

# For each command: the functions that it calls, the flags that no function has, and the
# parameters that have no flag.
FUNCTIONS_BY_COMMAND = {
    "demo": ("", "", ""),
    "train text": ("train_text", "", ""),
    "train log": ("train_log", "", ""),
    "train graph": ("train_graph", "", ""),
    "train catalog": ("train_catalog", "", ""),
    "train images": ("train_images", "", ""),
    "segment": ("segment", "", ""),
    "blend": ("blend", "", ""),
    "check": ("load check", "product", ""),
    "update": ("update", "", ""),
    "delete-users": ("delete_users", "users", ""),
    "align": ("align", "", ""),
    "similar": ("load Model.similar export_similar", "user all", "explain"),
    "similarity": ("load Model.similarity", "", ""),
    "analogy": ("load Model.analogy", "plus", "device"),
    "odd-one-out": ("load Model.odd_one_out", "", ""),
    "recommend": ("load Model.recommend export_recommended", "all", ""),
    "together": ("load Model.together", "", ""),
    "predict": ("load Model.predict", "user", ""),
    "evaluate": ("load evaluate evaluate_analogies evaluate_pairs", "analogies pairs", ""),
    "tune": ("tune", "", "train"),
    "encode": ("Features.fit", "save using query", "vectors"),
    "plot": ("load plot", "", "keys"),
    "explore": ("load explore", "", ""),
    "index": ("load index", "", ""),
    "serve": ("serve", "", ""),
    "info": ("load", "verify", ""),
    "export": ("load export", "users", ""),
}


def get_subparser(command_name):
    parser = build_parser()
    for word in command_name.split():
        [subparsers] = (
            action for action in parser._actions if isinstance(action, argparse._SubParsersAction)
        )
        parser = subparsers.choices[word]
    return parser


def get_flag_defaults(command_name):
    parser = get_subparser(command_name)
    return {
        action.dest: parser.get_default(action.dest)
        for action in parser._actions
        if action.option_strings and action.dest not in CLI_ONLY_FLAGS
    }


def get_parameter_defaults(function_names):
    defaults_by_name = {}
    for function_name in function_names.split():
        signature = inspect.signature(attrgetter(function_name)(kinvec))
        for name, parameter in signature.parameters.items():
            assert parameter.kind is not parameter.VAR_KEYWORD, function_name
            if parameter.default is not parameter.empty and name not in PYTHON_ONLY_PARAMETERS:
                defaults_by_name[name] = parameter.default
    return defaults_by_name


def test_every_command_module_is_registered():
    module_names = {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert {name.replace(" ", "_").replace("-", "_") for name in COMMAND_NAMES} == module_names


@pytest.mark.parametrize("command_name", COMMAND_NAMES)
def test_flags_equal_keyword_parameters(command_name):
    function_names, extra_flags, extra_parameters = FUNCTIONS_BY_COMMAND[command_name]
    flag_defaults = get_flag_defaults(command_name)
    parameter_defaults = get_parameter_defaults(function_names)
    assert flag_defaults.keys() - parameter_defaults.keys() == set(extra_flags.split())
    assert parameter_defaults.keys() - flag_defaults.keys() == set(extra_parameters.split())
    for name in flag_defaults.keys() & parameter_defaults.keys():
        if flag_defaults[name] not in (None, []):  # None and [] select the library default
            assert flag_defaults[name] == parameter_defaults[name], name


@pytest.mark.parametrize("command_name", COMMAND_NAMES)
def test_every_argument_has_help_text(command_name):
    parser = get_subparser(command_name)
    assert [action.dest for action in parser._actions if not action.help] == []
    assert parser.description.split()[0] in parser.format_help()


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("similar m king", ["similar"]),
        ("train log --help", ["train log"]),
        ("train --help", COMMAND_NAMES),
        ("--help", []),
        ("similr m king", COMMAND_NAMES),
    ],
)
def test_only_the_requested_command_is_selected(argv, expected):
    assert select_commands(argv.split()) == expected
