"""Makes a folder with a nest's spec, source and reference: in the cache, or for `autotune generate`."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from autotune_lib import paths
from autotune_lib.files import digest_of, replacing
from autotune_lib.forked import deadline, in_a_child
from autotune_lib.generators.nests.preprocessing import declarations_in, function_in, preprocessed

TIME_LIMIT_S = 20
Files = dict[str, str]  # the text of each, by its name


class CFile(NamedTuple):
    path: Path
    defines: Mapping[str, Any] = {}
    includes: Sequence[Path] = ()

    @property
    def name(self) -> str:
        name = re.sub(r"\W+", "_", self.path.stem, flags=re.ASCII).strip("_")
        return name if name[:1].isalpha() else f"nest_{name}"

    def text(self) -> str:
        return preprocessed(self.path, self.defines, [each.resolve() for each in self.includes])


def is_c(path: Path) -> bool:
    return path.suffix.lower() == ".c"


@cache
def _generator_digest() -> str:
    return digest_of(b"".join(each.read_bytes() for each in sorted(Path(__file__).parents[1].rglob("*.py"))))


def _in_time(file: CFile, text: str, write: Callable[..., Files]) -> Files:
    """Compiles in a child, since nothing else can interrupt isl. `write` takes the result and the declarations."""
    function = function_in(declarations := declarations_in(text), file.path)
    if not (find_spec("islpy") and find_spec("pycparser")):
        raise ValueError(f"{file.path} is a loop nest in C, which needs autotune_lib[nests]")
    from autotune_lib.generators.nests.compiling import compiled

    def answer() -> str:
        try:
            with deadline(TIME_LIMIT_S):
                return json.dumps(write(compiled(file.name, declarations, function), declarations))
        except ValueError as error:
            return json.dumps(str(error))
        except RecursionError:
            return json.dumps(f"{file.path} has an expression that is nested too deeply")
        except Exception as error:
            return json.dumps(f"{file.path} cannot be compiled, through a fault of this library: {error!r}")

    if (line := in_a_child(answer)) is None:
        raise ValueError(
            f"{file.path} takes longer to schedule than the limit of {TIME_LIMIT_S} s: divide its function"
        )
    if isinstance(found := json.loads(line), str):
        raise ValueError(found)
    return found


def _write(folder: Path, files: Files) -> None:
    for name, text in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_text(text, "utf-8")


def spec_of(file: CFile) -> Path:
    """The spec that is generated from the file. It is in the cache, under a digest of all that it depends on."""
    text = file.text()
    spec = paths.generated_folder() / digest_of(f"{_generator_digest()} {text}".encode()) / f"{file.name}.yaml"
    if not spec.exists():

        def write(compiled: Any, declarations: Any) -> Files:
            from autotune_lib.generators.nests.writing import files_of

            return files_of(compiled, declarations, text)

        _write(spec.parent, _in_time(file, text, write))
    return spec


def resolved(
    path: Path, defines: Mapping[str, Any], includes: Sequence[str | os.PathLike[str]], folder: Path = Path()
) -> Path:
    """The spec of a C file, or else `path` itself. Relative `includes` start from `folder`."""
    if is_c(path):
        folders = [includes] if isinstance(includes, str | os.PathLike) else includes
        return spec_of(CFile(path, defines, [folder / Path(each).expanduser() for each in folders]))
    if defines or includes:
        raise ValueError(f"{path} is no loop nest in C, so it takes no defines or includes: use its `compiler_options`")
    return path


def write_folder(file: CFile, folder: Path, constants: Mapping[str, Any], origin: str) -> list[str]:
    """Writes the spec's files, their headers and the host function. Returns their names.

    `constants` and `origin` are as `host_source` takes them. No file is replaced that was not generated too.
    """
    from autotune_lib.generators.nests.host import host_source
    from autotune_lib.generators.nests.writing import HEADING, files_of

    def write(compiled: Any, declarations: Any) -> Files:
        host = host_source(compiled.generated, constants, origin)
        return files_of(compiled, declarations, text) | {f"{file.name}_host.cu": host}

    files = _in_time(file, text := file.text(), write)
    headers = [
        *(paths.KERNELS / "nests").iterdir(),
        paths.HEADERS / "overlap.cuh",
        paths.KERNELS / "affine" / "last_block.cuh",
    ]
    copies = {
        str(each.relative_to(paths.KERNELS)): f"// {HEADING} its headers.\n{each.read_text('utf-8')}"
        for each in sorted(headers)
    }
    for path in (folder / name for name in files | copies):
        if path.exists() and HEADING.encode() not in path.read_bytes().partition(b"\n")[0]:
            raise ValueError(f"{path} was not generated, and would be replaced: name another folder")
    _write(folder, copies | files)
    return list(files)
