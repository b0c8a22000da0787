"""Hot reloading of the model file.

Workers memory-map a private copy. The source file may be overwritten in place, as `cp` does, which
would crash any process that had mapped it.
"""

import errno
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from kinvec.errors import KinvecError
from kinvec.formats.load import load
from kinvec.model.integrity import verify_model
from kinvec.model.loading import open_model
from kinvec.model.model import Model
from kinvec.server.versions import VersionWriter, find_latest_version, find_version_path
from kinvec.storage.atomic import get_file_signature
from kinvec.storage.tensor_file import has_tensor_layout

_POLL_INTERVAL_SECONDS = 0.1
_JOIN_TIMEOUT_SECONDS = 5
_REJECTION_MARKER = "rejected"  # this file exists while the source file is invalid
_logger = logging.getLogger("kinvec")


class LoadOptions(TypedDict, total=False):
    """The keyword arguments of `load` for the source file."""

    limit: int | None
    encoding: str | None


class HealthStatus(TypedDict):
    """The body of a /health response."""

    status: str
    keys: int
    dim: int
    loaded: float
    refused: bool


@contextmanager
def poll_in_background(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` periodically on a background thread until the block exits."""
    stop_event = threading.Event()

    def poll_until_stopped() -> None:
        while not stop_event.wait(_POLL_INTERVAL_SECONDS):
            callback()

    thread = threading.Thread(target=poll_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_JOIN_TIMEOUT_SECONDS)


class ModelPublisher:
    """Publishes a verified copy of `source_path` in `directory`, at start and after each change."""

    def __init__(self, source_path: Path, directory: Path, load_options: LoadOptions) -> None:
        self._source_path, self._directory = source_path, directory
        self._load_options = load_options
        self._version_writer = VersionWriter(directory)
        self._polled_signature = self._processed_signature = get_file_signature(source_path)
        self._publish_source()

    def poll_source(self) -> None:
        """Publish the source file if its signature is new, and stable for two consecutive polls."""
        self._version_writer.delete_unused_versions()
        previous_signature = self._polled_signature
        self._polled_signature = file_signature = get_file_signature(self._source_path)
        if file_signature != previous_signature or file_signature == self._processed_signature:
            return
        self._processed_signature = file_signature
        try:
            key_count = self._publish_source()
        except Exception as error:  # no defect in the file may stop the server
            _logger.warning("Rejected the new model file; serving the previous model. %s", error)
            with suppress(OSError):
                (self._directory / _REJECTION_MARKER).touch()
        else:
            _logger.info("Reloaded model %s: %s keys.", self._source_path, f"{key_count:,}")

    def _publish_source(self) -> int:
        """Publish the source file and delete the superseded versions; return its key count."""
        try:
            key_count = self._publish_copy()
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise KinvecError(
                f"{self._directory.parent} has no disk space for the server's copy of the model. "
                "Set TMPDIR to a directory with enough free space."
            ) from None
        finally:
            self._version_writer.delete_unused_versions()
        (self._directory / _REJECTION_MARKER).unlink(missing_ok=True)
        return key_count

    def _publish_copy(self) -> int:
        """Copy, verify and publish the source file; return its key count."""
        copy_path = self._version_writer.create_path(self._source_path.name)
        shutil.copyfile(self._source_path, copy_path)
        model = self._open_copy(copy_path)
        if self._load_options.get("limit") or not has_tensor_layout(copy_path):
            copy_path = self._version_writer.create_path("converted.kinvec")
            model.save(copy_path)
        has_changed = get_file_signature(self._source_path) != self._processed_signature
        if has_changed and self._version_writer.has_published_version:
            raise KinvecError(
                f"{self._source_path} was modified while it was being copied: its file signature "
                "differs from the polled one."
            )
        self._version_writer.publish_version(copy_path)
        if attribute_names := model.info.get("columns"):
            _logger.info(
                "Attributes exposed to clients through `where`: %s.", ", ".join(attribute_names)
            )
        return len(model)

    def _open_copy(self, copy_path: Path) -> Model:
        """Load and verify `copy_path`. An error message names the source path instead."""
        try:
            return _load_and_verify(copy_path, self._load_options)
        except KinvecError as error:
            error_message = str(error).replace(str(copy_path), str(self._source_path))
        # Raised outside the handler, because the original traceback keeps the copy mapped.
        raise KinvecError(error_message)


def _load_and_verify(path: Path, load_options: LoadOptions) -> Model:
    model = load(path, **load_options)
    verify_model(model)
    return model


class ModelReloader:
    """Holds a worker's `model`: the latest version in `directory`, warmed up for queries."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._reload_model()

    def poll_versions(self) -> None:
        """Switch to a newer version, if any. Requests in progress keep the previous model."""
        if find_latest_version(self._directory) > self._version:
            try:
                self._reload_model()
            except Exception as error:
                _logger.warning("Failed to load the new model; serving the previous one. %r", error)

    def get_health(self) -> HealthStatus:
        """Return the body of a /health response."""
        info = self.model.info
        return {
            "status": "ok",
            "keys": info["keys"],
            "dim": info["dim"],
            "loaded": self._load_time,
            "refused": (self._directory / _REJECTION_MARKER).exists(),
        }

    def close(self) -> None:
        """Unmap the model, so that Windows allows deleting its file."""
        del self.model

    def _reload_model(self) -> None:
        model = self._open_latest_version()
        model.prepare()
        self.model, self._load_time = model, time.time()

    def _open_latest_version(self) -> Model:
        """Open the latest version, and retry if it is superseded and deleted in the meantime."""
        while True:
            self._version = find_latest_version(self._directory)
            try:
                return open_model(find_version_path(self._directory, self._version))
            except FileNotFoundError:
                if find_latest_version(self._directory) <= self._version:
                    raise
