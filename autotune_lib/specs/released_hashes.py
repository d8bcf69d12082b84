"""Keeps the hashes that earlier releases stored valid, for as long as their kernels are unchanged."""

import gzip
import json
from functools import cache
from pathlib import Path

# In 0.1.0 a hash covered the source's exact text. A line says that today's hash, on the left, stands for the same
# machine code and format. It is deleted when its kernel is edited.
FIRST_HASHES = {
    "4b3a3f9e2313e3fd": "b6a720c42845c3ce",  # sddmm_balanced
    "818af67ede4318da": "6f8dd92728a9ef13",  # sddmm_columns
    "46c10835c71a22af": "17ec1dfd8e0eef6b",  # sddmm_tiles
    "97e6f53890f97118": "3f327e212b103667",  # spmm_short
    "3838b5722327ae7a": "770818046ea35536",  # spmm_tiles
    "99795ea9e31a7b32": "04bb95d26e99a694",  # conv_2d
    "14e1c8e695301bb9": "f677a6f77f1363d6",  # fdtd_2d
    "aa794c270de39c9e": "7ec7d0b14706a9b2",  # gemm
    "4e03ce2f4ed722ff": "1a8ae3b74101cb73",  # heat_3d
    "a236e3e83e407970": "e438af665177d870",  # jacobi_2d
    "8cec1a35412c5101": "606478fafcb19466",  # mttkrp
    "441454a02930bc88": "f88d5523fd355c6f",  # mvt
}


def revision_text(format_name: str, revision: int) -> str:
    """What stands for a format in the hash of a kernel that reads it."""
    return (revision == 1 and _first_revisions().get(format_name)) or f"{format_name} revision {revision}"


@cache
def _first_revisions() -> dict[str, str]:
    """The text that 0.2.0 hashed for each format. Users' own kernels have such hashes too, so no table would do."""
    return json.loads(gzip.decompress(Path(__file__).with_name("first_revisions.json.gz").read_bytes()))
