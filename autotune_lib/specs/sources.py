"""A kernel's source file, and the files that it includes."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from autotune_lib import paths
from autotune_lib.files import digest_of

# Comments and strings come first, so that an include inside one is passed over.
_INCLUDE = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"'
    r'|^[ \t]*#[ \t]*include\b[ \t]*(?P<target>"[^"\n]+"|<[^>\n]+>|\w+)(?:/\*[^\n]*?\*/|//[^\n]*|[^/\n])*',
    re.MULTILINE | re.DOTALL,
)
_FILE_NAME = re.compile(r'["<]([\w./-]+\.\w+)[">]')
_HEADERS = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl")
_ONCE = "#pragma once\n"
_OUR_FOLDERS = (paths.HEADERS, *paths.sparse_folders(paths.KERNELS))


class SourceFile:
    """Quoted names are looked for beside their user. Then all are looked for in `folders`, and among our kernels."""

    def __init__(self, name: str, wanted_by: Path, folders: Sequence[Path] = ()) -> None:
        found = _first(name, wanted_by.parent, *_OUR_FOLDERS)
        if found is None:
            raise ValueError(f"{wanted_by}: the source file {name} is neither beside it nor in {paths.KERNELS}")
        # A user's header must not take the place of ours in one of our sparse kernels.
        self.path = found
        self._folders = (*_OUR_FOLDERS, *folders) if found.parent in _OUR_FOLDERS else (*folders, *_OUR_FOLDERS)

    @property
    def folders(self) -> tuple[Path, ...]:
        """For the compiler, which gets the text without its place."""
        return self.path.parent, *self._folders

    def text(self) -> str:
        """With a mark, so that a compiler's messages name the author's own file and lines."""
        return _mark(self.path, 0) + _read(self.path)

    def inlined(self, marked: bool = False) -> str:
        """With each file that it may include, once, in whichever branch. Other includes are left as they are."""
        return self._inline(self.path, set(), marked)

    def stamp(self) -> str:
        """Changes with any of those files."""
        self._inline(self.path, seen := set[Path](), False)
        return digest_of(b"".join(path.read_bytes() for path in sorted(seen)))

    def _inline(self, path: Path, seen: set[Path], marked: bool) -> str:
        if path.resolve() in seen:
            return ""
        seen.add(path.resolve())
        text = _read(path)
        text = text.replace(_ONCE, "") if path.is_relative_to(paths.KERNELS) else text

        def included(match: re.Match[str]) -> str:
            if not (match["target"] and (files := list(self._targets(match["target"], path, text)))):
                return match[0]
            parts = "".join(self._inline(file, seen, marked) for file in files)
            return parts + _mark(path, text.count("\n", 0, match.start())) * marked

        return _mark(path, 0) * marked + (_INCLUDE.sub(included, text) if "include" in text else text)

    def _targets(self, target: str, user: Path, text: str) -> Iterator[Path]:
        """A macro may name any header that is near, or that the file mentions."""
        if target[0] in '"<':
            names = [target[1:-1]]
        else:
            near = (file for folder in {user.parent, *self.folders} - {*_OUR_FOLDERS} for file in folder.glob("*"))
            names = sorted({*(str(file) for file in near if file.suffix in _HEADERS), *_FILE_NAME.findall(text)})
        beside = [user.parent] * (target[0] != "<")
        yield from filter(None, (_first(name, *beside, *self.folders) for name in names))


def _first(name: str, *folders: Path) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _mark(path: Path, lines_before: int) -> str:
    return f"\n#line {lines_before + 1} {json.dumps(path.name)}\n"
