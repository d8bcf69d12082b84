"""Finds and loads the specs of a user's own sparse kernels."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from autotune_lib.specs.documents import read_fields, validated
from autotune_lib.specs.model import SpecFile
from autotune_lib.specs.spec import Spec, source_and_text, sparse_spec_fields

VARIABLE = "AUTOTUNE_SPECS"
OWN = "own-"  # begins the hash of such a kernel, so that its records can be told where its spec is not known
_NAMES_AN_OPERATION = re.compile(rb"""\boperation["']?\s*:""")


class OwnSpec(Spec):
    def _hash_of(self, text: str) -> str:
        return OWN + super()._hash_of(text)


def is_sparse_spec(path: Path) -> bool:
    """A folder may also hold campaign files, the specs of kernels on plain arrays, and YAML that is none of ours."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".") and path.is_file()
    text = path.read_bytes().replace(b"\0", b"") if is_yaml else b""  # YAML may be in UTF-16
    return bool(_NAMES_AN_OPERATION.search(text)) and "operation" in read_fields(path)


def spec_files(entries: Iterable[Path], origin: str) -> list[Path]:
    """Each once, from spec files and folders of them."""
    files = []
    for entry in entries:
        if not entry.exists():
            raise ValueError(f"{origin}: there is no file or folder {entry}")
        if not (found := list(filter(is_sparse_spec, sorted(entry.iterdir()) if entry.is_dir() else [entry]))):
            raise ValueError(
                f"{origin}: {entry} holds no sparse kernel's spec, which is a YAML file with an `operation`"
            )
        files += found
    return list(dict.fromkeys(file.resolve() for file in files))


def named_by_environment() -> list[Path]:
    entries = (entry.strip() for entry in os.environ.get(VARIABLE, "").split(os.pathsep))
    return spec_files((Path(entry).expanduser() for entry in entries if entry), VARIABLE)


def load_own_spec(path: Path) -> OwnSpec:
    file = validated(SpecFile, sparse_spec_fields(path), path)
    if file.untuned:
        raise ValueError(f"{path}: untuned: your kernel runs only where tuning found it right and fastest: remove this")
    if file.is_c:
        raise ValueError(f"{path}: source: write {file.name} in CUDA")
    (spec := OwnSpec(file, *source_and_text(file, path), path)).check_use()
    return spec
