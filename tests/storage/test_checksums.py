"""Corruption of a stored file is detected, and never copied into a file with valid checksums."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import kinvec
import kinvec.gensim
from kinvec.errors import InputError, ModelFileError
from kinvec.server.model_reloader import ModelPublisher, ModelReloader
from kinvec.storage import checksums
from tests.support import corruption
from tests.support.paths import FIXTURE_DIRECTORY

FIXTURE_PATH = FIXTURE_DIRECTORY / "format-1-checksums.kinvec"
MISMATCH_MESSAGE = "does not match its checksum"
EVENTS_CSV = "user,item,time\nu1,i3,999999\nu2,i7,999999\n"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flip_array_bit(source_path, array_name, output_path="corrupt.kinvec", bit_index=0):
    """Flip a bit of an array. The default, the lowest mantissa bit, passes all range checks."""
    file_bytes = Path(source_path).read_bytes()
    array_start, _ = corruption.find_array_ranges(file_bytes)[array_name]
    Path(output_path).write_bytes(corruption.flip_bit(file_bytes, 8 * array_start + bit_index))
    return output_path


def copy_with_checksums(fixture_name):
    return corruption.copy_with_checksums(
        FIXTURE_DIRECTORY / f"{fixture_name}.kinvec", Path("new.kinvec")
    )


def test_stored_checksums_are_the_crc32_of_each_array():
    with safetensors.safe_open(FIXTURE_PATH, "numpy") as file:
        stored_checksums = json.loads(file.metadata()["array_checksums"])
    arrays = safetensors.numpy.load_file(FIXTURE_PATH)
    expected = {
        name: zlib.crc32(array.tobytes()) for name, array in arrays.items() if "padding" not in name
    }
    assert stored_checksums == expected
    assert kinvec.verify_checksums(FIXTURE_PATH) is True


def test_a_flipped_bit_in_any_array_is_reported_with_its_name():
    array_names = corruption.find_array_ranges(FIXTURE_PATH.read_bytes())
    assert {"users.vectors", "keys.text", "history.rows"} <= array_names.keys()
    for name in array_names:
        with pytest.raises(ModelFileError, match=re.escape(f"{name!r} {MISMATCH_MESSAGE}")):
            kinvec.verify_checksums(flip_array_bit(FIXTURE_PATH, name))


def test_every_block_of_a_large_strided_array_is_covered(monkeypatch):
    monkeypatch.setattr(checksums, "_BLOCK_BYTES", 100)
    table = kinvec.Table(5)
    table.assign(range(40), np.arange(200).reshape(40, 5))
    table.save("table.kinvec")
    assert kinvec.verify_checksums("table.kinvec") is True
    for bit_index in 0, 8 * 400, 8 * 800 - 1:
        with pytest.raises(ModelFileError, match=MISMATCH_MESSAGE):
            kinvec.Table.load(flip_array_bit("table.kinvec", "vectors", bit_index=bit_index))


@pytest.mark.parametrize(
    ("original_bytes", "replacement_bytes"),
    [
        (b'\\"dim\\": 4', b'\\"dim\\": 5'),
        (b'"version": "1"', b'"version": "0"'),
        (b'"popularity"', b'"popularitx"'),
        (b"array_checksums", b"array_checksumr"),
        (b"header_checksum", b"header_checksul"),
    ],
)
def test_a_modified_header_is_rejected_on_load(original_bytes, replacement_bytes, write_file):
    with pytest.raises(ModelFileError, match=f"the header {MISMATCH_MESSAGE}"):
        kinvec.load(
            write_file(
                FIXTURE_PATH.read_bytes().replace(original_bytes, replacement_bytes), "m.kinvec"
            )
        )


def test_a_single_query_computes_no_array_checksum(run_cli, monkeypatch):
    monkeypatch.setattr(checksums, "_compute_crc", lambda _: pytest.fail("read an array"))
    assert run_cli("recommend", FIXTURE_PATH, "--user", "u1").exit_code == 0
    assert run_cli("similar", FIXTURE_PATH, "i4", "--limit", 5).exit_code == 0
    assert run_cli("info", FIXTURE_PATH).exit_code == 0


@pytest.mark.parametrize(
    "command",
    [
        "info corrupt.kinvec --verify",
        "info corrupt.kinvec --verify --limit 3",
        "update corrupt.kinvec events.csv",
        "update corrupt.kinvec events.csv -o out.kinvec",
        "index corrupt.kinvec",
        "index corrupt.kinvec --limit 5 --storage int8 -o out.kinvec",
        "align corrupt.kinvec clean.kinvec -o out.kinvec",
        "align clean.kinvec corrupt.kinvec -o out.kinvec",
        "blend clean.kinvec corrupt.kinvec -o out.kinvec",
        "export corrupt.kinvec out.kinvec",
        "export corrupt.kinvec out.kinvec --users",
        "export corrupt.kinvec out.txt --limit 3",
        "recommend corrupt.kinvec --all -o out.csv",
        "similar corrupt.kinvec --all -o out.csv",
        "explore corrupt.kinvec -o out.html",
        "train text events.csv --min-count 1 --vectors corrupt.kinvec -o out.kinvec",
        "train catalog items.csv --vectors corrupt.kinvec -o out.kinvec",
        "train log events.csv --item-features corrupt.kinvec -o out.kinvec",
    ],
)
def test_no_command_writes_a_file_from_a_corrupt_model(command, run_cli, write_file, tmp_path):
    flip_array_bit(FIXTURE_PATH, "users.vectors")
    write_file(FIXTURE_PATH.read_bytes(), "clean.kinvec")
    write_file(EVENTS_CSV, "events.csv")
    write_file("id,text\na,i1 i2\nb,i2 i3\n", "items.csv")
    initial_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run_cli(*command.split())
    assert f"corrupt.kinvec is corrupt: array 'users.vectors' {MISMATCH_MESSAGE}" in result.stderr
    assert result.exit_code == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == initial_files


@pytest.mark.parametrize("memory_map", [True, False])
@pytest.mark.parametrize("fixture_name", ["format-1-als", "format-2-float16"])
@pytest.mark.parametrize(
    "derive_object",
    [
        lambda model: model,
        lambda model: model.select_first_keys(3),
        lambda model: model.users,
        lambda model: kinvec.index(model, None, "int8"),
        kinvec.Table.from_model,
        kinvec.gensim.KeyedVectors.from_model,
    ],
)
def test_saving_an_object_derived_from_a_corrupt_model_raises(
    derive_object, fixture_name, memory_map
):
    path = flip_array_bit(copy_with_checksums(fixture_name), "vectors")
    model = kinvec.load(path, memory_map=memory_map)
    with pytest.raises(ModelFileError, match=MISMATCH_MESSAGE):
        derive_object(model).save("out.kinvec")
    assert not Path("out.kinvec").exists()


@pytest.mark.parametrize(
    ("fixture_name", "array_name", "load_file"),
    [
        ("format-1-table", "vectors", kinvec.Table.load),
        ("format-1-features", "1.keys.text", kinvec.Features.load),
        ("format-1-phrases", "counts", kinvec.gensim.Phrases.load),
        ("format-1-words", "outputs", kinvec.gensim.Word2Vec.load),
    ],
)
def test_other_stored_files_are_verified_on_loading(fixture_name, array_name, load_file):
    with pytest.raises(ModelFileError, match=MISMATCH_MESSAGE):
        load_file(flip_array_bit(copy_with_checksums(fixture_name), array_name))


def test_a_corrupt_checkpoint_is_not_resumed(tmp_path):
    path = corruption.create_checkpoint("als", tmp_path)
    flip_array_bit(path, next(iter(corruption.find_array_ranges(path.read_bytes()))), path)
    with pytest.raises(InputError, match=r"The checkpoint .* is corrupt"):
        corruption.train_with_checkpoint("als", path)


def test_the_server_rejects_a_corrupt_replacement(write_file, tmp_path, caplog):
    source_path = write_file(FIXTURE_PATH.read_bytes(), "live.kinvec")
    (copy_directory := tmp_path / "copies").mkdir()
    publisher = ModelPublisher(source_path, copy_directory, {"limit": None})
    Path(flip_array_bit(FIXTURE_PATH, "users.vectors")).replace(source_path)
    publisher.poll_source()
    publisher.poll_source()
    reloader = ModelReloader(copy_directory)
    assert reloader.get_health()["refused"] is True
    assert f"live.kinvec is corrupt: array 'users.vectors' {MISMATCH_MESSAGE}" in caplog.text
    assert np.array_equal(reloader.model.users.matrix, kinvec.load(FIXTURE_PATH).users.matrix)


def test_info_verify_reports_whether_the_file_has_checksums(run_cli, toy_model):
    result = run_cli("info", FIXTURE_PATH, "--verify", "--json")
    assert (result.exit_code, "its checksums match" in result.stderr) == (0, True)
    assert json.loads(result.stdout) == kinvec.load(FIXTURE_PATH).info
    kinvec.export(toy_model, "vectors.txt")
    for path in FIXTURE_DIRECTORY / "format-1-als.kinvec", "vectors.txt":
        result = run_cli("info", path, "--verify")
        assert (result.exit_code, "has no checksums" in result.stderr) == (0, True)
        assert kinvec.verify_checksums(path) is False


@pytest.mark.parametrize("array_name", ["vectors", "users.vectors"])
@pytest.mark.parametrize(
    "command", ["info m --verify", "index m --storage int8 -o out", "update m events.csv -o out"]
)
def test_a_flipped_exponent_is_detected_without_checksums(array_name, command, run_cli, write_file):
    write_file(EVENTS_CSV, "events.csv")
    flip_array_bit(FIXTURE_DIRECTORY / "format-1-als.kinvec", array_name, "m", bit_index=30)
    result = run_cli(*command.split())
    assert result.exit_code == 1
    assert "is corrupt" in result.stderr
    assert not Path("out").exists()


def test_checksums_stay_valid_when_the_safetensors_library_reorders_the_arrays():
    with safetensors.safe_open(FIXTURE_PATH, "numpy") as file:
        safetensors.numpy.save_file(safetensors.numpy.load_file(FIXTURE_PATH), "m", file.metadata())
    assert kinvec.verify_checksums("m") is True
