"""The one launch that gives a matrix's features and fingerprint."""

import numpy as np
import pytest

from autotune_lib.matrix.features import features_of
from autotune_lib.matrix.generators import Blocks, Rmat
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.matrix.row_sample import sample_rows
from autotune_lib.programs.features import find_features
from tests.matrices import around, csr, with_diagonals, with_row_lengths

MATRICES = [
    csr([0, 0, 0], [], None, (2, 5)),
    with_row_lengths([9000], 3),
    with_row_lengths([0, 0, 5, 0, 700, 0], 100_000),
    with_diagonals(300, 200, [-299, -1, 0, 199]),
    Rmat(generate="rmat", scale=12, edges_per_node=16).build(np),
    *(with_row_lengths(1 + np.arange(rows) % 5, 40) for rows in around(32, 256)),
]


@pytest.mark.parametrize("matrix", MATRICES)
def test_the_features_agree_with_numpy(device, matrix):
    with device.setup():
        found = find_features(device, matrix.moved(device.xp))
    assert (found.features, found.fingerprint) == (features_of(matrix), fingerprint(matrix))


def test_features_of_known_structures():
    features = features_of(with_row_lengths([1, 3] * 32, 500, distinct=True))
    assert [features[name] for name in ("row_mean", "row_max", "row_spread", "ell_padding")] == [2, 3, 0.5, 1.5]
    blocks = Blocks(generate="blocks", block_rows=500, block_size=2, blocks_per_row=3).build(np)
    assert features_of(blocks)["bundle_reuse"] == pytest.approx(2, rel=0.05)


def test_a_sample_has_whole_rows_of_every_length_and_the_longest():
    matrix = with_row_lengths(np.concatenate([np.repeat([1, 4, 20], 6400), [900]]), 5000)
    sample = sample_rows(matrix, 0.1)

    def rows(of):
        return {(*of.indices[a:b], *of.values[a:b]) for a, b in zip(of.indptr, of.indptr[1:], strict=False)}

    lengths, counts = np.unique(sample.row_lengths(), return_counts=True)
    assert rows(sample) < rows(matrix) and sample.shape[1] == 5000
    assert lengths.tolist() == [1, 4, 20, 900] and counts[:3] == pytest.approx(640, abs=64)
