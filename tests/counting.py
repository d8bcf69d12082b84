"""Counts what a call costs the host, which needs no GPU."""

import sys
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

from autotune_lib import paths

PACKAGE = str(paths.ROOT / "autotune_lib")


def _is_emulating(frame):
    """Whether the emulation has made this call, in the driver's place."""
    while frame and frame.f_code.co_name != "_enqueue":
        frame = frame.f_back
    return frame is not None


@contextmanager
def counted(emulated):
    """Python calls in the package on this thread, kernels that are launched one by one, waits, and graphs built."""
    counts = SimpleNamespace(calls=0, launches=0, waits=0, graphs=0, functions=Counter())
    of_device = {emulated.wait_for.__code__: "waits", emulated.chain.__code__: "graphs"}

    def count(frame, event, called):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(PACKAGE) and not _is_emulating(frame):
            counts.calls += 1
            counts.functions[code.co_filename[len(PACKAGE) + 1 :], code.co_qualname] += 1
            counts.launches += code.co_qualname == "launcher.<locals>.launch"
        elif event == "call" and code in of_device:
            vars(counts)[of_device[code]] += 1
        elif event == "c_call" and called.__qualname__ in ("Tensor.item", "Tensor.tolist"):
            counts.waits += 1

    sys.setprofile(count)
    try:
        yield counts
    finally:
        sys.setprofile(None)
