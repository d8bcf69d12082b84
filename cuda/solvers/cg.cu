// Conjugate gradients. A step is Q = A P with P . Q, then `descend`, then `redirect`. krylov.cuh has the parameters.
constexpr int most_totals = 5 * systems;
#include "krylov.cuh"

enum Stage { descend = own_stages, redirect };
enum Vector { P = own_vectors };
struct State : Progress { double rho, alpha, beta, move, p_square; };  // `p_square` is roughly P . P without M

extern "C" __global__ void __launch_bounds__(block_size, blocks_each) cg(SWEEP_PARAMETERS) {
    const Sweep<State> sweep SWEEP;
    switch (stage) {
    case descend:
        return sweep.backwards().run<usual_totals>({R, Q, scaling}, [](State& s, Totals t) {
            if (!s.is_running()) return false;
            // A definite matrix keeps the sign of alpha.
            const double alpha = s.rho / t[product];
            if (!isfinite(alpha) || !alpha || (s.alpha && (alpha < 0) != (s.alpha < 0))) return s.break_down();
            s.alpha = alpha, s.a_norm = fmax(s.a_norm, fabs(t[product] / s.rho));
            return true;
        }, [](Element at, State& s, auto& loaded) {
            const auto [old, q, d] = loaded;
            const double r = at.put(R, old - s.alpha * q);
            at.add(squared_norm, r * r);
            if (!preconditioned) at.add(product, r * scaled(r, d));
        });
    case redirect:  // `index` says that it starts a cycle. x moves here, where p is read anyway
        return sweep.run<0>({X, P, preconditioned ? int(absent) : R, applied}, [=](State& s, Totals t) {
            if (!(index ? s.begins_cycle(t) : s.is_running())) return false;
            if (!index) s.count_step(sqrt(t[squared_norm])), s.weigh(s.norm, fabs(s.alpha) * sqrt(s.p_square));
            s.move = s.alpha / s.scale, s.beta = t[product] / s.rho, s.rho = t[product];
            s.p_square = s.norm * s.norm + (index ? 0 : s.beta * s.beta * s.p_square);
            return true;
        }, [=](Element at, State& s, auto& loaded) {
            const auto [x, p, r, z] = loaded;
            if (index ? s.is_best : s.saves_x) at.put(index ? BEST : SAVED, x);
            if (!index) at.put(X, x + s.move * p);
            at.put(P, with_applied(r, z) + (index ? 0 : s.beta * p));
        }, index ? first_totals : usual_totals);
    default:
        sweep.run_shared(stage, index, other);
    }
}
