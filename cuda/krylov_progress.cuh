// How far the solve of one system has come, and the rules by which every method starts and stops.
//
// A cycle starts from the true residual b - A x, and takes steps until the recurrence's own estimate meets the aim. The
// system then rests, and the next true residual decides whether it has converged. ops/krylov.py lists the same fields.
#pragma once

enum Status { running, resting, converged, exhausted, stagnant, broken };
enum Total { product, square, squared_norm, usual_totals };

constexpr double epsilon = sizeof(value_t) == 8 ? 0x1p-52 : 0x1p-23;
constexpr int tolerated = 2;  // of breakdowns, and of cycles that gain nothing

// The sums that the launches since the last sweep have made for one system.
struct Totals {
    const double* first;
    __device__ __forceinline__ double operator[](int index) const { return first[index * systems]; }
};

struct Progress {
    double status, steps, cycles, most_steps, most_cycles, rtol, atol, shift;
    double scale, is_zero;  // residuals are multiplied by a power of two that brings b near 1
    double b_norm, norm, aim, start, best, age, setbacks, faults;

    __device__ __forceinline__ bool is_running() const { return status == running; }

    // Takes the totals of the sweep `residual`. Returns whether a new cycle begins.
    __device__ bool begins_cycle(Totals totals) {
        if (status != resting) return false;
        b_norm = sqrt(totals[square]), start = norm = sqrt(totals[squared_norm]);
        const double tolerance = fmax(rtol * b_norm, atol * scale);
        if (cycles && !(norm < best * (1 - epsilon))) setbacks++;
        else best = norm;
        if (!isfinite(norm)) status = broken;
        else if (norm <= tolerance) status = converged;
        else if (faults > tolerated || setbacks > tolerated) status = faults ? broken : stagnant;
        else status = steps >= most_steps || cycles >= most_cycles ? exhausted : running;
        aim = fmax(norm * epsilon, ldexp(tolerance * (cycles ? 0.9 : 1), -3 * int(setbacks)));
        age = 0, cycles += is_running();
        return is_running();
    }

    __device__ __forceinline__ void count_step(double estimate) {
        norm = estimate, steps++, age++;
        if (!(norm * epsilon < start)) break_down();
        else if (norm <= aim || steps >= most_steps) status = resting;
    }

    // Ends the cycle, and returns false. After a fatal one, a new cycle would not help.
    __device__ __forceinline__ bool break_down(bool is_fatal = false) {
        status = resting, faults += is_fatal ? tolerated + 1 : 1;
        return false;
    }
};
