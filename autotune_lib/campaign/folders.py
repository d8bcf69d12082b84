"""Finds the matrices in a folder, and notes why each other file is skipped."""

import os
import stat
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from autotune_lib.campaign import downloads
from autotune_lib.matrix.readers import objections
from autotune_lib.matrix.readers.edge_columns import Columns
from autotune_lib.matrix.readers.names import is_hidden
from autotune_lib.runtime.call_log import CALLS_SUFFIX

JOB_LIST = "jobs.txt"  # in a results folder
_OF_RESULTS = ("jobs", downloads.FOLDER.name, "caches")
_OF_PROGRAMS = ("__pycache__", "site-packages", "node_modules")
_MARKS_OF_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_MOST_NAMES = 20


class FolderScan:
    """Searches a folder recursively. A symbolic link is followed unless its target is found anyway."""

    def __init__(self, root: Path, results: Path, columns: Columns | None) -> None:
        self.matrices: list[Path] = []
        self.passed_over: dict[Path, str] = {}  # each with the reason
        self._root, self._results = root, results
        self._first_paths: dict[Path, Path] = {}  # the first path seen for each resolved path
        folders, links = deque([root]), deque[Path]()
        files: list[Path] = []
        while folders or links:  # links come last, so that a matrix goes by its own name
            for path in self._entries(folders.popleft(), links) if folders else [links.popleft()]:
                if reason := self._obstacle(path):
                    self.passed_over[path] = reason
                else:
                    (folders if path.is_dir() else files).append(path)
        for path, objection in objections(files, columns).items():
            if objection := objection or self._repetition(path):
                self.passed_over[path] = objection
            else:
                self.matrices.append(path)
        for path in self.matrices:
            self.passed_over.pop(path.with_name(path.stem + CALLS_SUFFIX), None)
        self.matrices.sort()

    def _entries(self, folder: Path, links: deque[Path]) -> list[Path]:
        """The folder's entries that are no links. Its links are added to `links`."""
        try:
            is_link = {path: path.is_symlink() for path in sorted(folder.iterdir())}
        except OSError as error:
            self.passed_over[folder] = f"it cannot be read: {error.strerror}"
            return []
        links.extend(path for path in is_link if is_link[path])
        return [path for path in is_link if not is_link[path]]

    def _obstacle(self, path: Path) -> str:
        if is_hidden(path.name):
            return "it is hidden"
        try:
            mode = path.stat().st_mode
        except OSError as error:
            return f"it is a link that leads nowhere: {error.strerror}" if os.path.islink(path) else str(error.strerror)
        if not stat.S_ISDIR(mode):
            return "" if stat.S_ISREG(mode) else "it is no ordinary file"
        if path.name in _OF_PROGRAMS or any(os.path.exists(path / mark) for mark in _MARKS_OF_ENVIRONMENTS):
            return "it holds installed programs"
        if path.name in _OF_RESULTS and (
            path.parent.resolve() == self._results or os.path.exists(path.parent / JOB_LIST)
        ):
            return "a campaign wrote it"
        if any(each.resolve().is_relative_to(path.resolve()) for each in (self._root, path.parent)):
            return "it is a link to a folder above it"
        return self._repetition(path)

    def _repetition(self, path: Path) -> str:
        first = self._first_paths.setdefault(path.resolve(), path)
        return "" if first == path else f"it is the same as {first}"


def shown(text: str) -> str:
    r"""Makes a file name printable: a byte that is not UTF-8 becomes an escape such as \xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def listing(passed_over: Mapping[Path, str]) -> Iterator[str]:
    """Yields a line for each skipped file. Many files with the same folder, suffix and reason share one line."""
    groups = defaultdict(list)
    for path, reason in sorted(passed_over.items()):
        groups[path.parent, path.suffix, reason].append(path)
    for (folder, suffix, reason), group in groups.items():
        names = group if len(group) <= _MOST_NAMES else [f"{folder}/*{suffix}, {len(group):,} files"]
        yield from (shown(f"  {name}: {reason}") for name in names)
