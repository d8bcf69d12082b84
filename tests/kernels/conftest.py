import pytest

from autotune_lib.matrix.formats import bundles, panel_pieces, strips


@pytest.fixture
def no_reuse_needed(monkeypatch):
    """Makes the formats that rely on reuse take any small matrix."""
    monkeypatch.setattr(bundles, "MIN_REUSE", 0)
    monkeypatch.setattr(panel_pieces, "MIN_SHARE", 0)
    monkeypatch.setattr(panel_pieces, "MIN_DENSITY", 0)
    monkeypatch.setattr(strips, "MIN_DENSITY", 0)
