"""Keeps compiled kernels on disk, or in memory where the cache cannot be written."""

import ctypes
import os
import resource
import tempfile
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from autotune_lib.files import digest_of, replacing

_in_memory: dict[Path, Path] = {}  # maps a binary's name in the disk cache to the path of its in-memory file
_lock = threading.Lock()
_FEW_FILES, _CLOSE_ON_EXEC = 128, 1


def cached(root: Path, key: str, suffix: str, build: Callable[[], bytes]) -> Path:
    """A path from which the binary can be loaded. Its name ends in its own hash, so a damaged one is never loaded."""
    folder = root / key[:2]
    if known := _in_memory.get(name := folder / f"{key}{suffix}"):
        return known
    with suppress(OSError):  # another process may have deleted a damaged file
        for path in folder.glob(f"{key}-*{suffix}"):
            if path.stem == f"{key}-{digest_of(path.read_bytes())}":
                return path
            warnings.warn(f"{path} is damaged, and is compiled again", stacklevel=2)
            path.unlink()
    binary = build()
    try:
        with replacing(path := folder / f"{key}-{digest_of(binary)}{suffix}") as scratch:
            scratch.write_bytes(binary)
    except OSError:
        with _lock:
            _warn_of(root)
            return _in_memory.get(name) or _in_memory.setdefault(name, _memory_file(binary))
    return path


def is_writable(root: Path) -> bool:
    """Creates the folder if needed and tries a write. Warns if either fails."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=root, buffering=0) as trial:
            trial.write(b"\0")
    except OSError:
        _warn_of(root)
        return False
    return True


@cache
def _warn_of(root: Path) -> None:
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # CuPy builds our formats, and would raise on an unwritable cache
    warnings.warn(f"the cache {root} cannot be written, so compiled kernels are kept only in memory", stacklevel=2)


def _memory_file(contents: bytes) -> Path:
    """Returns the path of a new in-memory file with these contents.

    The file is never closed: its path would be reused, and loaders assume that a known path is the same binary.
    """
    if len(_in_memory) == _FEW_FILES:  # a campaign compiles thousands, so raise the limit on open files
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # conda's Python has no `os.memfd_create`.
    if (file := ctypes.CDLL(None, use_errno=True).memfd_create(b"autotune_lib", _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    (path := Path(f"/proc/self/fd/{file}")).write_bytes(contents)
    return path
