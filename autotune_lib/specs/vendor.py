"""A spec's `vendor` field, which says how cuBLAS stands in for its kernel."""

from collections.abc import Collection
from typing import Literal

from autotune_lib.specs.documents import Expression, Strict
from autotune_lib.specs.expressions import check_names

GEMM = "cublas_gemm"


class Gemm(Strict):
    """c = alpha * a @ b + beta * c, where c has m rows and n columns, and each sum has k terms."""

    a: str
    b: str
    c: str
    m: Expression = "m"
    n: Expression = "n"
    k: Expression = "k"
    transposed: list[Literal["a", "b"]] = []
    alpha: float | str = 1  # a number, or the operand that is one
    beta: float | str = 0

    @property
    def given_factors(self) -> list[str]:
        return [each for each in (self.alpha, self.beta) if isinstance(each, str)]

    def check(self, sizes: Collection[str], arrays: Collection[str], numbers: Collection[str]) -> None:
        check_names("vendor", [self.m, self.n, self.k], sizes)
        if not ({self.a, self.b, self.c} <= {*arrays} and {*self.given_factors} <= {*numbers}):
            raise ValueError("vendor: a, b and c must name arrays, and alpha and beta numbers, in the call's dtype")
