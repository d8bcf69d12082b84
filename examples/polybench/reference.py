"""What three of PolyBench's kernels compute."""

import numpy as np


def syrk(a: np.ndarray, c: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    return np.where(np.tri(len(c), dtype=bool), alpha * a @ a.T + beta * c, c)


def atax(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    return a.T @ (a @ x)


def doitgen(a: np.ndarray, c4: np.ndarray) -> np.ndarray:
    return a @ c4
