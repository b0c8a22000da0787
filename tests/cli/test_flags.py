"""Library messages name Python parameters, and the CLI shows them as flags."""

import logging

import pytest

import kinvec
from kinvec.cli.flags import format_as_flags, replace_parameters_with_flags
from kinvec.cli.parser import build_parser
from kinvec.errors import InputError


@pytest.mark.parametrize(
    ("command_line", "message", "expected"),
    [
        ("train log x -o m", "`min_count` must be 1.", "--min-count must be 1."),
        ("train log x -o m", "Pass `date_order='dmy'`.", "Pass --date-order dmy."),
        ("train log x -o m", "`user=1` and `item=2`", "--user 1 and --item 2"),
        ("train log x -o m", "`where='Price > 0'`", "--where 'Price > 0'"),
        ("train log x -o m", "`trend=True`, `trend=False`", "--trend, --no-trend"),
        ("train log x -o m", "`sequences=False`", "`sequences=False`"),
        ("train log x -o m", "`checkpoint=None`", "--no-checkpoint"),
        ("index m", "`recall=None`", "--exact"),
        ("similar m king", "`k` must be 1.", "-k must be 1."),
        ("similar m king", "`min_count`, `method='lsa'`", "`min_count`, `method='lsa'`"),
        ("similar m king", "`kinvec train text` and k", "`kinvec train text` and k"),
    ],
)
def test_only_parameters_with_a_flag_are_replaced(command_line, message, expected):
    parser = build_parser().parse_args(command_line.split()).parser
    assert replace_parameters_with_flags(message, parser) == expected


def test_errors_and_warnings_show_flags(run_cli, monkeypatch):
    def warn_and_fail(*args, **kwargs):
        logging.getLogger("kinvec").warning("`%s` is large.", "workers")
        raise InputError("`port` must be an integer.")

    monkeypatch.setattr(kinvec, "serve", warn_and_fail)
    expected_stderr = "--workers is large.\nError: --port must be an integer.\n"
    assert run_cli("serve", "m.kinvec", "--port", 0, "-q") == (1, "", expected_stderr)


def test_settings_are_formatted_as_flags():
    settings = {"min_count": 0, "trend": False, "hs": True, "method": "als"}
    assert format_as_flags(settings) == "--min-count 0 --no-trend --hs --method als"
