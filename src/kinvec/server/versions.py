"""The numbered model copies that the server's parent process shares with its workers.

Windows can neither rename, replace nor delete a file that a process has mapped. So each copy has
a separate directory and is never renamed, an empty marker file publishes it, and deleting an
old one is retried until every worker has unmapped it.
"""

import shutil
from contextlib import suppress
from pathlib import Path

_MARKER_SUFFIX = ".published"


class VersionWriter:
    """Creates, publishes and deletes the versions in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._version_count = 0
        self._published_directory: Path | None = None
        self._version_directories: list[Path] = []

    @property
    def has_published_version(self) -> bool:
        """Whether `publish_version` has been called at least once."""
        return self._published_directory is not None

    def create_path(self, file_name: str) -> Path:
        """Return the path at which to write a new, unpublished version."""
        self._version_count += 1
        version_directory = self._directory / str(self._version_count)
        version_directory.mkdir()
        self._version_directories.append(version_directory)
        return version_directory / file_name

    def publish_version(self, path: Path) -> None:
        """Make `path`, from `create_path`, the latest version."""
        path.parent.with_suffix(_MARKER_SUFFIX).touch()
        self._published_directory = path.parent

    def delete_unused_versions(self) -> None:
        """Delete every version except the published one. The next call retries a failure."""
        for version_directory in list(self._version_directories):
            if version_directory != self._published_directory:
                with suppress(OSError):
                    version_directory.with_suffix(_MARKER_SUFFIX).unlink(missing_ok=True)
                    shutil.rmtree(version_directory)
                    self._version_directories.remove(version_directory)


def find_latest_version(directory: Path) -> int:
    """Return the number of the latest published version, or 0 if there is none."""
    return max((int(path.stem) for path in directory.glob(f"*{_MARKER_SUFFIX}")), default=0)


def find_version_path(directory: Path, version: int) -> Path:
    """Return the model file of `version`. Raises `FileNotFoundError` if it has been deleted."""
    version_directory = directory / str(version)
    paths = list(version_directory.iterdir())
    if not paths:
        raise FileNotFoundError(
            f"Model version {version} has been deleted: expected 1 file in {version_directory}; "
            "got 0."
        )
    return paths[0]
