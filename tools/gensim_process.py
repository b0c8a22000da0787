"""An RPC client for gensim, which runs in a subprocess in a separate virtual environment.

    with GensimProcess() as process:
        vectors = process.import_module("gensim").models.KeyedVectors(100)
        vectors.add_vectors(keys, matrix)

Modules, callables and gensim's objects stay in the subprocess, and the caller gets a `Proxy`.
All other values are pickled, so both environments lock the same NumPy and SciPy.
"""

import io
import os
import pickle
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

ENVIRONMENT_VARIABLE = "KINVEC_GENSIM_ENVIRONMENT"
_TOOLS_DIRECTORY = Path(__file__).resolve().parent
GENSIM_ENVIRONMENT = Path(
    os.environ.get(ENVIRONMENT_VARIABLE, _TOOLS_DIRECTORY.parent / ".venv-gensim")
).absolute()
GENSIM_PYTHON = GENSIM_ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


class GensimError(Exception):
    """A request failed in the subprocess. The message contains the remote traceback."""


def get_gensim_python() -> Path:
    """Return the environment's interpreter, or raise `FileNotFoundError` if it is missing."""
    if not GENSIM_PYTHON.exists():
        raise FileNotFoundError(
            f"The gensim interpreter {GENSIM_PYTHON} does not exist. "
            "Run: python tools/create_gensim_environment.py"
        )
    return GENSIM_PYTHON


class GensimProcess:
    """A running `gensim_worker.py`. `import_paths` are appended to its `sys.path`."""

    def __init__(self, *import_paths: Path) -> None:
        command = [get_gensim_python(), _TOOLS_DIRECTORY / "gensim_worker.py", *import_paths]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.released_ids: list[int] = []  # garbage-collected proxies; sent in the next request

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._process.kill()
        self._process.communicate()

    def import_module(self, name: str) -> Any:
        """Import the module `name` in the subprocess, and return its proxy."""
        return self.send_request("import_module", name)

    def send_request(self, operation: str, *arguments: Any) -> Any:
        """Return the worker's `OPERATIONS[operation](*arguments)`, run in the current directory."""
        _RequestPickler(request_buffer := io.BytesIO()).dump((operation, arguments))
        released_ids, self.released_ids = self.released_ids, []
        pickle.dump((str(Path.cwd()), released_ids, request_buffer.getvalue()), self._process.stdin)
        self._process.stdin.flush()

        error_text, reply_bytes = pickle.load(self._process.stdout)
        if error_text is not None:
            raise GensimError(error_text)
        return _ReplyUnpickler(reply_bytes, self).load()


class Proxy:
    """A reference to an object in the subprocess, which the worker resolves in requests."""

    def __init__(self, process: GensimProcess, object_id: int) -> None:
        vars(self).update(_process=process, _object_id=object_id)

    def __del__(self) -> None:
        self._process.released_ids.append(self._object_id)

    def __getattr__(self, name: str) -> Any:
        try:
            return self._process.send_request("getattr", self, name)
        except GensimError as error:
            raise AttributeError(name) from error  # as `hasattr` requires

    def __setattr__(self, name: str, value: Any) -> None:
        self._process.send_request("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._process.send_request("getitem", self, key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._process.send_request("list", self))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._process.send_request("call", self, arguments, keywords)


class _RequestPickler(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        return value._object_id if isinstance(value, Proxy) else None


class _ReplyUnpickler(pickle.Unpickler):
    def __init__(self, reply: bytes, process: GensimProcess) -> None:
        super().__init__(io.BytesIO(reply))
        self._process = process

    def persistent_load(self, object_id: int) -> Proxy:
        return Proxy(self._process, object_id)
