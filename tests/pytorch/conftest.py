import sys

import pytest

from autotune_lib.gpu import arrays
from tests.conftest import HAS_GPU
from tests.emulation import graphs


@pytest.fixture
def on_device(request, monkeypatch):
    """Where tensors reach our kernels: the GPU, or else the CPU, whose tensors then count as the emulated GPU's."""
    if HAS_GPU:
        return "cuda"
    emulated, view = request.getfixturevalue("emulated"), arrays._Torch.view
    monkeypatch.setattr(arrays._Torch, "view", lambda *both: view(*both)._replace(device=emulated.gpu.index))
    monkeypatch.setattr(arrays.library_of(pytest.importorskip("torch").empty(0), "any"), "stream", lambda _: 0)
    graphs.install(monkeypatch.setattr)
    return "cpu"


@pytest.fixture
def real_replays(request, monkeypatch):
    if "on_device" in request.fixturenames and request.getfixturevalue("on_device") == "cpu":
        graphs.install_tape(monkeypatch.setattr)


@pytest.fixture(params=["host", "device"])
def place(request):
    return "cpu" if request.param == "host" else request.getfixturevalue("on_device")


@pytest.fixture
def launches(monkeypatch):
    """The name of each operation that one of our operators has run."""
    from autotune_lib.api.stored_matrix import MatrixRef

    names, run = [], MatrixRef.run
    monkeypatch.setattr(
        MatrixRef, "run", lambda self, op, *given, **named: names.append(op) or run(self, op, *given, **named)
    )
    return names


@pytest.fixture(autouse=True)
def _no_graph_is_small(request, monkeypatch):
    """Otherwise a test's first sum would run PyG's code, and so would every generated kernel."""
    if "torch_geometric" in sys.modules and "small_new" not in request.node.name:
        for module in ("convolutions", "fused") if "messages" in request.node.nodeid else ("convolutions",):
            monkeypatch.setattr(f"autotune_lib.integrations.pyg.{module}.SMALL_NUMBERS", 0)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    yield
    if (frames := sys.modules.get("torch._dynamo.convert_frame")) and frames.input_codes.seen:
        sys.modules["torch"].compiler.reset()
