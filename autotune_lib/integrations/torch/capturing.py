"""Whether the calls that are being made are for a CUDA graph, in which their cost in Python plays no part."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_is_rehearsing = ContextVar("autotune_rehearsing", default=False)


def is_for_a_graph() -> bool:
    return _is_rehearsing.get() or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


@contextmanager
def rehearsing() -> Iterator[None]:
    """The calls in this block run the same kernels as they will in a capture."""
    token = _is_rehearsing.set(True)
    try:
        yield
    finally:
        _is_rehearsing.reset(token)
