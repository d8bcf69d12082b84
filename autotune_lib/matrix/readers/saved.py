"""Matrices that SciPy or MATLAB saved."""

from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse


def read_npz(file: IO[bytes], most_bytes: int) -> Any:
    try:
        return scipy.sparse.load_npz(file)
    except (KeyError, TypeError, NotImplementedError, ValueError) as error:
        raise ValueError(f"save it with scipy.sparse.save_npz ({error})") from None


def read_mat(file: IO[bytes], most_bytes: int) -> Any:
    """SuiteSparse's Problem.A, or else the only sparse variable."""
    try:
        variables = scipy.io.loadmat(file, spmatrix=False)
    except NotImplementedError:
        raise ValueError("it has MATLAB's format 7.3: save it with -v7, or use its Matrix Market form") from None
    except (scipy.io.matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(str(error)) from None
    problem = variables.get("Problem")
    if isinstance(problem, np.ndarray) and problem.size == 1 and "A" in (problem.dtype.names or ()):
        return problem["A"].item()
    sparse = {name: value for name, value in variables.items() if scipy.sparse.issparse(value)}
    if len(sparse) != 1:
        raise ValueError(f"it needs Problem.A or one sparse variable, and has {', '.join(sparse) or 'neither'}")
    return sparse.popitem()[1]
