"""CSR and COO as they are. Their arrays belong to the matrix, and all of its plans share them."""

from autotune_lib.matrix.formats.stored import Format, Stored

CSR_BUFFERS = ("row_starts", "columns", "values", "order")

CSR = Format(lambda matrix, _: Stored({}, {"rows": matrix.shape[0]}), (), sizes=("rows",), buffers=CSR_BUFFERS)
COO = Format(lambda matrix, _: Stored({}, {"entries": matrix.nnz}), (), ("entries",), ("entry_rows", *CSR_BUFFERS))
