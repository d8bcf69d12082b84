"""What each kernel must compute. A function takes its inputs by name, as NumPy arrays, and returns the outputs."""

import numpy as np


def smooth(u: np.ndarray, weight: float) -> np.ndarray:
    padded = np.pad(u, [(1, 1), (0, 0)], mode="edge")
    return (1 - weight) * u + weight * (padded[:-2] + padded[2:]) / 2


def transpose(a: np.ndarray) -> np.ndarray:
    return a.T
