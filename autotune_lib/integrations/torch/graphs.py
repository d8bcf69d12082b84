"""The matrix of an `edge_index`, which always follows what that tensor holds when a layer's kernels run.

Each call of a layer groups the edges anew, with one launch. A graph that keeps coming back also becomes a known
matrix, with tuned plans. Which known matrix a call takes is only the host's guess. The launch compares checksums on the
GPU, and groups the edges only if they differ. Each plan's kernel is followed by the general one, which replaces its
result or leaves at once. So no call waits for the GPU, and a CUDA graph may replay them all.

A kind of graph is one of these words, with its settings after it:

- `plain`: the edges as they are.
- `listed`: likewise, for a backward pass that needs the list of the entries.
- `weighted`: likewise, with weights in float32 that stay the same from call to call.
- `looped`: without their self loops, and then one for each node.
- `appended`: with their self loops, to which the layer gives no weight, and then one for each node.
- `normalised LOOPS DTYPE`: with a GCN's weights.
- `typed RELATIONS STRICT`: a row for each target and type of edge. Other types are dropped, or if strict an error.
"""

from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from autotune_lib.api.stored_matrix import MatrixRef, StoredMatrix, state_of_grouped
from autotune_lib.gpu import device as devices
from autotune_lib.gpu.arrays import Library, library_of
from autotune_lib.gpu.device import Device
from autotune_lib.integrations.torch.edges import MOST_GROUPED_EDGES, Call, Edges, may_stay_grouped, sizes_of
from autotune_lib.integrations.torch.handles import Holder
from autotune_lib.integrations.torch.operator import shorten
from autotune_lib.integrations.torch.tensors import gpu_of, version_of
from autotune_lib.ops import OPERATIONS
from autotune_lib.programs.general import shared_launch
from autotune_lib.programs.grouping import (
    HEADER_WORDS,
    Grouping,
    Kind,
    Layout,
    Loops,
    Source,
    Weights,
    grouping_of,
    header_at,
    layout_of,
)
from autotune_lib.runtime.state import MatrixState
from autotune_lib.selection.background import later
from autotune_lib.selection.options import Options, current_options
from autotune_lib.selection.race import CANNOT_RUN

CALLS_BEFORE_PLANS = 32
LEAST_PLANNED_WORK = 2**27  # entries and rows, times features. A smaller eager call waits for the host anyway
_MOST_REMEMBERED = 1024  # the most graphs that one storage keeps track of
OUT_OF_RANGE = "edge_index holds an id that is not one of x's nodes, or edge_type an unknown type"

Use = tuple[Call, bool, Options]  # a call, whether it takes the transpose, and its options


@cache
def _kind(text: str) -> Kind:
    match text.split():
        case ["weighted"]:
            return Kind(weights=Weights.COPIED)
        case ["looped"]:
            return Kind(Loops.REPLACED)
        case ["appended"]:
            return Kind(Loops.APPENDED)
        case ["normalised", loops, dtype]:
            weights = Weights.NORMALISED_DOUBLES if dtype == "torch.float64" else Weights.NORMALISED_FLOATS
            return Kind(Loops.REPLACED if loops == "True" else Loops.AS_GIVEN, weights=weights)
        case ["typed", relations, is_strict]:
            return Kind(relations=int(relations), is_strict=is_strict == "True")
    return Kind()


class OutOfRangeError(RuntimeError):
    """An id names no node or no relation."""


def _in_setup(device: Device, layout: Layout, memory: Any) -> MatrixState:
    """Builds the matrix on a stream of our own, and so waits for none of the program's."""
    with device.setup():
        return state_of_grouped(layout, memory)


class KnownMatrix(StoredMatrix):
    """The matrix that a graph's edges gave at one moment, with the `grouping` that recognises those edges."""

    def __init__(self, device: Device, library: Library, layout: Layout, source: Source) -> None:
        """It reads the edges on a stream of our own, so the work that writes them must have ended."""
        self._device, self._library, self._layout = device, library, layout
        whole = layout_of(layout.kind, layout.shape, layout.edges, False)
        with device.setup():
            address = device.address(memory := device.empty(whole.offsets.end, "int32"))
            grouping_of(device, whole.kind).group(device.stream, whole, source, address, asserts=False)
            if (header := header_at(device, address, device.stream))["is_outside"]:
                raise OutOfRangeError(OUT_OF_RANGE)
            divisors = device.empty(sum(whole.shape), "int32")  # CuPy's own copy would wait for its compiler
            device.copy(device.address(divisors), address + 4 * whole.offsets.divisors, divisors.nbytes, device.stream)
            nnz = int(memory[whole.offsets.starts + whole.shape[0]])
        super().__init__(layout.shape, nnz, partial(_in_setup, device, whole, memory), is_public=False)
        self.grouping = Grouping(device, layout.kind, int(header["checksum"]), divisors)
        self.prepared: set[Use] = set()

    def prepare(self, *uses: Use) -> None:
        """Sets up both kernels of each use. Any thread may call this, also during a capture."""
        for use in uses:
            (call, is_transposed, options), layout = use, self._layout
            views = call.views(sizes_of(layout, is_transposed), self._device.gpu.index)
            MatrixRef(self, is_transposed, options).prepare(call.op, self._library, views, call.kind)
            shared_launch(self._device, call.case, layout.tasks[is_transposed], True)
            self.prepared.add(use)


