"""Checks a caller's operands and launches the kernel. Every call takes this path.

An operand that is misaligned, or whose rows are not packed, goes through a copy. One kernel then serves every layout,
so a plan gives the same bits for all of them.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from operator import call, is_, itemgetter
from typing import Any, NamedTuple

from autotune_lib.gpu.arrays import HOST, Library, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.foreign_context import borrowed
from autotune_lib.matrix.dtypes import item_bytes, packed_stride
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operation, Shape
from autotune_lib.programs.candidate import Candidate
from autotune_lib.runtime.checks import LARGEST, check_library, check_view, checked_number, place_name
from autotune_lib.runtime.layout import Layout, layout_of, overlap
from autotune_lib.selection.choice import ON_THE_HOST, Basis, Choice
from autotune_lib.selection.explanation import Explanation, explained
from autotune_lib.selection.options import Options
from autotune_lib.selection.sources import admitted

_MOST_FORMS, _LEARNING_CALLS = 4, 50
_is_absent = partial(is_, None)

Places = dict[int, tuple[int, Layout]]  # for each array that is present, its address and layout


class _Form(NamedTuple):
    """Describes the arrays of a call that has passed every check, apart from their addresses."""

    library: Library
    tests: list[Callable[[Any], bool]]  # each recognises one array
    present: list[int]  # the arrays that a launch takes, with the outputs
    strides: list[int]
    missing: list[int]  # the outputs to allocate
    written: list[int]  # the written arrays that the caller supplies
    reaches: list[tuple[int, int, int, int]]  # two arrays, and the distances between which they may overlap


class Plan:
    """A kernel that is ready for operands of one dtype, device and set of shapes. `at.plan` makes one.

    Call it as its operation, without the matrix and `reduce`. It then checks the operands and launches, and does
    nothing else. `explanation` says which kernel that is.

    >>> A = at.SparseMatrix.from_edges([0, 1], [1, 0], [2.0, 3.0])
    >>> x, y = np.ones(2), np.zeros(2)
    >>> plan = at.plan("spmv", A, x)
    >>> plan(x, out=y)
    array([2., 3.])
    """

    def __init__(
        self,
        operation: Operation[Any],
        case: Case,
        shapes: Sequence[Shape | None],
        device: Device | None,
        run: Callable[..., None],
        choice: Callable[[], Choice],
        may_be_vendors: bool = False,
        numbers: Sequence[Any] = (),
    ) -> None:
        """`run` takes a stream and the operation's slots if there is a device, and else NumPy arrays and the numbers.

        `shapes` has None for an array that is absent. `numbers` replace the operation's defaults.
        """
        self._operation, self._case, self._shapes, self._run, self._choice = operation, case, shapes, run, choice
        self._device, self._index = device, device.gpu.index if device else HOST
        self._arguments = operation.arguments
        self._written = [place for place in operation.written if shapes[place] is not None]
        self._results = itemgetter(*operation.written)
        self._dtypes = [operand.dtype_in(case) for operand in operation.arrays]
        self._alignments = operation.alignments(case, may_be_vendors)
        self._alignment, self._row_alignments = max(self._alignments), operation.alignments(case, False)
        self._defaults = operation.default_numbers(case)
        self._defaults = self._checked_numbers(numbers) if numbers else self._defaults
        # Python's floats up to this size need no further check.
        self._largest = min((LARGEST.get(each.dtype_in(case), -1) for each in operation.numbers), default=0)
        self._layouts: dict[tuple[int, Hashable], Layout] = {}  # of the arrays that have passed the checks
        self._forms: list[_Form] = []
        self._checked_calls = 0

    @property
    def explanation(self) -> Explanation:
        return explained(self._choice())

    def __repr__(self) -> str:
        kernel = self._choice().candidate.kernel
        return f"<{self._case.op} plan, {self._case.dtype} on {place_name(self._index)}: {kernel}>"

    def __call__(self, /, *operands: Any, **named: Any) -> Any:
        return self._launch(*self._arguments(*operands, **named))

    def _launch(self, given: Sequence[Any], numbers: Sequence[Any]) -> Any:
        results = self._launch_if_known(given, numbers)
        return self._check_and_launch(given, numbers) if results is None else results

    def _launch_if_known(self, given: Sequence[Any], numbers: Sequence[Any]) -> Any:
        """Launches on arrays of a form that has passed the checks before, and returns None for any others.

        Every microsecond counts here, so their addresses are checked only for overlap and alignment.
        """
        for library, tests, present, strides, missing, written, reaches in self._forms:
            if not all(map(call, tests, given)):
                continue
            for number in numbers:
                if type(number) is not float or not abs(number) <= self._largest:
                    numbers = self._checked_numbers(numbers)
                    break
            arrays, addresses = [*given], [0] * len(given)
            for place in missing:
                arrays[place] = library.empty(arrays[0], self._shapes[place])  # type: ignore[arg-type]
            for place in present:
                addresses[place] = library.address(arrays[place])
            for one, other, low, high in reaches:
                if low < addresses[one] - addresses[other] < high:
                    return None
            if math.gcd(*addresses) % self._alignment:
                return None
            for place in written:
                library.written(arrays[place])
            self._run(library.stream(self._index), *addresses, *strides, *numbers)
            return self._results(arrays)
        return None

    def _check_and_launch(self, given: Sequence[Any], numbers: Sequence[Any]) -> Any:
        numbers = self._checked_numbers(numbers)
        library, first, places = self._check(given)
        self._checked_calls += 1
        is_learning = library.calls_to_learn <= self._checked_calls < _LEARNING_CALLS
        if is_learning and self._index != HOST and not library.ambient_context:
            self._learn(library, given, places)
        arrays = list(given)
        for place in self._written:
            if place in places:
                self._check_written(library, given[place], place, places)
        for place in self._written:
            if place in places:
                library.written(given[place])
            else:
                arrays[place] = self._allocate(library, first, place)
                places[place] = self._locate(place, library, arrays[place])
        if self._device is None:
            self._run(*(None if array is None else library.on_host(array) for array in arrays), *numbers)
            return self._results(arrays)

        usable = list(arrays)
        for place, (address, layout) in places.items():
            if not layout.usable or address % self._alignments[place]:
                usable[place] = library.contiguous(arrays[place])
                places[place] = self._locate(place, library, usable[place])
        addresses = [places[place][0] if place in places else 0 for place in range(len(arrays))]
        strides = self._strides(places)
        if library.ambient_context and not self._device.is_current():
            extents = [(each, places[place][1].high if place in places else 0) for place, each in enumerate(addresses)]
            with borrowed(self._device, *extents, written=self._written) as copies:
                self._run(self._device.stream, *copies, *strides, *numbers)
        else:
            self._run(0 if self._index == HOST else library.stream(self._index), *addresses, *strides, *numbers)
        for place in self._written:
            if usable[place] is not arrays[place]:
                library.assign(arrays[place], usable[place])
        return self._results(arrays)

    def _strides(self, places: Places) -> list[int]:
        strided = (place for place, operand in enumerate(self._operation.arrays) if operand.has_stride)
        return [places[place][1].stride if place in places else self._packed_stride(place) for place in strided]

    def _packed_stride(self, place: int) -> int:
        shape = self._shapes[place]
        return packed_stride(shape, self._dtypes[place]) if shape else 0

    def _check(self, arrays: Sequence[Any]) -> tuple[Library, Any, Places]:
        """Checks the arrays. Returns their library, the first array present, and each one's address and layout."""
        library, first, places = None, None, {}
        for place, (operand, shape, array) in enumerate(zip(self._operation.arrays, self._shapes, arrays, strict=True)):
            if array is None and (shape is None or operand.role == "output"):
                continue
            if operand.is_optional and (array is None) != (shape is None):
                made = "with" if array is None else "without"
                raise ValueError(f"this plan was made {made} {operand.name}: make another with at.plan")
            if library is None:
                library, first = library_of(array, operand.name), array
                library.check_untraced()
            elif type(array) is not type(first):
                check_library(library, array, operand.name)
            places[place] = self._locate(place, library, array)
        assert library
        return library, first, places

    def _locate(self, place: int, library: Library, array: Any) -> tuple[int, Layout]:
        address, form = library.address_and_form(array)
        layout = self._layouts.get((place, form))
        if layout is None:
            operand, view, dtype = self._operation.arrays[place], library.view(array), self._dtypes[place]
            check_view(operand.name, library, view, self._shapes[place] or (), dtype, self._index)
            if self._device and not getattr(view.dtype, "isnative", True):
                raise TypeError(f"{operand.name} has a foreign byte order: convert it to {dtype}")
            layout = layout_of(view, item_bytes(dtype), self._row_alignments[place], operand.has_stride)
            self._layouts[place, form] = layout
        return address, layout

    def _check_written(self, library: Library, array: Any, place: int, places: Places) -> None:
        name = self._operation.arrays[place].name
        if places[place][1].repeats:
            raise ValueError(f"{name} is broadcast, so its elements share memory: pass an array of its own")
        for other, location in places.items():
            if other != place and overlap(*location, *places[place]):
                other_name = self._operation.arrays[other].name
                raise ValueError(f"{name} overlaps {other_name}, and is written: pass a separate array")
        if self._index == HOST and not library.on_host(array).flags.writeable:
            raise ValueError(f"{name} is read-only, but the call writes it")

    def _allocate(self, library: Library, like: Any, place: int) -> Any:
        is_alike = library.dtype_name(like.dtype) == self._dtypes[place]
        return library.empty(like, self._shapes[place] or (), None if is_alike else self._dtypes[place])

    def _learn(self, library: Library, arrays: Sequence[Any], places: Places) -> None:
        """Remembers the form of arrays that need no copy, and whose missing outputs are in the first one's dtype."""
        missing = [place for place in self._written if place not in places]
        is_plain = all(layout.usable for _, layout in places.values()) and 0 in places
        if len(self._forms) >= _MOST_FORMS or not is_plain or any(self._dtypes[p] != self._dtypes[0] for p in missing):
            return
        if any(all(map(call, form.tests, arrays)) for form in self._forms):
            return
        tests = [_is_absent if array is None else library.recogniser(array) for array in arrays]
        if all(tests):
            written = [place for place in self._written if place in places]
            pairs = ((one, other) for one in written for other in places if other != one)
            reaches = [(one, other, -places[one][1].high, places[other][1].high) for one, other in pairs]
            present = [*places, *missing]
            form = _Form(library, list(filter(None, tests)), present, self._strides(places), missing, written, reaches)
            self._forms = [*self._forms, form]

    def _checked_numbers(self, numbers: Sequence[Any]) -> list[Any]:
        return [
            default if value is None and default is not None else checked_number(operand, self._case, value)
            for operand, value, default in zip(self._operation.numbers, numbers, self._defaults, strict=True)
        ]


NOTHING_TO_DO = Choice(Candidate("none"), Basis.DEFAULT, "the result is empty")


def on_the_host(kernel: str, case: Case, options: Options) -> Callable[[], Choice]:
    choice = admitted(replace(ON_THE_HOST, candidate=Candidate(kernel)), case, options)
    return lambda: choice


def has_no_result(operation: Operation[Any], shapes: Sequence[Shape | None]) -> bool:
    return all(0 in (shapes[place] or (0,)) for place in operation.written)
