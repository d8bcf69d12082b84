"""Matrices of the SuiteSparse collection, fetched once into the results folder."""

import re
import shutil
import tarfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from autotune_lib.files import replacing
from autotune_lib.matrix.readers import objections
from autotune_lib.matrix.readers.names import has_matrix_suffix

FOLDER = Path("downloads")
_NAME = re.compile(r"\w[\w-]*/\w[\w.+-]*", re.ASCII)
_TIMEOUT_S = 60


def is_collection_name(entry: Path) -> bool:
    return bool(_NAME.fullmatch(str(entry))) and not has_matrix_suffix(entry)


def receipt_of(archive: Path) -> Path:
    """The download rule's output. It is empty, or says why there is no archive."""
    return archive.with_name(archive.name.removesuffix(".tar.gz") + ".receipt")


def download(url: str, archive: Path) -> None:
    """Fetches the archive. A failure is written to the receipt, so that it fails this matrix's jobs and no others."""
    problem = ""
    try:
        if not archive.exists():
            for part in archive.parent.glob(f".{archive.name}.*.tmp"):  # left by a campaign that was killed
                part.unlink()
            with replacing(archive) as scratch, urlopen(url, timeout=_TIMEOUT_S) as response:
                with scratch.open("wb") as file:
                    shutil.copyfileobj(response, file)
                if getattr(response, "length", 0) or not tarfile.is_tarfile(scratch):
                    raise OSError("what arrived is not a whole archive")
            if objection := objections([archive])[archive]:
                archive.unlink()  # so that a later run can try another `suitesparse_url`
                raise OSError(objection)
    except (OSError, EOFError, HTTPException) as error:
        problem = f"it is no file or folder, and {url} cannot be downloaded: {error}"
    with replacing(receipt_of(archive)) as scratch:
        scratch.write_text(problem, errors="backslashreplace")


def check_arrived(archive: Path) -> None:
    if not archive.exists():
        receipt = receipt_of(archive)
        problem = receipt.read_text() if receipt.exists() else ""
        raise ValueError(problem or f"{archive} is missing: delete any {receipt.name} beside it, and run the campaign")


def forget_failures() -> None:
    """Removes the receipts of failed downloads, so that the next run in this folder tries them again."""
    for receipt in FOLDER.glob("*/*.receipt"):
        if receipt.stat().st_size:
            receipt.unlink()
