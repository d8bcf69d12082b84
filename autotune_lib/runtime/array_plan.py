"""The call of a kernel on plain arrays: its sizes, its checks and its launch."""

import itertools
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, Library, View
from autotune_lib.gpu.bound import Bound
from autotune_lib.gpu.foreign_context import borrowed
from autotune_lib.gpu.host import open_host
from autotune_lib.matrix.csr import MAX_SIZE
from autotune_lib.ops.array_problem import ArrayProblem, case_of
from autotune_lib.ops.array_sample import run_reference
from autotune_lib.runtime import array_choice, energy_choice
from autotune_lib.runtime.explanation import Explanation
from autotune_lib.runtime.layout import Layout, layout_of, overlap
from autotune_lib.runtime.options import Options
from autotune_lib.runtime.plan import place
from autotune_lib.runtime.workload import Choice
from autotune_lib.specs.array_spec import ArraySpec

Choices = dict[tuple[Any, ...], Choice]

_ALIGNMENT = 16
_ON_HOST = Explanation("reference", {}, "host", "the operands are on the host; pass GPU arrays to use the kernel")
_NOTHING_TO_DO = Explanation("none", {}, "default", "the result is empty")


def _sizes(spec: ArraySpec, views: Mapping[str, View]) -> dict[str, int]:
    """Each from the first operand that has it as a side."""
    found: dict[str, int] = {}
    for name, view in views.items():
        sides = spec.file.arrays[name]
        if len(view.shape) != len(sides):
            raise ValueError(f"{name} has shape {tuple(view.shape)}: it must be [{', '.join(sides)}]")
        if max(view.shape) > MAX_SIZE:
            raise ValueError(f"{name} has shape {tuple(view.shape)}: the limit for a side is {MAX_SIZE:,}")
        found = dict(zip(sides, view.shape, strict=True)) | found
    if missing := spec.file.sizes.keys() - found.keys():
        raise ValueError(f"only an output tells the size {min(missing)}: pass that too")
    return {name: found[name] for name in spec.file.sizes}


def _first_choice(problem: ArrayProblem, stream: int, options: Options) -> Choice:
    if not problem.spec.file.is_c and problem.device.is_capturing(stream):
        raise RuntimeError(f"the first call of {problem.spec.name} compiles it: make one before capturing a CUDA graph")
    with problem.device.setup():
        return array_choice.choose(problem, options)


