import os

import pytest


class _Unpooled:
    """A pool hands out parts of larger blocks, in which compute-sanitizer sees no overrun."""

    def __init__(self, cuda):
        self._cuda = cuda

    def malloc(self, size):
        return self._cuda.MemoryPointer(self._cuda.Memory(size), 0)

    def free_all_blocks(self):
        pass


@pytest.fixture
def device(device, monkeypatch):
    if os.environ.get("EXACT_ALLOCATIONS"):
        monkeypatch.setattr(device, "_kept", _Unpooled(device.xp.cuda))
    return device
