// How far the solve of one system has come, and the rules by which every method starts and stops.
//
// A cycle starts from the true residual b - A x, and takes steps until the recurrence's own estimate meets the aim. The
// system then rests, and the next true residual decides whether it has converged. The x with the best true residual is
// kept in BEST. One that looked best between two true residuals is kept in SAVED, and is measured only if it is needed.
//
// solvers/progress.py has the same rules for the host, and ops/krylov.py lists the same fields.
#pragma once

enum Status { running, resting, converged, exhausted, stagnant, broken };
enum SharedVector { diagonal = -2, absent, B, X, R, Q, Z, BEST, SAVED, own_vectors };
enum Total { product, square, squared_norm, usual_totals, b_square = usual_totals, mb_square, first_totals };

constexpr bool has_m = jacobi || preconditioned;
constexpr double epsilon = sizeof(value_t) == 8 ? 0x1p-52 : 0x1p-23;
constexpr int tolerated = 2;  // cycles that gain nothing
constexpr int caution = 4;    // how many times its drift a residual may be wrong by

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
    double norm, aim, start, age, setbacks, is_cut_short, is_broken;
    double best, best_m, is_best, least, least_m;  // of true residuals, and of M times them
    double a_norm, drift, lowest, saved, saves_x;  // of estimates. See `weigh`
    double source;                                 // the vector that the sweep `recall` is to copy to X, or 0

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

        // A huge x can have a smaller residual by the luck of rounding, but hardly one of half the size.
        const double judged = norm + lesser(norm, caution * drift), nearly = 1 - epsilon;
        is_best = is_met ? best > tolerance || m_norm < best_m : judged < best;
        const bool gains = (is_met ? is_best : norm < least * nearly) || (estimates_mr && m_norm < least_m * nearly);
        if (is_best) best = is_cut_short && !is_met ? judged : norm, best_m = m_norm, drift = 0;
        least = lesser(least, norm), least_m = lesser(least_m, m_norm);
        // The first cycle has been stopped by `most_steps`, in good health.
        if (cycles == 1 && steps >= most_steps && !is_cut_short && best > tolerance && judged < leeway * lesser(best, saved))
            is_best = true, saved = infinity();

        const bool is_stuck = setbacks + !gains > tolerated;
        const bool ends = !isfinite(norm) || is_broken || is_stuck || steps >= most_steps;
        const bool has_strayed = is_cut_short && (saved <= lowest || saved < norm);
        if (isfinite(saved) && (ends || has_strayed)) {
            if (saved < best) drift = 0;
            return source = SAVED, saved = infinity(), false;
        }
        if (ends) {
            if (!is_best && isfinite(best)) source = BEST;
            const bool has_failed = !isfinite(norm) || is_broken || (is_stuck && is_cut_short && cycles == setbacks + 1);
            status = best <= tolerance ? converged : has_failed ? broken : is_stuck ? stagnant : exhausted;
            return false;
        }

        setbacks += !gains, start = estimates_mr ? m_norm : norm;
        double wanted = start * (tolerance / norm);
        if (is_strict || estimates_mr) wanted = lesser(wanted, start * (m_tolerance / m_norm));
        aim = fmax(start * epsilon, ldexp(wanted * (cycles ? 0.9 : 1), -3 * int(setbacks)));
        status = running, cycles++, age = is_cut_short = 0, lowest = saved;
        return true;
    }

    // Takes the estimate for the x that a sweep is about to write, and the length of the move to it, without M. `drift`
    // is how far the rounding of such moves may have taken the residual, since the x in BEST. On a singular system it
    // grows without bound. The sweep that leaves the x that looks best copies it to SAVED, if `saves_x`. So a falling
    // estimate copies nothing.
    __device__ __forceinline__ void weigh(double estimate, double length) {
        drift = fmax(drift, epsilon * a_norm * length);
        const double score = estimate + caution * drift;
        saves_x = !(score < lowest) && lowest < saved;
        if (saves_x) saved = lowest;
        lowest = lesser(lowest, score);
    }

    __device__ __forceinline__ void count_step(double estimate) {
        norm = estimate, steps++, age++;
        if (!(norm * (epsilon * epsilon) < start)) cut_short();  // a residual may come back from a lesser rise
        else if (norm <= aim || steps >= most_steps) status = resting;
    }

    // Ends a cycle that cannot reach its aim, and returns false. If none ever gains, that counts as a breakdown.
    __device__ __forceinline__ bool cut_short() { return status = resting, is_cut_short = true, false; }

    // The same where a new cycle would not help.
    __device__ __forceinline__ bool break_down() { return is_broken = true, cut_short(); }

    __device__ __forceinline__ static double infinity() { return __longlong_as_double(2047ll << 52); }
};
