"""A failed or interrupted command prints one message and leaves existing files unchanged."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kinvec
from kinvec.cli.flags import replace_parameters_with_flags
from kinvec.cli.parser import build_parser

REQUIRES_PLOT = pytest.mark.skipif(
    not (find_spec("plotly") and find_spec("openTSNE")), reason="requires the extra [plot]"
)
REQUIRES_DEV_FULL = pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
REQUIRES_POSIX = pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
# Each command that writes a file, with the placeholder OUT, and a name for that file.
WRITE_COMMANDS = [
    ("train text text.txt --epochs 1 -o OUT", "out.kinvec"),
    ("train log log.csv --method svd -o OUT", "out.kinvec"),
    ("train graph edges.csv --epochs 1 -o OUT", "out.kinvec"),
    ("train catalog items.csv --id id --text text -o OUT", "out.kinvec"),
    ("segment text.txt -o OUT", "out.txt.gz"),
    ("update m.kinvec log.csv -o OUT", "out.kinvec"),
    ("index m.kinvec --storage int8 -o OUT", "out.kinvec"),
    ("align other.kinvec m.kinvec -o OUT", "out.kinvec"),
    ("blend m.kinvec other.kinvec -o OUT", "out.kinvec"),
    ("similar m.kinvec --all -o OUT", "out.csv"),
    ("recommend m.kinvec --all -o OUT", "out.parquet"),
    ("encode log.csv -o OUT", "out.npz"),
    ("encode log.csv --save OUT", "out.kinvec"),
    ("export m.kinvec OUT --format word2vec", "out.txt"),
    ("export m.kinvec OUT --format word2vec-binary", "out.bin"),
    ("export m.kinvec OUT --format parquet", "out.parquet"),
    ("export m.kinvec OUT --format npy", "out.npy"),
    pytest.param("plot m.kinvec --kind heatmap a1i1 -o OUT", "out.svg", marks=REQUIRES_PLOT),
    pytest.param("explore m.kinvec --method pca -o OUT", "out.html", marks=REQUIRES_PLOT),
]


@pytest.fixture(scope="module")
def input_files(clustered_interactions, topic_sentences, tmp_path_factory):
    directory, events = tmp_path_factory.mktemp("inputs"), pl.DataFrame(clustered_interactions)
    (directory / "text.txt").write_text("\n".join(map(" ".join, topic_sentences[:200])))
    (directory / "items.csv").write_text("id,text\na,red tent\nb,blue tent\n")
    events.write_csv(directory / "log.csv")
    events[:200, :2].write_csv(directory / "edges.csv")
    for name in "m", "other":
        kinvec.train_log(events, method="svd", dim=8).save(directory / f"{name}.kinvec")
    return read_files(directory)


@pytest.fixture
def working_directory(input_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in input_files.items():
        Path(name).write_bytes(content)
    return tmp_path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def raise_disk_full(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left")


@pytest.mark.parametrize(("command_line", "output_name"), WRITE_COMMANDS)
def test_a_full_disk_sigint_or_sigkill_modifies_no_file(
    working_directory, run_cli, monkeypatch, command_line, output_name
):
    Path(output_name).write_text("original")
    original_files = read_files(working_directory)
    for exception, exit_code, message in (
        (OSError(errno.ENOSPC, "No space left"), 1, f"{output_name}: No space left.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ):

        def fail_fsync(descriptor, exception=exception):
            # SIGKILL at this point would leave the directory in this state.
            assert original_files.items() <= read_files(working_directory).items()
            raise exception

        monkeypatch.setattr(os, "fsync", fail_fsync)
        result = run_cli(*command_line.replace("OUT", output_name).split())
        assert (result.exit_code, read_files(working_directory)) == (exit_code, original_files)
        assert result.stderr.endswith(message)


@pytest.mark.parametrize(("command_line", "output_name"), WRITE_COMMANDS)
def test_the_output_path_is_logged_unless_quiet(
    working_directory, run_cli, caplog, command_line, output_name
):
    arguments = command_line.replace("OUT", output_name).split()
    assert output_name in run_cli(*arguments).stderr
    caplog.clear()
    result = run_cli(*arguments, "-q")
    parser = build_parser().parse_args(arguments).parser
    expected_lines = [
        replace_parameters_with_flags(record.message, parser)
        for record in caplog.records
        if record.levelname == "WARNING"
    ]
    assert (result.exit_code, result.stderr.splitlines()) == (0, expected_lines)


@REQUIRES_DEV_FULL
@pytest.mark.parametrize(
    ("command_line", "output_name"), [*WRITE_COMMANDS, ("encode log.csv -o OUT", "out.npy")]
)
def test_a_write_error_includes_the_path(working_directory, run_cli, command_line, output_name):
    Path(output_name).symlink_to("/dev/full")
    result = run_cli(*command_line.replace("OUT", output_name).split())
    assert result.exit_code == 1
    assert result.stderr.endswith(f"Error: {output_name}: {os.strerror(errno.ENOSPC)}.\n")


def test_a_failed_export_leaves_no_new_directory(tmp_path, toy_model, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        kinvec.export(toy_model, tmp_path / "logs", "projector")
    assert not list(tmp_path.iterdir())


@REQUIRES_DEV_FULL
def test_a_failed_multi_file_export_replaces_no_file(working_directory, run_cli, toy_model):
    toy_model.save("small.kinvec")
    Path("out.npy").write_text("original")
    Path("out.keys.json").symlink_to("/dev/full")
    assert run_cli("export", "small.kinvec", "out.npy").exit_code == 1
    assert Path("out.npy").read_text() == "original"


@REQUIRES_DEV_FULL
def test_a_write_error_on_stdout_is_reported_once(working_directory):
    command = [sys.executable, "-m", "kinvec", "similar", "m.kinvec", "a1i1"]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("w") as full_device:
        result = subprocess.run(
            command, stdout=full_device, stderr=subprocess.PIPE, env=environment, text=True
        )
    assert (result.returncode, result.stderr) == (1, f"Error: {os.strerror(errno.ENOSPC)}.\n")


SIGINT_SCRIPT_TEMPLATE = """
import hashlib, os, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)

