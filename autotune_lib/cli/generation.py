"""`autotune generate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from autotune_lib import paths
from autotune_lib.generators.nests.folders import CFile, is_c, spec_of, write_folder
from autotune_lib.matrix.dtypes import item_bytes
from autotune_lib.selection import lookups
from autotune_lib.selection.options import current_options
from autotune_lib.specs.array_spec import load_array_spec
from autotune_lib.specs.space import Space

_ANY_CARD = {"multiprocessors": 108, "max_shared_bytes": 101_376}  # a default then fits every card that is supported


def generate(
    path: Path, folder: Path, results: Path | None, defines: Mapping[str, Any], includes: Sequence[str]
) -> str:
    """Writes the files, with the parameters of the record for the most work. Returns what to tell the user."""
    if not is_c(path):
        raise ValueError(f"{path} is no C file")
    spec = load_array_spec(
        spec_of(file := CFile(path.resolve(), defines, [Path(each).expanduser() for each in includes]))
    )
    options = current_options()._replace(database=str(results / paths.DATABASE_NAME)) if results else current_options()
    dtype, found = spec.file.dtypes[0], lookups.of_kernel(options, spec.name)
    records = [
        each
        for each in found
        if each.source_hash == spec.source_hash and each.dtype == dtype and spec.file.lists(each.parameters)
    ]
    fastest = {(each.gpu, each.fingerprint): each for each in sorted(records, key=lambda each: -each.time_us)}
    record = max(fastest.values(), key=lambda each: each.time_us, default=None)
    variables = {
        **spec.file.sizes,
        **_ANY_CARD,
        **(record.features if record else {}),
        "value_bytes": item_bytes(dtype),
    }
    space = Space(spec, dtype, variables)
    configuration = record.parameters if record else space.default()
    origin = (
        f"the parameters tuned for {record.matrix} on the {record.gpu}"
        if record
        else "the default parameters, since it is not tuned"
    )
    names = write_folder(file, folder, space.constants(configuration), origin)
    return (
        f"Written to {folder}: {', '.join(names)}, and their headers.\n"
        f"{names[-1]} has {origin}.\nCompile it with nvcc -std=c++17 -arch=native."
    )
