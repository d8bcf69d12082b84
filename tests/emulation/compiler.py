"""Builds a kernel's real source with g++."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import threading
import uuid
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from autotune_lib.gpu.compiler import PLAIN, Binary, CompileError
from autotune_lib.gpu.kernel import Function

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / f"autotune-emulation-{os.getuid()}"
FLAGS = ["-std=c++17", "-O1", "-fPIC", "-shared", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
# Without the first, shared arrays of equal name in different kernels would become one. The others save time: the
# scheduler has loaded the standard libraries.
KERNEL_FLAGS = ["-fno-gnu-unique", "-nodefaultlibs", "-lgcc"]
KERNEL = """
extern "C" const char* emulated_%d(void** arguments, const dim3* geometry, unsigned shared_bytes) {
    return emulation::run([](void** a) { emulation::call(%s, a); }, arguments, geometry, shared_bytes);
}"""
VARIABLE = """
extern "C" void* emulated_%d() { return %s; }"""


def _build(text, *flags, stamp=""):
    path = CACHE / (hashlib.sha256((text + stamp + (HERE / "cuda.h").read_text()).encode()).hexdigest()[:24] + ".so")
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        scratch = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["g++", *FLAGS, f"-I{HERE}", "-x", "c++", "-", *flags, "-o", scratch]
        result = subprocess.run(command, input=text, capture_output=True, text=True, cwd=CACHE)
        if result.returncode:
            raise CompileError(result.stderr)
        scratch.replace(path)
    return path


@cache
def _scheduler():
    return ctypes.CDLL(_build((HERE / "fibres.cpp").read_text()), ctypes.RTLD_GLOBAL)


def binary_of(source, name, build):
    source = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"\1* const \2 = (\1*)emulation::dynamic_shared;", source)
    symbols = list(enumerate(build.symbols or [name]))
    entries = "".join((VARIABLE if symbol[0] == "&" else KERNEL) % (place, symbol) for place, symbol in symbols)
    options = [*(f"-I{each}" for each in build.folders), *(each for each in build.options if each.startswith("-D"))]
    path = _build(
        f'#include "cuda.h"\n{source}{entries}', *options, *KERNEL_FLAGS, stamp=repr(build) * (build != PLAIN)
    )
    return Binary(path, {symbol: f"emulated_{place}" for place, symbol in symbols})


class Module:
    """With the methods of CuPy's and PyCUDA's modules."""

    def __init__(self, path):
        _scheduler()
        self._library = ctypes.PyDLL(path)

    def get_function(self, name):
        """Its `launch` takes argument pointers, grid and block, and shared bytes. It returns why it failed, or None."""
        launch = self._library[name]
        launch.argtypes, launch.restype = [ctypes.c_void_p, ctypes.c_uint * 6, ctypes.c_uint], ctypes.c_char_p
        return SimpleNamespace(launch=launch, max_dynamic_shared_size_bytes=0)

    def get_global(self, name):
        (address := self._library[name]).restype = ctypes.c_void_p
        return address()


class OwnModule(Module):
    def __init__(self, binary):
        with tempfile.NamedTemporaryFile(dir=CACHE, prefix=uuid.uuid4().hex) as copy:
            shutil.copyfile(binary.path, copy.name)
            super().__init__(copy.name)
        self._lowered = binary.lowered

    def function(self, kernel):
        return Function(self.get_function(self._lowered[kernel]).launch)

    def address(self, variable):
        return self.get_global(self._lowered[f"&{variable}"])
