"""A catalog model stores only the id, the label and the columns named as attributes."""

import logging
import shutil
from pathlib import Path

import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.server.model_reloader import ModelPublisher
from tests.support.paths import FIXTURE_DIRECTORY

CSV_HEADER = "sku,name,description,city,cost,supplier,email\n"
CSV_ROWS = (
    "a,Tent,a red tent for two people on a long hike,Seattle,7301.25,Zyxcorp,ann@private.test\n"
    "b,Mug,a red mug for green tea on a long hike,Tacoma,7302.25,Zyxcorp,bob@private.test\n"
    "c,Pot,a blue pot for green tea in a small tent,Seattle,7303.25,Zyxcorp,eve@private.test\n"
)
NEW_ROW = "d,Cup,a red cup for green tea in a small tent,Tacoma,7304.25,Zyxcorp,kim@private.test\n"
PRIVATE_VALUES = (b"cost", b"supplier", b"email", b"7301.25", b"7304.25", b"Zyx", b"private.test")


@pytest.fixture(autouse=True)
def write_catalog(tmp_path, monkeypatch, write_file):
    monkeypatch.chdir(tmp_path)
    write_file(CSV_HEADER + CSV_ROWS, "items.csv")


def find_private_values(path):
    return [value for value in PRIVATE_VALUES if value in Path(path).read_bytes()]


def test_no_column_is_stored_by_default(run_cli):
    result = run_cli("train", "catalog", "items.csv", "-o", "m.kinvec")
    assert "Columns not stored: city, cost, supplier, email." in result.stderr
    model = kinvec.load("m.kinvec")
    assert (model.keys, model.get_label("a"), model.info["columns"]) == (list("abc"), "Tent", [])
    assert find_private_values("m.kinvec") == []
    result = run_cli("similar", "m.kinvec", "a", "--where", "cost>7302")
    assert (result.exit_code, result.stdout, "--attribute" in result.stderr) == (1, "", True)


def test_update_and_blend_keep_the_attributes_and_add_no_column(run_cli, write_file):
    run_cli("train", "catalog", "items.csv", "--attribute", "city", "-o", "m.kinvec")
    write_file(CSV_HEADER.replace("city", "CITY") + NEW_ROW, "new.csv")
    assert run_cli("update", "m.kinvec", "new.csv").exit_code == 0
    assert run_cli("blend", "m.kinvec", "m.kinvec", "-o", "blend.kinvec").exit_code == 0
    for path in "m.kinvec", "blend.kinvec":
        model = kinvec.load(path)
        assert model.info["columns"] == ["city"]
        assert sorted(model.similar("a", where="city=Tacoma").keys) == ["b", "d"]
        assert find_private_values(path) == []


def test_an_update_without_an_attribute_column_is_reported(caplog):
    model = kinvec.train_catalog("items.csv", attribute="city")
    updated_model = kinvec.update(
        model, {"sku": ["d"], "name": ["Cup"], "description": ["red cup"]}
    )
    assert updated_model.get_attribute_values("city") == ["Seattle", "Tacoma", "Seattle", None]
    assert "has no column 'city'" in caplog.text


def test_attributes_are_found_by_name_or_number_and_stored_once():
    model = kinvec.train_catalog("items.csv", attribute=["COST", 4, "city", "sku"])
    assert model.info["columns"] == ["cost", "city", "sku"]
    assert model.similar("a", where=["cost>7303", "sku!=b"]).keys == ["c"]


def test_an_unknown_attribute_is_an_error():
    with pytest.raises(InputError, match="no column 'brand' for `attribute`"):
        kinvec.train_catalog("items.csv", attribute="brand")


def test_long_and_list_valued_attributes_are_stored():
    table = {"id": ["a", "b"], "text": ["tea", "tea"], "tags": [["x", "y"], ["z" * 500]]}
    model = kinvec.train_catalog(table, text="text", attribute="tags")
    assert model.similar(text="tea", where="tags=y").keys == ["a"]
    assert model.get_attribute_values("tags")[1] == "z" * 500


@pytest.mark.parametrize("condition", ["size=XL", "size=ＸＬ"])
def test_full_width_letters_equal_their_ascii_forms(condition):
    table = {"id": list("abcd"), "text": ["tea"] * 4, "size": ["XL", "ＸＬ", "Ｓ，ＸＬ", "Ｓ"]}
    model = kinvec.train_catalog(table, text="text", attribute="size")
    assert model.similar(text="tea", where=condition).keys == list("abc")


def test_files_may_differ_in_the_columns_that_are_not_stored(write_file):
    write_file(
        "SKU,City,name,description,note\nd,Tacoma,Cup,a red cup for green tea,x\n", "more.csv"
    )
    model = kinvec.train_catalog("items.csv", "more.csv", attribute="city")
    assert model.get_attribute_values("city") == ["Seattle", "Tacoma", "Seattle", "Tacoma"]


def test_a_directory_of_texts_stores_the_subdirectory_but_not_the_text(write_file, tmp_path):
    write_file("green tea", "texts/drinks/a.txt")
    write_file("green tent", "texts/camping/b.txt")
    model = kinvec.train_catalog(tmp_path / "texts")
    assert model.info["columns"] == ["folder"]
    assert model.similar(text="green", where="folder=drinks").keys == ["drinks/a.txt"]


def test_a_model_from_an_earlier_release_keeps_its_columns_through_an_update():
    model = kinvec.load(FIXTURE_DIRECTORY / "format-1-tfidf.kinvec")
    new_item = {name: ["tea"] for name in [*model.info["columns"], *model.info["roles"]["text"]]}
    new_item |= {model.info["roles"]["id"]: ["new"], "city": ["z"], "cost": [1]}
    updated_model = kinvec.update(model, new_item)
    assert updated_model.info["columns"] == model.info["columns"]
    assert updated_model.get_attribute_values("city") == [*model.get_attribute_values("city"), "z"]


def test_the_server_lists_the_attributes_that_it_exposes(tmp_path, caplog):
    caplog.set_level(logging.INFO, "kinvec")
    model_path = Path(shutil.copy(FIXTURE_DIRECTORY / "format-1-tfidf.kinvec", "m.kinvec"))
    (copy_directory := tmp_path / "copies").mkdir()
    ModelPublisher(model_path, copy_directory, {"limit": None})
    assert f"`where`: {', '.join(kinvec.load(model_path).info['columns'])}." in caplog.text
