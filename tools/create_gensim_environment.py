"""Create the Python 3.13 environment in which tests and benchmarks run gensim.

gensim 4.4 does not build on Python 3.14 or newer. This needs uv, from the extra `peers`; uv finds
an installed Python 3.13 or downloads one. The environment is `.venv-gensim`, or the directory in
KINVEC_GENSIM_ENVIRONMENT.
"""

import os
import subprocess
import sys
from pathlib import Path

from gensim_process import GENSIM_ENVIRONMENT, GENSIM_PYTHON

PYTHON_VERSION = "3.13"
LOCK_PATH = Path(__file__).with_name("gensim-requirements.lock")


def run_uv(*arguments: str | Path) -> None:
    # Without bytecode, a benchmark's first process would also time compiling gensim's modules.
    default_environment = {"UV_COMPILE_BYTECODE": "1"}
    # A pyenv shim starts only a selected version, and `.python-version` selects another.
    environment = default_environment | os.environ | {"PYENV_VERSION": PYTHON_VERSION}
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    if exit_code := subprocess.call(command, env=environment):
        sys.exit(exit_code)


if __name__ == "__main__":
    run_uv(
        "venv", "--no-project", "--allow-existing", "--python", PYTHON_VERSION, GENSIM_ENVIRONMENT
    )
    run_uv("pip", "sync", "--python", GENSIM_PYTHON, LOCK_PATH)
    print(f"Created {GENSIM_ENVIRONMENT}.")
