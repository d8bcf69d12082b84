"""Builds a kernel's real source with g++."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

from autotune_lib.gpu.compiler import CompileError

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / f"autotune-emulation-{os.getuid()}"
FLAGS = ["-std=c++17", "-O1", "-fPIC", "-shared", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
# Without the first, shared arrays of equal name in different kernels would become one. The others save time: the
# scheduler has loaded the standard libraries.
KERNEL_FLAGS = ["-fno-gnu-unique", "-nodefaultlibs", "-lgcc"]
ENTRY = """
extern "C" const char* launch(void** arguments, const dim3* geometry, unsigned shared_bytes) {
    return emulation::run([](void** a) { emulation::call(%s, a); }, arguments, geometry, shared_bytes);
}"""


def _build(text, *flags):
    path = CACHE / (hashlib.sha256((text + (HERE / "cuda.h").read_text()).encode()).hexdigest()[:24] + ".so")
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        scratch = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["g++", *FLAGS, f"-I{HERE}", "-x", "c++", "-", *flags, "-o", scratch]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        if result.returncode:
            raise CompileError(result.stderr)
        scratch.replace(path)
    return str(path)


@cache
def _scheduler():
    return ctypes.CDLL(_build((HERE / "fibres.cpp").read_text()), ctypes.RTLD_GLOBAL)


@cache
def compile_kernel(source, name):
    """A function of (argument pointers, grid and block, shared bytes) that returns why it failed, or None."""
    _scheduler()
    source = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"\1* const \2 = (\1*)emulation::dynamic_shared;", source)
    launch = ctypes.PyDLL(_build(f'#include "cuda.h"\n{source}{ENTRY % name}', *KERNEL_FLAGS)).launch
    launch.argtypes = [ctypes.c_void_p, ctypes.c_uint * 6, ctypes.c_uint]
    launch.restype = ctypes.c_char_p
    return launch
