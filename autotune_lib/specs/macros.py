"""How a configuration reaches a source: which names its code has, and the definitions that go around it."""

import re
from collections.abc import Collection, Mapping

from autotune_lib.specs.expressions import Value

_NO_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)  # comments and strings
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?:if|elif|define|undef|include)(?:.*\\\n)*.*", re.MULTILINE)
_WHOLE_NUMBER = re.compile(r"\b(?:int|unsigned|long|short|auto|\w+_t)\s+(\w+)|,\s*(\w+)\s*=(?!=)")
_VALUE_TYPE = re.compile(r"^(?:using\s+value_t\s*=|(?:typedef\b[^;]*|\})\s*\bvalue_t\s*;)", re.MULTILINE)
VALUE_TYPES = {"float32": "float", "float64": "double", "float16": "struct Half", "bfloat16": "struct Bfloat"}
_UNCHANGED = """#if defined({name}) && ({name}) != {value}
#error "the source defines {name} itself: put that inside #ifndef {name}"
#endif"""


def code_of(source: str) -> str:
    return _NO_CODE.sub(" ", source)


def directives_of(code: str) -> str:
    return "\n".join(_DIRECTIVE.findall(code))


def words_in(text: str, names: Collection[str]) -> frozenset[str]:
    """The pattern begins with the name, since one that begins with plain text is found many times sooner."""
    return frozenset(name for name in names if re.search(rf"{name}\b(?<!\w{name})", text))


def declared_in(code: str) -> set[str]:
    """Its own variables for whole numbers, as far as a pattern can tell."""
    return {"".join(groups) for groups in _WHOLE_NUMBER.findall(code)}


def declares_value_type(code: str) -> bool:
    """Outside any class or function, to judge by the indentation."""
    return bool(_VALUE_TYPE.search(code))


def spelt(value: Value) -> str:
    """As C++ has it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def in_cpp(*lines: str) -> str:
    """Lines that a compiler of C passes over."""
    return "\n".join(["#ifdef __cplusplus", *lines, "#endif"])


def around(
    text: str, dtype: str | None, constants: Mapping[str, Value], macros: Collection[str], suits_c: bool = False
) -> str:
    """A whole number is a constant even if it is a macro, because compilers expand no macros in `#pragma unroll`.

    That pragma is ignored for 0, which is just what Kernel Tuner makes of a `loop_unroll_factor` of 0.
    """
    whole = {name: int(value) for name, value in constants.items() if isinstance(value, int)}
    defined = {name: spelt(value) for name, value in constants.items() if name in macros or name not in whole}
    if suits_c:
        declarations = ["#include <stdbool.h>"] * any(isinstance(value, bool) for value in constants.values())
        declarations += [f"typedef {VALUE_TYPES[dtype]} value_t;"] if dtype else []
        declarations += (f"enum {{ {name} = {n} }};" for name, n in whole.items())
    else:
        declarations = [f"using value_t = {VALUE_TYPES[dtype]};"] if dtype else []
        declarations += (
            f"constexpr {'int' if abs(n) < 2**31 else 'long long'} {name} = {n};" for name, n in whole.items()
        )
    return "\n".join(
        [
            *declarations,
            *(f"#define {name} {value}" for name, value in defined.items()),
            text,
            *(_UNCHANGED.format(name=name, value=value) for name, value in whole.items() if name in defined),
        ]
    )
