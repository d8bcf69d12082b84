"""Small matrices whose shape is chosen to meet a kernel's edges."""

import io
import tarfile

import numpy as np
import scipy.sparse

from autotune_lib.matrix.construct import from_csr_arrays
from autotune_lib.matrix.generators import Communities

SMALL = scipy.sparse.csr_array(np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]]))


def around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1) if size + step > 0})


def csr(indptr, indices, values, shape):
    values = None if values is None else np.array(values, "float64")
    return from_csr_arrays(np.array(indptr), np.array(indices, "int64"), values, shape)


def signed(count, seed=0):
    """Magnitudes near 1, so that no lost term hides in the tolerance."""
    random = np.random.default_rng(seed)
    return random.uniform(0.5, 1.5, count) * random.choice([-1, 1], count)


def with_row_lengths(lengths, cols, weighted=True, distinct=False):
    """Unsorted columns that may repeat and include the first and the last, or else sorted and distinct ones."""
    indptr, random = np.concatenate([[0], np.cumsum(lengths)]), np.random.default_rng(1)
    if distinct:
        cols = max(cols, *lengths)
        indices = np.concatenate([np.sort(random.choice(cols, length, replace=False)) for length in lengths])
    else:
        indices = random.integers(cols, size=indptr[-1])
        indices[0], indices[-1] = cols - 1, 0
    return csr(indptr, indices, signed(len(indices)) if weighted else None, (len(lengths), cols))


def with_diagonals(rows, cols, offsets, weighted=True):
    """A tenth of the entries are missing."""
    columns = np.arange(rows)[:, None] + np.array(offsets)
    present = (columns >= 0) & (columns < cols) & (np.random.default_rng(2).random(columns.shape) > 0.1)
    present[0], present[-1] = ((columns[row] >= 0) & (columns[row] < cols) for row in (0, -1))
    indptr = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    return csr(indptr, columns[present], signed(indptr[-1]) if weighted else None, (rows, cols))


def shuffled_blocks(block_rows, side=16, each=3, weighted=False):
    """Dense blocks, in a matrix whose rows and columns have then been shuffled."""
    random, size = np.random.default_rng(3), block_rows * side
    pattern = np.array([random.permutation(block_rows) < each for _ in range(block_rows)])
    dense = np.kron(pattern, np.ones((side, side)))[random.permutation(size)][:, random.permutation(size)]
    stored = scipy.sparse.csr_array(dense)
    return csr(stored.indptr, stored.indices, signed(stored.nnz) if weighted else None, stored.shape)


def archive(files):
    """The bytes of a .tar.gz."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as packed:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            packed.addfile(member, io.BytesIO(contents))
    return buffer.getvalue()


def planted(seed=0, fine=15, coarse=60, edges=60_000):
    """A graph of 3,000 nodes with communities."""
    sizes = dict(nodes=3000, edges=edges, fine=fine, coarse=coarse, in_fine=0.4, in_coarse=0.45)
    return Communities(generate="communities", seed=seed, **sizes).build(np)
