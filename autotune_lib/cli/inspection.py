"""`autotune inspect`: a matrix's structure, and the kernels that its first calls would get. It needs no GPU."""

from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from autotune_lib import paths
from autotune_lib.campaign.summary import label, table
from autotune_lib.database import store
from autotune_lib.gpu import driver
from autotune_lib.gpu.device import Device
from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.features import features_of
from autotune_lib.matrix.formats.row_order import USUAL_SIMILARITY, row_order
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.matrix.tiling import USUAL_DENSITY, dense_share, tile_density, tiling_of
from autotune_lib.ops import PLANNED
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.device_matrix import DeviceMatrix
from autotune_lib.programs.problem import Problem
from autotune_lib.selection.explanation import explained
from autotune_lib.selection.options import current_options
from autotune_lib.selection.sources import predict


def _gpu() -> driver.Gpu:
    """The first that is visible, or else the one that the shipped records are from."""
    if gpus := driver.visible_gpus():
        return gpus[0]
    with store.reading(paths.PUBLISHED / paths.DATABASE_NAME) as connection:
        (record,) = store.select(connection, "LIMIT 1")
    return record.measured_on


def _predictions(matrix: Csr, features: dict[str, float], dtype: str, width: int) -> list[str]:
    gpu, options, identity, rows = _gpu(), current_options()._replace(mode="estimate"), fingerprint(matrix), []
    device_matrix = DeviceMatrix(cast(Device, SimpleNamespace(gpu=gpu)), matrix)
    for operation in (each for each in PLANNED if dtype in each.dtypes):
        case = operation.case(matrix, Request(dtype, width, allow_tf32=options.allow_tf32))
        pick = explained(choice := predict(Problem.of_matrix(device_matrix, features, case, identity), options))
        gain = f"{pick.expected_gain:.2f}x" if pick.expected_gain else "-"
        rows.append([label(case), pick.kernel, pick.basis, gain, choice.candidate.listed()])
    return [f"predicted for the {gpu.model}", *table(("case", "kernel", "basis", "over cuSPARSE", "parameters"), rows)]


def _structure(matrix: Csr, variables: dict[str, Any]) -> list[str]:
    empty = int((matrix.row_lengths() == 0).sum())
    return [
        "{rows:,} x {cols:,} with {nnz:,} entries, ".format(**variables)
        + ("all 1" if matrix.values is None else "weighted"),
        "row lengths: mean {row_mean:.1f}, longest {row_max:,}, spread {row_spread:.2f}".format(**variables)
        + f", {empty:,} empty",
        "entries for each column: {bundle_reuse:.1f} in 4 rows, {panel_reuse:.1f} in 64".format(**variables),
        "slots for each entry: DIA {dia_padding:.1f}, ELL {ell_padding:.1f}, sliced ELL {slice_padding:.1f}".format(
            **variables
        ),
    ]


def inspect(matrix: Csr, name: str, dtype: str, width: int, picture: Path | None) -> None:
    if picture and not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib: install autotune_lib[tune]")
    features = features_of(matrix)
    print(name, *_structure(matrix, features), sep="\n")
    orders = {"as given": np.arange(matrix.shape[0]), "reordered": row_order(matrix, USUAL_SIMILARITY)[0]}
    tilings = {title: tiling_of(matrix, order, USUAL_DENSITY) for title, order in orders.items()}
    for title, tiling in tilings.items():
        filled = f", which are {tile_density(tiling):.0%} full" * bool(len(tiling.columns))
        print(f"{title}: {dense_share(tiling):.0%} of the entries lie in {len(tiling.columns):,} dense tiles{filled}")
    if matrix.nnz:
        print("", *_predictions(matrix, features, dtype, width), sep="\n")
    if picture:
        from autotune_lib.cli.tile_plot import draw

        draw(name, matrix, tilings, picture)
        print(f"Drawn in {picture}")
