"""The configurations of a spec that the tile model picks, over a sweep of its settings."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune_lib.gpu.driver import Limits
from autotune_lib.search.tile_model import Block, Setting, TileModel
from autotune_lib.search.tile_solver import TileSolver, one_of
from autotune_lib.specs.expressions import names_in
from autotune_lib.specs.model import ArrayFile
from autotune_lib.specs.nest import Nest
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.table import Table

LENGTH = 12
MAX_TILINGS = 2000
_SHARED_SHARES, _WARP_FRACTIONS, _BLOCKS = (0, 0.125, 0.25, 0.5), (1, 0.5, 0.25, 0.125, 0), (1, 2, 4, 8, 16)


def nest_of(space: Space[Any]) -> Nest:
    if not space.spec.file.nest:
        raise ValueError(f"the strategy eatss needs a loop nest: add `nest` to the spec of {space.spec.name}")
    return space.spec.file.nest


def tiles_of(space: Space[Any], configuration: Configuration) -> tuple[int, ...]:
    tiles = [loop.tile for loop in nest_of(space).loops.values() if loop.tile]
    return tuple(map(int, space.evaluate(tiles, configuration)))


def model_of(space: Space[Any], limits: Limits, least: Mapping[str, int]) -> TileModel:
    nest, file = nest_of(space), space.spec.file
    bounds = nest.extents({*space.variables, *file.terms}, lambda text, outer: space.evaluate([text], outer)[0])
    extents = {name: extent.most for name, extent in bounds.items()}

    def size_of(name: str) -> float:
        return space.evaluate([name], {})[0]

    if isinstance(file, ArrayFile):
        shapes = shapes_of(file, {name: int(space.variables[name]) for name in file.sizes}, space.default())
        try:
            nest.check_operands(shapes, [*file.written, *file.workspace], extents, size_of)
        except ValueError as error:
            raise ValueError(f"{space.spec.path}: {error}") from None
    return TileModel(
        extents=extents,
        mean_extents={name: extent.mean for name, extent in bounds.items()},
        parallel=[name for name, loop in nest.loops.items() if loop.parallel],
        split=[name for name, loop in nest.loops.items() if loop.split],
        references=nest.parsed(extents, size_of),
        distinct=dict(zip(nest.distinct, space.evaluate(nest.distinct.values(), {}), strict=True)),
        value_bytes=int(space.variables["value_bytes"]),
        limits=limits,
        least=least,
        fixed=[name for name, loop in nest.loops.items() if loop.tile and not names_in(loop.tile)],
    )


def representatives(table: Table[Any]) -> dict[tuple[int, ...], Configuration]:
    """For each tiling, the configuration whose other parameters are nearest to their defaults."""
    space, file = table.space, table.space.spec.file
    tiling = file.dependencies(*(loop.tile for loop in nest_of(space).loops.values() if loop.tile))
    configurations = table.configurations()
    defaults = Table.of(space, [space.default({n: c[n] for n in c if n in tiling}) for c in configurations])
    chosen: dict[tuple[int, ...], Configuration] = {}
    for index in np.argsort(np.abs(table.ranks - defaults.ranks).sum(axis=1), kind="stable"):
        chosen.setdefault(tiles_of(space, configurations[index]), configurations[index])
    return dict(sorted(chosen.items()))


def shortlist(table: Table[Any], limits: Limits) -> list[Configuration]:
    """Takes turns among the numbers of resident blocks, and starts with what most settings agree on."""
    space, launch = table.space, table.space.spec.file.launches[0]
    tiled = [name for name, loop in nest_of(space).loops.items() if loop.tile]
    options = representatives(table)
    if len(options) > MAX_TILINGS:
        raise ValueError(f"{space.spec.name} has more than the tile model's limit of {MAX_TILINGS:,} tilings")
    blocks = []
    for tiles, configuration in options.items():
        *threads, shared_bytes = map(int, space.evaluate([*launch.block, launch.shared_bytes], configuration))
        blocks.append(Block(dict(zip(tiled, tiles, strict=True)), math.prod(threads), shared_bytes))
    least = min(blocks, key=lambda block: math.prod(block.tiles.values())).tiles
    solver = TileSolver(model_of(space, limits, least), tiled, one_of(blocks))

    levels = []
    for resident in _BLOCKS:
        solutions = (
            solver.best(Setting(*each, resident)) for each in itertools.product(_SHARED_SHARES, _WARP_FRACTIONS)
        )
        levels.append([tiles for tiles, _ in Counter(tuple(b.tiles.values()) for b in solutions if b).most_common()])
    if not any(levels):
        causes = ", and ".join(solver.conflict(Setting(0, 0)))
        raise ValueError(f"the tile model of {space.spec.name} is unsatisfiable: with none of its tiles {causes}")
    in_turn = dict.fromkeys(tiles for turn in itertools.zip_longest(*levels) for tiles in turn if tiles)
    return [options[tiles] for tiles in list(in_turn)[:LENGTH]]
