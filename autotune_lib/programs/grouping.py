"""The first format of a graph: its edges grouped by row and by column, in one launch and with no wait for the GPU.

cuda/setup/group_edges.cu fills one block of memory, which a `Layout` describes.
"""

from collections.abc import Hashable
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.kernel import Geometry
from autotune_lib.matrix.csr import Array, array_module
from autotune_lib.programs.bound import Bound
from autotune_lib.programs.program import KernelNode, Program
from autotune_lib.programs.quick_formats import BLOCK_SIZE, SHORT_ROW, TEAM
from autotune_lib.programs.setup_kernels import setup_unit

HEADER = np.dtype([("is_known", "i4"), ("is_outside", "i4"), ("teams", "i4", 2), ("checksum", "u8"), ("token", "u8")])
HEADER_WORDS = HEADER.itemsize // 4
MOST_ITEMS = 2**30 - 2**10  # entries, and rows plus columns, since both sides share 32-bit places
MOST_EDGES = MOST_ITEMS // 2  # that a layer may have, and likewise the nodes on each side
DECLARATIONS = f"constexpr int short_row = {SHORT_ROW}, team = {TEAM};"
_THREADS, _BLOCKS_EACH, _TASK_WORDS = 512, 2, 4
_WORKSPACE_BYTES = 24 + 2 * 4 * _THREADS
_CHECK, _CLEAR, _FILL, _SORT = 0, 1, 4, 5  # the kernel's phases
_SLOTS = {f"slot_{place}": code for place, code in enumerate("iiiQ" + "i" * 7 + "qqq" + "Q" * 12)}


class Loops(IntEnum):
    AS_GIVEN = 0
    REPLACED = 1  # the graph's self loops are left out, and each node gets a new one
    APPENDED = 2  # they stay, and each node gets a new one too. The number of entries is then known on the host


class Weights(IntEnum):
    NONE = 0
    COPIED = 1
    NORMALISED_FLOATS = 2  # as in a GCN
    NORMALISED_DOUBLES = 3


class Kind(NamedTuple):
    """How a list of edges becomes a matrix."""

    loops: Loops = Loops.AS_GIVEN
    relations: int = 0  # if not 0, there is a row for each target and type of edge
    is_strict: bool = False  # an edge of an unknown type is an error, and is otherwise left out
    weights: Weights = Weights.NONE


class Offsets(NamedTuple):
    """Where each array begins, in words of 4 bytes. All but the weights have the rows' side first."""

    tasks: int
    weights: int
    divisors: int  # each node's number of entries, or 1, as a float
    counts: int
    starts: int
    columns: int
    order: int
    unsorted: int
    end: int


