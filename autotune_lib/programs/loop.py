"""A loop of launches whose test is on the device.

The kernels keep the loop's state in device memory, and change nothing once it says that the loop has ended. So the host
need not learn of the end in time. It keeps one batch of launches queued ahead while it reads the state that the batch
before has left, and the GPU does not wait for it.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autotune_lib.gpu.device import Device
from autotune_lib.gpu.mailbox import Mailbox

_MOST_BATCHES = 2


class Batch(NamedTuple):
    """Launches that have just been queued."""

    state: int  # the address of the state that they leave
    memory: object  # what they use, which the loop keeps alive until they have ended


class Loop:
    """Use it with the device current, and end each use with `read` or `abandon`."""

    def __init__(self, device: Device, state: np.ndarray) -> None:
        """`state` is the host's copy of the state, which each reading overwrites."""
        self._device, self._state, self._queued = device, state, deque[tuple[Mailbox, Batch]]()

    def run(self, stream: int, body: Callable[[bool], Batch | None], goes_on: Callable[[], bool]) -> None:
        """Calls `body` to queue batches until `goes_on` fails for the state after one. The next may still be queued.

        `body` is told whether an earlier batch is still unread. Only then may it return None and queue nothing, as it
        should if that batch is likely to be the last.
        """
        while True:
            while len(self._queued) < _MOST_BATCHES and (batch := body(bool(self._queued))):
                self._request(stream, batch)
            self._receive()
            if not goes_on():
                return

    def read(self, stream: int, last: Batch) -> None:
        """Waits for all that is queued on the stream, and reads the state that `last` leaves."""
        self._request(stream, last)
        self._receive_all()

    def abandon(self, stream: int) -> None:
        """Waits for all that is queued on the stream, after an error or Ctrl-C."""
        self._device.wait_for(stream)
        self._receive_all()

    def _request(self, stream: int, batch: Batch) -> None:
        self._queued.append((mailbox := self._device.mailbox(), batch))
        mailbox.request(batch.state, self._state.nbytes, stream)

    def _receive(self) -> None:
        self._queued[0][0].receive(self._state)
        self._queued.popleft()[0].release()

    def _receive_all(self) -> None:
        while self._queued:
            self._receive()
