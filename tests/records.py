"""A record to vary."""

from autotune_lib.database.records import Record
from autotune_lib.matrix.hashing import fingerprint
from autotune_lib.specs.registry import catalogue
from tests.matrices import SMALL, csr

ELL = catalogue()["spmv_ell"]


def example_record(gpu="a GPU"):
    return Record(
        **dict(gpu=gpu, op="spmv", dtype="float64", variant="weighted", width=1, layout="contiguous"),
        **dict(kernel=ELL.name, source_hash=ELL.source_hash, parameters=ELL.file.fixed, time_us=2.0, energy_uj=None),
        **dict(vendor="cusparse_csr_alg1", vendor_us=3.0, features={}, versions={}, date="2026-01-01"),
        fingerprint=fingerprint(csr(SMALL.indptr, SMALL.indices, SMALL.data, SMALL.shape)),
        matrix="it's'); DROP TABLE records; --",
        origin="measured",
    )
