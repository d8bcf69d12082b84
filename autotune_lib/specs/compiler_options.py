"""A spec's compiler options, as they would be typed for nvcc or g++."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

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
    """A folder is relative to the spec."""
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
    """Kernel Tuner passes each entry as one word, so a folder or a macro keeps its spaces and quotes."""
    if re.fullmatch(r"-[ID]\S(?!.*\s-).*", text):
        return [text]
    return shlex.split(text)
