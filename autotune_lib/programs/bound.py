"""Launches a program on any stream, each with its own workspace, and keeps the memory until the launches have ended."""

import threading
from typing import Any
from weakref import WeakValueDictionary

from autotune_lib.gpu.context import DEFAULT_STREAMS, Event, at_end_of
from autotune_lib.gpu.device import Device
from autotune_lib.programs.program import Launch, Program

_FOR_GOOD = -1  # in place of the id of a stream whose launches need no event


class _Workspace:
    """A program's buffers and their launch. A workspace belongs to one stream at a time, or to one capture."""

    def __init__(self, program: Program) -> None:
        self.program, self.launch, self.lock = program, program.with_workspace(), threading.Lock()
        self.stream_id: int | None = None
        self.last_use: Event | None = None


class Bound:
    """A program that is ready to launch. Call it with a stream and the operands.

    A caller's stream may be destroyed, or begin a capture, at any time, so an event follows each launch on it. The
    default stream and the device's own can do neither, and need none.
    """

    def __init__(self, device: Device, program: Program, is_lazy: bool = False) -> None:
        """With `is_lazy`, no workspace is made until the first call. A solve has its own, so it never causes one."""
        self._device, self.program = device, program
        self.size_bytes, self.reorder_us = program.size_bytes, program.reorder_us
        self._workspaces = [] if is_lazy else [_Workspace(program)]
        self._without_events: dict[int, Launch] = {}
        self._captured = WeakValueDictionary[tuple[int, ...], _Workspace]()
        at_end_of(self, _let_go, device, self._workspaces, self._without_events)

    def __call__(self, stream: int, *operands: Any) -> None:
        (self._without_events.get(stream) or self._launch)(stream, *operands)

    def _launch(self, stream: int, *operands: Any) -> None:
        device = self._device
        if stream in device.lasting_streams:
            workspace = self._lock_idle(_FOR_GOOD)
            workspace.lock.release()
            self._without_events.setdefault(stream, workspace.launch)(stream, *operands)
        elif not device.is_current():
            with device.current():
                self._launch(stream, *operands)
        elif (stream_id := device.stream_id(stream)) is None:
            self._of_capture(stream).launch(stream, *operands)
        else:
            workspace = self._lock_for(stream_id)
            try:
                event = workspace.last_use = workspace.last_use or device.event()
                try:
                    workspace.launch(stream, *operands)
                finally:
                    event.record(stream)
            finally:
                workspace.lock.release()

    def _of_capture(self, stream: int) -> _Workspace:
        capture = self._device.capture_of(stream)
        assert capture
        key = (capture.number, stream, threading.get_ident())
        if (workspace := self._captured.get(key)) is None:
            capture.keep(workspace := _Workspace(self.program))
            self._captured[key] = workspace
        return workspace

    def _lock_for(self, stream_id: int) -> _Workspace:
        for workspace in self._workspaces:
            if workspace.stream_id == stream_id:
                workspace.lock.acquire()
                if workspace.stream_id == stream_id:
                    return workspace
                workspace.lock.release()
        return self._lock_idle(stream_id)

    def _lock_idle(self, stream_id: int) -> _Workspace:
        """Locks an idle workspace, or a new one, so short-lived streams need only as many as run at once."""
        for workspace in self._workspaces:
            if workspace.lock.acquire(blocking=False):
                if workspace.stream_id != _FOR_GOOD and self._has_passed(workspace.last_use):
                    workspace.stream_id = stream_id
                    return workspace
                workspace.lock.release()
        workspace = _Workspace(self.program)
        workspace.stream_id = stream_id
        workspace.lock.acquire()
        self._workspaces.append(workspace)
        return workspace

    def _has_passed(self, event: Event | None) -> bool:
        if event is None:
            return True
        with self._device.current():
            return event.has_passed()


def _let_go(device: Device, workspaces: list[_Workspace], without_events: dict[int, Launch]) -> None:
    """Makes frees wait for a dropped `Bound`'s last launches. The arguments keep its memory alive until then."""
    events = [workspace.last_use for workspace in workspaces if workspace.last_use]
    if (default_stream := not without_events.keys().isdisjoint(DEFAULT_STREAMS)) or events:
        device.free_only_after(events, default_stream)
