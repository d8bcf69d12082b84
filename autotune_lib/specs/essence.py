"""Source code without its comments and spacing, so that a hash of it changes only with what runs."""

import ast
import re
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_C_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
# In a macro's definition, a space before the bracket changes its meaning.
_C_TOKEN = re.compile(rf"{_STRING}|define\s+\w+\(|[\w.]+|<<=|>>=|->|([-+<>&|:#])\1|[-+*/%&|^<>=!]=|\S")
_PYTHON_TOKEN = re.compile(rf'""".*?"""|#[^\n]*|{_STRING}|\w+|\n *|\S', re.DOTALL)


def of_c(source: str) -> str:
    parts = []
    for line in _C_COMMENT.sub(lambda match: match[1] or " ", source.replace("\\\n", "")).split("\n"):
        tokens = [
            " ".join(each[0].split()) if each[0].startswith("define") else each[0] for each in _C_TOKEN.finditer(line)
        ]
        if tokens[:2] != ["#", "line"]:
            parts += [*tokens, "\n"] if tokens[:1] == ["#"] else tokens  # only a directive ends with its line
    return " ".join(parts)


def _python_tokens(text: str) -> list[str]:
    """A statement begins with its indentation. Docstrings, and commas before a closing bracket, are left out."""
    tokens: list[str] = []
    depth = 0
    for token in _PYTHON_TOKEN.findall(text):
        is_break = token[0] == "\n"
        if token.startswith(("#", '"""')) or (is_break and depth):
            continue
        depth += (token in "([{") - (token in ")]}")
        if tokens and ((is_break and tokens[-1][0] == "\n") or (token in ")]}" and tokens[-1] == ",")):
            tokens.pop()
        tokens.append(token)
    return tokens


@cache
def _definitions(module: str) -> dict[str, list[str] | str]:
    """For each of its functions and constants the tokens, and for each name from our own package the module."""
    text = Path(import_module(module).__file__ or "").read_text("utf-8")
    lines, found = text.split("\n"), dict[str, list[str] | str]()
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("autotune_lib."):
            found |= dict.fromkeys((alias.name for alias in node.names), node.module or "")
        elif isinstance(node, ast.FunctionDef | ast.Assign):
            tokens = _python_tokens("\n".join(lines[node.lineno - 1 : node.end_lineno]))
            names = [node.name] if isinstance(node, ast.FunctionDef) else tokens[: tokens.index("=")]
            found |= dict.fromkeys(filter(str.isidentifier, names), tokens)
    return found


def of_function(function: Callable[..., Any]) -> str:
    """One of our own, with all of our functions and constants that it uses, directly or not."""
    if isinstance(function, partial):  # a builder that wraps another
        return " ".join(map(of_function, (function.func, *function.args)))
    wanted, parts = [(function.__module__, function.__name__)], []
    for module, name in wanted:
        definition = _definitions(module)[name]
        if isinstance(definition, str):
            used = [(definition, name)] if name in _definitions(definition) else []
        else:
            parts += definition
            used = [(module, token) for token in definition if token in _definitions(module)]
        wanted += [each for each in dict.fromkeys(used) if each not in wanted]
    return " ".join(parts)
