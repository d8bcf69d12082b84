"""Who gets which workspace, and what is waited for before memory is freed. The driver is a stand-in."""

import gc
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

from autotune_lib.gpu import arrays
from autotune_lib.programs.bound import Bound


class Event:
    def __init__(self, device):
        self._device = device

    def record(self, stream):
        self.stream_id = self._device.stream_id(stream)

    def has_passed(self):
        return self.stream_id not in self._device.busy


class Device:
    current, is_current, lasting_streams = nullcontext, lambda _: True, (0,)

    def __init__(self):
        self.busy, self.ids, self.captures, self.waits, self.used, self.alive = set(), {}, {}, [], [], weakref.WeakSet()
        self.made = 0

    def stream_id(self, stream):
        return None if stream in self.captures else self.ids.get(stream, stream)

    def capture_of(self, stream):
        return self.captures.get(stream)

    def event(self):
        return Event(self)

    def free_only_after(self, events, default_stream):
        self.waits.append(({event.stream_id for event in events}, default_stream, len(self.alive)))

    def with_workspace(self):
        self.made += 1
        self.alive.add(launch := lambda stream, number=self.made: self.used.append(number))
        return launch

    def bound(self):
        return Bound(self, SimpleNamespace(size_bytes=0, reorder_us=0, with_workspace=self.with_workspace))


def test_a_workspace_moves_only_from_a_stream_that_has_finished():
    bound = (device := Device()).bound()
    device.busy = {10, 20}
    for stream in (10, 20, 10, 0):
        bound(stream)
    device.busy = {10, 30, 40}
    for stream in (30, 40, 0):
        bound(stream)
    assert device.used == [1, 2, 1, 3, 2, 4, 3]


def test_one_handle_may_stand_for_several_streams():
    bound = (device := Device()).bound()
    device.busy = {100, 200}
    for stream_id in (100, 200, 100):
        device.ids[2] = stream_id
        bound(2)
    assert device.used == [1, 2, 1]


def test_frees_wait_for_every_stream_that_was_used():
    bound = (device := Device()).bound()
    device.busy = {10, 20}
    for stream in (10, 0, 20):
        bound(stream)
    del bound
    assert (device.waits, len(device.alive)) == ([({10, 20}, True, 3)], 0)


def test_a_capture_has_and_keeps_a_workspace_of_its_own():
    bound, graphs = (device := Device()).bound(), [[], []]
    bound(10)
    for number, graph in enumerate(graphs):
        device.captures[10] = SimpleNamespace(number=number, keep=graph.append)
        bound(10), bound(10)
    del bound, graph, device.captures[10], graphs[1]
    gc.collect()
    assert (device.used, len(device.alive)) == ([1, 2, 2, 3, 3], 1)


def test_cupy_copies_are_made_on_their_operand_s_gpu(monkeypatch):
    current, seen = [0], []

    class Array:
        def __init__(self, shape, dtype):
            self.shape, self.dtype, self.data = shape, dtype, SimpleNamespace(device_id=current[-1])

        @property
        @contextmanager
        def device(self):
            current.append(self.data.device_id)
            yield
            current.pop()

        def __setitem__(self, index, source):
            seen.append((current[-1], self.data.device_id, source.data.device_id))

    runtime = SimpleNamespace(getDevice=lambda: current[-1])
    monkeypatch.setitem(
        arrays.sys.modules, "cupy", SimpleNamespace(ndarray=Array, cuda=SimpleNamespace(runtime=runtime))
    )
    monkeypatch.setattr(arrays._CuPy, "keep_for_capture", lambda *_: None)
    operand = Array((3,), "float32")
    operand.data.device_id = 1
    arrays._CuPy().contiguous(operand)
    assert (seen, current) == ([(1, 1, 1)], [0])
