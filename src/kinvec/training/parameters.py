"""Specs of training parameters, from which validation and the CLI's flags are derived."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import NamedTuple

from kinvec.errors import InputError
from kinvec.metadata import Settings, SettingValue
from kinvec.parallel import count_available_cores
from kinvec.validation import check_choice, check_integer, check_number, drop_none

RESOURCE_PARAMETERS = ("threads", "device")  # settings that describe the host, not the model


class ParameterSpec(NamedTuple):
    """The help text, type and allowed values of a training parameter."""

    help: str
    value_type: type
    min_value: float = 0
    max_value: float | None = None
    choices: tuple[str, ...] = ()

    def validate_value(self, name: str, value: object) -> SettingValue:
        """Return `value` as a built-in type, or raise InputError that names the parameter."""
        if self.choices:
            return str(check_choice(name, value, self.choices))
        if self.value_type is int:
            maximum = None if self.max_value is None else int(self.max_value)
            return check_integer(name, value, int(self.min_value), maximum)
        if self.value_type is float:
            return check_number(name, value, self.min_value, self.max_value)
        if self.value_type is bool and isinstance(value, bool):
            return value
        if self.value_type is str and isinstance(value, str):
            return str(value)
        allowed_values = "a string" if self.value_type is str else "True or False"
        raise InputError(f"`{name}` must be {allowed_values}; got {value!r}.")


COMMON_PARAMETERS = {
    "dim": ParameterSpec("embedding dimension", int, 1, 10_000),
    "window": ParameterSpec("maximum context window size on each side", int, 1, 1_000),
    "min_count": ParameterSpec("minimum occurrence count of a key", int, 1, 10**12),
    "epochs": ParameterSpec("number of training epochs", int, 1, 100_000),
    "negative": ParameterSpec("negative samples per positive", int, 1, 1_000),
    "sample": ParameterSpec("subsampling threshold for frequent keys; 0 disables it", float, 0, 1),
    "lr": ParameterSpec("initial learning rate", float, 1e-9, 1_000_000),
    "seed": ParameterSpec("random seed; one thread gives reproducible results", int, 0, 2**64 - 1),
    "threads": ParameterSpec("number of training threads", int, 1, 1_024),
    "exponent": ParameterSpec("exponent of the negative sampling distribution", float, -2, 2),
    "device": ParameterSpec("cpu, cuda or cuda:N", str),
}


def validate_settings(
    options: Mapping[str, object], parameter_specs: Mapping[str, ParameterSpec]
) -> Settings:
    """Return the `options` that are not None, validated, with a default for `threads`."""
    if unknown_names := sorted(options.keys() - parameter_specs.keys()):
        supported_names = ", ".join(f"`{name}`" for name in parameter_specs)
        raise InputError(
            f"`{unknown_names[0]}` is not a supported setting; expected one of {supported_names}."
        )
    settings: Settings = {"threads": count_available_cores()}
    for name, value in drop_none(options).items():
        settings[name] = parameter_specs[name].validate_value(name, value)
    return settings


def get_device_setting(settings: Mapping[str, SettingValue]) -> str | None:
    """Return the `device` in `settings`, or None if it is unspecified."""
    return str(settings["device"]) if "device" in settings else None


def create_config[Config](
    config_class: Callable[..., Config], settings: Mapping[str, object]
) -> Config:
    """Return an instance of the dataclass `config_class`, with its fields from `settings`."""
    field_names = settings.keys() & _get_field_names(config_class)
    return config_class(**{name: settings[name] for name in field_names})


def _get_field_names(config_class: object) -> set[str]:
    assert is_dataclass(config_class)
    return {config_field.name for config_field in fields(config_class)}
