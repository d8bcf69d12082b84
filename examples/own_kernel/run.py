"""Calls both kernels. Start it in the folder where you ran `autotune tune`, and it finds the tuned parameters."""

from pathlib import Path

import numpy as np

import autotune_lib as at

HERE = Path(__file__).parent

transpose, a = at.kernel(HERE / "transpose.yaml"), np.random.default_rng(0).random((1024, 1024), "float32")
print("transpose is right:", np.array_equal(transpose(a), a.T))
print(transpose.explain(a))

smooth, u = at.kernel(HERE / "smooth.yaml"), np.ones((2048, 2048), "float32")
# Pass cupy.asarray(u), or a torch tensor on the GPU, to run the CUDA kernel. With NumPy the reference runs.
print("smooth is right:", np.allclose(smooth(u, weight=0.25), 1))
print(smooth.explain(u))
