"""The documentation's examples run, in order on each page, and its links resolve."""

import re
import shutil
from contextlib import ExitStack, chdir
from importlib.util import find_spec

import pytest

import kinvec
from tests.support import doc_files
from tests.support.doc_shell import ExampleShell, parse_commands
from tests.support.paths import REPOSITORY_ROOT

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
REQUIRED_PACKAGES = {
    "README.md": "openTSNE",
    "README.zh.md": "openTSNE",
    "catalogs.md": "torch",
    "images.md": "transformers",
    "interactions.md": "optuna torch",
    "pytorch.md": "torch",
    "visualization.md": "openTSNE",
}


@pytest.fixture
def shell(run_cli, monkeypatch):
    with ExitStack() as exit_stack:
        yield ExampleShell(run_cli, monkeypatch, exit_stack)


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("docs")):
        doc_files.write_files(find_spec("transformers"))
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, example_directory, tmp_path, monkeypatch, shell, request):
    code_blocks = re.findall(r"(?ms)^```(sh|console|python)\n(.*?)^```", page.read_text("utf-8"))
    for package in REQUIRED_PACKAGES.get(page.name, "").split():
        pytest.importorskip(package)
    if page.name == "images.md":
        monkeypatch.setattr(
            "kinvec.api.train_images.DEFAULT_IMAGE_ENCODER",
            request.getfixturevalue("image_encoder_directory"),
        )
    monkeypatch.chdir(
        shutil.copytree(example_directory, tmp_path / "work") if code_blocks else tmp_path
    )
    if page.name == "gensim.md":
        doc_files.write_gensim_model(request.getfixturevalue("gensim"))
    namespace = doc_files.create_page_namespace(page.name)
    for language, code in code_blocks:
        if code.startswith("from gensim"):
            request.getfixturevalue("gensim_subprocess").import_module("builtins").exec(code, {})
            continue
        if language == "python":
            if "model" not in namespace:
                model_path = "shop.kinvec" if page.name == "images.md" else "MODEL"
                namespace["model"] = kinvec.load(model_path)
            compiled_code = compile(code, page.name, "exec")
            if "Sharded" not in code:
                exec(compiled_code, namespace)
            continue
        for line, expected_output in parse_commands(language, code):
            shell.run_line(line, expected_output)


def test_a_console_block_is_split_into_commands_and_their_output():
    block = "$ kinvec train \\\n  log\n$ kinvec similar\na\t0.5\nb\t0.4\n"
    assert parse_commands("console", block) == [
        ("kinvec train    log", []),
        ("kinvec similar", ["a\t0.5", "b\t0.4"]),
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_output"),
    [
        ("king --no-such-option", []),
        ("king -k 2", ["man\t0.70711"]),
        ("king -k 1", ["man\t0.70711\tA label"]),
        ("king -k 1", ["man\t0.707"]),
    ],
)
def test_an_outdated_example_fails(
    arguments, expected_output, shell, toy_model, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    toy_model.save("m.kinvec")
    shell.run_line("kinvec similar m.kinvec king -k 1", ["queen\t0.12345"])
    with pytest.raises(AssertionError):
        shell.run_line(f"kinvec similar m.kinvec {arguments}", expected_output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target_path = page.parent / (name or page.name)
        assert target_path.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target_path.read_text("utf-8").lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ], name
