"""The code that a step has been seen to run, and the names that this code uses."""

import dis
import os
import sys
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any

from autotune_lib.integrations.graphed.lines import described, is_library, module_of

Globals = dict[tuple[int, str], dict[str, Any]]  # each name with the id of its namespace, and that namespace
# What the libraries' own code reads is watched only where it can take part in the step's arithmetic.
_COMPUTING = ("torch", "numpy")
_PLUMBING = tuple(
    f"torch.{n}" for n in ("_", "accelerator", "autograd", "compiler", "fx", "jit", "overrides", "profiler")
)
_ANY_NAME = {"getattr", "hasattr", "vars", "__dict__", "__getattribute__", "asdict", "astuple", "attrgetter"}


@cache
def _assigned_by(code: CodeType) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname in ("STORE_ATTR", "STORE_GLOBAL")}


class Code:
    """What is known of the code that a step has run so far."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.seen: set[CodeType] = set()
        self.own: set[CodeType] = set()  # the user's
        self.latest: set[CodeType] = set()  # what the latest watched call has run
        self.lines: dict[str, tuple[str, int | None]] = {}  # where the user's code writes a name, or else reads it
        self.globals: Globals = {}  # those that the user's code reads
        self.library_globals: Globals = {}
        self.library_classes: dict[int, type] = {}  # whose methods have run, by their ids
        self.imported: set[str] = set()  # the modules that its functions import
        self._matches_classes = False

    @property
    def extent(self) -> int:
        """It grows whenever a walk could find more than before."""
        return len(self.names) + len(self.own)

    @property
    def computes_names(self) -> bool:
        """Whether the user's code may read an attribute whose name it does not spell."""
        return self._matches_classes or not self.lines.keys().isdisjoint(_ANY_NAME)

    def add(self, frame: FrameType) -> None:
        self.latest.add(code := frame.f_code)
        if code in self.seen:
            return
        self.names.update(code.co_names, (each for each in code.co_consts if isinstance(each, str) and len(each) < 40))
        if is_library(frame.f_globals):
            return self.add_library(frame)
        self.seen.add(code)
        self.own.add(code)
        instructions = list(dis.get_instructions(code))
        self._matches_classes |= any(each.opname == "MATCH_CLASS" for each in instructions)
        for each in (each for each in instructions if isinstance(each.argval, str) and each.positions):
            if each.opname.startswith("STORE") or each.argval not in self.lines:
                self.lines[each.argval] = code.co_filename, each.positions and each.positions.lineno
            if each.opname == "IMPORT_NAME":
                relative = f"{frame.f_globals.get('__package__')}.{each.argval}".rstrip(".")
                self.imported |= {each.argval, each.argval.partition(".")[0], relative}
            if each.opname.endswith("_GLOBAL") or each.opname == "LOAD_NAME":  # the second is in what `eval` runs
                self.globals[id(frame.f_globals), each.argval] = frame.f_globals
                if each.argval in frame.f_builtins:
                    self.library_globals[id(frame.f_builtins), each.argval] = frame.f_builtins

    def add_library(self, frame: FrameType) -> None:
        """Notes a library's function, and what it may read in its own module and, through that, in others."""
        if (code := frame.f_code) in self.seen:
            return
        self.seen.add(code)
        module = module_of(frame)
        if module != "torch._tensor" and (module.startswith(_PLUMBING) or not module.startswith(_COMPUTING)):
            return
        spaces = [frame.f_globals]
        if isinstance(owner := frame.f_globals.get(code.co_qualname.partition(".")[0]), type):
            self.library_classes[id(owner)] = owner
        for space in spaces:
            for name in filter(space.__contains__, code.co_names):
                self.library_globals[id(space), name] = space
                if isinstance(inner := space[name], ModuleType) and all(vars(inner) is not each for each in spaces):
                    spaces.append(vars(inner))

    def add_built_in(self, frame: FrameType, name: str) -> None:
        """Notes a function in C that the user's code calls, and may have found by a name that it does not spell."""
        if frame.f_code in self.own and name not in self.lines:
            self.names.add(name)
            self.lines[name] = frame.f_code.co_filename, frame.f_lineno

    def assigns(self, name: str) -> bool:
        """Whether any of the code sets an attribute or a global of this name."""
        return any(name in _assigned_by(code) for code in self.seen if name in code.co_names)

    def roots(self) -> dict[str, Any]:
        """What the code reads that is not among its globals."""
        found: dict[str, Any] = {name: sys.modules.get(name) for name in self.imported}
        for module in ("torch.nn.modules.module", "torch.optim.optimizer"):
            own = vars(sys.modules[module]).items()
            found |= {name: each for name, each in own if name.startswith("_global_") and isinstance(each, dict)}
        reads_environment = not self.lines.keys().isdisjoint(("environ", "getenv"))
        return found | ({"environ": vars(os.environ)["_data"]} if reads_environment else {})

    def line_of(self, path: str) -> str:
        """Names a line that uses the value at this path."""
        names = path.replace("[", ".").replace("]", "").replace("'", "").split(".")
        return next((described(*self.lines[name]) for name in reversed(names) if name in self.lines), "the step")