class ArrayPlan:
    """For arrays of one type, dtype, device and set of shapes."""

    def __init__(
        self, spec: ArraySpec, library: Library, arrays: Mapping[str, Any], options: Options, choices: Choices
    ) -> None:
        """`choices` are shared by the kernel's plans, so that another layout needs no set-up."""
        file, views = spec.file, {name: library.view(array) for name, array in arrays.items()}
        self._spec, self._library, self._sizes = spec, library, _sizes(spec, views)
        self._shapes, self._written, self._layouts = file.shapes(self._sizes), file.written, dict[str, Layout]()
        lead = next((name for name in views if not file.operands[name].dtype), None)
        dtype = library.dtype_name(views[lead].dtype) if lead else file.dtypes[0]
        if dtype not in file.dtypes:
            raise TypeError(f"{lead} has dtype {dtype}: convert it to {' or '.join(file.dtypes)}")
        first = next(iter(views))
        self._dtypes, self._index = file.operand_dtypes(dtype), views[first].device
        for name, view in views.items():
            self._check(name, view)
        if file.is_c and self._index != HOST:
            raise ValueError(f"{first} is on {place(self._index)}, but {spec.name} is in C: pass arrays on the host")

        self._bound: Bound | None = None
        if all(0 in self._shapes[name] for name in file.written):
            self.explanation = _NOTHING_TO_DO
        elif self._index == HOST and not file.is_c:
            self.explanation = energy_choice.admitted(_ON_HOST, case_of(spec, dtype), options)
        else:
            self._device = open_host() if file.is_c else devices.open_device(self._index)
            key = (options, self._index, dtype, *self._sizes.values())
            if key not in choices:
                problem = ArrayProblem(self._device, spec, dtype, self._sizes)
                choices.setdefault(key, _first_choice(problem, self._stream(arrays[first]), options))
            self.explanation, self._bound = choices[key].explanation, choices[key].bound

    def _stream(self, array: Any) -> int:
        return 0 if self._index == HOST else self._library.stream(array, self._index)

    def _check(self, name: str, view: View) -> None:
        if tuple(view.shape) != self._shapes[name]:
            raise ValueError(f"{name} has shape {tuple(view.shape)}: for this call it must be {self._shapes[name]}")
        if (dtype := self._library.dtype_name(view.dtype)) != self._dtypes[name]:
            raise TypeError(f"{name} has dtype {dtype}: for this call it must be {self._dtypes[name]}")
        if not getattr(view.dtype, "isnative", True):
            raise TypeError(f"{name} has a foreign byte order: convert it to {self._dtypes[name]}")
        if view.device != self._index:
            raise ValueError(f"{name} is on {place(view.device)}, but the call runs on {place(self._index)}: move it")

    def _number(self, name: str, value: Any) -> float:
        kind = np.dtype(self._dtypes[name])
        if not isinstance(value, Real if kind.kind == "f" else Integral):
            wanted = "real" if kind.kind == "f" else "whole"
            raise TypeError(f"{name} is a {type(value).__name__}: pass a {wanted} number")
        limits: Any = np.finfo(kind) if kind.kind == "f" else np.iinfo(kind)
        number = float(value) if kind.kind == "f" else int(value)  # type: ignore[call-overload]
        if float("inf") > number > float(limits.max) or -float("inf") < number < float(limits.min):
            raise ValueError(f"{name} is {value}, which {kind} cannot hold")
        return number

    def _allocate(self, name: str, arrays: Mapping[str, Any]) -> Any:
        for other, like in arrays.items():
            if self._dtypes[other] == self._dtypes[name]:
                return self._library.empty(like, self._shapes[name])
        raise TypeError(f"pass {name}, which cannot be allocated because no other operand is in {self._dtypes[name]}")

    def _layouts_of(self, arrays: Mapping[str, Any]) -> dict[str, Layout]:
        sizes = {name: np.dtype(self._dtypes[name]).itemsize for name in arrays}
        layouts = {name: layout_of(self._library.view(array), sizes[name], 1, False) for name, array in arrays.items()}
        for name in self._written:
            if layouts[name].repeats:
                raise ValueError(f"{name} is broadcast, so its elements share memory: pass an array of its own")
        return layouts

    def __call__(self, given: Mapping[str, Any], numbers: Mapping[str, Any]) -> list[Any]:
        """Returns the written arrays."""
        file, library = self._spec.file, self._library
        scalars = {name: self._number(name, value) for name, value in numbers.items()}
        arrays = {name: given[name] if name in given else self._allocate(name, given) for name in self._shapes}
        addresses = {name: library.probe(array)[0] for name, array in arrays.items()}
        layouts = self._layouts = self._layouts or self._layouts_of(arrays)
        for name, other in itertools.product(self._written, arrays):
            if name != other and overlap(addresses[name], layouts[name], addresses[other], layouts[other]):
                raise ValueError(f"{name} is written and overlaps {other}: pass a separate array")
        for name in self._written:
            if self._index == HOST and not library.on_host(arrays[name]).flags.writeable:
                raise ValueError(f"{name} is read-only, but the kernel writes it")
            library.written(arrays[name])

        if self._bound:
            unusable = [name for name in arrays if not layouts[name].usable or addresses[name] % _ALIGNMENT]
            copies = {name: library.contiguous(arrays[name]) for name in unusable}
            addresses |= {name: library.probe(copy)[0] for name, copy in copies.items()}
            self._launch(self._bound, arrays | copies, addresses | scalars)
            for name in copies.keys() & self._written:
                library.assign(arrays[name], copies[name])
        elif self.explanation is not _NOTHING_TO_DO:
            on_host = {name: library.on_host(array) for name, array in arrays.items()}
            inputs = {name: array for name, array in on_host.items() if file.operands[name].role != "output"}
            results = run_reference(self._spec, np, inputs | scalars, self._sizes, self._shapes)
            for name, result in zip(self._written, results, strict=True):
                on_host[name][...] = result
        return [arrays[name] for name in self._written]

    def _launch(self, bound: Bound, arrays: Mapping[str, Any], values: dict[str, Any]) -> None:
        file, library = self._spec.file, self._library
        if library.ambient_context and not self._device.is_current():
            buffers = [(values[name], array.nbytes) for name, array in arrays.items()]
            written = [index for index, name in enumerate(arrays) if name in file.written]
            with borrowed(self._device, *buffers, written=written) as copies:
                values |= zip(arrays, copies, strict=True)
                bound(self._device.stream, *(values[name] for name in file.operands))
        else:
            bound(self._stream(next(iter(arrays.values()))), *(values[name] for name in file.operands))
