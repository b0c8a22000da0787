"""`kinvec info` prints descriptive labels instead of the stored keys."""

import json
import re

import kinvec
from tests.support.paths import FIXTURE_DIRECTORY


def parse_fields(stdout):
    return dict(re.findall(r"(?m)^ *(\S.*?)  +(\S.*)$", stdout))


def test_stored_keys_and_booleans_are_labeled(run_cli):
    path = FIXTURE_DIRECTORY / "format-1-ease.kinvec"
    report_fields = parse_fields(run_cli("info", path).stdout)
    assert report_fields["last event per item only"] == "yes"
    assert report_fields["repeat frequency weight"] == "0.06122"
    assert report_fields["regularization (--reg)"] == "79"
    assert not report_fields.keys() & {"once", "habit", "clock", "rule"}


def test_json_output_keeps_the_stored_keys(run_cli):
    path = FIXTURE_DIRECTORY / "format-1-ease.kinvec"
    assert json.loads(run_cli("info", path, "--json").stdout) == kinvec.load(path).info


def test_terms_that_equal_stored_keys_are_not_relabeled(run_cli, tmp_path):
    catalog = {"id": ["a", "b"], "text": ["dim loss", "dim loss rule"]}
    kinvec.train_catalog(catalog, id="id", text="text").save(tmp_path / "m.kinvec")
    report_fields = parse_fields(run_cli("info", tmp_path / "m.kinvec").stdout)
    assert (report_fields["dim"], report_fields["loss"]) == ("2", "2")


def test_keys_that_contain_spaces_are_delimited(run_cli, tmp_path):
    kinvec.Model(["new york", "oslo"], [[1], [2]]).save(tmp_path / "m")
    assert "new york | oslo" in run_cli("info", tmp_path / "m").stdout
