"""The four solvers. The stages of each are explained in the CUDA kernel of the same name."""

from collections.abc import Callable

from autotune_lib.matrix.csr import Array
from autotune_lib.ops.krylov import (
    OWN_STAGES,
    OWN_VECTORS,
    USUAL_TOTALS,
    Action,
    Krylov,
    Multiply,
    Precondition,
    Q,
    R,
    Recipe,
    Sweep,
    TimedSweep,
    X,
    Z,
)

MOST_TOTALS = 1024  # the most sums that GMRES may keep, over all the systems of one solve
_MOST_FOR_ONE_ROUND = 30  # a longer GMRES basis needs a second round of orthogonalisation


class Cg(Krylov):
    name, is_symmetric, own_fields, own_vectors = "cg", True, "rho alpha", 1
    DESCEND, REDIRECT = range(OWN_STAGES, OWN_STAGES + 2)
    P = OWN_VECTORS
    begin = Sweep(REDIRECT, True)
    trial = TimedSweep(Sweep(REDIRECT), {"rho": 2, "alpha": 0.25}, (1, 0, 1), passes=5)
    allows_rounded_m = True
    leeway = 1000  # CG's error falls in every step, while its residual may rise by the root of the condition number

    def step(self, recipe: Recipe, number: int) -> list[Action]:
        product = Multiply(self.P, Q, self.P, 1)
        return [product, Sweep(self.DESCEND), Precondition(R, Z, 1), Sweep(self.REDIRECT)]

    def expected(self, vectors: Array, applied: Callable[[Array], Array], recipe: Recipe) -> dict[int, Array]:
        return {X: vectors[X] + vectors[self.P] / 4, self.P: applied(vectors[R]) + vectors[self.P] / 2}


class Minres(Krylov):
    name, is_symmetric, steps_each_row, own_vectors = "minres", True, 5, 4
    own_fields = "alpha of_last of_older of_older_w shrink move stretch cosine sine above far_above rest"
    BEGIN, ORTHOGONALISE, ROTATE = range(OWN_STAGES, OWN_STAGES + 3)
    V, OTHER_R, W, OTHER_W = range(OWN_VECTORS, OWN_VECTORS + 4)
    begin = Sweep(BEGIN)
    trial = TimedSweep(
        Sweep(ROTATE), {"alpha": 3, "cosine": -1, "above": -2, "far_above": 1, "rest": 1}, (16,), passes=8
    )

    def step(self, recipe: Recipe, number: int) -> list[Action]:
        return [
            Multiply(self.V, Q, self.V, 1),
            Sweep(self.ORTHOGONALISE, number % 2, recipe.has_shift),
            Precondition(Q, Z, 1),
            Sweep(self.ROTATE, number % 2),
        ]

    def expected(self, vectors: Array, applied: Callable[[Array], Array], recipe: Recipe) -> dict[int, Array]:
        direction = (vectors[self.V] - vectors[self.OTHER_W] - 2 * vectors[self.W]) / 5
        return {X: vectors[X] + 0.6 * direction, self.OTHER_W: direction, self.V: applied(vectors[self.OTHER_R]) / 4}


class Bicgstab(Krylov):
    name, own_fields, own_vectors = "bicgstab", "rho alpha", 4
    HALF, STABILISE, REDIRECT = range(OWN_STAGES, OWN_STAGES + 3)
    P, V, SHADOW, MP = range(OWN_VECTORS, OWN_VECTORS + 4)
    begin = Sweep(REDIRECT, True)
    trial = TimedSweep(Sweep(STABILISE), {"alpha": 0.25}, (1, 2), passes=7)

    def step(self, recipe: Recipe, number: int) -> list[Action]:
        return [
            Precondition(self.P, self.MP),
            Multiply(self.MP if recipe.has_m else self.P, self.V, self.SHADOW, 1),
            Sweep(self.HALF),
            Precondition(R, Z),
            Multiply(Z if recipe.has_m else R, Q, R, 2),
            Sweep(self.STABILISE),
            Sweep(self.REDIRECT),
        ]

    def expected(self, vectors: Array, applied: Callable[[Array], Array], recipe: Recipe) -> dict[int, Array]:
        first, second = (self.MP, Z) if recipe.has_m else (self.P, R)
        return {X: vectors[X] + vectors[first] / 4 + vectors[second] / 2, R: vectors[R] - vectors[Q] / 2}


class Gmres(Krylov):
    name, own_fields, own_vectors = "gmres", "", 1
    BEGIN, PROJECT, SUBTRACT, LOOK, SOLVE, COMBINE = range(OWN_STAGES, OWN_STAGES + 6)
    ONLY, FIRST_OF_TWO, SECOND = range(3)
    BASIS = OWN_VECTORS
    begin = Sweep(BEGIN)
    trial = TimedSweep(Sweep(SUBTRACT, 9), {}, (*[1] * 10, 16), passes=12, restart=10)

    def capacity(self, recipe: Recipe) -> int:
        return max(USUAL_TOTALS, recipe.restart + 2)

    def step(self, recipe: Recipe, number: int) -> list[Action]:
        last = self.BASIS + number
        product = Multiply(last, Q if recipe.preconditioner == "other" else last + 1)
        rounds = (self.FIRST_OF_TWO, self.SECOND) if recipe.restart > _MOST_FOR_ONE_ROUND else (self.ONLY,)
        sweeps = (Sweep(stage, number, each) for each in rounds for stage in (self.PROJECT, self.SUBTRACT))
        return [product, Precondition(Q, last + 1), *sweeps]

    def look(self) -> list[Action]:
        return [Sweep(self.LOOK)]

    def end(self) -> list[Action]:
        return [Sweep(self.SOLVE), Sweep(self.COMBINE)]

    def expected(self, vectors: Array, applied: Callable[[Array], Array], recipe: Recipe) -> dict[int, Array]:
        newest = self.BASIS + self.trial.sweep.index + 1
        return {newest: (vectors[newest] - vectors[self.BASIS : newest].sum(axis=0)) / 4}


SOLVERS: dict[str, Krylov] = {each.name: each for each in (Cg(), Minres(), Bicgstab(), Gmres())}
