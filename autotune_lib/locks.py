"""Locks that the operating system drops when their process dies, and a stand-in for file systems without them."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

# From a file system without locks. NFS has none for a folder.
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EBADF)
_PATIENCE_S = 120


def try_lock(path: Path) -> IO[str] | None:
    """The lock lasts until the returned file is closed. Where there are no locks, everyone gets it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            file.close()
            if not isinstance(error, BlockingIOError):
                raise
            return None
    return file


@contextmanager
def turn_with(path: Path) -> Iterator[None]:
    """Waits until no other process is changing this file. Its folder is locked, as the file itself gets replaced."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            marker = None
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            marker = _made(path.with_name(f".{path.name}.lock"))
        try:
            yield
        finally:
            if marker:
                marker.rmdir()
    finally:
        os.close(folder)


def _made(marker: Path) -> Path:
    """Making a folder is atomic on every file system, but a process that is killed leaves it behind."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            marker.mkdir()
            return marker
        except FileExistsError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process holds {marker}: if none is running, remove that folder") from None
            time.sleep(0.05)
