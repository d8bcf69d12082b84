"""Runs a nest's original C on the host, as its reference, and its `init_array` for the inputs of tuning."""

import ctypes
import math
import mmap
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from autotune_lib import paths
from autotune_lib.files import digest_of
from autotune_lib.forked import deadline, in_a_child
from autotune_lib.generators.nests.preprocessing import declarations_in
from autotune_lib.gpu.compiler import Build, CompileError
from autotune_lib.gpu.host import open_host
from autotune_lib.matrix.hashing import random_values
from autotune_lib.specs.expressions import evaluate

INIT_LIMIT_S = 10
_LEAST_WHOLE, _MOST_WHOLE = 1, 5  # of random inputs, which may be divisors
# Only the entry and what it calls are linked, since `main` may need other files.
_OPTIONS = ("-O2", "-w", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_ENTRY = '\n__attribute__((visibility("default"))) void autotune_entry(void** at) {{ {function}({arguments}); }}\n'
# PolyBench's `init_array` may take a temporary from another of its files.
_ALLOCATION = (
    "\nvoid* polybench_alloc_data(unsigned long long count, int size) { return __builtin_calloc(count, size); }"
)


class Original:
    def __init__(self, path: Path, description: Mapping[str, Any]) -> None:
        """`path` has the preprocessed C, and `description` is what `writing` has made of its function."""
        self._text, self._about, self.parameters = path.read_text("utf-8"), description, description["parameters"]

    def _compiled(
        self, function: str, by_value: Mapping[str, bool], more: str = ""
    ) -> Callable[[Mapping[str, np.ndarray]], None]:
        """Returns a function that calls the C with each parameter's array, or its one element."""
        arguments = (
            f"*({self.parameters[name]['type'].replace('bool', '_Bool')}*)at[{place}]" if is_value else f"at[{place}]"
            for place, (name, is_value) in enumerate(by_value.items())
        )
        source = self._text + more + _ENTRY.format(function=function, arguments=", ".join(arguments))
        entry = open_host().compile(source, "autotune_entry", Build(options=_OPTIONS, languages=("c",)))
        return lambda arrays: entry((ctypes.c_void_p * len(by_value))(*(arrays[name].ctypes.data for name in by_value)))

    @cached_property
    def _run(self) -> Callable[[Mapping[str, np.ndarray]], None]:
        return self._compiled(
            self._about["function"], {name: not each["shape"] for name, each in self.parameters.items()}
        )

    @cached_property
    def _init_array(self) -> tuple[Callable[[Mapping[str, np.ndarray]], None], Sequence[str]] | None:
        """The function and what it fills, if the file has one whose parameters are named as the nest's are."""
        code = next((each.code for each in declarations_in(self._text) if each.function == "init_array"), "")
        declared = re.sub(r"\[[^\]]*\]", "[]", code.partition("(")[2].partition("{")[0]).split(",")
        by_value = {name: not re.search(r"[*\[]", each) for each in declared for name in re.findall(r"\w+", each)[-1:]}
        if by_value and by_value.keys() <= self.parameters.keys():
            with suppress(CompileError):
                function = self._compiled("init_array", by_value, _ALLOCATION * ("polybench_alloc_data" in code))
                return function, [name for name, is_value in by_value.items() if not is_value]
        return None

    def _shape(self, name: str, known: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(int(evaluate(side, known)) for side in self.parameters[name]["shape"])

    def _as_declared(self, values: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Arrays with the sides that the C declares, which a child process shares, and the used part of each."""
        arrays, parts = {}, {}
        for name, each in self.parameters.items():
            shape, dtype = np.shape(values[name]), np.dtype(each["dtype"])
            whole = [max(side, length or 0) for side, length in zip(shape, each["declared"], strict=True)]
            memory = mmap.mmap(-1, max(1, math.prod(whole)) * dtype.itemsize)
            arrays[name] = np.frombuffer(memory, dtype, math.prod(whole)).reshape(whole)
            parts[name] = arrays[name][tuple(slice(each) for each in shape) or ...]
            parts[name][...] = values[name]
        return arrays, parts

    def results(self, **known: Any) -> Any:
        if not evaluate(self._about["fits"], known):
            raise ValueError(
                f"the C declares its arrays with constant sides, and so runs only if {self._about['fits']}"
            )
        arrays, parts = self._as_declared(known)
        self._run(arrays)
        results = [parts[name] for name in self._about["written"]]
        return results if results[1:] else results[0]

    def _random(self, name: str, known: Mapping[str, Any]) -> Any:
        each, shape = self.parameters[name], self._shape(name, known)
        if "float" not in each["dtype"]:
            return each.get("usual") or known["rng"].integers(
                _LEAST_WHOLE * (each["dtype"] != "bool"), _MOST_WHOLE, shape
            )
        values = random_values(np, math.prod(shape), name).reshape(shape)
        if name in self._about["pivots"] and shape[1:] == shape[:1]:
            return (values + values.T) / 2 + 2 * len(values) * np.eye(len(values))
        if not shape:
            return abs(values) / 8  # so small a rate keeps most time steps stable
        return abs(values) / 2 if self._about["has_positive_inputs"] else values

    def inputs(self, **known: Any) -> dict[str, Any]:
        """What `init_array` gives, if it ends in time. Random numbers show more faults, so most checks take those."""
        values = {name: self._random(name, known) for name in self.parameters if name not in known}
        is_checked = any(each.items() <= known.items() for each in self._about["with_random_inputs"])
        sizes = [known[name] for name in self.parameters if name in known]
        too_slow = paths.generated_folder() / f"{digest_of(repr((self._text, sizes)).encode())}.slow"
        if is_checked or too_slow.exists() or not evaluate(self._about["fits"], known) or not self._init_array:
            return values
        (function, filled), (arrays, parts) = self._init_array, self._as_declared(known | values)

        def fill() -> str:
            with deadline(INIT_LIMIT_S):
                function(arrays)
            return "filled"

        if in_a_child(fill):
            return values | {name: parts[name] for name in filled if name in values}
        too_slow.parent.mkdir(parents=True, exist_ok=True)
        too_slow.touch()
        return values
