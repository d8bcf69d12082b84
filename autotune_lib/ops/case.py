"""One use of an operation, and what a spec can know about it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from autotune_lib.gpu.driver import Gpu
from autotune_lib.matrix.dtypes import BYTES, sum_dtype
from autotune_lib.specs.spec_variables import L2_BYTES, VALUE_FEATURES, WORD_VARIABLES

_WIDEST_LOAD_BYTES = 16


@dataclass(frozen=True)
class Case:
    """Everything besides the GPU and the matrix's structure that decides which kernel is best."""

    op: str
    dtype: str
    variant: str  # words and name=number pairs, joined by commas
    width: int = 1
    layout: str = "contiguous"

    @staticmethod
    def of(op: str, dtype: str, width: int, *words: str, heads: int = 1, value_width: int | None = None) -> "Case":
        """Builds a case. Its variant omits empty words and default numbers, so that equal cases have equal names."""
        parts = [
            *words,
            f"heads={heads}" * (heads != 1),
            f"value_width={value_width}" * (value_width not in (None, width)),
        ]
        return Case(op, dtype, ",".join(filter(None, parts)) or "plain", width)

    @cached_property
    def _traits(self) -> dict[str, int]:
        pairs = (part.partition("=") for part in self.variant.split(","))
        return {name: int(number or 1) for name, _, number in pairs}

    def has(self, word: str) -> bool:
        return word in self._traits

    def without(self, word: str) -> "Case":
        return replace(self, variant=",".join(part for part in self.variant.split(",") if part != word) or "plain")

    @property
    def heads(self) -> int:
        return self._traits.get("heads", 1)

    @property
    def value_width(self) -> int:
        return self._traits.get("value_width", self.width)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The lengths of the axes that do not depend on the matrix."""
        sizes = {"heads": self.heads, "width": self.width, "value_width": self.value_width}
        return sizes | {
            "key_width": 1 if self.has("gat") else self.width,
            "bias_heads": 1 if self.has("shared_bias") else self.heads,
        }

    @property
    def entry_dtype(self) -> str:
        """The dtype of per-entry numbers. A composite's temporaries and wide values use the dtype of sums."""
        return sum_dtype(self.dtype) if self.has("inner") or self.has("wide") else self.dtype

    @property
    def passes_own_values(self) -> bool:
        """Whether the matrix's values are passed as an operand.

        Wide (float32) values must be, because kernels read stored values only in the call's dtype.
        """
        return self.has("wide") and not self.has("given")

    @property
    def load_bytes(self) -> int:
        """The widest load that divides every row. Dense operands must be aligned to it."""
        return math.gcd(_WIDEST_LOAD_BYTES, *(width * BYTES[self.dtype] for width in (self.width, self.value_width)))

    def variables(self, features: Mapping[str, float], gpu: Gpu, permuted: bool = False) -> dict[str, float]:
        """The values of `specs.spec_variables.VARIABLE_NAMES`."""
        return {
            "stored_bytes": BYTES[self.dtype],  # `features` overrides this if the matrix's values fit in fewer bytes
            **VALUE_FEATURES,
            **features,
            **_variables(self, gpu, permuted),
        }


@lru_cache(maxsize=256)
def _variables(case: Case, gpu: Gpu, permuted: bool) -> dict[str, float]:
    vector, is_wide = case.load_bytes // BYTES[case.dtype], case.has("wide")
    return {
        "inner_products": 0,
        **{word: case.has(word) for word in (*WORD_VARIABLES, "tf32")},
        "wide_values": is_wide,
        "weighted": case.has("weighted") and not is_wide,
        "given": case.has("given") or is_wide,
        "inner": case.has("inner") or is_wide,
        "many_heads": case.heads > 1,
        "permuted": permuted and not case.passes_own_values,
        "vector": vector,
        **case.sizes,
        "packs": max(case.width, case.value_width) // vector,
        "value_bytes": BYTES[case.dtype],
        "sum_bytes": BYTES[sum_dtype(case.dtype)],
        "tensor_cores": gpu.architecture >= 8,
        "multiprocessors": gpu.multiprocessors,
        "max_shared_bytes": gpu.max_shared_bytes,
        L2_BYTES: gpu.l2_bytes,
    }
