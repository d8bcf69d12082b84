"""EATSS's formulation of tile sizes, derived from a loop nest. docs/energy.md says where it goes beyond the paper.

Sizes may be numbers or Z3 terms, so the solver and a plain evaluation share these formulas.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from autotune_lib.gpu.driver import Limits
from autotune_lib.specs.nest import CONSTANT, Index, Reference

_REGISTER_BYTES = 4
_PARTS = 1024  # fractions are multiples of 1 / _PARTS, to keep the formulation in whole numbers


class Setting(NamedTuple):
    """One point of the sweep."""

    shared_share: float  # of L1
    warp_fraction: float
    blocks: int = 1  # on a multiprocessor at once


class ThreadBlock(NamedTuple):
    tiles: Mapping[str, Any]  # for each tiled loop
    threads: Any
    shared_bytes: Any = 0  # what its launch asks for


class _Region(NamedTuple):
    """References that differ only by constants, and so touch one box of their array."""

    array: str
    indices: tuple[Index, ...]  # without the constants
    halos: tuple[int, ...]


@dataclass(frozen=True)
class TileModel:
    extents: Mapping[str, int]  # outermost loop first
    parallel: Collection[str]
    references: Sequence[Reference]
    value_bytes: int
    limits: Limits
    split: Collection[str] = ()
    mean_extents: Mapping[str, int] = field(default_factory=dict)  # where a loop's bounds depend on outer ones
    distinct: Mapping[str, float] = field(default_factory=dict)
    least: Mapping[str, int] = field(default_factory=dict)  # tile sizes that are allowed however small the extents are
    fixed: Collection[str] = ()  # loops that have the same tile in every configuration
    spare_registers: int = 24  # a thread's addresses and counters

    @cached_property
    def _last_uses(self) -> Counter[str]:
        """For each loop, how many references of two or more dimensions have it in their last index."""
        lasts = (each.indices[-1] for each in self.references if len(each.indices) > 1)
        return Counter(name for index in lasts for name, _ in index if name in self.extents)

    @cached_property
    def coalescing(self) -> str:
        """The loop whose neighbouring iterations touch neighbouring values most often."""
        lasts = Counter(name for each in self.references for name, _ in each.indices[-1])
        return max(self.extents, key=(self._last_uses or lasts).__getitem__)

    @cached_property
    def _regions(self) -> list[_Region]:
        offsets = defaultdict(list)
        for array, indices in self.references:
            moving = tuple(tuple(term for term in index if term[0] != CONSTANT) for index in indices)
            offsets[array, moving].append([dict(index).get(CONSTANT, 0) for index in indices])
        return [
            _Region(*key, tuple(max(side) - min(side) for side in zip(*each, strict=True)))
            for key, each in offsets.items()
        ]

    def alignment(self, setting: Setting) -> int:
        return max(1, int(setting.warp_fraction * self.limits.warp_size))

    def footprints(self, tiles: Mapping[str, Any]) -> tuple[Any, Any]:
        """The values that a block keeps in L1, and in shared memory, each times _PARTS."""
        spans, totals = {**self.extents, **tiles}, {True: 0, False: 0}
        for array, indices, halos in self._regions:
            sides = (
                1 + halo + sum(abs(factor) * (spans[name] - 1) for name, factor in index if name in spans)
                for index, halo in zip(indices, halos, strict=True)
            )
            is_cached = self.coalescing in dict(indices[-1]) and (len(indices) > 1 or not self._last_uses)
            totals[is_cached] += math.prod(sides) * round(_PARTS * self.distinct.get(array, 1))
        return totals[True], totals[False]

    def _points(self, tiles: Mapping[str, Any], loops: Collection[str]) -> Any:
        return math.prod(tiles.get(name, self.extents[name]) for name in loops)

    def objective(self, tiles: Mapping[str, Any], setting: Setting) -> Any:
        """Parallelism, plus a reward for length along loops that move through memory contiguously."""
        total = self._points(tiles, self.parallel)
        for name, tile in tiles.items():
            uses, gain = self._last_uses[name], self.alignment(setting) if name == self.coalescing else 1
            total += (uses - (name in self.parallel)) * uses * gain * tile
        return total

    def constraints(self, block: ThreadBlock, setting: Setting) -> dict[str, Any]:
        """The model's constraints, each keyed by the text that describes it in an error message."""
        return self._shape(block.tiles, setting) | self._memory(block, setting) | self._threads(block, setting)

    def _shape(self, tiles: Mapping[str, Any], setting: Setting) -> dict[str, Any]:
        step, least, found = self.alignment(setting), {**dict.fromkeys(tiles, 1), **self.least}, {}
        for name, tile in tiles.items():
            if name not in self.fixed:
                found[f"the tile of {name} is a multiple of {step}"] = tile % step == 0
            most = max(least[name], 2 * self.extents[name] - 1)
            found[f"the tile of {name} suits its extent of {self.extents[name]}"] = tile <= most
        spread = {*self.parallel, *self.split}
        share = self._points(self.mean_extents, spread) // (self.limits.all_multiprocessors * setting.blocks)
        found["the blocks fill the GPU"] = self._points(tiles, spread) <= max(share, self._points(least, spread))
        return found

    def _memory(self, block: ThreadBlock, setting: Setting) -> dict[str, Any]:
        limits, blocks = self.limits, setting.blocks
        cached, shared = (parts * self.value_bytes * blocks for parts in self.footprints(block.tiles))
        carved = int(setting.shared_share * limits.l1_bytes)
        rest = limits.l1_bytes - carved
        return {
            f"the cached arrays fit {rest:,} bytes of L1": cached <= rest * _PARTS,
            "the cached arrays fit L2": cached * limits.all_multiprocessors <= limits.all_l2_bytes * _PARTS,
            f"the other arrays fit {carved:,} bytes of shared memory": shared <= carved * _PARTS if carved else True,
            f"the launch fits {limits.shared_bytes:,} bytes of shared memory": (
                block.shared_bytes * blocks <= limits.shared_bytes if carved <= limits.shared_bytes else False
            ),
        }

    def _threads(self, block: ThreadBlock, setting: Setting) -> dict[str, Any]:
        limits, words = self.limits, max(1, self.value_bytes // _REGISTER_BYTES)
        registers = block.threads * (len(self.references) * words + self.spare_registers)
        if any(name in block.tiles and name not in self.parallel for name in self.extents):
            # A sum stays in a register for every point, for as long as a serial loop runs.
            registers += (self._points(block.tiles, self.parallel) - block.threads) * words
        return {
            f"a block has at most {limits.block_threads} threads": block.threads <= limits.block_threads,
            f"the blocks have at most {limits.threads} threads": block.threads * setting.blocks <= limits.threads,
            f"the blocks fit {limits.registers:,} registers": registers * setting.blocks <= limits.registers,
        }
