"""What a published line says about where it comes from."""

import datetime
import os
import subprocess
from functools import cache
from importlib.metadata import distributions
from typing import Any

from autotune_lib import paths
from autotune_lib.files import digest_of
from autotune_lib.gpu import cusparse, driver
from autotune_lib.gpu.device import open_device

_CODE = ("autotune_lib", "benchmarks", "cuda", "tuning_specs")
_LIBRARIES = ("kernel_tuner", "numpy", "scipy", "torch", "torch_geometric")


@cache
def commit() -> str:
    """The commit that is measured, and after a plus a hash of any edits. In a copy without git, set COMMIT."""
    if named := os.environ.get("COMMIT"):
        return named
    head, edits = (
        subprocess.check_output(["git", *words], cwd=paths.ROOT)
        for words in (("rev-parse", "--short", "HEAD"), ("diff", "HEAD", "--", *_CODE))
    )
    return head.decode().strip() + f"+{digest_of(edits)[:6]}" * bool(edits)


@cache
def _versions(on_gpu: bool) -> dict[str, str]:
    installed = {each.name.replace("-", "_"): each.version for each in reversed([*distributions()]) if each.name}
    found = {name: installed[name] for name in _LIBRARIES if name in installed}
    if on_gpu and driver.visible_gpus():
        found |= open_device(0).versions() | {"cusparse": cusparse.version()}
    return found


def stamped(line: dict[str, Any]) -> dict[str, Any]:
    """With the commit, the date and the libraries' versions, unless it has them from the run that measured it."""
    if "commit" in line:
        return line
    on_gpu = "gpu" in line and line.get("origin") != "replayed"
    return line | {"commit": commit(), "date": datetime.date.today().isoformat(), "versions": _versions(on_gpu)}
