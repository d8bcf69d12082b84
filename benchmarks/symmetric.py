"""Large symmetric systems as solvers meet them: stencils of varying coefficients, and meshes with several unknowns."""

import dataclasses
from collections.abc import Iterator, Sequence
from importlib import import_module
from types import ModuleType

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import Input, inputs_of
from autotune_lib.gpu.device import open_device
from autotune_lib.matrix.csr import Csr, count_each, starts_of
from autotune_lib.matrix.hashing import pair_numbers, random_values
from benchmarks.left_out import Line, each_left_out
from benchmarks.solves import compared, stencil_values

_HELD_EVERY = 1000  # one in so many of a mesh's unknowns is tied to the ground


class System(Input):
    """A generated matrix with a stencil's coefficients, or a file's graph with so many unknowns for each node."""

    unknowns: int = 1

    def load(self, xp: ModuleType) -> Csr:
        graph = super().load(xp)
        if self.recipe:
            return dataclasses.replace(graph, values=stencil_values(graph, True, 0))
        size, nodes, places = graph.shape[0] * self.unknowns, xp.arange(graph.shape[0]), xp.arange(self.unknowns**2)
        rows, columns = (
            xp.concatenate([each, nodes])[:, None] * self.unknowns for each in (graph.entry_rows(), graph.indices)
        )
        keys = xp.unique((rows + places // self.unknowns) * size + columns + places % self.unknowns)
        rows, columns = keys // size, keys % size
        matrix = Csr(starts_of(count_each(rows, size)).astype("int32"), columns.astype("int32"), None, (size, size))
        springs = abs(random_values(xp, len(keys), "springs"))[pair_numbers(matrix, len(keys))] * (rows != columns)
        diagonal = count_each(rows, size, springs) + (xp.arange(size) % _HELD_EVERY == 0)
        return dataclasses.replace(matrix, values=xp.where(rows == columns, diagonal[rows], -springs))


def systems_of(campaign: Campaign, unknowns: Sequence[int] = (3,)) -> list[Input]:
    inputs = inputs_of(campaign)
    stencils = [System(name=f"symmetric-{each.name}", recipe=each.recipe) for each in inputs if each.recipe]
    meshes = (each for each in inputs if each.file)
    return [
        *stencils,
        *(System(name=f"{each.name} x {n}", file=each.file, unknowns=n) for each in meshes for n in unknowns),
    ]


def solves(gpu: int, campaign: Campaign) -> Iterator[Line]:
    """Unpreconditioned CG on each, with our set-up."""
    for name, matrix, database in each_left_out(device := open_device(gpu), campaign, systems_of(campaign)):
        native = import_module("cupyx.scipy.sparse").csr_matrix(
            (matrix.values, matrix.indices, matrix.indptr), matrix.shape
        )
        with at.options(database=database):
            line = compared("cg", native, lambda: 0)
        about = {"gpu": device.gpu.model, "matrix": name, "origin": "measured"}
        yield about | {key: each for key, each in line.items() if "energy" not in key}
