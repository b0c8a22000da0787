"""An emulation on Linux of Windows's locking of memory-mapped files.

As a script, this runs the `kinvec` command with the emulation enabled.
"""

import errno
import os
from pathlib import Path

from kinvec.storage import atomic


def list_mapped_paths():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[-1] for line in lines}


def reject_if_mapped(path, dir_fd=None):
    directory = Path.cwd() if dir_fd is None else Path(f"/proc/self/fd/{dir_fd}")
    if str((directory / path).resolve()) in list_mapped_paths():
        raise PermissionError(errno.EACCES, "Access is denied", str(path))


def lock_mapped_files(set_attribute):
    """Raise `PermissionError` on renaming, replacing or deleting a file that this process maps."""
    real_replace, real_unlink = os.replace, os.unlink

    def replace_unless_mapped(source, destination):
        reject_if_mapped(source)
        reject_if_mapped(destination)
        real_replace(source, destination)

    def unlink_unless_mapped(path, *, dir_fd=None):
        reject_if_mapped(path, dir_fd)
        real_unlink(path, dir_fd=dir_fd)

    set_attribute(os, "replace", replace_unless_mapped)
    set_attribute(os, "rename", replace_unless_mapped)
    set_attribute(os, "unlink", unlink_unless_mapped)
    set_attribute(os, "remove", unlink_unless_mapped)
    set_attribute(atomic, "_CAN_REPLACE_MAPPED_FILES", False)


if __name__ == "__main__":
    from kinvec.__main__ import run

    lock_mapped_files(setattr)
    raise SystemExit(run())
