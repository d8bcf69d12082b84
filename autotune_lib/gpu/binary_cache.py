"""Keeps compiled kernels on disk, or in memory where the cache cannot be written."""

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

_in_memory: dict[Path, Path] = {}  # for each name that a binary would have had on disk, a path that opens it
_lock = threading.Lock()
_FEW_FILES = 128


def cached(root: Path, key: str, suffix: str, build: Callable[[], bytes]) -> Path:
    """A path from which the binary can be loaded. Its name ends in its own hash, so a damaged one is never loaded."""
    folder = root / key[:2]
    if known := _in_memory.get(name := folder / f"{key}{suffix}"):
        return known
    with suppress(OSError):  # another process may have found it damaged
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
    """Makes the folder if it can, and warns if not."""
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
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # CuPy, which builds our formats, would raise an error
    warnings.warn(f"the cache {root} cannot be written, so compiled kernels are kept only in memory", stacklevel=2)


def _memory_file(contents: bytes) -> Path:
    """It stays open, because loaders take a path that they have seen before for the same binary."""
    if len(_in_memory) == _FEW_FILES:  # a campaign compiles thousands
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    (path := Path(f"/proc/self/fd/{os.memfd_create('autotune_lib')}")).write_bytes(contents)
    return path
