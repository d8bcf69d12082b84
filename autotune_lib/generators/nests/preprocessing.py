"""Runs C's preprocessor on a user's file, and finds the declarations that are the user's own."""

import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

MAX_FILE_BYTES, _MAX_OWN_BYTES, _TIMEOUT_S = 1_000_000, 2_000_000, 10
_COMPILER = ("g++", "-x", "c", "-std=gnu17")
_MARK = re.compile(r'# (\d+) "(.*)"((?: \d)*)')
_TOKEN = re.compile(r"""^#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{};]""", re.MULTILINE)
_DIRECTIVE = re.compile(r"^#.*", re.MULTILINE)
_EXTENSIONS = re.compile(
    r"__attribute__\s*(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))|\b__(restrict|inline|extension)(__)?\b"
)
_DEFINITION = re.compile(r"[\w\s*]*?(\w+)\s*\([^{;]*\)\s*\{")


class Declaration(NamedTuple):
    text: str  # after a mark that gives its file and line
    code: str  # without directives
    function: str  # its name, if it defines one

    @property
    def is_formula(self) -> bool:
        """Whether it is a function that only returns an expression."""
        return bool(self.function and re.fullmatch(r"[^{]*\{\s*return\b[^;{]+;\s*\}", self.code))


def preprocessed(path: Path, defines: Mapping[str, Any], includes: Sequence[Path]) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    if b"\0" in path.read_bytes():
        raise ValueError(f"{path} holds zero bytes, as UTF-16 does: save it as UTF-8")
    for name, value in defines.items():
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?", name) or "\n" in str(value):
            raise ValueError(f"`{name}` cannot be defined: give a macro's name, and a value of one line")
    values = {
        name: 1 if value is None else int(value) if type(value) is bool else value for name, value in defines.items()
    }
    options = [*(f"-D{name}={value}" for name, value in values.items()), *(f"-I{each}" for each in includes)]
    command = [*_COMPILER, "-E", "-ftrack-macro-expansion=0", *options, f"./{path.name}"]
    try:
        result = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, cwd=path.parent, check=False)
    except FileNotFoundError:
        raise ValueError("a loop nest needs g++ on the PATH") from None
    except subprocess.TimeoutExpired:
        raise ValueError(f"{path} takes the preprocessor longer than the limit of {_TIMEOUT_S} s") from None
    if result.returncode:
        log = result.stderr.decode(errors="replace")
        advice = ". Name its folder with -I, or in `includes`" * ("No such file" in log)
        raise ValueError(f"{next((line for line in log.splitlines() if 'error' in line), log)}{advice}")
    return result.stdout.decode(errors="replace")


def first_error(text: str) -> str:
    """What the compiler finds wrong with preprocessed C, if anything. Its messages are clearer than pycparser's."""
    log = subprocess.run(
        [*_COMPILER, "-fsyntax-only", "-"], input=text, capture_output=True, text=True, check=False
    ).stderr
    return next((line for line in log.splitlines() if "error" in line), "")


def declarations_in(text: str) -> list[Declaration]:
    """The declarations outside any function, without those of the system's headers."""
    lines, is_own = [], True
    for line in text.split("\n"):
        if mark := _MARK.fullmatch(line):
            is_own, line = "3" not in mark[3], f'# {mark[1]} "{Path(mark[2]).name}"'
        lines += [line] * is_own
    if len(own := "\n".join(lines)) > _MAX_OWN_BYTES:
        raise ValueError(f"the file is larger than the limit of {_MAX_OWN_BYTES:,} bytes once its macros are expanded")
    return list(_split(_EXTENSIONS.sub(lambda found: "\n" * found[0].count("\n"), own)))


def _split(own: str) -> Iterator[Declaration]:
    start, depth, mark, marked_at, before = 0, 0, _MARK.match('# 1 "file"'), 0, ""
    for token in _TOKEN.finditer(own):
        if found := _MARK.fullmatch(token[0]):
            mark, marked_at = found, token.end() + 1
        depth += (token[0] == "{") - (token[0] == "}")
        if depth or token[0] not in "};":
            continue
        code = _DIRECTIVE.sub("", own[start : token.end()]).strip()
        if (function := _DEFINITION.match(code)) or token[0] == ";":
            yield Declaration(before + own[start : token.end()], code, function[1] if function else "")
            assert mark
            start, line = token.end(), int(mark[1]) + own.count("\n", marked_at, token.end())
            before = f'\n# {line} "{mark[2]}"\n'


def function_in(declarations: Sequence[Declaration], path: Path) -> Declaration:
    """The function with `#pragma scop`, or else the only one beside `main`, `init_array` and formulas."""
    functions = [each for each in declarations if each.function]
    marked = [each for each in functions if re.search(r"^#\s*pragma\s+scop\b", each.text, re.MULTILINE)]
    found = marked or [
        each for each in functions if each.function not in ("main", "init_array") and not each.is_formula
    ]
    if len(found) != 1:
        names = ", ".join(each.function for each in found)
        raise ValueError(
            f"{path} has the functions {names}: put `#pragma scop` before the loops of exactly one"
            if found
            else f"{path} defines no function with a loop nest"
        )
    return found[0]