class Graph:
    """What the host remembers of an `edge_index` that torch has not seen change."""

    def __init__(self, version: Hashable) -> None:
        self.version, self.calls, self.uses = version, 0, set[Use]()  # captured calls are not counted
        self.known: KnownMatrix | None = None
        self._preparing: Future[None] | None = None

    def planned(self, device: Device, library: Library, layout: Layout, source: Source, is_urgent: bool) -> Any:
        """Returns the known matrix if its plans are ready for an eager call, and begins to make them once they pay."""
        self.calls += 1
        if self.known is None and (is_urgent or (not self.calls % CALLS_BEFORE_PLANS and self._may_gain(layout))):
            device.wait_for(library.stream(device.gpu.index))
            self.learn(device, library, layout, source, is_urgent)
            self._preparing = later(self.known.prepare, *self.uses) if self.known and not is_urgent else None
        if (preparing := self._preparing) and not is_urgent:
            if not preparing.done():
                return None
            if preparing.cancelled() or preparing.exception():  # for lack of memory, say, and so the edges go on
                self.known = None
        self._preparing = None
        return self.known

    def learn(self, device: Device, library: Library, layout: Layout, source: Source, must: bool) -> None:
        self.known = None
        with suppress(*() if must else (OutOfRangeError, *CANNOT_RUN)):
            self.known = KnownMatrix(device, library, layout, source)

    def _may_gain(self, layout: Layout) -> bool:
        features = max((call.case.heads * call.case.width for call, *_ in self.uses.copy()), default=0)
        return (layout.entries + layout.shape[0]) * features >= LEAST_PLANNED_WORK


def _resolved(edges: Edges, known: KnownMatrix | None) -> MatrixState:
    """Waits for the GPU to tell which matrix a call has taken. Only some second derivatives need that."""
    if edges.device.is_capturing(edges.stream):
        raise RuntimeError("this call needs the graph's entries on the host, so it cannot be captured in a CUDA graph")
    is_known = known and header_at(edges.device, edges.memory.data_ptr(), edges.stream)["is_known"]
    return known.built_state(False) if known and is_known else edges.state()


class LayerMatrix(StoredMatrix):
    """The matrix of one call of a layer, for both of its passes."""

    def __init__(self, device: Device, layout: Layout, graph: Graph, known: KnownMatrix | None, memory: Tensor) -> None:
        self.edges, self.graph, self.known = Edges(device, layout, memory, known is not None), graph, known
        super().__init__(layout.shape, layout.entries, partial(_resolved, self.edges, known), is_public=False)

    def grouped(self) -> Edges:
        return self.edges

    def run_on_edges(self, matrix: MatrixRef, op: str, arrays: Sequence[Any], numbers: Any, kind: str) -> Any:
        (_, is_transposed, options), edges, known = matrix, self.edges, self.known
        count = len(arrays) - len(OPERATIONS[op].written)
        if not (prepared := edges.prepared(op, arrays[:count], numbers, kind, is_transposed)):
            return None
        use = (prepared.sized.call, is_transposed, options)
        if known is None:
            self.graph.uses.add(use)
            return edges.run(prepared, numbers)
        if use not in known.prepared:
            known.prepare(use)
        inputs = [None if given is None else each for given, each in zip(arrays, prepared.inputs, strict=False)]
        results = MatrixRef(known, is_transposed, options).run(op, (*inputs, *arrays[count:]), numbers, kind)
        return edges.run(prepared, numbers, results)


_taken_last = WeakValueDictionary[Hashable, Graph]()


