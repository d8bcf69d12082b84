"""Random affine nests give what gcc's code does."""

import numpy as np
import pytest

from tests.nests.random_nests import RandomNest


def positive(**arrays):
    """Sums then never cancel, so a small error shows."""
    for each in arrays.values():
        np.abs(each, out=each)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_nest(nest, seed):
    found = nest(RandomNest(seed).text())
    for n, m in ((11, 7), (0, 3), (1, 1)):
        found.check(change=positive, n=n, m=m)
