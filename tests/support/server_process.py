"""Runs `kinvec serve` in a subprocess, on a free loopback port."""

import contextlib
import os
import re
import subprocess
import sys
import time

import pytest

_WAIT_TIMEOUT_SECONDS = 200


@contextlib.contextmanager
def run_server(path, *cli_flags, launcher=("-m", "kinvec")):
    """Yield an HTTP client for a server of the model `path`, and assert a clean shutdown."""
    httpx = pytest.importorskip("httpx")
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    temporary_directory = path.parent / f"{path.stem}-scratch"
    temporary_directory.mkdir()
    command = [sys.executable, *launcher, "serve", path, "--port", "0", *cli_flags]
    environment = os.environ | {"TMPDIR": str(temporary_directory), "KINVEC_TOKEN": ""}
    log_path = path.with_suffix(".log")
    with log_path.open("w") as log_file:
        process = subprocess.Popen(command, stderr=log_file, env=environment)
    try:
        wait_until(lambda: process.poll() is not None or "Serving" in log_path.read_text())
        assert process.poll() is None, log_path.read_text()
        url = re.search(r"at (\S+)", log_path.read_text())[1]
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            yield client
    finally:
        process.terminate()
        process.wait(60)
    assert "Traceback" not in log_path.read_text()
    assert (process.returncode, list(temporary_directory.glob("kinvec-*"))) == (0, [])


def wait_until(condition):
    """Poll `condition` until it is true; fail after `_WAIT_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"`condition` is false after {_WAIT_TIMEOUT_SECONDS} s"
        time.sleep(0.02)
