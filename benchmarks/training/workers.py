"""Processes that compile side by side, and are then timed in turn. A compiled peer may also fault in its own."""

import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Hashable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.campaign.config import Campaign
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import to_host
from benchmarks.left_out import each_left_out


class SavedGraph(NamedTuple):
    name: str
    nodes: int
    nnz: int
    edge_file: Path  # the sources and the targets, sorted by target
    database: str  # the published records of all other matrices
    place: str

    def edge_index(self) -> Any:
        import torch

        return torch.from_numpy(np.load(self.edge_file, mmap_mode="c")).to(self.place).long()


@contextmanager
def saved_graphs(device: Device, campaign: Campaign) -> Iterator[list[SavedGraph]]:
    found, place = [], "cpu" if device.xp is np else "cuda"
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, matrix, database) in enumerate(each_left_out(device, campaign)):
            with device.setup():
                ids = np.stack([to_host(each.astype("int32")) for each in (matrix.indices, matrix.entry_rows())])
            np.save(edge_file := Path(folder, f"{number}.npy"), ids)
            copy = shutil.copy(database, edge_file.with_suffix(".sqlite"))
            found.append(SavedGraph(name, matrix.shape[0], matrix.nnz, edge_file, str(copy), place))
            del matrix, ids
        if place == "cuda":
            device.empty_caches()
        yield found


def _start() -> None:
    import torch._inductor.compile_fx

    torch.set_float32_matmul_precision("high")
    torch._dynamo.config.fail_on_recompile_limit_hit = True  # or a "compiled" side would run as it is
    torch._inductor.config.compile_threads = 1
    torch._functorch.config.force_non_lazy_backward_lowering = True


class Workers(dict[Hashable, ProcessPoolExecutor]):
    def __missing__(self, key: Hashable) -> ProcessPoolExecutor:
        return self.setdefault(key, ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start))

    def end(self, key: Hashable) -> None:
        """At once, since a process whose GPU has faulted can take long to tidy up."""
        if worker := self.pop(key, None):
            with suppress(BrokenProcessPool):
                worker.submit(os._exit, 0)
            worker.shutdown()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        for key in list(self):
            self.end(key)
