"""The reference, made from the docstrings of the public names and from the commands' help."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer

import autotune_lib as at
from autotune_lib.cli.main import app
from benchmarks.tables.markdown import table

_EXAMPLE = re.compile(r"(^>>> .*\n(?:.+\n)*)", re.MULTILINE)
_FIELD = re.compile(r"^([a-z_0-9]+(?:, [a-z_0-9]+)*): ", re.MULTILINE)
_NOT_CALLED = (at.Explanation, at.Layer, at.Plan)  # the library makes these


def public_names() -> dict[str, Any]:
    names = {f"at.{name}": getattr(at, name) for name in at.__all__ if name != "linalg"}
    names |= {f"at.linalg.{name}": getattr(at.linalg, name) for name in at.linalg.__all__}
    members = vars(at.SparseMatrix).items()
    names |= {f"at.SparseMatrix.{name}": each for name, each in members if name[0] != "_" and name != "ndim"}
    return dict(sorted(names.items(), key=lambda item: item[0].lower()))


def _signature(thing: Any) -> str:
    thing = getattr(thing, "__func__", thing)
    if not callable(thing) or thing in _NOT_CALLED:
        return ""
    parameters = inspect.signature(thing).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return str(inspect.Signature(plain))


def names() -> str:
    parts = []
    for name, thing in public_names().items():
        text = _FIELD.sub(r"- `\1`: ", f"{inspect.getdoc(thing)}\n")
        call = f"`{name}{signature}`\n\n" if (signature := _signature(thing)) else ""
        parts.append(f"### {name}\n\n{call}" + _EXAMPLE.sub(r"```pycon\n\1```\n", text))
    return "\n".join(parts).strip()


def _commands(command: Any, name: str) -> Iterator[str]:
    for word, each in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(each, f"{name} {word}")
    if not hasattr(command, "commands"):
        rows = [[_spelt(each), each.help or ""] for each in command.params]
        options = f"\n\n{table(['takes', 'meaning'], rows)}" * bool(rows)
        yield f"### {name}\n\n{inspect.cleandoc(command.help)}{options}"


def _spelt(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return f"`{parameter.name.upper()}`" + ", optionally" * (not parameter.required)
    return ", ".join(f"`{each}`" for each in parameter.opts)


def commands() -> str:
    return "\n\n".join(_commands(typer.main.get_command(app), "autotune"))
