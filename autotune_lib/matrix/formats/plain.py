"""CSR and COO as they are. Their arrays belong to the matrix, and all of its plans share them."""

from autotune_lib.matrix.csr import Csr
from autotune_lib.matrix.formats.stored import Format, Stored

CSR_BUFFERS = ("row_starts", "columns", "values", "order")


def _csr(matrix: Csr, dtype: str) -> Stored:
    return Stored({}, {"rows": matrix.shape[0]})


def _coo(matrix: Csr, dtype: str) -> Stored:
    return Stored({}, {"entries": matrix.nnz})


CSR = Format(_csr, (), sizes=("rows",), buffers=CSR_BUFFERS)
COO = Format(_coo, (), sizes=("entries",), buffers=("entry_rows", *CSR_BUFFERS))
