"""A picture of a matrix before and after reordering, with the entries of dense tiles in colour."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from autotune_lib.files import replacing
from autotune_lib.matrix.csr import Csr, inverse_of
from autotune_lib.matrix.tiling import Tiling, dense_share

_PIXELS = 600
_COLOURS = {"remainder": "#555555", "in a dense tile": "#e8590c"}


def _image(matrix: Csr, tiling: Tiling, columns: np.ndarray) -> np.ndarray:
    """A pixel is stronger the more entries it has, and has the colour of most of them."""
    (rows, cols), is_dense = matrix.shape, tiling.cells >= 0
    height, width = (max(1, min(_PIXELS, side)) for side in matrix.shape)
    pixels = tiling.places * height // max(1, rows) * width + columns.astype("int64") * width // max(1, cols)
    counts, dense = (np.bincount(each, minlength=height * width) for each in (pixels, pixels[is_dense]))
    strength = np.where(counts > 0, 0.3 + 0.7 * np.log1p(counts) / np.log1p(max(1, counts.max())), 0)
    colours = np.array([to_rgb(each) for each in _COLOURS.values()])[(2 * dense > counts).astype(int)]
    return (1 - strength[:, None] * (1 - colours)).reshape(height, width, 3)


def _by_first_use(matrix: Csr, tiling: Tiling) -> np.ndarray:
    """Each panel has its own order of columns. One picture can show only one."""
    first = np.full(matrix.shape[1], matrix.shape[0])
    np.minimum.at(first, matrix.indices, tiling.places)
    return inverse_of(np.argsort(first, kind="stable"))[matrix.indices]


def draw(name: str, matrix: Csr, tilings: Mapping[str, Tiling], path: Path) -> None:
    """The first tiling is of the matrix as given."""
    figure = Figure(figsize=(11, 6), dpi=140, layout="constrained")
    extent = (0, max(1, matrix.shape[1]), max(1, matrix.shape[0]), 0)
    for place, (axes, (title, tiling)) in enumerate(zip(figure.subplots(1, 2), tilings.items(), strict=True)):
        columns = _by_first_use(matrix, tiling) if place else matrix.indices
        axes.imshow(_image(matrix, tiling, columns), extent=extent, aspect="auto", interpolation="nearest")
        axes.set_title(f"{title}: {dense_share(tiling):.0%} in dense tiles")
        axes.set(xlabel="columns, by first use" if place else "columns", ylabel="rows, by cluster" if place else "rows")
    figure.suptitle(name, parse_math=False)
    handles = [Patch(color=colour, label=meaning) for meaning, colour in _COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower())
