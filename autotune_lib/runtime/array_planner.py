"""Makes the plans of one kernel on plain arrays, and remembers them."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import HOST, Library, library_of
from autotune_lib.gpu.host import open_host
from autotune_lib.ops.arrays import ArrayOperation, sizes_label
from autotune_lib.ops.operation import Shape
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.problem import Problem
from autotune_lib.programs.program import Program
from autotune_lib.runtime.checks import check_library, check_view, place_name
from autotune_lib.runtime.plan import NOTHING_TO_DO, Plan, has_no_result, on_the_host
from autotune_lib.selection.choice import Choice
from autotune_lib.selection.options import Options, current_options
from autotune_lib.selection.sources import choose
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.expressions import evaluate, names_in
from autotune_lib.specs.shapes import free_lengths, shapes_of, sizes_of
from autotune_lib.specs.space import Configuration

# Limits on what a kernel on plain arrays caches, however many sizes it is called with.
_MOST_PLANS, _MOST_CHOICES, _KEPT_BYTES, _KEPT_WORKSPACES = 256, 2048, 2**25, 4
_planners_in_c = WeakSet["ArrayPlanner"]()


def _drop_workspaces() -> None:
    """Drops the workspaces of C kernels in a forked child, since another thread may have left one locked and dirty."""
    for planner in _planners_in_c:
        planner.trim(-1)


os.register_at_fork(after_in_child=_drop_workspaces)


def _broken_restriction(file: ArrayFile, sizes: Mapping[str, int]) -> str | None:
    """One that names only sizes, and that these do not meet."""
    return next(
        (each for each in file.restrictions if names_in(each) <= sizes.keys() and not evaluate(each, sizes)), None
    )


class ArrayPlanner:
    def __init__(self, operation: ArrayOperation) -> None:
        self.operation = operation
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._bounds: dict[tuple[Any, ...], Bound] = {}  # each has a workspace, shared by all layouts of the same sizes
        self._chosen: dict[tuple[Any, ...], tuple[Choice, Program]] = {}  # these hold no GPU memory
        self._last: tuple[Any, Library, Plan] | None = None  # the last call's options and sizes, and what it ran
        if operation.spec.file.is_c:
            _planners_in_c.add(self)

    def trim(self, most_bytes: int) -> None:
        """Drops all plans if there are too many, or their workspaces exceed `most_bytes`. Remaking one is quick."""
        if (
            len(self._plans) >= _MOST_PLANS
            or sum(each.size_bytes for each in self._bounds.copy().values()) > most_bytes
        ):
            self._plans, self._bounds, self._last = {}, {}, None

    def run(self, arrays: Sequence[Any], numbers: Sequence[Any], named_sizes: Mapping[str, int]) -> Any:
        """Tries the last call's plan first, which recognises arrays of the forms that it has checked."""
        key = current_options(), named_sizes
        if (last := self._last) and last[0] == key:
            last[1].check_untraced()
            if (results := last[2]._launch_if_known(arrays, numbers)) is not None:
                return results
        plan = self.plan(arrays, named_sizes)
        self._last = key, library_of(next(each for each in arrays if each is not None), ""), plan
        return plan._launch(arrays, numbers)

    def plan(self, arrays: Sequence[Any], named_sizes: Mapping[str, int]) -> Plan:
        """Returns the plan for `arrays`, where an omitted output is None. `named_sizes` are sizes passed by name."""
        operation, options = self.operation, current_options()
        given = {each.name: array for each, array in zip(operation.arrays, arrays, strict=True) if array is not None}
        if not given:
            raise TypeError(f"{operation.name} needs an array to tell its sizes: pass {operation.spec.file.written[0]}")
        name, first = next(iter(given.items()))
        (library := library_of(first, name)).check_untraced()
        for name, array in given.items():
            check_library(library, array, name)
        key = (
            options,
            library,
            *named_sizes.items(),
            *((name, library.address_and_form(array)[1]) for name, array in given.items()),
        )
        if (plan := self._plans.get(key)) is None:
            plan = self._new_plan(library, given, named_sizes, options)
            self._plans[key] = plan
        return plan

    def _new_plan(
        self, library: Library, given: Mapping[str, Any], named_sizes: Mapping[str, int], options: Options
    ) -> Plan:
        operation, file = self.operation, self.operation.spec.file
        views = {name: library.view(array) for name, array in given.items()}
        given_shapes = {name: tuple(view.shape) for name, view in views.items()}
        sizes = sizes_of(file, given_shapes, named_sizes)
        lead, first = next((name for name in views if not file.operands[name].dtype), None), next(iter(views))
        dtype, index = library.dtype_name(views[lead].dtype) if lead else file.dtypes[0], views[first].device
        if dtype not in file.dtypes:
            raise TypeError(f"{lead} has dtype {dtype}: convert it to {' or '.join(file.dtypes)}")
        if file.is_c and index != HOST:
            raise ValueError(f"{first} is on {place_name(index)}, but {file.name} is in C: pass arrays on the host")
        case = operation.case(dtype)
        self.trim(sys.maxsize)

        def checked_shapes(configuration: Configuration) -> list[Shape]:
            shapes = shapes_of(file, sizes, configuration)
            if named_sizes.keys() == sizes.keys():
                shapes |= free_lengths(file, sizes, given_shapes)
            for operand in (each for each in operation.arrays if each.name in views):
                check_view(
                    operand.name, library, views[operand.name], shapes[operand.name], operand.dtype_in(case), index
                )
            return list(shapes.values())

        if file.one_by_one and (broken := _broken_restriction(file, sizes)):
            raise ValueError(f"{file.name} needs {broken}, which does not hold for {sizes_label(sizes)}")
        make = partial(Plan, operation, case)
        if not file.shaping and has_no_result(operation, shapes := checked_shapes({})):
            return make(
                shapes, None if index == HOST else devices.open_device(index), lambda *_: None, lambda: NOTHING_TO_DO
            )
        if index == HOST and not file.is_c:
            shapes = checked_shapes(operation.host_configuration(sizes, case))
            return make(shapes, None, operation.on_host(sizes, case), on_the_host("reference", case, options))
        device = open_host() if file.is_c else devices.open_device(index)
        if (chosen := self._chosen.pop(key := (options, index, dtype, *sizes.values()), None)) is None:
            if not file.is_c and device.is_capturing(library.stream(index)):
                raise RuntimeError(f"the first call of {file.name} compiles it: make one before capturing a CUDA graph")
            with device.setup():
                choice, bound = choose(Problem.of_arrays(device, operation.spec, dtype, sizes), options)
        else:
            choice, bound = chosen[0], self._bounds.get(key) or Bound(device, chosen[1])
        self.trim(max(_KEPT_BYTES, _KEPT_WORKSPACES * bound.size_bytes))
        self._bounds[key], self._chosen[key] = bound, (choice, bound.program)
        for oldest in list(self._chosen)[:-_MOST_CHOICES]:
            self._chosen.pop(oldest, None)
        return make(checked_shapes(choice.candidate.parameters), device, bound.__call__, lambda: choice)
