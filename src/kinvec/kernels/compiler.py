"""The JIT decorators, the on-disk kernel cache, and the log message for a cache miss."""

import hashlib
import logging
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

import numba
import platformdirs
from numba.core import config, event
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.typing import Signature

# Kernels allocate nothing, so `_nrt` disables reference counting. The counts are atomic, and
# would be contended by every thread that passes a shared array to another compiled function.
_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_TRUNCATED_PICKLE_ERRORS = EOFError, pickle.UnpicklingError


def _create_cache_directory() -> str | None:
    """Return the cache directory for this version of the source, or None if it is not writable.

    Numba invalidates a cached kernel only when its own file changes, not when a callee's file
    does. The directory name therefore contains a hash of every module in this package.
    """
    source_paths = sorted(Path(__file__).parent.glob("*.py"))
    source_hash = hashlib.sha256(b"".join(path.read_bytes() for path in source_paths))
    source_hash.update(repr(config.BOUNDSCHECK).encode())
    cache_root = Path(config.CACHE_DIR or platformdirs.user_cache_dir("kinvec"))
    cache_directory = cache_root / f"kernels-{source_hash.hexdigest()[:16]}"
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_directory).close()
    except OSError:
        return None
    return str(cache_directory)


_CACHE_DIRECTORY = _create_cache_directory()


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """A function cache that treats I/O errors and truncated files as cache misses."""

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        """Return the cached overload for `signature`, or None on a cache miss.

        Numba's implementation first imports its whole compiler, which dominates a short job.
        """
        rtsys.initialize(context)
        with suppress(OSError, *_TRUNCATED_PICKLE_ERRORS):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Signature, compile_result: CompileResult) -> None:
        """Cache `compile_result` for `signature`, first resetting a truncated cache index file."""
        with suppress(OSError):
            try:
                super().save_overload(signature, compile_result)
            except _TRUNCATED_PICKLE_ERRORS:
                self.flush()
                super().save_overload(signature, compile_result)


def jit_kernel[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function` compiled for calls from Python, without the GIL and with a disk cache."""
    dispatcher = numba.njit(**_JIT_OPTIONS)(function)
    original_cache_directory = config.CACHE_DIR
    config.CACHE_DIR = _CACHE_DIRECTORY  # Numba reads this only when it constructs a cache.
    try:
        if _CACHE_DIRECTORY and dispatcher is not function:
            dispatcher._cache = _FaultTolerantCache(function)
    finally:
        config.CACHE_DIR = original_cache_directory
    return cast("Callable[Parameters, Result]", dispatcher)


def jit_inline[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function` compiled for calls from compiled code, inlined at every call site."""
    dispatcher = numba.njit(forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)(function)
    return cast("Callable[Parameters, Result]", dispatcher)


def jit_subroutine[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function` compiled for calls from compiled code, without forced inlining.

    A function call instead of inlined code reduces register pressure in the caller's loops.
    """
    dispatcher = numba.njit(no_cpython_wrapper=True, **_JIT_OPTIONS)(function)
    return cast("Callable[Parameters, Result]", dispatcher)


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    """Logs one warning per process when a function of this package is compiled."""

    has_logged = False

    def on_start(self, event: event.Event) -> None:
        if self.has_logged or not event.data["dispatcher"].__module__.startswith(__package__):
            return
        self.has_logged = True
        cache_note = (
            "the result is cached"
            if _CACHE_DIRECTORY
            else "set NUMBA_CACHE_DIR to a writable directory to cache the result"
        )
        logging.getLogger("kinvec").warning(
            "Compiling kernels for this CPU, which takes a few seconds; %s.", cache_note
        )

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
