// MINRES, by Paige and Saunders. A step is Q = A V with V . Q, then `orthogonalise`, then `rotate`.
// Its last two Lanczos vectors and directions swap places in each step, and `index` is the step's parity.
// krylov.cuh has the parameters.
constexpr int most_totals = 5 * systems;
#include "krylov.cuh"

enum Stage { begin = own_stages, orthogonalise, rotate };
enum Vector { V = own_vectors, OTHER_R, W, OTHER_W };

struct State : Progress {
    double alpha, of_last, of_older, of_older_w, shrink, move, stretch;  // `stretch` normalises v, and `shrink` a direction
    double cosine, sine, above, far_above, rest, unit, noise;  // the factorisation. `unit` turns `rest` into a 2-norm
    double last_ww, older_ww, mixed_ww;  // the last two directions' inner products, if the Lanczos vectors are orthonormal
};

extern "C" __global__ void __launch_bounds__(block_size, blocks_each) minres(SWEEP_PARAMETERS) {
    const Sweep<State> sweep SWEEP;
    const int last_r = index ? int(OTHER_R) : R, older_r = index ? int(R) : OTHER_R;
    const int last_w = index ? OTHER_W : W, older_w = index ? W : OTHER_W;
    switch (stage) {
    case begin:
        return sweep.run<usual_totals>({R, applied}, [](State& s, Totals t) {
            if (!s.begins_cycle(t)) return false;
            if (!(t[product] > 0)) s.break_down();  // the preconditioner is not positive definite
            s.rest = sqrt(t[product]), s.stretch = 1 / s.rest, s.unit = s.norm * s.stretch;
            s.cosine = -1, s.sine = s.above = s.far_above = s.of_older = s.last_ww = s.older_ww = s.mixed_ww = s.noise = 0;
            return true;
        }, [](Element at, State& s, auto& loaded) {
            const double v = at.put(V, with_applied(loaded[0], loaded[1]) * s.stretch);
            at.add(squared_norm, v * v), at.put(OTHER_R, 0), at.put(W, 0), at.put(OTHER_W, 0), at.keep_best(s);
        }, first_totals);
    case orthogonalise:
        return sweep.backwards().run<1>({Q, last_r, older_r, scaling, other ? int(V) : absent}, [](State& s, Totals t) {
            s.alpha = t[product] - s.shift * t[squared_norm], s.of_last = s.alpha * s.stretch;
            return s.is_running();
        }, [=](Element at, State& s, auto& loaded) {  // `other` says that there is a shift
            const auto [q, last, older, d, v] = loaded;
            const double r = at.put(older_r, q - s.shift * v - s.of_older * older - s.of_last * last);
            if (preconditioned) at.put(Q, r);
            else at.add(product, r * scaled(r, d));
        });
    case rotate:
        return sweep.run<usual_totals>({X, V, last_w, older_w, older_r, applied}, [](State& s, Totals t) {
            if (!s.is_running()) return false;
            if (!(t[product] >= 0)) return s.break_down();
            const double beta = sqrt(t[product]), pivot = s.sine * s.above - s.cosine * s.alpha;
            const double gamma = hypot(pivot, beta), of_last = s.cosine * s.above + s.sine * s.alpha;
            s.a_norm = fmax(s.a_norm, hypot(s.alpha, beta));
            // Then A r is zero and r is not, so the system has no solution.
            if (!(hypot(pivot, s.cosine * beta) > 4 * epsilon * s.a_norm)) return s.cut_short();
            s.of_older_w = s.far_above, s.of_last = of_last, s.of_older = beta * s.stretch;
            s.far_above = s.sine * beta, s.above = -s.cosine * beta, s.stretch = beta ? 1 / beta : 0;
            s.shrink = 1 / gamma, s.cosine = pivot * s.shrink, s.sine = beta * s.shrink;
            const double with_last = of_last * s.last_ww + s.of_older_w * s.mixed_ww;
            const double with_older = of_last * s.mixed_ww + s.of_older_w * s.older_ww;
            s.older_ww = s.last_ww, s.mixed_ww = -with_last * s.shrink;
            s.last_ww = fabs(1 + of_last * with_last + s.of_older_w * with_older) * s.shrink * s.shrink;
            // A long direction shows a large condition number, and a step's rounding errors grow with its square.
            const double rounding = epsilon * s.a_norm * s.a_norm * s.last_ww, length = s.cosine * s.rest;
            if (epsilon * rounding > 1) return s.cut_short();
            s.move = length / s.scale, s.rest *= s.sine;
            s.noise = fmax(s.noise, rounding * fabs(length) * s.unit);
            s.count_step(s.rest * s.unit), s.weigh(s.norm + s.noise, sqrt(s.last_ww) * fabs(length) * s.unit);
            return true;
        }, [=](Element at, State& s, auto& loaded) {
            const auto [x, old_v, last, older, r, z] = loaded;
            if (s.saves_x) at.put(SAVED, x);
            at.put(X, x + s.move * at.put(older_w, (old_v - s.of_older_w * older - s.of_last * last) * s.shrink));
            const double v = at.put(V, with_applied(r, z) * s.stretch);
            at.add(squared_norm, v * v);
        });
    default:
        sweep.run_shared(stage, index, other);
    }
}
