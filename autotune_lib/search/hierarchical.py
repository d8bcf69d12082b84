"""The hierarchical search: a reconstruction of Pfaffe, Grosser and Tillmann's from its abstract."""

import numpy as np
from scipy.special import ndtr, ndtri

from autotune_lib.search.tree import Model, Tree

PRUNE_ABOVE = 3.0  # a point is pruned if its predicted time exceeds the least by this factor
_EPSILON, _GREEDY_TRIALS = 0.05, 3  # the share of trials in a random leaf, after the first few
_LINE_SHARE = 0.25  # the share of trials that vary one parameter of the best, which the surrogate may misjudge
# The surrogate holds as many trials as fit in _CAPACITY_CELLS numbers, but a count within the range _CAPACITY.
_CAPACITY, _CAPACITY_CELLS = (300, 1000), 2**24
_KNEE = 0.1  # the logarithm of the slowdown beyond which times are compressed
_SPREAD, _PRIOR_TRIALS = 0.1, 3  # the prior for a prediction's error, and the prior's weight in trials
# With no model, powers of two are favoured a little, and the surrogate's uncertainty counts for more.
_ODD_VALUE, _EXPLORATION = 0.02, 1.5
# Shares of the surrogate's variance.
_COMMON, _FAMILY, _LEAF, _SINGLE_PARAMETERS, _INTERACTIONS, _NOISE = 1.0, 0.5, 0.05, 0.5, 0.5, 0.01
_OTHER_SWITCH, _NEXT_VALUE = 0.78, 0.97  # the highest correlation after a switch, or a numeric value, changes


class Surrogate:
    """A Gaussian process over the tree, which says what the trials so far imply for every untried configuration.

    Two configurations are alike as far as they share a path: the same family, the same switches, near numeric values.
    """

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
        """Fits a value for each observed point. Returns the mean at every point, and the sum of squared innovations.

        An innovation is the standardised error of predicting one observation from the earlier ones.
        """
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


class HierarchicalSearch:
    """Tries the configuration with the greatest expected gain.

    It usually chooses among all, and sometimes only within a random leaf, or among those that differ from the best in
    one parameter.
    """

    def __init__(self, tree: Tree, model: Model | None = None, seed: int = 0) -> None:
        self.tree, self._random = tree, np.random.default_rng(seed)
        self._has_model = model is not None
        predicted = np.concatenate(
            [np.log(model(each)) if model else _ODD_VALUE * each.odd_values for each in tree.families]
        )
        predicted -= predicted.min()
        self._prior, self._kept = _compressed(predicted) if model else predicted, predicted <= np.log(PRUNE_ABOVE)
        self._ties = self._random.uniform(0, 1e-6, len(tree))
        self._untried = np.ones(len(tree), bool)
        self._capacity = min(len(tree), int(np.clip(_CAPACITY_CELLS // len(tree), *_CAPACITY)))
        self._surrogate = Surrogate(tree, self._capacity)
        self.times: dict[int, float] = {}  # infinite for a failure

    def ask(self) -> int | None:
        """The next point to try, or None if none is left. Pruned points come last."""
        allowed = self._allowed()
        if not allowed.any():
            return None
        draw = self._random.random() if len(self.times) > _GREEDY_TRIALS else 1
        if draw < _EPSILON:
            allowed = self._random_leaf(allowed)
        elif draw < _EPSILON + _LINE_SHARE:
            allowed = self._line_through_best(allowed)
        return int(np.argmax(np.where(allowed, self._expected_gain() * (1 + self._ties), -1)))

    def tell(self, point: int, time: float) -> None:
        self.times[point], self._untried[point] = time, False
        if len(observed := self._surrogate.observed) == self._capacity:
            self._surrogate = Surrogate(self.tree, self._capacity)
            for each in sorted(observed, key=self.times.__getitem__)[: self._capacity // 3]:
                self._surrogate.observe(each)
        self._surrogate.observe(point)

    def skip(self, point: int) -> None:
        """Rules out a point that cannot be tried, which says nothing about the others."""
        self._untried[point] = False

    def best_expected_gain(self) -> float:
        """The most that one more trial is expected to gain, as a fraction of the best time."""
        return float(self._expected_gain()[self._allowed()].max(initial=0))

    def _allowed(self) -> np.ndarray:
        unpruned = self._untried & self._kept
        return unpruned if unpruned.any() else self._untried

    def _expected_gain(self) -> np.ndarray:
        """The expected improvement on the best time, as a fraction of it if there is a model."""
        observed = self._surrogate.observed
        times, prior = np.log([self.times[point] for point in observed]), self._prior
        if not np.isfinite(times).any():
            return np.exp(-prior) * self._surrogate.variance
        times = np.minimum(times, times[np.isfinite(times)].max() + 0.1)
        residuals = (_compressed(times - times.min()) if self._has_model else _by_rank(times)) - prior[observed]
        level = residuals.mean()
        mean, surprise = self._surrogate.fit(residuals - level)
        scale = (surprise + _PRIOR_TRIALS * _SPREAD**2) / (len(observed) + _PRIOR_TRIALS)
        deviation = np.sqrt(scale * self._surrogate.variance) * (1 if self._has_model else _EXPLORATION)
        score = -(prior + level + mean) / deviation
        return deviation * np.maximum(score * ndtr(score) + np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi), 0)

    def _random_leaf(self, allowed: np.ndarray) -> np.ndarray:
        number = self._random.choice(np.unique(self.tree.family_of[allowed]))
        span, leaves = self.tree.span(number), self.tree.families[number].leaves
        inside = np.zeros_like(allowed)
        inside[span] = allowed[span] & (leaves == self._random.choice(np.unique(leaves[allowed[span]])))
        return inside

    def _line_through_best(self, allowed: np.ndarray) -> np.ndarray:
        """Narrows `allowed` to the points that differ from the best so far only in one randomly drawn parameter."""
        best = min(self.times, key=self.times.__getitem__)
        number = self.tree.family_of[best]
        span, axes = self.tree.span(number), self.tree.families[number].axes
        changes = [ranks != ranks[best - span.start] for ranks in axes.values()]
        is_next = allowed[span] & (sum(changes) == 1)
        lines = [line for change in changes if (line := change & is_next).any()]
        if not lines:
            return allowed
        inside = np.zeros_like(allowed)
        inside[span] = lines[self._random.integers(len(lines))]
        return inside


def _compressed(slowdown: np.ndarray) -> np.ndarray:
    """Large slowdowns count less, since they say little about the fast configurations."""
    return _KNEE * np.log1p(slowdown / _KNEE)


def _by_rank(times: np.ndarray) -> np.ndarray:
    """Maps the times' ranks to normal scores from 0 up, so small gains near the best count as much as large ones."""
    in_order = np.sort(times)
    ranks = (in_order.searchsorted(times, "left") + in_order.searchsorted(times, "right") + 1) / 2
    scores = _SPREAD * ndtri(ranks / (len(times) + 1))
    return scores - scores.min()
