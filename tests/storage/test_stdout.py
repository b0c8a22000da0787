"""The output path `-` is standard output, for every command."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

import polars as pl
import pytest

import kinvec
from kinvec.cli.main import main
from kinvec.errors import InputError
from tests.support.paths import FIXTURE_DIRECTORY

INPUT_FILES = {
    "m.kinvec": (FIXTURE_DIRECTORY / "format-1-checksums.kinvec").read_bytes(),
    "text.txt": "red tent 猫 blue tent\n" * 20,
    "events.csv": "user,item,time\n"
    + "".join(f"u{i % 30},i{i * i % 11},{400_000 + i}\n" for i in range(120)),
    "edges.csv": "source,target\n" + "".join(f"n{i},n{(i + 1) % 9}\n" for i in range(9)),
    "items.csv": "id,text\na,red tent\nb,blue tent\n",
}
SMALL_MODEL_FLAGS = "--dim 4 --epochs 1 --threads 1"
# Each command, without its output path, and a file name that selects the same format.
TEXT_COMMANDS = {
    "similar m.kinvec --all -o": "out.csv",
    "recommend m.kinvec --all --explain -o": "out.csv",
    "encode items.csv -o": "out.csv",
    "segment text.txt -o": "out.txt",
    "export m.kinvec": "out.txt",
    "export m.kinvec --format glove -o": "out",
}
BINARY_COMMANDS = {
    "export m.kinvec --format word2vec-binary -o": "out",
    "export m.kinvec --format parquet -o": "out",
    "export m.kinvec --format kinvec -o": "out",
    "encode items.csv --save": "out",
    f"train text text.txt {SMALL_MODEL_FLAGS} -o": "out",
    f"train log events.csv --method als {SMALL_MODEL_FLAGS} -o": "out",
    f"train graph edges.csv {SMALL_MODEL_FLAGS} -o": "out",
    "train catalog items.csv -o": "out",
    "blend m.kinvec m.kinvec -o": "out",
    "update m.kinvec events.csv --threads 1 -o": "out",
    "index m.kinvec --storage int8 --json -o": "out",
    "align m.kinvec m.kinvec -o": "out",
}


class FakeTerminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def create_input_files(tmp_path, monkeypatch, write_file):
    monkeypatch.chdir(tmp_path)
    for name, content in INPUT_FILES.items():
        write_file(content, name)


def run_command(command, stream_class=io.TextIOWrapper):
    """Run the CLI with `command`; return the exit code and the stdout bytes."""
    with redirect_stdout(stream_class(io.BytesIO(), "utf-8", newline="\n")) as stream:
        return main(command.split()), stream.buffer.getvalue()


def list_new_files():
    return sorted(path.name for path in Path().iterdir() if path.name not in INPUT_FILES)


@pytest.mark.parametrize(("command", "file_name"), (TEXT_COMMANDS | BINARY_COMMANDS).items())
def test_standard_output_gets_exactly_the_bytes_of_the_file(command, file_name):
    exit_code, stdout_bytes = run_command(f"{command} -")
    assert (exit_code, list_new_files()) == (0, [])
    assert run_command(f"{command} {file_name}")[0] == 0
    assert stdout_bytes == Path(file_name).read_bytes() != b""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "module", "closing_tag"),
    [("plot", "matplotlib", b"</svg>"), ("explore", "plotly", b"</script>")],
)
def test_visualizations_are_written_as_svg_and_html(command, module, closing_tag):
    pytest.importorskip(module)
    exit_code, stdout_bytes = run_command(f"{command} m.kinvec --method pca -o -")
    assert (exit_code, stdout_bytes.strip().endswith(closing_tag), list_new_files()) == (
        0,
        True,
        [],
    )


@pytest.mark.parametrize("command", [*BINARY_COMMANDS, "demo -o", "tune events.csv -o"])
def test_binary_output_to_a_terminal_is_rejected_before_any_input_is_read(command, capsys):
    for name in INPUT_FILES:
        Path(name).unlink()
    assert run_command(f"{command} -", FakeTerminal) == (1, b"")
    assert "standard output is a terminal" in capsys.readouterr().err


@pytest.mark.parametrize("command", TEXT_COMMANDS)
def test_a_terminal_gets_text_output(command):
    assert run_command(f"{command} -", FakeTerminal) == (0, run_command(f"{command} -")[1])


def test_control_characters_are_escaped_only_on_a_terminal():
    kinvec.Model(["\x1b[2Jkey"], [[1]]).save("m.kinvec")
    assert run_command("export m.kinvec -") == (0, b"1 1\n\x1b[2Jkey 1.0\n")
    assert run_command("export m.kinvec -", FakeTerminal) == (0, b"1 1\n\\x1b[2Jkey 1.0\n")


@pytest.mark.parametrize("format", ["kinvec", "parquet", "word2vec-binary"])
def test_the_library_rejects_binary_output_to_a_text_stream(format, toy_model):
    with redirect_stdout(io.StringIO()), pytest.raises(InputError, match="output is binary"):
        kinvec.export(toy_model, "-", format)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export m.kinvec - --format npy", "multiple files"),
        ("export m.kinvec - --format projector", "multiple files"),
        ("encode items.csv -o - --save -", "both are the same file"),
        ("train text text.txt -o out --checkpoint -", "--checkpoint must be a file path"),
    ],
)
def test_an_output_that_requires_a_file_is_rejected(command, message, capsys):
    assert run_command(command) == (1, b"")
    assert (message in capsys.readouterr().err, list_new_files()) == (True, [])


def test_a_checkpoint_is_written_only_if_its_path_is_given(capsys):
    command = f"train text text.txt {SMALL_MODEL_FLAGS} --checkpoint-every 0 -o -"
    assert run_command(command) == (1, b"")
    assert "--checkpoint-every has no effect without --checkpoint" in capsys.readouterr().err
    assert run_command(f"{command} --checkpoint run")[0] == 0
    assert "Writing checkpoints to run" in capsys.readouterr().err


def test_a_file_named_like_standard_output_is_only_written_by_its_path():
    assert run_command("similar m.kinvec i1 -k 2 -o ./-") == (0, b"")
    assert run_command("similar m.kinvec i1 -k 3 -o -")[1].count(b"\n") == 4
    assert pl.read_csv(Path("-").read_bytes())["rank"].to_list() == [1, 2]


@pytest.mark.parametrize(("error_number", "expected_status"), [(32, 0), (28, 1)])
def test_a_closed_pipe_is_ignored_but_a_full_disk_is_an_error(
    error_number, expected_status, monkeypatch
):
    class FailingBuffer(io.BytesIO):
        def write(self, data):
            raise OSError(error_number, "write failed")

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(FailingBuffer()))
    assert main(["export", "m.kinvec", "-", "--format", "parquet"]) == expected_status
