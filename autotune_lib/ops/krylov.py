"""What the solvers share: a method as lists of actions, and the arrays that its kernel works on.

The numbers of stages and vectors, and the fields of a state, are those of krylov.cuh and the method's own kernel.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from autotune_lib.matrix.csr import Array, Csr
from autotune_lib.matrix.dtypes import BYTES, EPSILON
from autotune_lib.matrix.hashing import random_values
from autotune_lib.ops.case import Case
from autotune_lib.ops.operation import Operand
from autotune_lib.ops.sample import Result, Sample
from autotune_lib.ops.sparse import Pass, Preconditioner, Request, SparseOperation

MEASURE, RESIDUAL, RECALL, MEASURE_MB, INNER_PRODUCT, INNER_PRODUCT_AND_SQUARE, OWN_STAGES = range(7)
B, X, R, Q, Z, BEST, SAVED, OWN_VECTORS = range(8)
BANKS, STATE_SIZE, SUM_SIZE, USUAL_TOTALS = 3, 48, 256, 5  # sizes are in doubles
MOST_SYSTEMS = 8
_FIELDS = (
    "status steps cycles most_steps leeway rtol atol shift scale is_zero b_norm mb_norm is_strict norm aim start age "
    "setbacks is_cut_short is_broken best best_m is_best least least_m a_norm drift lowest saved saves_x source"
)
_WORDS: dict[Preconditioner, str] = {"none": "plain", "jacobi": "jacobi", "other": "preconditioned"}
_ROW_STEP, _UNIT_LIMB, _LIMB_UNIT = 32, 31, 2.0**-21


class Status(IntEnum):
    RUNNING = 0
    RESTING = 1
    CONVERGED = 2
    EXHAUSTED = 3
    STAGNANT = 4
    BROKEN = 5


class Sweep(NamedTuple):
    stage: int
    index: int = 0  # type: ignore[assignment]
    other: int = 0

    @property
    def takes_a_turn(self) -> bool:
        return self.stage not in (MEASURE_MB, INNER_PRODUCT, INNER_PRODUCT_AND_SQUARE)


class Multiply(NamedTuple):
    """Computes target = A source. `inner_products` of 1 adds partner . target, and 2 adds target . target too."""

    source: int
    target: int
    partner: int = 0
    inner_products: int = 0


class Precondition(NamedTuple):
    """Computes target = M source. It is skipped without an M, and for Jacobi's, which the sweeps apply.

    Its inner products are those of `Multiply`, with `source` as the partner.
    """

    source: int
    target: int
    inner_products: int = 0


Action = Sweep | Multiply | Precondition


class Recipe(NamedTuple):
    """What a method's actions depend on."""

    preconditioner: Preconditioner = "none"
    has_shift: bool = False
    restart: int = 0

    @property
    def has_m(self) -> bool:
        return self.preconditioner != "none"


class TimedSweep(NamedTuple):
    """A method's heaviest sweep, which is what a campaign times, and the scalars that it starts from."""

    sweep: Sweep
    state: Mapping[str, float]
    totals: Sequence[float]
    passes: int  # how many vector reads and writes the sweep makes
    restart: int = 0


