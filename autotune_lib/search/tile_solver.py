"""Finds a tile model's optimum with Z3."""

from collections.abc import Callable, Collection
from typing import Any

import z3

from autotune_lib.search.tile_model import Block, Setting, TileModel

_TIMEOUT_MS = 5000


class TileSolver:
    """`domain` says which blocks exist at all, as a Z3 condition on a block of unknowns."""

    def __init__(self, model: TileModel, tiled: Collection[str], domain: Callable[[Block], Any]) -> None:
        self._model, self._solver = model, z3.SimpleSolver()
        self._block = Block({name: z3.Int(f"tile {name}") for name in tiled}, z3.Int("threads"), z3.Int("shared"))
        self._solver.set(timeout=_TIMEOUT_MS)
        self._solver.add(domain(self._block))
        self._found: list[Block] = []

    def _holds(self) -> bool:
        verdict = self._solver.check()
        if verdict == z3.unknown:
            raise ValueError(f"Z3 cannot decide the tile model ({self._solver.reason_unknown()}): use another strategy")
        return verdict == z3.sat

    def _witness(self) -> Block:
        values, block = self._solver.model(), self._block
        *tiles, threads, shared_bytes = (
            values.eval(unknown, model_completion=True).as_long() for unknown in (*block.tiles.values(), *block[1:])
        )
        return Block(dict(zip(block.tiles, tiles, strict=True)), threads, shared_bytes)

    def best(self, setting: Setting) -> Block | None:
        """The paper stops within a quarter of the optimum. This asks for more until there is none."""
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
                self._found.append(best := self._witness())

    def conflict(self, setting: Setting) -> list[str]:
        """Constraints that cannot hold together, of which none can be spared."""
        constraints = self._model.constraints(self._block, setting)
        needed = list(constraints)
        for name in constraints:
            with self._solver:
                self._solver.add(*(constraints[other] for other in needed if other != name))
                if not self._holds():
                    needed.remove(name)
        return needed


def one_of(blocks: Collection[Block]) -> Callable[[Block], Any]:
    def domain(unknown: Block) -> Any:
        def equals(block: Block) -> Any:
            tiles = (unknown.tiles[name] == tile for name, tile in block.tiles.items())
            return z3.And(*tiles, unknown.threads == block.threads, unknown.shared_bytes == block.shared_bytes)

        return z3.Or(*map(equals, blocks))

    return domain
