"""Runs applications on a campaign file's matrices, each of which is left out of the database."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import autotune_lib as at
from autotune_lib import paths
from autotune_lib.campaign.config import Campaign
from autotune_lib.campaign.inputs import inputs_of
from autotune_lib.campaign.summary import table
from autotune_lib.database import store
from autotune_lib.files import resume_lines, write_lines
from autotune_lib.gpu.device import open_device
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.hashing import fingerprint
from benchmarks.apps import solving
from benchmarks.card import first_gpu
from benchmarks.left_out import Line, database_without, no_decisions

APPS = ("gcn", "transformer", "minibatch_gcn", "minibatch_sage", "cg", "pagerank")


def lines_of(app: str, matrix: Csr, is_generated: bool) -> Iterator[Line]:
    if app == "cg":
        values = solving.laplacian_values(matrix) if is_generated else matrix.values_as("float64")
        return solving.conjugate_gradients(matrix, values)
    if app == "pagerank":
        return solving.pagerank(matrix)
    import torch

    from benchmarks.apps import minibatches, training

    edge_index = torch.stack([torch.from_dlpack(each).long() for each in (matrix.indices, matrix.entry_rows())])
    study = minibatches if app.startswith("minibatch_") else training
    return study.measure(app.removeprefix("minibatch_"), edge_index, matrix.shape[0])


def run_study(campaign: Campaign, apps: Sequence[str], output: Path) -> list[Line]:
    """New lines take the place of those of the same application and matrix."""
    if unknown := set(apps) - set(APPS):
        raise ValueError(f"there is no application {unknown.pop()}: choose from {', '.join(APPS)}")
    lines, published = resume_lines(output), store.read_all(paths.PUBLISHED / paths.DATABASE_NAME)
    with first_gpu(campaign) as gpu:
        xp = open_device(gpu.index).xp
        for source in inputs_of(campaign):
            matrix = source.load(xp)
            with (
                no_decisions() as folder,
                at.options(database=database_without(published, fingerprint(matrix), folder)),
            ):
                for app in apps:
                    xp.get_default_memory_pool().free_all_blocks()
                    about = {"gpu": gpu.model, "matrix": source.name, "origin": "measured"}
                    new = [about | line for line in lines_of(app, matrix, source.recipe is not None)]
                    lines = [old for old in lines if (old["app"], old["matrix"]) != (app, source.name)] + new
                    write_lines(output, lines)
    return lines


def summarise(lines: Sequence[Line]) -> str:
    """The peer's time over ours."""
    rows = []
    for app in APPS:
        if compared := [line for line in lines if line["app"] == app and line["peer_ms"]]:
            gains = [line["peer_ms"] / line["time_ms"] for line in compared]
            figures = (statistics.geometric_mean(gains), min(gains), max(gains))
            rows.append([app, str(len(gains)), *(f"{figure:.2f}" for figure in figures)])
    return "\n".join(table(("measured", "matrices", "geometric mean", "worst", "best"), rows))
