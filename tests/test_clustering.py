"""Row clustering and the split into tiles."""

import numpy as np
import pytest

from autotune_lib.matrix.clustering import cluster_order
from autotune_lib.matrix.construct import from_entries
from autotune_lib.matrix.csr import to_host
from autotune_lib.matrix.generators import Rmat, Stencil
from autotune_lib.matrix.tiling import dense_share, tile_density, tiling_of
from benchmarks.clustering import greedy_clusters, greedy_order
from tests.matrices import csr, shuffled_blocks, with_row_lengths


def of_rows(*rows, cols=64):
    return csr(np.cumsum([0, *map(len, rows)]), np.concatenate(rows), None, (len(rows), cols))


def shuffled_mesh():
    """Three unknowns on each node of a cube."""
    mesh, random = Stencil(generate="stencil", points=27, side=6).build(np), np.random.default_rng(0)
    rows, columns = np.broadcast_arrays(
        3 * mesh.entry_rows()[:, None, None] + np.arange(3)[:, None], 3 * mesh.indices[:, None, None] + np.arange(3)
    )
    return from_entries(*(random.permutation(648)[each.ravel()] for each in (rows, columns)), None, (648, 648))


def test_the_greedy_rule_adds_each_row_to_its_cluster():
    """Row 3 shares no bin with row 1, which opens the cluster, but it is like the sum of rows 1 and 0."""
    matrix = of_rows([0, 16], [1], [], [17, 18, 19, 32], [48])
    assert greedy_clusters(matrix, 0.2) == [[1, 0, 3], [4]]
    assert greedy_clusters(matrix, 0.5) == [[1], [4], [0], [3]]


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("build", [shuffled_mesh, lambda: Rmat(generate="rmat", scale=9, edges_per_node=40).build(np)])
def test_the_fast_order_keeps_up_with_the_greedy_rule(device, build, threshold):
    matrix = build()
    with device.setup():
        fast = to_host(cluster_order(matrix.moved(device.xp), threshold))
    assert np.array_equal(np.sort(fast), np.arange(matrix.shape[0]))
    shares = [dense_share(tiling_of(matrix, order, 0.3)) for order in (fast, greedy_order(matrix, threshold))]
    assert shares[0] >= 0.95 * shares[1] > 0.1


def test_a_shuffled_block_matrix_gets_its_blocks_back():
    matrix = shuffled_blocks(100)
    before, after = (tiling_of(matrix, order, 0.3) for order in (np.arange(1600), cluster_order(matrix, 0.3)))
    assert dense_share(before) < 0.01 and (dense_share(after), tile_density(after), len(after.columns)) == (1, 1, 300)


@pytest.mark.parametrize(("entries", "tiles"), [(76, 0), (77, 1)])
def test_a_tile_is_dense_from_77_entries_on(entries, tiles):
    matrix = from_entries(np.arange(entries) // 16, np.arange(entries) % 16 * 3, None, (16, 50))
    assert len(tiling_of(matrix, np.arange(16), 0.3).columns) == tiles


def test_the_fullest_columns_make_the_tile_and_a_repeat_stays_out():
    matrix = of_rows(*[range(1, 33, 2)] * 5, [0, 1, 1, 2])
    tiling = tiling_of(matrix, np.arange(6), 0.3)
    assert tiling.columns.tolist() == [list(range(1, 33, 2))] and tiling.cells[-4:].tolist() == [-1, 0, -1, -1]


@pytest.mark.parametrize("matrix", [csr([0, 0, 0], [], None, (2, 0)), with_row_lengths([0, 1, 0], 1)])
def test_empty_rows_come_last(matrix):
    order = cluster_order(matrix, 0.3)
    assert sorted(order) == list(range(matrix.shape[0])) and matrix.row_lengths()[order[0]] == matrix.nnz
