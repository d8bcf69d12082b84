"""Opens the matrix in a file that may be packed, or be an archive with other files in it."""

import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, NamedTuple

from autotune_lib.matrix.readers import names, recognition
from autotune_lib.matrix.readers.edge_columns import Columns
from autotune_lib.matrix.readers.recognition import Claim, Verdict

_MOST_LAYERS, _MOST_MEMBERS = 4, 10_000
_GLANCE_BYTES = 2**22


class NoSingleMatrix(ValueError):
    """An archive is whole, but has no matrix or several."""


class Contents(NamedTuple):
    path: PurePath  # of the file, or within its archive
    suffix: str
    file: IO[bytes]
    most_bytes: int  # an upper bound on the size of the contents
    is_member: bool = False


class _Member(NamedTuple):
    path: PurePosixPath
    size: int
    open: Callable[[], Any]
    end: int = 0  # how much must be unpacked to get past it


@contextmanager
def opened(path: Path, columns: Columns | None, is_a_glance: bool = False) -> Iterator[Contents]:
    """Opens the matrix in `path`, through any compression and nested archives.

    With `is_a_glance`, a large tar archive's first matrix is taken, since finding others means unpacking all of it.
    """
    with ExitStack() as stack:
        size = path.stat().st_size
        found = Contents(path, names.parts_of(path).suffix, stack.enter_context(path.open("rb")), size)
        for _ in range(_MOST_LAYERS):
            if not names.is_archive(found.path):
                found = _unpacked(found, stack)
                yield found._replace(most_bytes=min(found.most_bytes, size * names.MOST_GROWTH))
                return
            try:
                found = _matrix_in(found, stack, columns, is_a_glance)
            except RuntimeError as error:  # a zip is encrypted, or packed in an unknown way
                raise ValueError(str(error)) from None
        raise NoSingleMatrix(f"it has more than the limit of {_MOST_LAYERS - 1} archives inside each other")


def _unpacked(packed: Contents, stack: ExitStack) -> Contents:
    if not (packing := names.PACKINGS.get(names.parts_of(packed.path).packing)):
        return packed
    opener, growth = packing
    return packed._replace(file=stack.enter_context(opener(packed.file, "rb")), most_bytes=packed.most_bytes * growth)


def _matrix_in(archive: Contents, stack: ExitStack, columns: Columns | None, is_a_glance: bool) -> Contents:
    packing = names.parts_of(archive.path).packing
    is_tar = packing != names.ZIP
    most_bytes = archive.most_bytes * (names.PACKINGS[packing][1] if packing in names.PACKINGS else names.MOST_GROWTH)
    members: dict[PurePosixPath, _Member] = {}
    verdicts: dict[PurePosixPath, Verdict] = {}
    for count, member in enumerate((_tar_members if is_tar else _zip_members)(archive.file, stack), 1):
        if count > _MOST_MEMBERS:
            raise NoSingleMatrix(f"it has more than the limit of {_MOST_MEMBERS:,} files: unpack it")
        if member.end > most_bytes:
            raise ValueError(f"it claims {member.size:,} bytes for {member.path}, which is more than it can hold")
        if not names.is_hidden(member.path.name):
            members[member.path], verdicts[member.path] = member, _verdict_on(member, columns)
            if is_a_glance and member.end > _GLANCE_BYTES and verdicts[member.path].claim != Claim.NONE:
                break
    chosen = members[_chosen(verdicts, is_tar)]
    suffix = names.parts_of(chosen.path).suffix or ("" if is_tar else archive.suffix)  # as in NAME.mtx.zip
    return Contents(chosen.path, suffix, stack.enter_context(chosen.open()), min(chosen.size, most_bytes), True)


def _zip_members(file: IO[bytes], stack: ExitStack) -> Iterator[_Member]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    for each in archive.infolist():
        if not (name := each.filename.replace("\\", "/")).endswith("/") and PurePosixPath(name).name:
            yield _Member(PurePosixPath(name), each.file_size, partial(archive.open, each))


def _tar_members(file: IO[bytes], stack: ExitStack) -> Iterator[_Member]:
    """tarfile finds the packing itself, so an archive that a browser has unpacked but not renamed opens too."""
    try:
        archive = stack.enter_context(tarfile.TarFile.open(fileobj=file))
    except tarfile.ReadError:
        raise ValueError("it could not be opened, as it is cut short or is no tar archive") from None
    for each in archive:
        if each.isfile() and (path := PurePosixPath(each.name)).name:
            yield _Member(path, each.size, partial(archive.extractfile, each), each.offset_data + each.size)
    archive.fileobj.read(_GLANCE_BYTES)  # the packing's checksum follows the padding


def _verdict_on(member: _Member, columns: Columns | None) -> Verdict:
    path = member.path
    if any(map(names.is_hidden, path.parts)) or names.is_archive(path) or not recognition.is_worth_opening(path):
        return recognition.OTHER_KIND
    with ExitStack() as stack:
        packed = Contents(path, names.parts_of(path).suffix, stack.enter_context(member.open()), member.size)
        return recognition.verdict_on(path, packed.suffix, _unpacked(packed, stack).file, columns)


def _unnumbered(path: PurePosixPath) -> str:
    return re.sub(r"\d+", "0", str(path))


def _chosen(verdicts: Mapping[PurePosixPath, Verdict], is_tar: bool) -> PurePosixPath:
    claims = {path: verdict.claim for path, verdict in recognition.with_companions_marked(verdicts).items()}
    markets = [path for path in claims if names.parts_of(path).suffix == names.MARKET]
    # NAME/NAME.mtx is SuiteSparse's matrix, whatever else its folder has.
    mains = {path.parent: path for path in markets if names.matrix_name(path) == path.parent.name}
    claims = {path: claim for path, claim in claims.items() if path.parent not in mains}
    claims |= dict.fromkeys(mains.values(), Claim.MATRIX)
    strongest = max([Claim.TABLE, *claims.values()])
    found = [path for path, claim in claims.items() if claim == strongest]
    series = set(map(_unnumbered, found))  # when a table is split into files, often only the first has a header
    found += [path for path, claim in claims.items() if Claim.NONE <= claim < strongest and _unnumbered(path) in series]
    if is_tar or len({path.parent / names.matrix_name(path) for path in found}) == 1:
        found = [path for path in found if path in markets] or found
    rest = found or [path for path in verdicts if not recognition.is_note(path)] or list(verdicts)
    if len(rest) == 1 and (found or Claim.PART_OF_ANOTHER not in claims.values()):
        return rest[0]
    listed = ", ".join(map(str, rest[:5])) + ", ..." * (len(rest) > 5)
    if found:
        raise NoSingleMatrix(f"it must hold one matrix, and has {listed}: unpack it")
    raise NoSingleMatrix(f"none of its files is plainly a matrix, and it has {listed}" if rest else "it has no files")
