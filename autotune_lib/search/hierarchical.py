"""The hierarchical search: a reconstruction of Pfaffe, Grosser and Tillmann's from its abstract."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from autotune_lib.search.surrogate import Surrogate
from autotune_lib.search.tree import Family, Tree

Model = Callable[[Family], np.ndarray]  # the predicted time of each configuration, in any unit

PRUNE_ABOVE = 3.0  # times the least prediction
_EPSILON, _GREEDY_TRIALS = 0.05, 3  # the share of trials in a random leaf, after the first few
_LINE_SHARE = 0.25  # and of those that change one parameter of the best, which the surrogate may misjudge
_MEMORY, _MEMORY_CELLS = (300, 1000), 2**24  # the surrogate's trials, as many as it has cells for each configuration
_KNEE = 0.1  # the logarithm of the slowdown beyond which times are squashed
_SPREAD, _PRIOR_TRIALS = 0.1, 3  # the error expected of a prediction, and that belief's weight
# With no model, powers of two are favoured a little, and the surrogate's doubt counts for more.
_ODD_VALUE, _DARING = 0.02, 1.5


class HierarchicalSearch:
    """Walks down the tree to the configuration that promises most, and now and then into a random branch or line."""

    def __init__(self, tree: Tree, model: Model | None = None, seed: int = 0) -> None:
        self.tree, self._random = tree, np.random.default_rng(seed)
        self._has_model = model is not None
        predicted = np.concatenate(
            [np.log(model(each)) if model else _ODD_VALUE * each.odd_values for each in tree.families]
        )
        predicted -= predicted.min()
        self._prior, self._kept = _squashed(predicted) if model else predicted, predicted <= np.log(PRUNE_ABOVE)
        self._ties = self._random.uniform(0, 1e-6, len(tree))
        self._untried = np.ones(len(tree), bool)
        self._memory = min(len(tree), int(np.clip(_MEMORY_CELLS // len(tree), *_MEMORY)))
        self._surrogate = Surrogate(tree, self._memory)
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
        return int(np.argmax(np.where(allowed, self._promise() * (1 + self._ties), -1)))

    def tell(self, point: int, time: float) -> None:
        self.times[point], self._untried[point] = time, False
        if len(observed := self._surrogate.observed) == self._memory:
            self._surrogate = Surrogate(self.tree, self._memory)
            for each in sorted(observed, key=self.times.__getitem__)[: self._memory // 3]:
                self._surrogate.observe(each)
        self._surrogate.observe(point)

    def skip(self, point: int) -> None:
        """Rules out a point that cannot be tried, which says nothing about the others."""
        self._untried[point] = False

    def best_promise(self) -> float:
        """The most that one more trial is expected to gain, as a fraction of the best time."""
        return float(self._promise()[self._allowed()].max(initial=0))

    def _allowed(self) -> np.ndarray:
        unpruned = self._untried & self._kept
        return unpruned if unpruned.any() else self._untried

    def _promise(self) -> np.ndarray:
        """The expected improvement on the best time, as a fraction of it if there is a model."""
        observed = self._surrogate.observed
        times, prior = np.log([self.times[point] for point in observed]), self._prior
        if not np.isfinite(times).any():
            return np.exp(-prior) * self._surrogate.variance
        times = np.minimum(times, times[np.isfinite(times)].max() + 0.1)
        residuals = (_squashed(times - times.min()) if self._has_model else _by_rank(times)) - prior[observed]
        level = residuals.mean()
        mean, surprise = self._surrogate.fit(residuals - level)
        scale = (surprise + _PRIOR_TRIALS * _SPREAD**2) / (len(observed) + _PRIOR_TRIALS)
        deviation = np.sqrt(scale * self._surrogate.variance) * (1 if self._has_model else _DARING)
        score = -(prior + level + mean) / deviation
        return deviation * np.maximum(score * ndtr(score) + np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi), 0)

    def _random_leaf(self, allowed: np.ndarray) -> np.ndarray:
        number = self._random.choice(np.unique(self.tree.family_of[allowed]))
        span, leaves = self.tree.span(number), self.tree.families[number].leaves
        inside = np.zeros_like(allowed)
        inside[span] = allowed[span] & (leaves == self._random.choice(np.unique(leaves[allowed[span]])))
        return inside

    def _line_through_best(self, allowed: np.ndarray) -> np.ndarray:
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


def _squashed(slowdown: np.ndarray) -> np.ndarray:
    """How slow a slow configuration is says little about the fast ones."""
    return _KNEE * np.log1p(slowdown / _KNEE)


def _by_rank(times: np.ndarray) -> np.ndarray:
    """Spreads them like a normal sample from 0 up, so that small gains near the best count as much as large ones."""
    in_order = np.sort(times)
    ranks = (in_order.searchsorted(times, "left") + in_order.searchsorted(times, "right") + 1) / 2
    scores = _SPREAD * ndtri(ranks / (len(times) + 1))
    return scores - scores.min()
