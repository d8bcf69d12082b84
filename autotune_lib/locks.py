"""Two kinds of lock: the operating system's, which may hold on one host only, and a lease that holds on all."""

import errno
import fcntl
import hashlib
import os
import shutil
import stat
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EBADF)  # from a file system without locks
_RENEWAL_S, _EXPIRY_S, _POLL_S = 1.0, 20.0, 0.05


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


class Lease:
    """A lock for processes on any number of hosts. NFS and Lustre may grant the same flock to each host.

    It is a directory with one file, which is named after its holder. A process takes it by renaming such a directory
    into place, which the file server refuses unless the place is free or an empty directory. The holder keeps
    rewriting the file. Whoever finds that it has died or stopped doing so deletes that file, and so can never take
    the lease from a later holder.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._own = path, path / f"{_name_of(os.getpid())}.{uuid.uuid4().hex}"
        self._is_released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def acquire(self, waits: bool = True) -> bool:
        """Unless it `waits`, it gives up once the holder proves to be alive."""
        seen: dict[str, bytes] = {}
        silent_s = 0.0  # counted in polls, so that neither the hosts' clocks nor a stalled server play a part
        while True:
            if not (holders := self._holders()):
                if self._take():
                    self._renewer.start()
                    return True
            elif silent_s > _EXPIRY_S or all(map(_has_died, holders)):
                for name in holders.keys() & seen.keys():
                    (self._path / name).unlink(missing_ok=True)
            elif not waits and holders.keys() == seen.keys() and holders != seen:
                return False
            silent_s = silent_s + _POLL_S if holders == seen else 0.0
            seen = holders
            time.sleep(_POLL_S)

    def is_held(self) -> bool:
        """False if it has expired, as when this process was suspended."""
        try:
            self._own.read_bytes()  # NFS asks the server on every open, but not on every stat
        except OSError:
            return False
        return True

    def release(self) -> None:
        self._is_released.set()
        self._renewer.join()
        with suppress(OSError):  # the next holder may have moved in already
            self._own.unlink()
            self._path.rmdir()

    def _holders(self) -> dict[str, bytes]:
        """Each with what it last wrote."""
        try:
            return {each.name: each.read_bytes() for each in self._path.iterdir()}
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            return {}

    def _take(self) -> bool:
        offer = self._path.with_name(f".{uuid.uuid4().hex}.tmp")
        offer.mkdir(parents=True)
        try:
            (offer / self._own.name).touch()
            with suppress(OSError):  # whoever may write beside the lease may also end it
                offer.chmod(stat.S_IMODE(offer.parent.stat().st_mode) & ~stat.S_ISVTX)
                (offer / self._own.name).chmod(0o644)
            offer.rename(self._path)
        except OSError as error:
            if self.is_held():  # NFS can report the failure of a request that it repeated
                return True
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST) and not self._holders():
                raise
            return False
        finally:
            shutil.rmtree(offer, ignore_errors=True)
        return True

    def _renew(self) -> None:
        while not self._is_released.wait(_RENEWAL_S):
            with suppress(OSError), self._own.open("r+b") as file:
                file.write(uuid.uuid4().bytes)


def _name_of(pid: int) -> str:
    """HOST.PID.START for a running process, where HOST stands for the processes that this one can see."""
    host = hashlib.sha256(Path("/proc/sys/kernel/random/boot_id").read_bytes())
    host.update(f"{os.uname().nodename} {os.readlink('/proc/self/ns/pid')} {os.getuid()}".encode())
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        state = b"X"
    return f"{host.hexdigest()[:16]}.{pid}.{'ended' if state in (b'X', b'Z') else int(fields[18])}"


def _has_died(holder: str) -> bool:
    """Only a process of the same user on the same host can tell."""
    parts = holder.split(".")
    if len(parts) != 4 or not parts[1].isdecimal():
        return False
    host, _, start = _name_of(int(parts[1])).split(".")
    return host == parts[0] and start != parts[2]


@contextmanager
def lease_on(path: Path) -> Iterator[Lease]:
    """Waits until no other process is changing this file."""
    path = Path(os.path.realpath(path))
    lease = Lease(path.with_name(f".{path.name}.lock"))
    lease.acquire()
    try:
        yield lease
    finally:
        lease.release()
