"""python -m tests.installed WHEEL_OR_URL: installs it alone, and uses it in an empty folder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import sys, numpy, scipy.sparse, autotune_lib as at
from autotune_lib import paths
from autotune_lib.specs.registry import catalogue
assert paths.ROOT.is_relative_to(sys.argv[1]), paths.ROOT
assert (at.SparseMatrix.from_edges([0, 1], [1, 0], [2.0, 3.0]) @ numpy.ones(2)).tolist() == [2, 3]
assert at.kernel("gemm")(numpy.eye(2), numpy.eye(2)).trace() == 2
line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(900, 900))
assert at.linalg.cg(line, numpy.ones(900), M="amg", maxiter=30)[1] == 0
at.kernel("double.c")(x=(x := numpy.ones(3)))
assert x.tolist() == [2, 2, 2]
assert catalogue() and all(path.exists() for path in (paths.STARTER, paths.SLURM_PROFILE, paths.DEFAULT_CAMPAIGN))
"""

with tempfile.TemporaryDirectory() as folder:
    site, work = Path(folder, "site"), Path(folder, "work")
    subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, sys.argv[1]])
    published = site / "autotune_lib" / "data" / "results" / "published"
    assert sorted(os.listdir(published)) == ["recordings", "tuned.sqlite"] and not (site / "benchmarks").exists()
    work.mkdir()
    (work / "double.c").write_text("void twice(int n, double x[n]) { for (int i = 0; i < n; i++) x[i] *= 2; }")
    for command in ([site / "bin" / "autotune", "campaign"], [sys.executable, "-c", PROGRAM, site]):
        subprocess.check_call(command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)})
    assert {"report.html", "tuned.sqlite"} <= set(os.listdir(work / "results" / "local"))