class Krylov(SparseOperation):
    dtypes = ("float32", "float64")
    operands = (
        Operand("inverse_diagonal", ("rows",), only_if="jacobi"),
        Operand("vectors", ("rows",), role="updated"),
        Operand("scalars", ("1",), "float64", role="updated"),
        *(Operand(name, dtype="int32") for name in ("stage", "turn", "index", "other", "capacity")),
    )
    step_operations = ("spmv", "spmm")
    own_fields: str
    own_vectors: int
    begin: Sweep  # starts a cycle from the residual in R
    trial: TimedSweep
    is_symmetric, steps_each_row = False, 10  # by default a solve takes at most `steps_each_row` * rows steps
    # A solve that stops early returns its last x, unless an earlier x had a residual this many times smaller.
    leeway = 1
    allows_rounded_m = False  # whether it loses nothing if M is only as linear as float32

    def step(self, recipe: Recipe, number: int) -> list[Action]:
        raise NotImplementedError

    def look(self) -> list[Action]:
        """Brings the states up to date with the steps so far."""
        return []

    def end(self) -> list[Action]:
        """Brings x up to date at the end of a cycle."""
        return []

    def expected(self, vectors: Array, applied: Callable[[Array], Array], recipe: Recipe) -> dict[int, Array]:
        """Returns the vectors that the `trial` sweep writes, by index. `applied` preconditions a vector."""
        raise NotImplementedError

    def capacity(self, recipe: Recipe) -> int:
        """Returns how many sums one system needs at once."""
        return USUAL_TOTALS

    def vector_shape(self, rows: int, systems: int, recipe: Recipe) -> tuple[int, int, int]:
        return OWN_VECTORS + self.own_vectors + recipe.restart, -(-rows // _ROW_STEP) * _ROW_STEP, systems

    def new_scalars(self, systems: int, recipe: Recipe, **fields: float) -> np.ndarray:
        """Allocates the banks of states and of sums, and then room for a restarted method's least-squares problem."""
        capacity = self.capacity(recipe)
        small = capacity * (capacity + 4) * bool(recipe.restart)
        scalars = np.zeros(systems * (BANKS * (STATE_SIZE + capacity * SUM_SIZE) + small))
        states = self.states(scalars, systems)
        for name, value in fields.items():
            states[name] = value
        return scalars

    def states(self, words: np.ndarray, systems: int) -> np.ndarray:
        """Views the bank of states at the start of `words` as a structured array with named fields."""
        return words[: systems * STATE_SIZE].view(self._layout)

    @cached_property
    def _layout(self) -> np.dtype[Any]:
        names = f"{_FIELDS} {self.own_fields}".split()
        return np.dtype({"names": names, "formats": ["f8"] * len(names), "itemsize": 8 * STATE_SIZE})

    def case(self, matrix: Csr, request: Request) -> Case:
        systems = min(MOST_SYSTEMS, 1 << (request.width - 1).bit_length())
        return Case.of(self.name, request.dtype, systems, _WORDS[request.preconditioner])

    def companions(self, case: Case) -> Sequence[Pass]:
        return [Pass("spmv" if case.width == 1 else "spmm", Request(case.dtype, case.width))]

    def _sample(self, subject: Csr, case: Case, xp: ModuleType, is_awkward: bool) -> Sample:
        (sweep, state, totals, *_), rows, systems = self.trial, subject.shape[0], case.width
        preconditioner = next(name for name, word in _WORDS.items() if word == case.variant)
        shape = self.vector_shape(rows, systems, recipe := Recipe(preconditioner, restart=self.trial.restart))
        vectors = random_values(xp, int(np.prod(shape)), "vectors").astype(case.dtype).reshape(shape)
        inverse: Any = random_values(xp, rows, "diagonal").astype(case.dtype) if case.has("jacobi") else np.uint64(0)
        scalars = self.new_scalars(systems, recipe, scale=1, start=1, most_steps=2, **state)
        sums = scalars[BANKS * systems * STATE_SIZE :].view("int64")[: len(totals) * systems * SUM_SIZE]
        sums[_UNIT_LIMB::SUM_SIZE] = np.repeat(totals, systems) / _LIMB_UNIT
        scalars[systems * BANKS * (STATE_SIZE + self.capacity(recipe) * SUM_SIZE) :] = 1
        before, expected = vectors[:, :rows].astype("float64"), vectors.copy()

        def applied(vector: Array) -> Array:
            return vector * inverse[:, None] if case.has("jacobi") else before[Z] if recipe.has_m else vector

        for place, values in self.expected(before, applied, recipe).items():
            expected[place, :rows] = values
        numbers = map(np.int32, (sweep.stage, 0, sweep.index, sweep.other, self.capacity(recipe)))
        result = Result(vectors, expected, xp.full(1, 32 * EPSILON[case.dtype]))
        return Sample((inverse, vectors, xp.asarray(scalars), *numbers), {"vectors": result}).guarding(
            {"vectors": vectors}
        )

    def scratch_operands(self, matrix: Csr, case: Case, xp: ModuleType) -> tuple[Any, ...]:
        return self._sample(matrix, case, xp, is_awkward=False).operands

    def traffic(self, variables: Mapping[str, float]) -> tuple[float, float]:
        return self.trial.passes * variables["rows"] * variables["width"] * variables["value_bytes"], 0

    def operand_bytes(self, matrix: Csr, case: Case) -> int:
        return self.trial.passes * matrix.shape[0] * case.width * BYTES[case.dtype]
