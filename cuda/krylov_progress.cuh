// How far the solve of one system has come, and the rules by which every method starts and stops.
//
// A cycle starts from the true residual b - A x, and takes steps until the recurrence's own estimate meets the aim. The
// system then rests, and the next true residual decides whether it has converged. The x with the best true residual is
// kept in BEST. One that looked best between two true residuals is kept in SAVED, and is measured only if it is needed.
//
// runtime/solve_progress.py has the same rules for the host, and ops/krylov.py lists the same fields.
#pragma once

enum Status { running, resting, converged, exhausted, stagnant, broken };
enum SharedVector { diagonal = -2, absent, B, X, R, Q, Z, BEST, SAVED, own_vectors };
enum Total { product, square, squared_norm, usual_totals, b_square = usual_totals, mb_square, first_totals };

constexpr bool has_m = jacobi || preconditioned;
constexpr double epsilon = sizeof(value_t) == 8 ? 0x1p-52 : 0x1p-23;
constexpr int tolerated = 2;  // of breakdowns, and of cycles that gain nothing

__device__ __forceinline__ double lesser(double known, double other) { return other < known ? other : known; }

// The sums that the launches since the last sweep have made for one system.
struct Totals {
    const double* first;
    __device__ __forceinline__ double operator[](int index) const { return first[index * systems]; }
};

struct Progress {
    double status, steps, cycles, most_steps, leeway, rtol, atol, shift;
    double scale, is_zero;  // residuals are multiplied by a power of two that brings b and M b near 1
    double b_norm, mb_norm, is_strict;  // a strict solve also holds M r to the tolerance
    double norm, aim, start, age, setbacks, faults, is_cut_short;
    double best, best_m, least_m, is_best;        // of true residuals, and of M times them
    double least, noise, lowest, saved, saves_x;  // of estimates. See `weigh`
    double source;                                // the vector that the sweep `recall` is to copy to X, or 0

    __device__ __forceinline__ bool is_running() const { return status == running; }

    // Takes the totals of the sweep `residual`. Returns whether a new cycle begins, whose first sweep must then copy X to
    // BEST if `is_best`. A method that `estimates_mr` estimates the norm of M r, and not of r.
    __device__ bool begins_cycle(Totals totals, bool estimates_mr = false) {
        if (status != resting) return false;
        b_norm = sqrt(totals[b_square]), norm = sqrt(totals[squared_norm]), source = 0;
        if (!isfinite(b_norm)) return status = broken, false;
        const double m_norm = has_m ? sqrt(totals[square]) : norm, tolerance = fmax(rtol * b_norm, atol * scale);
        if (!cycles) mb_norm = !has_m ? b_norm : totals[mb_square] ? sqrt(totals[mb_square]) : m_norm;
        const double share = tolerance / b_norm, m_tolerance = share * mb_norm;
        const bool is_met = norm <= tolerance, m_lags = has_m && m_norm > m_tolerance;
        // A few large rows can hide all the others from the norm of r. M r then has under half of the wanted digits.
        if (is_met && m_lags && m_norm > sqrt(share) * mb_norm) is_strict = true;
        if (is_met && !(is_strict && m_lags)) return status = converged, false;

        is_best = is_met ? best > tolerance || m_norm < best_m : norm < best;
        const bool gains = (is_met ? is_best : norm < best * (1 - epsilon)) || (estimates_mr && m_norm < least_m * (1 - epsilon));
        if (is_best) best = norm, best_m = m_norm;
        least_m = lesser(least_m, m_norm);
        if (lowest < saved) saved = infinity();  // X itself looked better
        if (cycles == 1 && steps >= most_steps && !is_cut_short && best > tolerance && norm < leeway * lesser(best, saved))
            is_best = true, saved = infinity();
        const bool is_stuck = faults > tolerated || setbacks + !gains > tolerated;
        const bool ends = !isfinite(norm) || is_stuck || steps >= most_steps;
        if (saved < (ends ? best : is_cut_short ? norm : 0)) return source = SAVED, lowest = saved = infinity(), false;
        if (ends) {
            if (!is_best && isfinite(best)) source = BEST;
            status = best <= tolerance ? converged : !isfinite(norm) || (is_stuck && faults) ? broken : is_stuck ? stagnant : exhausted;
            return false;
        }

        setbacks += !gains, least = start = estimates_mr ? m_norm : norm;
        double wanted = start * (tolerance / norm);
        if (is_strict || estimates_mr) wanted = lesser(wanted, start * (m_tolerance / m_norm));
        aim = fmax(start * epsilon, ldexp(wanted * (cycles ? 0.9 : 1), -3 * int(setbacks)));
        status = running, cycles++, age = noise = is_cut_short = 0, lowest = saved;
        return true;
    }

    // Takes the estimate for the x that a sweep is about to write, and how far rounding may have taken the true residual
    // from it. Their sum is lowest for the x that looks best. The sweep that leaves this x copies it to SAVED, if `saves_x`.
    __device__ __forceinline__ void weigh(double estimate, double rounding) {
        noise = fmax(noise, rounding);
        const bool is_lowest = estimate + noise < lowest;
        saves_x = !is_lowest && lowest < saved;
        if (saves_x) saved = lowest;
        if (is_lowest) lowest = estimate + noise;
    }

    // For a method whose residual can rise. A rise by some factor shows a condition number of about its square.
    __device__ __forceinline__ void weigh(double estimate) {
        least = lesser(least, estimate);
        weigh(estimate, estimate > least ? epsilon * estimate * (estimate / least) : 0);
    }

    __device__ __forceinline__ void count_step(double estimate) {
        norm = estimate, steps++, age++;
        if (!(norm * epsilon < start)) break_down();
        else if (norm <= aim || steps >= most_steps) status = resting;
    }

    // Ends a cycle that cannot reach its aim, and returns false.
    __device__ __forceinline__ bool cut_short() { return status = resting, is_cut_short = true, false; }

    // After a fatal one, a new cycle would not help.
    __device__ __forceinline__ bool break_down(bool is_fatal = false) {
        faults += is_fatal ? tolerated + 1 : 1;
        return cut_short();
    }

    __device__ __forceinline__ static double infinity() { return __longlong_as_double(2047ll << 52); }
};
