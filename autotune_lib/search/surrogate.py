"""A Gaussian process over a tree, which says what the trials so far imply for every untried configuration.

Two configurations are alike as far as they share a path: the same family, the same switches, near numeric values.
"""

import numpy as np

from autotune_lib.search.tree import Tree

# Shares of the variance.
_COMMON, _FAMILY, _LEAF, _SINGLE_PARAMETERS, _INTERACTIONS, _NOISE = 1.0, 0.5, 0.05, 0.5, 0.5, 0.01
_OTHER_SWITCH, _NEXT_VALUE = 0.78, 0.97  # the most that is left of a likeness when such a parameter changes


class Surrogate:
    def __init__(self, tree: Tree, capacity: int) -> None:
        self._tree, self.observed = tree, list[int]()
        self.variance = np.full(len(tree), _COMMON + _FAMILY + _LEAF + _SINGLE_PARAMETERS + _INTERACTIONS)
        # With L the Cholesky factor of the observations' covariance: L^-1, and L^-1 times their covariance with all.
        self._inverse, self._projected = np.zeros((capacity, capacity)), np.zeros((capacity, len(tree)))

    def observe(self, point: int) -> None:
        count = len(self.observed)
        earlier, pivot = self._projected[:count, point], np.sqrt(self.variance[point] + _NOISE)
        self._projected[count] = (self._covariance(point) - earlier @ self._projected[:count]) / pivot
        self._inverse[count, :count] = -earlier @ self._inverse[:count, :count] / pivot
        self._inverse[count, count] = 1 / pivot
        self.variance = np.maximum(self.variance - self._projected[count] ** 2, 1e-9)
        self.observed.append(point)

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, float]:
        """From a value for each observed point: the mean at every point, and the sum of squared surprises."""
        count = len(self.observed)
        surprises = self._inverse[:count, :count] @ values
        return surprises @ self._projected[:count], float(surprises @ surprises)

    def _covariance(self, point: int) -> np.ndarray:
        number = self._tree.family_of[point]
        family, span = self._tree.families[number], self._tree.span(number)
        own, likeness = point - span.start, [np.ones(len(family.configurations))] * (not family.axes)
        for name, ranks in family.axes.items():
            distance = (np.arange(ranks.max() + 1) - ranks[own]) / ranks.max()
            near = _OTHER_SWITCH if name in family.nominal else _NEXT_VALUE * np.exp(-(distance**2))
            likeness.append(np.where(distance, near, 1)[ranks])
        covariance = np.full(len(self._tree), _COMMON)
        covariance[span] += _FAMILY + _LEAF * (family.leaves == family.leaves[own])
        covariance[span] += _SINGLE_PARAMETERS * np.mean(likeness, axis=0) + _INTERACTIONS * np.prod(likeness, axis=0)
        return covariance
