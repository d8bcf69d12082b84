"""A kernel's source file, the files that it includes, and the compiler options that say where those are."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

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

_TAKES_NEXT = re.compile(
    r"-[IDUL]|-(isystem|iquote|std|arch|code|gencode|ccbin|maxrregcount|Xcompiler|Xptxas|Xlinker)"
    r"|--(include-path|define-macro|std|gpu-architecture|gpu-code|maxrregcount|compiler-options|ptxas-options)"
)
_FOLDER = re.compile(r"(?:-I|-isystem|-iquote|--include-path)=?(.+)")
_UNSEEN_FILES = re.compile(r"@|--?(include|imacros|pre-include|options-file|optf)\b|[^-].*\.(c|cc|cpp|cxx|cu|[sSoa])$")
# NVRTC builds no host code, always optimises, and builds for the GPU at hand.
_MEANINGLESS_TO_NVRTC = re.compile(
    r"-(O\d|g|m64)$|-(arch|code|gencode|ccbin|Xcompiler|Xlinker)=|--(gpu-architecture|gpu-code|compiler-options)="
    r"|--?expt-(relaxed-constexpr|extended-lambda)$"
)


class CompilerOptions(NamedTuple):
    words: tuple[str, ...]
    folders: tuple[Path, ...]  # of headers


def read_options(typed: Sequence[str], spec: Path, is_c: bool) -> CompilerOptions:
    """Reads options as they would be typed for nvcc or g++. Folders of headers are relative to the spec."""
    words, folders = [], []
    pending = iter(word for text in typed for word in _split(text))
    for word in pending:
        if _TAKES_NEXT.fullmatch(word):
            word += "=" * (len(word) > 2) + next(pending, "")
        if folder := _FOLDER.fullmatch(word):
            folders.append((spec.parent / Path(folder[1]).expanduser()).resolve())
        elif _UNSEEN_FILES.match(word):
            raise ValueError(f"{spec}: compiler_options: edits of the file in {word} would go unseen: use #include")
        elif is_c or not _MEANINGLESS_TO_NVRTC.match(word):
            words.append(word)
    return CompilerOptions(tuple(words), tuple(folders))


def _split(text: str) -> list[str]:
    """Splits an entry into words. A lone -I or -D option keeps its spaces and quotes, as in Kernel Tuner."""
    if re.fullmatch(r"-[ID]\S(?!.*\s-).*", text):
        return [text]
    return shlex.split(text)


class SourceFile:
    """The file `name`, which is beside the spec `wanted_by` or is one of ours.

    A quoted include is first looked for beside the file that has it. Then any is looked for along `folders`.
    """

    def __init__(self, name: str, wanted_by: Path, folders: Sequence[Path] = ()) -> None:
        found = _first(name, wanted_by.parent, *_OUR_FOLDERS)
        if found is None:
            raise ValueError(f"{wanted_by}: the source file {name} is neither beside it nor in {paths.KERNELS}")
        # A user's header must not take the place of ours in one of our sparse kernels.
        self.path = found
        self._folders = (*_OUR_FOLDERS, *folders) if found.parent in _OUR_FOLDERS else (*folders, *_OUR_FOLDERS)

    @property
    def folders(self) -> tuple[Path, ...]:
        """The include path: the file's own folder, those that were given, and ours."""
        return self.path.parent, *self._folders

    def text(self) -> str:
        """The file after a `#line` directive, so that a compiler's messages name the author's own file and lines."""
        return _mark(self.path, 0) + _read(self.path)

    def inlined(self, marked: bool = False) -> str:
        """The text with each include that is found pasted in once, whatever its `#if`. `marked` adds `#line`."""
        return self._inline(self.path, set(), marked)

    def stamp(self) -> str:
        """A digest of the file and of all that it may include."""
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
        """The files that an include may mean. A macro may mean any of the user's headers, or one that `text` names."""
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
