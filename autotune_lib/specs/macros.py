"""Finds the names that C++ code uses, and puts the definitions of a configuration around it."""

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
    """The source without its comments and strings."""
    return _NO_CODE.sub(" ", source)


def directives_of(code: str) -> str:
    return "\n".join(_DIRECTIVE.findall(code))


def words_in(text: str, names: Collection[str]) -> frozenset[str]:
    """The names that occur as whole words. A pattern that began with a word boundary would be many times slower."""
    return frozenset(name for name in names if re.search(rf"{name}\b(?<!\w{name})", text))


def declared_in(code: str) -> set[str]:
    """The integer variables that the code declares, as far as a pattern can tell."""
    return {"".join(groups) for groups in _WHOLE_NUMBER.findall(code)}


def declares_value_type(code: str) -> bool:
    """Whether the code declares `value_t` outside any class or function, to judge by the indentation."""
    return bool(_VALUE_TYPE.search(code))


def spelt(value: Value) -> str:
    """The value as C++ spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def in_cpp(*lines: str) -> str:
    """The lines, guarded so that a compiler of C skips them."""
    return "\n".join(["#ifdef __cplusplus", *lines, "#endif"])


def with_definitions(
    text: str, dtype: str | None, constants: Mapping[str, Value], macros: Collection[str], suits_c: bool = False
) -> str:
    """The text after definitions of `value_t` and the constants. Floats, text and those in `macros` become macros.

    An integer is a C++ constant even if it is a macro too, because compilers expand no macros in `#pragma unroll`.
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
