"""What goes into a kernel's hash, which tells whether a record is of the code that would run now."""

import gzip
import json
import re
from functools import cache
from pathlib import Path

OWN = "own-"  # begins the hash of a user's sparse kernel, so that its records are recognised without its spec

# Records of 0.1.0 hash the source's exact text. Each line maps a current hash to the 0.1.0 hash of the same
# machine code and format. Delete a line when its kernel is edited.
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

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_C_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
# In a macro's definition, a space before the bracket changes its meaning.
_C_TOKEN = re.compile(rf"{_STRING}|define\s+\w+\(|[\w.]+|<<=|>>=|->|([-+<>&|:#])\1|[-+*/%&|^<>=!]=|\S")


def normalised_source(source: str) -> str:
    """The source without its comments and spacing, so that its hash changes only with what runs."""
    parts = []
    for line in _C_COMMENT.sub(lambda match: match[1] or " ", source.replace("\\\n", "")).split("\n"):
        tokens = [
            " ".join(each[0].split()) if each[0].startswith("define") else each[0] for each in _C_TOKEN.finditer(line)
        ]
        if tokens[:2] != ["#", "line"]:
            parts += [*tokens, "\n"] if tokens[:1] == ["#"] else tokens  # only a directive ends with its line
    return " ".join(parts)


def revision_text(format_name: str, revision: int) -> str:
    """The text that stands for a storage format in the hash of a kernel that reads it."""
    return (revision == 1 and _first_revisions().get(format_name)) or f"{format_name} revision {revision}"


@cache
def _first_revisions() -> dict[str, str]:
    """The text that 0.2.0 hashed for each format. A table like FIRST_HASHES could not cover users' kernels."""
    return json.loads(gzip.decompress(Path(__file__).with_name("first_revisions.json.gz").read_bytes()))