class Layout:
    def __init__(self, kind: Kind, shape: tuple[int, int], edges: int, is_sorted: bool) -> None:
        """With `is_sorted`, the entries of a group lie in a fixed order, and so sums always give the same bits."""
        self.kind, self.shape, self.edges, self.is_sorted = kind, shape, edges, is_sorted
        self.entries = entries = edges + min(shape) * (kind.loops != Loops.AS_GIVEN)
        self.is_exact = kind.loops != Loops.REPLACED and not kind.relations  # or else `entries` is only the most
        self.weight_dtype = "float64" if kind.weights == Weights.NORMALISED_DOUBLES else "float32"
        self.weight_words = entries * bool(kind.weights) * (2 if self.weight_dtype == "float64" else 1)
        self.room, nodes = entries // (SHORT_ROW + 1) * TEAM, sum(shape)
        self.tasks = _capacity(self.room + shape[0]), _capacity(self.room + shape[1])
        of_nodes, of_entries = (nodes, nodes, nodes + 1), (2 * entries, 2 * entries, 4 * entries * is_sorted)
        lengths = (HEADER_WORDS, _TASK_WORDS * sum(self.tasks), self.weight_words, *of_nodes, *of_entries)
        self.offsets = Offsets(*accumulate(-(-length // 4) * 4 for length in lengths))
        self.sizes = edges, entries, *shape, self.room, *self.tasks
        self.array_bytes = [4 * each for each in self.offsets[:-2]]
        self.sides = self._side(False), self._side(True)
        self.checked_calls: dict[Hashable, Any] = {}  # for those who launch kernels on such edges

    def _side(self, is_transposed: bool) -> tuple[int, ...]:
        """The offsets in bytes of one side's tasks, row starts, columns and order, and of the header."""
        at = self.offsets
        tasks = at.tasks + _TASK_WORDS * self.tasks[0] * is_transposed
        return 4 * tasks, 4 * (at.starts + self.shape[0] * is_transposed), 4 * at.columns, 4 * at.order, 0

    def entries_in(self, memory: Array) -> tuple[Array, Array, Array | None]:
        """Returns the rows, columns and weights of the entries in their order, from CuPy's or NumPy's words."""
        at, count = self.offsets, int(memory[self.offsets.starts + self.shape[0]])
        ids = array_module(memory).empty((2, count), "int32")
        for side in (0, 1):
            order, others = (memory[first + side * count :][:count] for first in (at.order, at.columns))
            ids[1 - side][order] = others
        weights = memory[at.weights : at.weights + self.weight_words].view(self.weight_dtype)[:count]
        return ids[0], ids[1], weights if self.kind.weights else None


layout_of = lru_cache(maxsize=64)(Layout)


def most_words(nodes: int, edges: int) -> int:
    """A bound on the memory of plain edges between so many nodes on both sides, which symbolic sizes can have too."""
    tasks = (2 * (edges // (SHORT_ROW + 1) * TEAM) + nodes) * 5 // 4 + 2 * BLOCK_SIZE
    return HEADER_WORDS + _TASK_WORDS * tasks + 3 * nodes + 8 * edges + 4 * len(Offsets._fields)


def _capacity(tasks: int) -> int:
    """Rounds a number of tasks up, so that a few launchers serve every graph."""
    step = max(BLOCK_SIZE, 1 << tasks.bit_length() >> 3)
    return max(1, -(-tasks // step)) * step


class Source(NamedTuple):
    """The caller's arrays, with strides in elements. The others are the edges' types, or their weights."""

    row_stride: int
    column_stride: int
    other_stride: int
    rows: int
    columns: int
    others: int


class Grouping:
    """Launches the kernel for one kind of graph.

    Given the `checksum` and the `divisors` of a known graph, it notes in the header whether the edges are that graph's.
    If they are, it does not group them.
    """

    def __init__(self, device: Device, kind: Kind, checksum: int = 0, divisors: Array | None = None) -> None:
        unit, self._knows = setup_unit("group_edges", DECLARATIONS), divisors is not None
        numbers = [*map(np.int32, kind), np.uint64(checksum)]
        arguments = [*numbers, np.uint64(0) if divisors is None else divisors, "workspace", *_SLOTS]
        geometry = Geometry(_BLOCKS_EACH * device.gpu.multiprocessors, _THREADS)
        node = KernelNode(unit, device.compile(*unit), geometry, arguments)
        self._launch = Bound(device, Program(device, _SLOTS, [node], {"workspace": _WORKSPACE_BYTES})).__call__

    def group(self, stream: int, layout: Layout, source: Source, address: int, asserts: bool, token: int = 0) -> None:
        """With `asserts`, an id that is out of range is a device-side assertion, as it is in torch.

        Without, the header tells of such an id, and has the edges' checksum.
        """
        phases = _CHECK if self._knows or not asserts else _CLEAR, _SORT if layout.is_sorted else _FILL
        self._run(stream, (*phases, asserts, token), layout, source, address)

    def check(self, stream: int, layout: Layout, source: Source, address: int) -> None:
        """Fills only the header, so `address` needs no more room than that."""
        self._run(stream, (_CHECK, _CHECK, False, 0), layout, source, address)

    def _run(self, stream: int, settings: tuple[int, ...], layout: Layout, source: Source, address: int) -> None:
        arrays, unsorted = map(address.__add__, layout.array_bytes), address + 4 * layout.offsets.unsorted
        self._launch(stream, *settings, *layout.sizes, *source, address, *arrays, unsorted * layout.is_sorted)


grouping_of = lru_cache(maxsize=64)(Grouping)


def header_at(device: Device, address: int, stream: int) -> Any:
    """Waits for the stream, and returns the header of the grouped edges at `address`."""
    header = np.empty(1, HEADER)
    with device.current():
        device.copy(header.ctypes.data, address, HEADER.itemsize, stream)
        device.wait_for(stream)
    return header[0]
