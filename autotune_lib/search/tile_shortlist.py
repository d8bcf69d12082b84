"""The configurations of a spec that Z3 finds best by the tile model, over a sweep of the model's settings."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import z3

from autotune_lib.gpu.driver import Limits
from autotune_lib.search.tile_model import Setting, ThreadBlock, TileModel
from autotune_lib.specs.array_file import ArrayFile
from autotune_lib.specs.expressions import names_in
from autotune_lib.specs.nest import Nest
from autotune_lib.specs.shapes import shapes_of
from autotune_lib.specs.space import Configuration, Space
from autotune_lib.specs.table import Table

LENGTH = 12
MAX_TILINGS = 2000
_SHARED_SHARES, _WARP_FRACTIONS, _BLOCKS = (0, 0.125, 0.25, 0.5), (1, 0.5, 0.25, 0.125, 0), (1, 2, 4, 8, 16)
_TIMEOUT_MS = 5000


class TileSolver:
    """`domain` says which blocks exist at all, as a Z3 condition on a block of unknowns."""

    def __init__(self, model: TileModel, tiled: Collection[str], domain: Callable[[ThreadBlock], Any]) -> None:
        self._model, self._solver = model, z3.SimpleSolver()
        self._block = ThreadBlock({name: z3.Int(f"tile {name}") for name in tiled}, z3.Int("threads"), z3.Int("shared"))
        self._solver.set(timeout=_TIMEOUT_MS)
        self._solver.add(domain(self._block))
        self._found: list[ThreadBlock] = []

    def _holds(self) -> bool:
        verdict = self._solver.check()
        if verdict == z3.unknown:
            raise ValueError(f"Z3 cannot decide the tile model ({self._solver.reason_unknown()}): use another strategy")
        return verdict == z3.sat

    def _solution(self) -> ThreadBlock:
        values, block = self._solver.model(), self._block
        *tiles, threads, shared_bytes = (
            values.eval(unknown, model_completion=True).as_long() for unknown in (*block.tiles.values(), *block[1:])
        )
        return ThreadBlock(dict(zip(block.tiles, tiles, strict=True)), threads, shared_bytes)

    def best(self, setting: Setting) -> ThreadBlock | None:
        """The exact optimum: it asks for a better block until there is none. The paper stops within a quarter."""
        model, solver = self._model, self._solver
        known = (block for block in self._found if all(model.constraints(block, setting).values()))
        best = max(known, key=lambda block: model.objective(block.tiles, setting), default=None)
        objective = model.objective(self._block.tiles, setting)
        with solver:
            solver.add(*model.constraints(self._block, setting).values())
            while True:
                if best:
                    solver.add(objective > model.objective(best.tiles, setting))
                if not self._holds():
                    return best
                self._found.append(best := self._solution())

    def conflict(self, setting: Setting) -> list[str]:
        """A minimal set of constraints that cannot hold together."""
        constraints = self._model.constraints(self._block, setting)
        needed = list(constraints)
        for name in constraints:
            with self._solver:
                self._solver.add(*(constraints[other] for other in needed if other != name))
                if not self._holds():
                    needed.remove(name)
        return needed


def one_of(blocks: Collection[ThreadBlock]) -> Callable[[ThreadBlock], Any]:
    def domain(unknown: ThreadBlock) -> Any:
        def equals(block: ThreadBlock) -> Any:
            tiles = (unknown.tiles[name] == tile for name, tile in block.tiles.items())
            return z3.And(*tiles, unknown.threads == block.threads, unknown.shared_bytes == block.shared_bytes)

        return z3.Or(*map(equals, blocks))

    return domain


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

    if isinstance(file, ArrayFile) and not file.one_by_one:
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
    """The configurations to time, taken in turn from one ranking for each number of resident blocks.

    A ranking orders the tilings by how many of the model's settings pick them.
    """
    space, launch = table.space, table.space.spec.file.launches[0]
    tiled = [name for name, loop in nest_of(space).loops.items() if loop.tile]
    options = representatives(table)
    if len(options) > MAX_TILINGS:
        raise ValueError(f"{space.spec.name} has more than the tile model's limit of {MAX_TILINGS:,} tilings")
    blocks = []
    for tiles, configuration in options.items():
        *threads, shared_bytes = map(int, space.evaluate([*launch.block, launch.shared_bytes], configuration))
        blocks.append(ThreadBlock(dict(zip(tiled, tiles, strict=True)), math.prod(threads), shared_bytes))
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


def of_launch(table: Table[Any], step: int, limits: Limits) -> list[Configuration]:
    """The shortlist by one launch's own `nest`. Without one, or if no tiling fits the model, it is the whole table."""
    spec, launch = table.space.spec, table.space.spec.file.launch[step]
    alone = dataclasses.replace(spec, file=spec.file.model_copy(update={"launch": [launch], "nest": launch.nest}))
    try:
        return shortlist(Table(dataclasses.replace(table.space, spec=alone), table.rows), limits)
    except ValueError:
        return table.configurations()
