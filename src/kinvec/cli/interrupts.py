"""Terminates a command immediately on SIGINT (Ctrl-C), with one message.

KeyboardInterrupt is unreliable: it is discarded in a callback or destructor, some libraries
convert it to another exception, and it is delayed until a native call returns. So a watcher thread
receives the signal through a pipe, runs the cleanup callbacks and exits the process.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

INTERRUPTED_EXIT_CODE = 130
_TERMINAL_RESET = b"\r\x1b[2K\x1b[?25h"  # erases the progress bar and restores the cursor


@contextmanager
def exit_on_interrupt() -> Iterator[list[Callable[[], object]]]:
    """Exit the process on SIGINT, unless the signal is ignored or has a custom handler.

    The block must last until the process exits. The stack is not unwound, so append cleanup
    callbacks to the yielded list.
    """
    cleanup_callbacks: list[Callable[[], object]] = []
    has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not has_default_handler or threading.current_thread() is not threading.main_thread():
        yield cleanup_callbacks
        return
    read_fd, write_fd = os.pipe()
    watcher_thread = threading.Thread(
        target=_wait_for_interrupt, args=[read_fd, cleanup_callbacks], name=__name__, daemon=True
    )
    watcher_thread.start()

    def forward_signal(signal_number: int, frame: object) -> None:
        os.write(write_fd, bytes([signal_number]))
        watcher_thread.join()  # blocks the main thread until the process exits

    signal.signal(signal.SIGINT, forward_signal)
    if os.name == "posix":  # notifies the watcher even while the main thread is in native code
        os.set_blocking(write_fd, False)
        signal.set_wakeup_fd(write_fd)
    try:
        yield cleanup_callbacks
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # only interpreter shutdown remains
        signal.set_wakeup_fd(-1)


def restore_keyboard_interrupt() -> None:
    """Make SIGINT raise KeyboardInterrupt again, for a command that shuts down gracefully."""
    if any(thread.name == __name__ for thread in threading.enumerate()):
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _wait_for_interrupt(read_fd: int, cleanup_callbacks: list[Callable[[], object]]) -> None:
    while os.read(read_fd, 1)[0] != signal.SIGINT:
        pass
    try:
        for callback in cleanup_callbacks:
            callback()
        with suppress(OSError):
            prefix = _TERMINAL_RESET if os.isatty(2) else b""
            os.write(2, prefix + b"Interrupted.\n")
    finally:
        os._exit(INTERRUPTED_EXIT_CODE)
