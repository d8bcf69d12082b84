"""What is known of the signs of a padded step's tensors, so that a division or a root is seen to stay finite."""

from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from autotune_lib.integrations.torch.tensors import version_of

UNKNOWN, NOT_NEGATIVE, POSITIVE = range(3)
_NEVER_NEGATIVE = {
    *("abs", "square", "exp", "sigmoid", "relu", "softplus", "new_zeros", "zeros_like"),
    *("norm", "linalg_norm", "linalg_vector_norm"),
}
_KEEPING = {
    *("view", "reshape", "squeeze", "unsqueeze", "expand", "expand_as", "contiguous", "clone", "detach"),
    *("float", "double", "index_select", "sum", "sqrt"),
}


class Signs:
    def __init__(self) -> None:
        self._known = WeakIdKeyDictionary()

    def note(self, tensor: Tensor, sign: int) -> None:
        self._known[tensor] = sign, version_of(tensor)

    def of(self, value: Any) -> int:
        if not isinstance(value, Tensor):
            return UNKNOWN if not isinstance(value, int | float) or value < 0 else POSITIVE if value else NOT_NEGATIVE
        sign, version = self._known.get(value, (UNKNOWN, None))
        return sign if version == version_of(value) else UNKNOWN

    def of_result(self, name: str, args: Any, kwargs: dict[str, Any]) -> int:
        first, second = (self.of(each) for each in (*args, None, None)[:2])
        if name in ("clamp", "clamp_min", "clip") and len(args) < 3 and "max" not in kwargs:
            return max(second, self.of(kwargs.get("min")))
        if name == "add" and not kwargs:
            return max(first, second) if first and second else UNKNOWN
        if name in ("scatter_add", "index_add") and len(args) == 4 and not kwargs:
            return first if self.of(args[3]) else UNKNOWN
        if name in ("new_ones", "ones_like"):
            return POSITIVE
        return first if name in _KEEPING else NOT_NEGATIVE if name in _NEVER_NEGATIVE else UNKNOWN
