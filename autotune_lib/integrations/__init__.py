"""PyTorch, PyTorch Geometric, and the solvers of SciPy and CuPy. Each is loaded on first use.

The loaders use import statements, which torch.compile can trace, unlike `import_module`.
"""

from collections.abc import Callable
from types import ModuleType

from autotune_lib.api import extensions


def _registered(loader: Callable[[], ModuleType]) -> None:
    extensions.load[loader.__name__.lstrip("_")] = loader


@_registered
def _torch_calls() -> ModuleType:
    import autotune_lib.integrations.torch.calls as module

    return module


@_registered
def _torch_matrices() -> ModuleType:
    import autotune_lib.integrations.torch.matrices as module

    return module


@_registered
def _torch_solves() -> ModuleType:
    import autotune_lib.integrations.torch.solves as module

    return module


@_registered
def _torch_tracing() -> ModuleType:
    import autotune_lib.integrations.torch.tracing as module

    return module


@_registered
def _pyg() -> ModuleType:
    import autotune_lib.integrations.pyg.swapping as module

    return module


@_registered
def _graphed() -> ModuleType:
    import autotune_lib.integrations.graphed.step as module

    return module


@_registered
def _linear_operator() -> ModuleType:
    import autotune_lib.integrations.linear_operator as module

    return module
