"""What stands in for CUDA graphs in `at.graphed`."""

from contextlib import nullcontext
from types import SimpleNamespace


class Rerun:
    """Replaces a whole `Replay`, by running the step's Python again on the captured arguments."""

    def __init__(self, run, pool, **_):
        self._run = run
        pool.captures += 1

    def __call__(self):
        return self._run()


def install(patch=setattr):
    from autotune_lib.integrations.graphed import lines, step

    patch(step, "Replay", Rerun)
    patch(
        step,
        "Pool",
        lambda place: SimpleNamespace(place=place, captures=0, stream=SimpleNamespace(device=place), handle=0),
    )
    patch(lines, "_PACKAGES", (*lines._PACKAGES, "tests.emulation.", "tests.conftest.", "tests.pytorch.conftest."))


def install_tape(patch=setattr):
    """Runs the real `Replay` on a graph that runs no Python of the step's. Accelerated layers then use PyG's code."""
    import torch

    from autotune_lib.integrations.graphed import replay, step
    from tests.emulation.tape import Tape

    patch(step, "Replay", replay.Replay)
    patch(torch.cuda, "CUDAGraph", Tape)
    patch(torch.cuda, "stream", nullcontext)
    for name in ("synchronize", "get_sync_debug_mode", "set_sync_debug_mode"):
        patch(torch.cuda, name, lambda *_: None)
