"""Every reader accepts Zstandard input, and writers compress a `.zst` output."""

import polars as pl
import pytest

import kinvec
from kinvec.io.tabular.files import read_blocks

zstd = pytest.importorskip("compression.zstd")

SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x04\0\0\0size"


@pytest.mark.parametrize("prefix", [b"", SKIPPABLE_FRAME], ids=["zstd", "pzstd"])
def test_every_frame_is_read_regardless_of_the_file_name(write_file, prefix):
    path = write_file(prefix + zstd.compress(b"first ") + prefix + zstd.compress(b"second"))
    assert b"".join(read_blocks(path, 4)) == b"first second"


def test_standard_input_is_decompressed(run_python):
    result = run_python("-m", "kinvec", "segment", "-", stdin=zstd.compress(b"Red tent\n"))
    assert (result.exit_code, result.stdout.split()) == (0, ["red", "tent"])


def test_compressed_log_trains_the_same_model(write_file, clustered_interactions):
    csv_bytes = pl.DataFrame(clustered_interactions).write_csv().encode()
    expected, actual = (
        kinvec.train_log(path, method="svd", dim=8, threads=1)
        for path in (
            write_file(csv_bytes, "log.csv"),
            write_file(zstd.compress(csv_bytes), "log.csv.zst"),
        )
    )
    assert actual.keys == expected.keys
    assert actual.recommend("u1").keys == expected.recommend("u1").keys


def test_directory_of_compressed_tables_is_one_catalog(write_file, tmp_path):
    write_file(zstd.compress(b"id,text\na,red tent\nb,blue tent\n"), "items/1.csv.zst")
    write_file(zstd.compress(b"id,text\nc,red stove\n"), "items/2.csv.zst")
    assert kinvec.train_catalog(tmp_path / "items", id="id", text="text").keys == ["a", "b", "c"]


@pytest.mark.parametrize("file_name", ["vectors.txt", "vectors.bin"])
def test_exported_vectors_are_compressed_and_round_trip(toy_model, tmp_path, file_name):
    kinvec.export(toy_model, uncompressed_path := tmp_path / file_name)
    kinvec.export(toy_model, compressed_path := tmp_path / f"{file_name}.zst")
    assert zstd.decompress(compressed_path.read_bytes()) == uncompressed_path.read_bytes()
    loaded_model = kinvec.load(compressed_path)
    assert (loaded_model.keys, loaded_model.matrix.tolist()) == (
        toy_model.keys,
        toy_model.matrix.tolist(),
    )
