"""The registry is consistent with the method configs and the public signatures."""

import inspect
from dataclasses import fields

import pytest

import kinvec
from kinvec.algorithms.recommenders.registry import METHODS, RECOMMENDER_PARAMETERS
from kinvec.io.readers.interactions.options import InteractionReadOptions

READ_OPTION_NAMES = {option.name for option in fields(InteractionReadOptions)}


def get_keyword_names(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}


@pytest.mark.parametrize(
    ("function_name", "extra_names"),
    [
        ("train_log", {"checkpoint", "checkpoint_every"}),
        ("evaluate", {"split", "k"}),
        ("tune", {"budget", "train"}),
    ],
)
def test_public_signature_matches_the_declared_options(function_name, extra_names):
    expected = {*READ_OPTION_NAMES, *RECOMMENDER_PARAMETERS, *extra_names}
    expected |= {"query", "repeats", "progress"}
    assert get_keyword_names(getattr(kinvec, function_name)) == expected


def test_update_accepts_every_read_option_except_the_target_event():
    missing_names = READ_OPTION_NAMES - get_keyword_names(kinvec.update)
    assert missing_names == {"target_event"}


def test_parameters_are_the_union_of_the_config_fields():
    config_names = {name for spec in METHODS.values() for name in spec.setting_names}
    assert config_names | {"method"} == RECOMMENDER_PARAMETERS.keys()


@pytest.mark.parametrize("spec", METHODS.values(), ids=METHODS)
def test_spec_has_valid_defaults_and_refers_only_to_its_hyperparameters(spec):
    for name, value in spec.config_class().to_settings().items():
        validated_value = RECOMMENDER_PARAMETERS[name].validate_value(name, value)
        assert (validated_value, type(validated_value)) == (value, type(value))
    assert {*spec.search_space, *spec.cuda_limits} <= set(spec.hyperparameter_names)


def test_importing_the_registry_loads_no_heavy_dependency(run_python):
    script_source = "import sys, kinvec.algorithms.recommenders.registry; print(*sys.modules)"
    module_names = set(run_python("-c", script_source).stdout.split())
    assert "kinvec.algorithms.recommenders.registry" in module_names
    assert module_names.isdisjoint({"numba", "polars", "scipy", "torch"})
