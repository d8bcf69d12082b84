// BiCGSTAB, by van der Vorst. A step is V = A M P with SHADOW . V, `half`, Q = A M R with R . Q and Q . Q, `stabilise`,
// and `redirect`. krylov.cuh has the parameters.
constexpr int most_totals = 5 * systems;
#include "krylov.cuh"

enum Stage { half = own_stages, stabilise, redirect };
enum Vector { P = own_vectors, V, SHADOW, MP };  // M P is in MP and M R in Z, if there is an M
struct State : Progress { double rho, alpha, omega, beta, unscale, p_square; };  // `p_square` is roughly P . P

extern "C" __global__ void __launch_bounds__(block_size, blocks_each) bicgstab(SWEEP_PARAMETERS) {
    const Sweep<State> sweep SWEEP;
    switch (stage) {
    case half:
        return sweep.backwards().run<usual_totals>({R, V, scaling}, [](State& s, Totals t) {
            s.alpha = s.rho / t[product];
            return s.is_running() && (isfinite(s.alpha) || s.cut_short());
        }, [](Element at, State& s, auto& loaded) {
            const auto [old, v, d] = loaded;
            const double r = at.put(R, old - s.alpha * v);
            at.add(squared_norm, r * r);
            if (jacobi) at.put(Z, r * d);
        });
    case stabilise:
        return sweep.backwards().run<usual_totals>({X, R, Q, SHADOW, has_m ? MP : P, has_m ? Z : absent}, [](State& s, Totals t) {
            if (!s.is_running()) return false;
            const double omega = t[product] / t[square];
            s.omega = isfinite(omega) ? omega : 0, s.unscale = 1 / s.scale;
            s.a_norm = fmax(s.a_norm, fabs(t[product] / t[squared_norm]));
            const double next_norm = sqrt(fabs(t[squared_norm] - s.omega * t[product]));  // of R
            s.weigh(next_norm, fabs(s.alpha) * sqrt(s.p_square) + fabs(s.omega) * next_norm);
            return true;
        }, [](Element at, State& s, auto& loaded) {
            const auto [x, old, q, shadow, mp, z] = loaded;
            if (s.saves_x) at.put(SAVED, x);
            at.put(X, x + (s.alpha * mp + s.omega * (has_m ? z : old)) * s.unscale);
            const double r = at.put(R, old - s.omega * q);
            at.add(squared_norm, r * r), at.add(product, shadow * r);
        });
    case redirect:  // `index` says that it starts a cycle
        return sweep.run<0>({R, P, V, scaling}, [=](State& s, Totals t) {
            if (!(index ? s.begins_cycle(t) : s.is_running())) return false;
            if (!index) s.count_step(sqrt(t[squared_norm]));
            if (!s.is_running()) return false;
            const double rho = t[index ? squared_norm : product];
            s.beta = rho / s.rho * (s.alpha / s.omega), s.rho = rho;
            s.p_square = s.norm * s.norm + (index ? 0 : s.beta * s.beta * s.p_square);
            return index || (rho && isfinite(s.beta)) || s.cut_short();
        }, [=](Element at, State& s, auto& loaded) {
            const auto [r, old, v, d] = loaded;
            const double p = at.put(P, index ? at.put(SHADOW, r) : r + s.beta * (old - s.omega * v));
            if (jacobi) at.put(MP, p * d);
            if (index) at.keep_best(s);
        }, index ? first_totals : usual_totals);
    default:
        sweep.run_shared(stage, index, other);
    }
}
