"""Generated matrices. A recipe gives the same matrix on every machine, in NumPy and in CuPy."""

import itertools
import math
from statistics import NormalDist
from types import ModuleType
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from autotune_lib.matrix.csr import MAX_SIZE, Array, Csr, count_each, starts_of
from autotune_lib.matrix.hashing import random_integers, random_values, random_words

Share = Annotated[float, Field(ge=0, le=1)]
_DEGREE_SPREAD, _LEVELS = 1.1, 4096


class _Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    seed: NonNegativeInt = 0

    @property
    def name(self) -> str:
        fields = self.model_dump(exclude_defaults=True)
        return "-".join([fields.pop("generate"), *(f"{key}{value}" for key, value in fields.items())])

    def size(self) -> tuple[int, int, int]:
        """Rows, columns, and the most entries there can be."""
        raise NotImplementedError

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        """Rows and columns, in any order. Repeats and columns outside the matrix are dropped later."""
        raise NotImplementedError

    def has_values(self) -> bool:
        """Discretisations get random values; graphs have none."""
        return True

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if max(self.size()) > MAX_SIZE:
            raise ValueError(f"the matrix would have more than {MAX_SIZE:,} rows, columns or entries")
        return self

    def build(self, xp: ModuleType) -> Csr:
        rows, cols, _ = self.size()
        entry_rows, entry_cols = self.entries(xp)
        keys = xp.unique((entry_rows * cols + entry_cols)[(entry_cols >= 0) & (entry_cols < cols)])
        indptr = starts_of(count_each(keys // cols, rows)).astype("int32")
        values = random_values(xp, len(keys), self.seed, "values") if self.has_values() else None
        return Csr(indptr, (keys % cols).astype("int32"), values, (rows, cols))


class Stencil(_Recipe):
    """5 or 9 points on a square grid, 7 or 27 on a cubic one."""

    generate: Literal["stencil"]
    points: Literal[5, 7, 9, 27]
    side: PositiveInt

    def _dimensions(self) -> int:
        return 2 if self.points in (5, 9) else 3

    def size(self) -> tuple[int, int, int]:
        nodes = self.side ** self._dimensions()
        return nodes, nodes, nodes * self.points

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        nodes = xp.arange(self.size()[0])
        rows, cols = [], []
        for step in itertools.product((-1, 0, 1), repeat=self._dimensions()):
            if self.points in (5, 7) and sum(map(abs, step)) > 1:
                continue
            inside = nodes
            for axis, move in enumerate(step):
                moved = inside // self.side**axis % self.side + move
                inside = inside[(moved >= 0) & (moved < self.side)]
            rows.append(inside)
            cols.append(inside + sum(move * self.side**axis for axis, move in enumerate(step)))
        return xp.concatenate(rows), xp.concatenate(cols)


class Banded(_Recipe):
    """Neighbouring diagonals, centred on the main one in a square matrix and on the middle of a wide one."""

    generate: Literal["banded"]
    rows: PositiveInt
    cols: PositiveInt | None = None
    diagonals: PositiveInt

    def size(self) -> tuple[int, int, int]:
        return self.rows, self.cols or self.rows, self.rows * self.diagonals

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        _, cols, count = self.size()
        slots = xp.arange(count)
        rows = slots // self.diagonals
        return rows, rows + slots % self.diagonals + max(0, cols - self.rows) // 2 - self.diagonals // 2


class Rmat(_Recipe):
    """A power-law graph of 2**scale nodes with Graph500's probabilities and shuffled node ids."""

    generate: Literal["rmat"]
    scale: Annotated[int, Field(ge=1, le=30)]
    edges_per_node: PositiveInt

    def size(self) -> tuple[int, int, int]:
        return 2**self.scale, 2**self.scale, 2**self.scale * self.edges_per_node

    def has_values(self) -> bool:
        return False

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        nodes, _, edges = self.size()
        rows, cols = xp.zeros(edges, "int64"), xp.zeros(edges, "int64")
        for level in range(self.scale):
            percent = random_integers(xp, edges, 100, self.seed, level)  # quadrants of 57, 19, 19 and 5
            rows = 2 * rows + (percent >= 76)
            cols = 2 * cols + (((percent >= 57) & (percent < 76)) | (percent >= 95))
        shuffle = xp.argsort(random_words(xp, nodes, self.seed, "shuffle"))
        return shuffle[rows], shuffle[cols]


class Uniform(_Recipe):
    """A graph whose edges join nodes chosen at random."""

    generate: Literal["uniform"]
    nodes: PositiveInt
    edges: PositiveInt

    def size(self) -> tuple[int, int, int]:
        return self.nodes, self.nodes, self.edges

    def has_values(self) -> bool:
        return False

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        rows, cols = (random_integers(xp, self.edges, self.nodes, self.seed, end) for end in ("rows", "cols"))
        return rows, cols


class Skewed(Uniform):
    """A graph of any size whose degrees fall off as the cube root of their rank, as in Reddit or OGBN-Products."""

    generate: Literal["skewed"]  # type: ignore[assignment]

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        shuffle = xp.argsort(random_words(xp, self.nodes, self.seed, "shuffle"))
        draws = (random_integers(xp, self.edges, 2**40, self.seed, end) * 2.0**-40 for end in ("rows", "cols"))
        rows, cols = (shuffle[(draw * xp.sqrt(draw) * self.nodes).astype("int64")] for draw in draws)
        return rows, cols


class Communities(Uniform):
    """A symmetric graph with log-normal degrees, shuffled node ids, and fine communities inside coarse ones.

    `fine` and `coarse` are their mean sizes. `in_fine` and `in_coarse` are the shares of edges that stay inside one.
    """

    generate: Literal["communities"]  # type: ignore[assignment]
    fine: PositiveInt
    coarse: PositiveInt
    in_fine: Share
    in_coarse: Share
    title: Annotated[str, Field(min_length=1)] | None = None

    @property
    def name(self) -> str:
        return self.title or super().name

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        """Draws both ends of each edge as points on a line.

        Each node has an interval of the line in proportion to its degree, and a community is a run of such intervals.
        """
        quantiles = (NormalDist(0, _DEGREE_SPREAD).inv_cdf((level + 0.5) / _LEVELS) for level in range(_LEVELS))
        lengths = xp.asarray([round(64 * math.exp(each)) for each in quantiles])
        starts = starts_of(lengths[random_integers(xp, self.nodes, _LEVELS, self.seed, "degrees")])
        count, end = self.edges // 2, int(starts[-1])
        points, percent = (
            random_integers(xp, count, end, self.seed),
            random_integers(xp, count, 100, self.seed, "kinds"),
        )
        low, high, borders = xp.zeros(count, "int64"), xp.full(count, end), xp.asarray([0, end])
        for level, (size, share) in enumerate(
            [(self.coarse, self.in_fine + self.in_coarse), (self.fine, self.in_fine)]
        ):
            cuts = starts[random_integers(xp, self.nodes // size, self.nodes, self.seed, "cuts", level)]
            borders = xp.unique(xp.concatenate([borders, cuts]))
            after, stays = xp.searchsorted(borders, points, side="right"), percent < round(100 * share)
            low, high = xp.where(stays, borders[after - 1], low), xp.where(stays, borders[after], high)
        others = low + random_integers(xp, count, 2**62, self.seed, "others") % (high - low)
        shuffle = xp.argsort(random_words(xp, self.nodes, self.seed, "shuffle"))
        ends = [shuffle[xp.searchsorted(starts, each, side="right") - 1] for each in (points, others)]
        return xp.concatenate(ends), xp.concatenate(ends[::-1])


class Hubs(_Recipe):
    """A graph of short rows, with a few evenly spaced hub rows that are far longer."""

    generate: Literal["hubs"]
    nodes: PositiveInt
    degree: PositiveInt
    hubs: PositiveInt
    hub_degree: PositiveInt

    def size(self) -> tuple[int, int, int]:
        return self.nodes, self.nodes, self.nodes * self.degree + self.hubs * self.hub_degree

    def has_values(self) -> bool:
        return False

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        ordinary = xp.arange(self.nodes * self.degree) // self.degree
        hubs = xp.arange(self.hubs * self.hub_degree) // self.hub_degree * self.nodes // self.hubs
        rows = xp.concatenate([ordinary, hubs])
        return rows, random_integers(xp, len(rows), self.nodes, self.seed, "cols")


class Blocks(_Recipe):
    """Dense square blocks: one on the diagonal of each block row, and the rest at random."""

    generate: Literal["blocks"]
    block_rows: PositiveInt
    block_size: PositiveInt
    blocks_per_row: PositiveInt
    shuffled: bool = False

    def size(self) -> tuple[int, int, int]:
        side = self.block_rows * self.block_size
        return side, side, side * self.block_size * self.blocks_per_row

    def entries(self, xp: ModuleType) -> tuple[Array, Array]:
        grid = (self.block_rows, self.blocks_per_row)
        chosen = random_integers(xp, math.prod(grid), self.block_rows, self.seed, "blocks").reshape(grid)
        chosen[:, 0] = xp.arange(self.block_rows)
        slots = xp.arange(self.size()[2])
        block, within = slots // self.block_size**2, slots % self.block_size**2
        rows = block // self.blocks_per_row * self.block_size + within // self.block_size
        cols = chosen.ravel()[block] * self.block_size + within % self.block_size
        if not self.shuffled:
            return rows, cols
        new_rows, new_cols = (
            xp.argsort(random_words(xp, self.size()[0], self.seed, side)) for side in ("rows", "cols")
        )
        return new_rows[rows], new_cols[cols]


Recipe = Annotated[
    Stencil | Banded | Rmat | Uniform | Skewed | Communities | Hubs | Blocks, Field(discriminator="generate")
]
