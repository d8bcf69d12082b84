from importlib import import_module

import pytest


@pytest.fixture(
    params=[("numpy", "scipy"), pytest.param(("cupy", "cupyx.scipy"), marks=pytest.mark.gpu)], ids=["scipy", "cupy"]
)
def library(request):
    return import_module(request.param[0]), import_module(f"{request.param[1]}.sparse.linalg")
