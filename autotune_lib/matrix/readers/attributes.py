"""NetworkX's edge lists, in which a Python dictionary of attributes follows the two nodes."""

import ast
import re
from contextlib import suppress

_SEPARATOR = r"[ \t,;|]+"
_EDGE = re.compile(
    rf"^[ \t]*([-+.\d]+){_SEPARATOR}([-+.\d]+)(?:{_SEPARATOR}(\{{.*\}}))?[ \t]*(?:#.*)?$", flags=re.MULTILINE
)
_ONE_NUMBER = re.compile(r"\{'(\w+)': ([-+.\de]+)\}")
_NUMPY_SCALAR = re.compile(r"np\.(?:float|u?int)\d+\((.*)\)")


class BadAttributes(ValueError):
    """An edge's dictionary gives no weight."""


def has_attributes(line: str) -> bool:
    return bool((edge := _EDGE.match(line)) and edge[3])


def as_three_columns(text: str, attribute: str | None) -> str:
    """Rewrites each edge as source, target and the value of `attribute`. A missing `weight` is 1, as in NetworkX."""
    return _EDGE.sub(lambda edge: f"{edge[1]} {edge[2]} {_weight(edge, attribute) if attribute else 1}", text)


def _weight(edge: re.Match[str], attribute: str) -> str:
    if (plain := _ONE_NUMBER.fullmatch(text := edge[3] or "{}")) and plain[1] == attribute:
        return plain[2]
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if isinstance(dictionary := ast.parse(text, mode="eval").body, ast.Dict):
            values = {getattr(key, "value", None): v for key, v in zip(dictionary.keys, dictionary.values, strict=True)}
            if attribute in values:
                return repr(float(_NUMPY_SCALAR.sub(r"\1", ast.unparse(values[attribute]))))
            if attribute == "weight":
                return "1"
    raise BadAttributes(f"the edge {edge[0][:80]!r} needs a dictionary with a number as its {attribute!r}")