def raise_sigint(*_):
    signal.raise_signal(signal.SIGINT)

class InterruptingDestructor:
    __del__ = raise_sigint

def convert_interrupt(_):
    try:
        raise_sigint()
    except KeyboardInterrupt:
        raise ImportError("as raised by an extension module") from None

def interrupt_native_call(_):
    threading.Timer(0.1, raise_sigint).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

{}
from kinvec.__main__ import run
sys.exit(run())
"""
SIGINT_TRIGGERS = {
    "import": "sys.addaudithook(lambda _, args: args[:1] == ('numpy',) and raise_sigint())",
    "destructor": "os.fsync = lambda _: InterruptingDestructor()",
    "converted exception": "os.fsync = convert_interrupt",
    "native call": "os.fsync = interrupt_native_call",
}


@REQUIRES_POSIX
@pytest.mark.parametrize("trigger", SIGINT_TRIGGERS)
def test_sigint_terminates_a_command_in_any_context(working_directory, run_python, trigger):
    Path("out.kinvec").write_text("original")
    original_files = read_files(working_directory)
    script_source = SIGINT_SCRIPT_TEMPLATE.format(SIGINT_TRIGGERS[trigger])
    result = run_python("-c", script_source, "export", "m.kinvec", "out.kinvec")
    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")
    assert read_files(working_directory) == original_files


@REQUIRES_POSIX
def test_an_ignored_sigint_does_not_terminate_a_command(working_directory, run_python):
    setup_code = "signal.signal(signal.SIGINT, signal.SIG_IGN); os.fsync = raise_sigint"
    script_source = SIGINT_SCRIPT_TEMPLATE.format(setup_code)
    assert run_python("-c", script_source, "export", "m.kinvec", "o.kinvec").exit_code == 0


@pytest.mark.parametrize(("command_line", "output_name"), WRITE_COMMANDS)
def test_an_output_that_is_an_input_or_has_no_parent_directory_is_rejected(
    working_directory, run_cli, command_line, output_name
):
    input_name = [word for word in command_line.split() if "." in word][-1]
    Path(output_name).symlink_to(input_name)
    original_files = read_files(working_directory)
    for output_path, expected_message in (
        (output_name, "also an input"),
        (f"missing/{output_name}", "does not exist"),
    ):
        result = run_cli(*command_line.replace("OUT", output_path).split())
        assert (result.exit_code, expected_message in result.stderr) == (1, True), result.stderr
        assert read_files(working_directory) == original_files


def test_concurrent_saves_leave_one_complete_file(tmp_path):
    models = [
        kinvec.Model(range(key_count), np.ones((key_count, 300))) for key_count in (3000, 4000)
    ]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda model: model.save(tmp_path / "m.kinvec"), models * 4))
    assert [path.name for path in tmp_path.iterdir()] == ["m.kinvec"]
    assert kinvec.load(tmp_path / "m.kinvec").matrix.sum() in (900_000, 1_200_000)


def test_update_does_not_overwrite_a_concurrently_saved_model(
    working_directory, run_cli, toy_model, monkeypatch
):
    def update_then_replace_file(*args, **kwargs):
        updated_model = original_update(*args, **kwargs)
        toy_model.save("m.kinvec")
        return updated_model

    original_update = kinvec.update
    monkeypatch.setattr(kinvec, "update", update_then_replace_file)
    Path("today.csv").write_text("user,item,time,rating\nu1,a1i24,99,5\n")
    result = run_cli("update", "m.kinvec", "today.csv")
    assert (result.exit_code, "was modified by another process" in result.stderr) == (1, True)
    assert kinvec.load("m.kinvec").keys == toy_model.keys


@pytest.mark.parametrize("kind", ["log", "catalog"])
def test_concurrent_queries_equal_sequential_queries(
    clustered_interactions, topic_sentences, tmp_path, kind
):
    def run_queries(model, i):
        key = keys[i % len(keys)]
        if kind == "catalog":
            return model.similar(text=f"t{i % 8}w{i % 25}").keys, model.similar(key).keys
        return (
            model.similar(key).keys,
            model.recommend(f"u{i % 400}").keys,
            model.together(key).keys,
        )

    # The query counts are large enough for the int8 index to be built while queries are running.
    if kind == "log":
        model, query_count = kinvec.train_log(clustered_interactions, method="als"), 400
    else:
        catalog = {"id": range(300), "text": list(map(" ".join, topic_sentences[:300]))}
        model, query_count = kinvec.train_catalog(catalog, id="id", text="text"), 60
    model.save(tmp_path / "m.kinvec")
    keys, shared_model = model.keys, kinvec.load(tmp_path / "m.kinvec")
    with ThreadPoolExecutor(16) as executor:
        actual = list(executor.map(lambda i: run_queries(shared_model, i), range(query_count)))
    assert actual == [run_queries(model, i) for i in range(query_count)]


def test_a_full_temporary_directory_is_reported(working_directory, run_cli, monkeypatch):
    pytest.importorskip("fastapi")
    monkeypatch.setattr("shutil.copyfile", raise_disk_full)
    assert "Set TMPDIR" in run_cli("serve", "m.kinvec", "--port", 0).stderr


def test_a_full_encoder_cache_is_reported(working_directory, run_cli, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr("huggingface_hub.snapshot_download", raise_disk_full)
    cli_flags = "--text", "text", "--method", "encoder", "-o", "m"
    assert "Set HF_HOME" in run_cli("train", "catalog", "items.csv", *cli_flags).stderr
