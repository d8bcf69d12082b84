"""A solve on the host. Each method takes the steps of its kernel in cuda/, which explains them.

As there, products with the matrix are in the solve's dtype, and the other arithmetic is in float64.
"""

import math
from collections.abc import Callable

import numpy as np

from autotune_lib.ops.krylov import Status
from autotune_lib.programs.diagonal import inverted
from autotune_lib.solvers.progress import Progress
from autotune_lib.solvers.task import BREAKDOWN, Task

Vector = np.ndarray


def _norm(vector: Vector) -> float:
    return np.sqrt(vector @ vector)


def _exponent_of(vector: Vector) -> int:
    return min(1000, max(-1000, math.frexp(abs(vector).sum())[1] - 1))


class HostSolver:
    steps = 0  # the steps that the slowest system so far took

    def __init__(self, multiply: Callable[[Vector], Vector], diagonal: Vector | None, dtype: str, task: Task) -> None:
        """`diagonal` is the matrix's, for Jacobi's preconditioner."""
        self._task, self._dtype, self._multiply = task, dtype, multiply
        self._m: Callable[[Vector], Vector] = lambda vector: vector
        if diagonal is not None:
            inverse = inverted(diagonal, "float64", task.jacobi_shift)
            self._m = lambda vector: inverse * vector  # NumPy would take the array of a bound method for a temporary
        elif task.precondition:
            self._m = lambda vector: task.precondition(vector).astype("float64")

    def _product(self, vector: Vector) -> Vector:
        product = self._multiply(vector.astype(self._dtype, copy=False)).astype("float64", copy=False)
        return product - self._task.shift * vector.astype("float64") if self._task.shift else product

    def run(self, b: Vector, x0: Vector | None) -> tuple[Vector, int]:
        """Solves one system, and returns x and `info`."""
        task, x = self._task, np.zeros(len(b), self._dtype) if x0 is None or not b.any() else x0.astype(self._dtype)
        if not (b.any() and np.isfinite(b).all()):
            return x, BREAKDOWN * bool(b.any())
        self._alpha = self._misses = 0.0  # what a method remembers from one cycle to the next
        with np.errstate(all="ignore"):
            b = b.astype("float64")
            scale = 2.0 ** -((_exponent_of(b) + _exponent_of(b if task.precondition else self._m(b))) // 2)
            progress = Progress(task, x, scale, _norm(b * scale), _norm(self._m(b * scale)))
            while progress.status == Status.RESTING:
                has_run, progress.x = progress.cycles, progress.x.astype(self._dtype)
                z = self._m(r := (b - self._product(progress.x)) * scale)
                begins = progress.begins_cycle(_norm(r), _norm(z), bool(task.restart) and task.recipe.has_m)
                if has_run and task.callback and task.watched == "cycle":
                    task.callback(progress.x.astype(self._dtype))
                if begins:
                    getattr(self, f"_{task.method.name}")(progress, r, z)
        self.steps = max(self.steps, progress.steps)
        return progress.x, task.info(progress.status, progress.steps)

    def _step(self, progress: Progress, move: Vector, estimate: float, length: float, noise: float = 0) -> None:
        progress.weigh(estimate + noise, length)
        progress.count_step(estimate)
        progress.x = progress.x + move / progress.scale
        if self._task.callback and self._task.watched == "step":
            self._task.callback(progress.x.astype(self._dtype))

    def _cg(self, progress: Progress, r: Vector, z: Vector) -> None:
        p, rho, p_norm = z, r @ z, progress.start
        while progress.is_running:
            alpha = rho / (p @ (q := self._product(p)))
            if not (math.isfinite(alpha) and alpha) or np.sign(alpha) == -np.sign(self._alpha):
                return progress.break_down()
            z = self._m(r := r - alpha * q)
            progress.a_norm = max(progress.a_norm, abs(1 / alpha))
            self._step(progress, alpha * p, norm := _norm(r), abs(alpha) * p_norm)
            self._alpha, last_rho, rho = alpha, rho, r @ z
            p, p_norm = z + rho / last_rho * p, np.hypot(norm, rho / last_rho * p_norm)
        return None

    def _minres(self, progress: Progress, r: Vector, z: Vector) -> None:
        if not r @ z > 0:
            return progress.break_down()
        rest = beta = np.sqrt(r @ z)
        unit, older_r, w, older_w = progress.start / rest, 0 * r, 0 * r, 0 * r
        cosine, sine, above, far_above, of_older, last_ww, older_ww, mixed_ww, noise = -1.0, *[0.0] * 8
        while progress.is_running:
            alpha = (v := z / beta) @ (q := self._product(v))
            older_r, r = r, q - of_older * older_r - alpha / beta * r
            if not (square := r @ (z := self._m(r))) >= 0:
                return progress.break_down()
            of_older, beta = np.sqrt(square) / beta, np.sqrt(square)
            pivot, of_last, of_older_w = sine * above - cosine * alpha, cosine * above + sine * alpha, far_above
            progress.a_norm = max(progress.a_norm, np.hypot(alpha, beta))
            if not np.hypot(pivot, cosine * beta) > 4 * progress.epsilon * progress.a_norm:
                return progress.cut_short()
            gamma, far_above, above = np.hypot(pivot, beta), sine * beta, -cosine * beta
            cosine, sine = pivot / gamma, beta / gamma
            with_last, with_older = (
                of_last * last_ww + of_older_w * mixed_ww,
                of_last * mixed_ww + of_older_w * older_ww,
            )
            older_ww, mixed_ww = last_ww, -with_last / gamma
            last_ww = abs(1 + of_last * with_last + of_older_w * with_older) / gamma**2
            rounding, length = progress.epsilon * progress.a_norm**2 * last_ww, cosine * rest
            if progress.epsilon * rounding > 1:
                return progress.cut_short()
            older_w, w, rest = w, (v - of_older_w * older_w - of_last * w) / gamma, rest * sine
            noise = max(noise, rounding * abs(length) * unit)
            self._step(progress, length * w, rest * unit, np.sqrt(last_ww) * abs(length) * unit, noise)
        return None

    def _bicgstab(self, progress: Progress, r: Vector, mp: Vector) -> None:
        p, shadow, rho, p_norm = r, r, r @ r, progress.start
        while True:
            if not math.isfinite(alpha := rho / (shadow @ (v := self._product(mp)))):
                return progress.cut_short()
            q = self._product(z := self._m(r := r - alpha * v))
            omega = np.nan_to_num((product := r @ q) / (q @ q), posinf=0, neginf=0)
            progress.a_norm = max(progress.a_norm, abs(product / (r @ r)))
            norm = _norm(r := r - omega * q)
            self._step(progress, alpha * mp + omega * z, norm, abs(alpha) * p_norm + abs(omega) * norm)
            if not progress.is_running:
                return None
            last_rho, rho = rho, shadow @ r
            if not (rho and math.isfinite(beta := rho / last_rho * (alpha / omega))):
                return progress.cut_short()
            mp, p_norm = self._m(p := r + beta * (p - omega * v)), np.hypot(norm, beta * p_norm)

    def _gmres(self, progress: Progress, _: Vector, z: Vector) -> None:
        task, rest, rotations, weights = self._task, progress.start, list[tuple[float, float]](), list[float]()
        if not 0 < rest < math.inf:
            return progress.break_down()
        progress.aim = max(rest * progress.epsilon, progress.aim * 0.25**self._misses)
        basis, triangle, length = np.empty((task.restart, len(z))), np.zeros((task.restart, task.restart)), rest
        while progress.is_running and (j := len(weights)) < task.restart:
            basis[j] = z / length
            growth, column = _norm(z := self._m(self._product(basis[j]))), triangle[: j + 1, j]
            for _round in range(2):
                column += (shares := basis[: j + 1] @ z)
                z = z - shares @ basis[: j + 1]
            for i, (cosine, sine) in enumerate(rotations):
                column[i : i + 2] = cosine * column[i] + sine * column[i + 1], cosine * column[i + 1] - sine * column[i]
            if not (gamma := np.hypot(column[j], length := _norm(z))) > progress.epsilon * growth:
                progress.cut_short()
                break
            cosine, sine, column[j] = column[j] / gamma, length / gamma, gamma
            rotations.append((cosine, sine))
            weights.append(cosine * rest)
            progress.count_step(abs(rest := -sine * rest))
            if task.callback and task.watched == "norm":
                task.callback(abs(rest) / progress.b_norm)
        progress.status = Status.RESTING
        self._misses += task.recipe.has_m and abs(rest) <= progress.aim
        factors = _worthwhile(triangle, np.array(weights), rest, progress.epsilon)
        progress.x = progress.x + factors @ basis[: len(factors)] / progress.scale
        return None


def _worthwhile(triangle: np.ndarray, weights: Vector, rest: float, epsilon: float) -> Vector:
    """The solution of GMRES's small problem, without those last columns that add more in rounding than they gain."""
    count, lowest, chosen = len(weights), math.inf, weights[:0]
    while True:
        factors = np.linalg.solve(corner := triangle[:count, :count], weights[:count])
        noise, left = epsilon * _norm((np.triu(corner, 1) * factors).ravel()), np.hypot(rest, _norm(weights[count:]))
        if left + noise < lowest:
            lowest, chosen = left + noise, factors
        if not count or noise <= left / 1024:
            return chosen
        count = count * 7 // 8
