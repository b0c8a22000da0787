"""Running the command lines of the documentation's `sh` and `console` blocks."""

import io
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from kinvec.cli.parser import build_parser
from tests.support.server_process import run_server


def parse_commands(language, code):
    """Return each command line of a block, with the lines of output that are shown after it."""
    commands = []
    for line in code.replace("\\\n", " ").splitlines():
        if language == "sh" or line.startswith("$ "):
            commands.append((line.removeprefix("$ "), []))
        else:
            commands[-1][1].append(line)
    return commands


def describe_layout(lines):
    """Return each tab-separated field's number of decimals, or None if it is not a decimal number.

    The examples run on generated data, so their keys and scores differ from the documented ones.
    """
    return [
        [
            len(match[1]) if (match := re.fullmatch(r"-?\d+\.(\d+)", field)) else None
            for field in line.split("\t")
        ]
        for line in lines
    ]


class ExampleShell:
    """Runs one page's commands. The page's `kinvec serve` is started by its first `curl`."""

    def __init__(self, run_cli, monkeypatch, cleanup):
        self._cli, self._monkeypatch, self._cleanup = run_cli, monkeypatch, cleanup
        self._serve_arguments = self._client = None

    def run_line(self, line, expected_output):
        arguments = shlex.split(line.replace("--budget 300", "--budget 1"), comments=True)
        output_text = (
            self._run_curl(arguments) if arguments[:1] == ["curl"] else self._run_kinvec(arguments)
        )
        if expected_output:
            assert describe_layout(output_text.splitlines()) == describe_layout(expected_output), (
                line
            )

    def _run_kinvec(self, arguments):
        if arguments[:1] == ["cat"]:
            stdin = io.TextIOWrapper(io.BytesIO(Path(arguments[1]).read_bytes()))
            self._monkeypatch.setattr("sys.stdin", stdin)
        if "kinvec" not in arguments:
            assert not arguments or "python" in arguments[:2], arguments
            return ""
        command = arguments[arguments.index("kinvec") + 1 :]
        # The server, demo, cluster and CUDA tests run these commands; only parse them.
        if arguments[0] == "torchrun" or command[0] in ("serve", "demo") or "cuda" in command:
            arguments = build_parser().parse_args(command)
            if command[0] == "serve":
                self._serve_arguments = arguments
            return ""
        result = self._cli(*command)
        assert result.exit_code == 0, (arguments, result.stderr)
        return result.stdout

    def _run_curl(self, arguments):
        """Send the request to a server on a free loopback port, instead of the documented port."""
        if shutil.which("curl") is None:
            pytest.skip("requires curl")
        if self._client is None:
            model_path = Path(self._serve_arguments.model).resolve()
            self._client = self._cleanup.enter_context(run_server(model_path))
        documented_address = f"localhost:{self._serve_arguments.port}"
        actual_address = f"{self._client.base_url.host}:{self._client.base_url.port}"
        command = [argument.replace(documented_address, actual_address) for argument in arguments]
        assert command != arguments, f"expected a URL with {documented_address}; got {arguments}"
        command += ["--silent", "--show-error", "--fail-with-body", "--noproxy", "*"]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
        assert result.returncode == 0, (arguments, result.stdout, result.stderr)
        response = json.loads(result.stdout)
        for query_result in response.get("results", [response]):
            assert "error" not in query_result and not query_result.get("ignored"), (
                arguments,
                query_result,
            )
        return result.stdout
