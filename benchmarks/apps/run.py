"""Runs applications on a campaign file's matrices, each of which is left out of the database."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import autotune_lib as at
from autotune_lib.campaign.config import Campaign
from autotune_lib.files import resume_lines, write_lines
from autotune_lib.gpu.device import open_device
from autotune_lib.matrix.csr import Csr
from benchmarks.apps.pagerank import pagerank
from benchmarks.card import first_gpu
from benchmarks.left_out import Line, each_left_out
from benchmarks.provenance import stamped

APPS = ("minibatch_gcn", "minibatch_sage", "minibatch_gat", "small_graphs_gcn", "small_graphs_gat", "pagerank")


def lines_of(app: str, matrix: Csr) -> Iterator[Line]:
    if app == "pagerank":
        return pagerank(matrix)
    import torch

    from benchmarks.apps import minibatches

    edge_index = torch.stack([torch.from_dlpack(each).long() for each in (matrix.indices, matrix.entry_rows())])
    return minibatches.measure(app, edge_index, matrix.shape[0])


def run_study(campaign: Campaign, apps: Sequence[str], output: Path) -> list[Line]:
    """New lines take the place of those of the same application and matrix. Small graphs need only the first matrix."""
    if unknown := set(apps) - set(APPS):
        raise ValueError(f"there is no application {unknown.pop()}: choose from {', '.join(APPS)}")
    lines = resume_lines(output)
    with first_gpu(campaign) as gpu:
        device = open_device(gpu.index)
        for place, (name, matrix, database) in enumerate(each_left_out(device, campaign)):
            about = {"gpu": gpu.model, "matrix": name, "origin": "measured"}
            for app in (each for each in apps if not (place and each.startswith("small_graphs"))):
                device.xp.get_default_memory_pool().free_all_blocks()
                with at.options(database=database):
                    new = [stamped(about | line) for line in lines_of(app, matrix)]
                lines = [old for old in lines if (old["app"], old["matrix"]) != (app, name)] + new
                write_lines(output, lines)
    return lines
