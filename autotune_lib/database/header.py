"""A C header that picks the tuned parameters of kernels on plain arrays, by device and sizes."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, get_args

from autotune_lib.database import rejections
from autotune_lib.database.objectives import Objective, ranked
from autotune_lib.database.records import Record
from autotune_lib.matrix.dtypes import BYTES
from autotune_lib.specs.array_spec import load_array_spec, shipped, token_of
from autotune_lib.specs.c_expressions import FUNCTIONS, condition_in_c
from autotune_lib.specs.macros import VALUE_TYPES, spelt
from autotune_lib.specs.shapes import legal_when
from autotune_lib.specs.space import Space

_TEXT = "const char*"
_START = """/* Written by `autotune db export`. It is C99, and C++ too.
 *
 * Each pick function gives what was tuned for the nearest sizes, among the entries that are legal at the given ones,
 * or NULL if none is. It prefers the entries of the device, which may be NULL. `options` has the compiler's options
 * that define the parameters, value_t and kernel_tuner, quoted as for a shell. */
#pragma once
#include <string.h>
"""
_KERNEL = """
typedef struct {{
    const char* device;
    long long sizes[{size_count}];
{fields}    const char* options;
}} {name}_parameters;

static inline const {name}_parameters* {name}_pick(const char* device{arguments}) {{
    static const {name}_parameters tuned[] = {{
{entries}    }};
    const long long sizes[] = {{{sizes}}};
    const {name}_parameters* best = NULL;
    double least = 0;
    for (size_t entry = 0; entry < sizeof tuned / sizeof *tuned; entry++) {{
        int legal = 0, fails = 0;
{conditions}        if (!legal || fails) continue;
        double apart = 1; /* the largest ratio of a size */
        for (size_t axis = 0; axis < {size_count}; axis++) {{
            const double ratio = (double)(sizes[axis] > 0 ? sizes[axis] : 1) / (double)tuned[entry].sizes[axis];
            if (ratio > apart) apart = ratio;
            if (1 / ratio > apart) apart = 1 / ratio;
        }}
        if (device && strcmp(device, tuned[entry].device)) apart *= 1e20;
        if (!best || apart < least) best = tuned + entry, least = apart;
    }}
    return best;
}}
"""


def write_header(records: Iterable[Record], file: IO[str], objective: Any = "time") -> None:
    if objective not in get_args(Objective):
        raise ValueError(f"the objective is `{objective}`: choose from {', '.join(get_args(Objective))}")
    kernels = defaultdict(list)
    for record in records:
        if record.is_of_arrays and not record.candidate.is_vendors:
            kernels[record.op, record.dtype].append(record)
    if not kernels:
        raise ValueError("the database has no kernel on plain arrays, and a sparse one needs the library's formats")
    rejected = {token for group in kernels.values() for record in group for token in record.rejected}
    file.write(_START + FUNCTIONS + "".join(_kernel(each, objective, rejected) for _, each in sorted(kernels.items())))


def _legal_when(record: Record, rejected: set[str]) -> str:
    """The condition on the sizes under which a record may be picked.

    It is false if the configuration ever gave a wrong result. If no rule is known, only the record's own sizes pass.
    """
    if token_of(record.source_hash, record.parameters) in rejected:
        return "0"
    if record.variant == "shipped" and record.op in shipped():
        variables = {**record.features, "value_bytes": BYTES[record.dtype]}
        known = legal_when(Space(load_array_spec(shipped()[record.op]), record.dtype, variables), record.parameters)
    else:
        known = record.legal_when
    return known or " and ".join(f"{name} == {size}" for name, size in _sizes(record).items()) or "1"


def _kernel(records: Sequence[Record], objective: Objective, rejected: set[str]) -> str:
    first, winners = records[0], dict[tuple[str, str], Record]()
    if len({(record.source_hash, *sorted(record.parameters), *_sizes(record)) for record in records}) > 1:
        raise ValueError(
            f"the records of {first.op} are of several sources or specs, and those of one may be wrong for another: "
            "tune it into a new results folder, and export that"
        )
    for record in ranked(records, objective):
        winners.setdefault((record.gpu, record.fingerprint), record)
    if lacking := [record for record in records if (record.gpu, record.fingerprint) not in winners]:
        raise ValueError(f"{first.op} has no energy for {lacking[0].matrix}: tune it with that objective")
    parameters = {_name(name): _type_of([each.parameters[name] for each in records]) for name in first.parameters}
    variables = {name: f"size_{_name(name)}" for name in _sizes(first)}
    sizes, entries = list(variables.values()), [record for _, record in sorted(winners.items())]
    rejected = rejected | rejections.read(first.source_hash)
    conditions = (condition_in_c(_legal_when(record, rejected), variables) for record in entries)
    return _KERNEL.format(
        name=_name(f"{first.op}_{first.dtype}"),
        size_count=len(sizes) or 1,
        # The fields get a prefix, because the parameters' own names may be macros.
        fields="".join(f"    {kind} param_{name};\n" for name, kind in parameters.items()),
        arguments="".join(f", long long {name}" for name in sizes),
        sizes=", ".join(sizes) or 1,
        entries="".join(_entry(record, parameters) for record in entries),
        conditions="".join(f"        if (entry == {place}) legal = {text};\n" for place, text in enumerate(conditions)),
    )


def _type_of(values: Sequence[Any]) -> str:
    if not all(isinstance(value, int | float) for value in values):
        return _TEXT
    if not all(isinstance(value, int) for value in values):
        return "double"
    return "int" if max(map(abs, values)) < 2**31 else "long long"


def _sizes(record: Record) -> dict[str, int]:
    return {name: int(size) for name, _, size in (part.partition("=") for part in record.fingerprint.split())}


def _entry(record: Record, parameters: Mapping[str, str]) -> str:
    values = {name: spelt(record.parameters[name]) for name in parameters}
    cells = (
        _text(values[name]) if kind == _TEXT else str(+record.parameters[name]) for name, kind in parameters.items()
    )
    macros = (("value_t", VALUE_TYPES[record.dtype]), ("kernel_tuner", 1), *values.items())
    options = shlex.join(f"-D{name}={value}" for name, value in macros)
    sizes = ", ".join(str(max(1, size)) for size in _sizes(record).values()) or 1
    return f"        {{{_text(record.gpu)}, {{{sizes}}}, {', '.join(cells)}, {_text(options)}}},\n"


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} is not a name in C, so it cannot be written into a header")
    return name


def _text(text: str) -> str:
    """The text as a C string literal. A question mark is escaped, since it could begin a trigraph."""
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
