"""MATLAB files. SciPy's reader crashes on some damaged ones, so this file runs it as a program of its own."""

import io
import os
import pickle
import subprocess
import sys
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse

_FORMAT_7_3 = "it has MATLAB's format 7.3: save it with -v7, or use its Matrix Market form"
_NEEDS = "it needs Problem.A or one sparse variable, and has {}"


def objection(file: IO[bytes]) -> str:
    """Why the file holds no matrix, judged by its list of variables. Empty if it may hold one, or is damaged."""
    try:
        classes = {name: kind for name, _, kind in scipy.io.whosmat(file)}
    except NotImplementedError:
        return _FORMAT_7_3
    except Exception:
        return ""
    sparse = [name for name, kind in classes.items() if kind == "sparse"]
    may_have_one = len(sparse) == 1 or (not sparse and "logical" in classes.values())  # a logical one may be sparse
    return "" if may_have_one or "Problem" in classes else _NEEDS.format(", ".join(sparse) or "neither")


def read(file: IO[bytes], most_bytes: int) -> Any:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-W", "ignore", __file__]
    ended = subprocess.run(command, input=file.read(), env=environment, capture_output=True, check=False)
    if ended.returncode:
        said = ended.stderr.decode(errors="replace").strip().splitlines()
        raise ValueError(said[-1] if said else "it is damaged")
    return pickle.loads(ended.stdout)


def _matrix(file: IO[bytes]) -> Any:
    """SuiteSparse's Problem.A, or else the only sparse variable."""
    try:
        variables = scipy.io.loadmat(file, spmatrix=False)
    except NotImplementedError:
        sys.exit(_FORMAT_7_3)
    problem = variables.get("Problem")
    if isinstance(problem, np.ndarray) and problem.size == 1 and "A" in (problem.dtype.names or ()):
        return problem["A"].item()
    sparse = {name: value for name, value in variables.items() if scipy.sparse.issparse(value)}
    if len(sparse) != 1:
        sys.exit(_NEEDS.format(", ".join(sparse) or "neither"))
    return sparse.popitem()[1]


if __name__ == "__main__":
    pickle.dump(_matrix(io.BytesIO(sys.stdin.buffer.read())), sys.stdout.buffer)
