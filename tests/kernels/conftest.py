import numpy as np
import pytest

from autotune_lib.matrix.formats import bundles, much_used, panel_pieces, staged_panels, strips
from autotune_lib.matrix.formats.stored import CommunityOrder
from autotune_lib.programs import device_matrix


@pytest.fixture(autouse=True)
def _room_to_count_uses(monkeypatch):
    """A real GPU cuts even a tiny matrix into hundreds of parts."""
    monkeypatch.setattr(much_used, "_LEAST_CELLS", 2**25)


@pytest.fixture
def any_order(monkeypatch):
    """Every matrix has communities: its rows at random, in windows of five."""

    def communities(device, matrix):
        order = np.random.default_rng(4).permutation(matrix.shape[0]).astype("int32")
        return CommunityOrder(*map(device.xp.asarray, (order, order.argsort() // 5))), 1.0

    monkeypatch.setattr(device_matrix, "communities", communities)


@pytest.fixture
def no_reuse_needed(monkeypatch, any_order):
    """Makes the formats that rely on reuse take any small matrix."""
    monkeypatch.setattr(bundles, "MIN_REUSE", 0)
    monkeypatch.setattr(panel_pieces, "MIN_SHARE", 0)
    monkeypatch.setattr(panel_pieces, "MIN_DENSITY", 0)
    monkeypatch.setattr(staged_panels, "MIN_STAGED", 0)
    monkeypatch.setattr(strips, "MIN_DENSITY", 0)
