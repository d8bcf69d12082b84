import os

import pytest

from autotune_lib.matrix.formats import bundles, column_panels, panel_pieces, strips


class _Unpooled:
    """A pool hands out parts of larger blocks, in which compute-sanitizer sees no overrun."""

    def __init__(self, cuda):
        self._cuda = cuda

    def malloc(self, size):
        return self._cuda.MemoryPointer(self._cuda.Memory(size), 0)

    def free_bytes(self):
        return 0


@pytest.fixture
def device(device, monkeypatch):
    if os.environ.get("EXACT_ALLOCATIONS"):
        monkeypatch.setattr(device, "_kept", _Unpooled(device.xp.cuda))
    return device


@pytest.fixture
def no_reuse_needed(monkeypatch):
    """Makes the formats that rely on reuse take any small matrix."""
    monkeypatch.setattr(bundles, "MIN_REUSE", 0)
    monkeypatch.setattr(column_panels, "MIN_REUSE", 0)
    monkeypatch.setattr(column_panels, "MIN_RUN_LENGTH", 0)
    monkeypatch.setattr(panel_pieces, "MIN_SHARE", 0)
    monkeypatch.setattr(panel_pieces, "MIN_DENSITY", 0)
    monkeypatch.setattr(strips, "MIN_DENSITY", 0)
