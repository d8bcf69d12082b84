"""What a published line's `source` is."""

import hashlib
from functools import cache

from autotune_lib import paths


@cache
def source_hash() -> str:
    """Of the package, the kernels and the specs."""
    folders = (paths.ROOT / "autotune_lib", paths.KERNELS, paths.SPECS)
    files = sorted(
        path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".cu", ".cuh", ".yaml")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
