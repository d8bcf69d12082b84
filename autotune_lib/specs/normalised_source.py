"""Source code without its comments and spacing, so that a hash of it changes only with what runs."""

import re

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_C_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
# In a macro's definition, a space before the bracket changes its meaning.
_C_TOKEN = re.compile(rf"{_STRING}|define\s+\w+\(|[\w.]+|<<=|>>=|->|([-+<>&|:#])\1|[-+*/%&|^<>=!]=|\S")


def normalised_source(source: str) -> str:
    parts = []
    for line in _C_COMMENT.sub(lambda match: match[1] or " ", source.replace("\\\n", "")).split("\n"):
        tokens = [
            " ".join(each[0].split()) if each[0].startswith("define") else each[0] for each in _C_TOKEN.finditer(line)
        ]
        if tokens[:2] != ["#", "line"]:
            parts += [*tokens, "\n"] if tokens[:1] == ["#"] else tokens  # only a directive ends with its line
    return " ".join(parts)
