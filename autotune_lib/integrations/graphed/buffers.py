"""The fixed buffers that a step's inputs are copied into, and how much padding they have room for."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import library_of
from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.gpu.launcher import launcher
from autotune_lib.integrations.graphed.arguments import Arguments, Role
from autotune_lib.integrations.graphed.masking import Axis, form_of
from autotune_lib.integrations.torch.tensors import gpu_of
from autotune_lib.programs.setup_kernels import THREADS, setup_source

_PIECES, _NUMBERS, _BLOCKS_EACH, _ID_BYTES = 8, 7, 4, 8  # as in cuda/setup/fill_inputs.cu
_MARGINS = (0.015, 0.06, 0.25, 0.8)  # for a step's first capacity, its second, and so on
_DEVIATIONS, _LEAST_SPARE = 8, 32
_DEGREE_FACTOR = 4  # padding nodes get at most this many times the mean degree, so their sums stay of a usual size

Link = tuple[int, int]  # an axis of edges, and an axis of the nodes at one of their ends


def links_of(roles: Sequence[Role]) -> list[Link]:
    return [(role[0], end) for role in roles if isinstance(role, tuple) for end in role[1:]]


def _spare_nodes(capacities: Sequence[int], spare_edges: int, link: Link) -> int:
    return max(1, math.ceil(spare_edges / (_DEGREE_FACTOR * math.ceil(capacities[link[0]] / capacities[link[1]]))))


def capacities_for(sizes: Sequence[int], links: Sequence[Link], earlier: int, taken: Collection[int]) -> list[int]:
    """Returns capacities that are likely to hold later batches too. No two are equal, and none is among `taken`."""
    margin = _MARGINS[min(earlier, len(_MARGINS) - 1)]
    found = [int(size * (1 + margin) + _DEVIATIONS * size**0.5) + _LEAST_SPARE for size in sizes]
    for link in links:
        found[link[1]] += _spare_nodes(found, found[link[0]] - sizes[link[0]], link)
    for axis in range(len(found)):
        while found[axis] in taken or found[axis] in found[:axis]:
            found[axis] += 1
    return found


def fits(sizes: Sequence[int], links: Sequence[Link], capacities: Sequence[int]) -> bool:
    for size, capacity in zip(sizes, capacities, strict=True):
        if size > capacity:
            return False
    for link in links:
        if capacities[link[1]] - sizes[link[1]] < _spare_nodes(capacities, capacities[link[0]] - sizes[link[0]], link):
            return False
    return True


@cache
def _filling(device: Device, pieces: int) -> Callable[..., None]:
    function = device.compile(setup_source("fill_inputs", ""), "fill_inputs")
    geometry = Geometry((_BLOCKS_EACH * device.gpu.multiprocessors, pieces), THREADS)
    return launcher(device, function, geometry, [], "Q" * _NUMBERS * _PIECES)


class Buffers:
    """`tensors` stand in for the arguments' tensors. Those at the places `kept` are the caller's own."""

    def __init__(
        self, arguments: Arguments, place: Any, capacities: Sequence[int] | None, kept: Collection[int]
    ) -> None:
        """Without `capacities`, nothing is padded."""
        self.is_padded, self.capacities = capacities is not None, list(capacities or arguments.sizes)
        self._roles, self.links = arguments.roles, links_of(arguments.roles)
        self.kept = {each: form_of(arguments.tensors[each]) for each in kept}
        with torch.inference_mode(False):
            pairs = enumerate(zip(arguments.tensors, arguments.roles, strict=True))
            self.tensors = [
                each if at in kept else each.new_empty(self._shape(each, role)) for at, (each, role) in pairs
            ]
            self.axes = [
                Axis(
                    torch.empty(each, dtype=torch.bool, device=place), torch.empty((), dtype=torch.int64, device=place)
                )
                for each in capacities or ()
            ]
        self._copied = [(at, each.data_ptr(), each.nbytes) for at, each in enumerate(self.tensors) if at not in kept]
        self._buffers = [self.tensors[at] for at, *_ in self._copied]
        self._device, self._stream_of = devices.open_device(gpu_of(place)), library_of(torch.empty(0), "any").stream
        self.has_masks = True

    @property
    def stream(self) -> int:
        return self._stream_of(self._device.gpu.index)

    def _shape(self, tensor: Tensor, role: Role) -> tuple[int, ...]:
        if role is None:
            return tuple(tensor.shape)
        return (self.capacities[role], *tensor.shape[1:]) if isinstance(role, int) else (2, self.capacities[role[0]])

    def takes(self, arguments: Arguments) -> bool:
        if not (
            fits(arguments.sizes, self.links, self.capacities) if self.is_padded else arguments.sizes == self.capacities
        ):
            return False
        return all(form_of(arguments.tensors[at]) == form for at, form in self.kept.items())

    def fill(self, arguments: Arguments) -> None:
        """Copies and pads all the inputs, mostly in one launch."""
        pieces, sizes, capacities, packed = [], arguments.sizes, self.capacities, []
        # A real row is a safer padding than zeros, which a step may standardise into huge numbers.
        for at, target, room in self._copied:
            packed.append(tensor := arguments.tensors[at].resolve_conj().resolve_neg().contiguous())
            source, size, role = tensor.data_ptr(), tensor.nbytes, self._roles[at]
            if self.is_padded and isinstance(role, tuple):
                for row, end in enumerate(role[1:]):
                    starts = source + row * size // 2, target + row * room // 2
                    pieces.append((*starts, size // 2, room // 2, 0, sizes[end], capacities[end] - sizes[end]))
            else:
                pieces.append((source, target, size, room, size // len(tensor) if 0 < size < room else 0, 0, 0))
        for axis, size, capacity in zip(self.axes if self.has_masks else (), sizes, capacities, strict=False):
            pieces += [
                (0, axis.is_real.data_ptr(), size, capacity, 0, 0, 0),
                (0, axis.count.data_ptr(), 0, _ID_BYTES, 0, size, 1),
            ]
        for first in range(0, len(pieces), _PIECES):
            some = pieces[first : first + _PIECES]
            _filling(self._device, len(some))(self.stream, *chain(*some), *[0] * (_NUMBERS * (_PIECES - len(some))))
        torch._C._increment_version(self._buffers)

    def copy_of(self, result: Any, sizes: Sequence[int]) -> Any:
        """Returns a result in memory of its own, without its padding."""
        if not isinstance(result, Tensor):
            return result
        result = result.detach() if result.requires_grad else result
        for dim, length in enumerate(result.shape if self.is_padded else ()):
            if length in self.capacities:
                result = result.narrow(dim, 0, sizes[self.capacities.index(length)])
        return result.clone()
