"""Where the kernels, specs, workflow and results are, in a checkout and in a wheel."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

KERNELS = ROOT / "cuda"
HEADERS = KERNELS / "include"
SPECS = ROOT / "tuning_specs"
AFFINE_SPECS = SPECS / "affine"
# The folders of the sparse kernels, which have the same names in KERNELS and in SPECS.
SPARSE_FOLDERS = ("spmv", "spmm", "sddmm", "attention", "aggregation", "solvers")
STARTER = ROOT / "examples" / "own_kernel"
SNAKEFILE = ROOT / "Snakefile"
SLURM_PROFILE = ROOT / "profiles" / "slurm"
DEFAULT_CAMPAIGN = ROOT / "config" / "campaign.yaml"
PUBLISHED = ROOT / "results" / "published"

DEFAULT_RESULTS = Path("results") / "local"
DATABASE_NAME = "tuned.sqlite"


def sparse_folders(root: Path) -> tuple[Path, ...]:
    """`root`, which is KERNELS or SPECS, and its folder for each group of sparse operations."""
    return root, *(root / name for name in SPARSE_FOLDERS)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "autotune_lib"


def generated_folder() -> Path:
    """It has a folder for each spec that has been generated from a loop nest in C."""
    return cache_folder() / "generated"