def _graph_of(edge_index: Tensor, per_edge: Tensor | None, key: Hashable, names: str, is_capturing: bool) -> Graph:
    """Returns the graph that is remembered on the tensor's storage, and so is dropped with it."""
    attributes = vars(edge_index.untyped_storage())
    # torch.compile's CUDA graphs take a copy of their inputs, which is likely to hold what the last eager call took.
    if is_capturing and "autotune_graphs" not in attributes and (graph := _taken_last.get((names, key))):
        return graph
    if (shelf := attributes.get("autotune_graphs")) is None or len(shelf) > _MOST_REMEMBERED:
        shelf = attributes["autotune_graphs"] = {}
    version = version_of(edge_index), None if per_edge is None else (per_edge.data_ptr(), version_of(per_edge))
    place = (key, edge_index.storage_offset(), edge_index.stride())
    if (graph := shelf.get(place)) is None or graph.version != version:
        graph = shelf[place] = Graph(version)
    if names:
        _taken_last[names, key] = graph
    return graph


def _source(edge_index: Tensor, per_edge: Tensor | None) -> Source:
    (between, stride), sources = edge_index.stride(), edge_index.data_ptr()
    others = (0, 0) if per_edge is None else (per_edge.stride(0), per_edge.data_ptr())
    return Source(stride, stride, others[0], sources + 8 * between, sources, others[1])


def _waited_for(graph: Graph, device: Device, library: Library, layout: Layout, source: Source, header: Tensor) -> Any:
    """Returns the known matrix after a wait for the GPU, which costs a large graph less than room to group it."""
    stream = library.stream(device.gpu.index)
    if known := graph.known:
        known.grouping.check(stream, layout, source, header.data_ptr())
        if header_at(device, header.data_ptr(), stream)["is_known"]:
            return known
        del known
    device.wait_for(stream)
    graph.learn(device, library, layout, source, must=True)
    return graph.known


def is_deterministic(options: Options) -> bool:
    """Whether our options or torch's own ask for the same bits in every run."""
    return options.deterministic or torch._C._get_deterministic_algorithms()


def _grouped(
    kind: str, shape: tuple[int, int], edge_index: Tensor, per_edge: Tensor | None, home: Tensor | None, names: str = ""
) -> tuple[Holder, Tensor]:
    """Begins a call of a layer, and returns the memory of its edges.

    `per_edge` has a typed graph's types, or a weighted one's weights. `names` tell the layer in a compiled program.
    If `edge_index` has just been copied together, the graph is remembered on a lasting tensor, its `home`.
    """
    library, options = library_of(edge_index, "edge_index"), current_options()
    device = devices.open_device(gpu_of(edge_index.device))
    stream, source = library.stream(device.gpu.index), _source(edge_index, per_edge)
    layout = layout_of(_kind(kind), shape, edge_index.shape[1], is_sorted := is_deterministic(options))
    is_capturing = device.is_capturing(stream)
    home = edge_index if home is None else home
    graph, known = _graph_of(home, per_edge, (kind, shape, layout.edges), names, is_capturing), None
    if is_capturing:
        if kind != "listed" and graph.calls and graph.known is None:  # its replays are not counted, and may well pay
            graph.learn(device, library, layout, source, must=False)
        known = None if kind == "listed" else graph.known
    elif kind == "listed" or max(*shape, layout.edges) > MOST_GROUPED_EDGES:
        header = edge_index.new_empty(HEADER_WORDS, dtype=torch.int32)
        matrix = _waited_for(graph, device, library, layout, source, header)
        return Holder(lambda _: matrix, options), header
    else:
        known = graph.planned(device, library, layout, source, is_sorted or not may_stay_grouped(options))
    holder = Holder(partial(LayerMatrix, device, layout, graph, known), options)
    if is_capturing and names:
        holder.keep_for_capture(device, stream)
    memory = edge_index.new_empty(layout.offsets.end, dtype=torch.int32)
    grouping = known.grouping if known else grouping_of(device, layout.kind)
    grouping.group(stream, layout, source, memory.data_ptr(), True, holder.token)
    return holder, memory


def matrix_of(
    kind: str, shape: tuple[int, int], edge_index: Tensor, per_edge: Tensor | None, home: Tensor | None = None
) -> MatrixRef:
    holder, memory = _grouped(kind, shape, edge_index, per_edge, home)
    return MatrixRef(holder.matrix_on(memory), False, holder.options)


def _ticket(names: str, kind: str, rows: int, cols: int, edge_index: Tensor, per_edge: Tensor | None) -> Tensor:
    """`matrix_of` for a compiled program. The ticket is the header of the edges, and holds all their memory."""
    holder, memory = _grouped(kind, (rows, cols), edge_index, per_edge, None, names)
    return holder.attach(memory[:HEADER_WORDS])


graph_ticket = torch.library.custom_op("autotune::graph_ticket", _ticket, mutates_args=())
graph_ticket.register_fake(lambda names, kind, rows, cols, ids, _: ids.new_empty(HEADER_WORDS, dtype=torch.int32))
shorten("graph_ticket", _ticket)
