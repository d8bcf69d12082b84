// Restarted GMRES, preconditioned on the left, with classical Gram-Schmidt. krylov.cuh has the parameters.
//
// Step `index` is BASIS[index + 1] = M A BASIS[index], `project` and `subtract`. A basis vector is stored before its
// length is known, so that is kept beside it, and a step's rotation waits for the next sweep. A cycle ends with `solve`
// and `combine`. Only block 0 writes the small least-squares problem, which follows the sums in `scalars`.
constexpr int most_totals = 1024;
#include "krylov.cuh"

enum Stage { begin = own_stages, project, subtract, look, solve, combine };
enum Round { only, first_of_two, second };  // of Gram-Schmidt, which `other` gives
enum Vector { BASIS = own_vectors };
struct State : Progress { double is_pending, pivot, least_pivot, growth, shrink, rest, misses; };

struct Column { double inverse_length, cosine, sine, weight; };
constexpr int group = jacobi ? 7 : 8;  // the basis vectors that a thread has in flight. The diagonal takes registers too
__shared__ double factors[most_totals], cosines[most_totals], sines[most_totals];

struct SmallProblem {
    Column* columns;
    double* triangle;  // column j starts at j * capacity
    int capacity;

    __device__ __forceinline__ SmallProblem(const Sweep<State>& sweep) : capacity(sweep.capacity) {
        columns = (Column*)((double*)sweep.sums_of_bank(banks) + sweep.system() * capacity * (capacity + 4));
        triangle = (double*)(columns + capacity);
    }

    // Ends the last step, now that its vector's length is known. Returns whether the cycle goes on.
    __device__ bool rotate(State& s, Totals t) const {
        if (!(s.is_running() && s.is_pending)) return s.is_running();
        const double length = sqrt(t[0]), below = length * s.growth, gamma = hypot(s.pivot, below);
        if (!(gamma > s.least_pivot)) return s.cut_short();
        const double cosine = s.pivot / gamma, sine = below / gamma;
        if (const int j = s.age; blockIdx.x == 0) {
            columns[j].cosine = cosine, columns[j].sine = sine, columns[j].weight = cosine * s.rest;
            columns[j + 1].inverse_length = 1 / length, triangle[j * capacity + j] = gamma;
        }
        s.rest *= -sine, s.is_pending = 0;
        s.count_step(fabs(s.rest));
        return s.is_running();
    }

    // Works column j of the Hessenberg matrix out from the inner products, which are in `unit`s. After its last round
    // it applies the earlier rotations, and returns the last element.
    __device__ double add_column(int j, int round, double unit, Totals t, int system) const {
        double* column = triangle + j * capacity;
        const auto element = [&](int i) { return t[i] * factors[i * systems + system] * unit + (round == second ? column[i] : 0); };
        if (round == first_of_two) {
            for (int i = 0; i <= j; i++) column[i] = element(i);
            return 0;
        }
        double upper = element(0);
        for (int i = 0; i < j; i++) {
            const double lower = element(i + 1), cosine = cosines[i * systems + system], sine = sines[i * systems + system];
            column[i] = cosine * upper + sine * lower;
            upper = cosine * lower - sine * upper;
        }
        return upper;
    }

    // Solves for the `weights` of the first `count` columns. Returns the size of the rounding errors in their sum.
    __device__ double substitute_back(int count, double* weights) const {
        double squares = 0;
        for (int i = 0; i < count; i++) weights[i * systems] = columns[i].weight;
        for (int j = count - 1; j >= 0; j--) {
            const double weight = weights[j * systems] /= triangle[j * capacity + j];
#pragma unroll 4
            for (int i = 0; i < j; i++) {
                const double term = triangle[j * capacity + i] * weight;
                weights[i * systems] -= term, squares += term * term;
            }
        }
        return epsilon * sqrt(squares);
    }

    // Turns the weights into those of the stored basis vectors in the solution. The last columns of a nearly singular
    // problem add more in rounding errors than they gain, so `age` is cut to those that are worth their place.
    __device__ void solve(State& s, double* weights) const {
        double rest = fabs(s.rest), lowest = s.infinity();
        int count = s.age;
        while (true) {
            const double noise = substitute_back(count, weights);
            if (rest + noise < lowest) lowest = rest + noise, s.age = count;
            if (!count || noise <= rest / 1024) break;
            for (const int fewer = count * 7 / 8; count > fewer;) rest = hypot(rest, columns[--count].weight);
        }
        if (count != s.age) substitute_back(s.age, weights);
        for (int j = 0; j < s.age; j++) columns[j].weight = weights[j * systems] * columns[j].inverse_length;
    }
};

template <typename Weight>
__device__ __forceinline__ double combination(Element at, int count, Weight weight) {
    double sum = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += group) {
        double values[group];
#pragma unroll
        for (int each = 0; each < group; each++) values[each] = first + each < count ? at.get(BASIS + first + each) : 0;
#pragma unroll
        for (int each = 0; each < group; each++)
            if (first + each < count) sum += weight((first + each) * systems + threadIdx.x % systems) * values[each];
    }
    return sum;
}

extern "C" __global__ void __launch_bounds__(block_size, blocks_each) gmres(SWEEP_PARAMETERS) {
    const Sweep<State> sweep SWEEP;
    const SmallProblem small(sweep);
    const int newest = BASIS + index + 1, system = sweep.system();
    const auto rotate = [&](State& s, Totals t) { return small.rotate(s, t); };
    switch (stage) {
    case begin:
        return sweep.run<0>({R, applied}, [&](State& s, Totals t) {
            // After a cycle in which M r has met its aim and r has not, the next must aim lower.
            s.misses += has_m && s.status == resting && s.age && s.norm <= s.aim;
            if (!s.begins_cycle(t, has_m)) return false;
            if (!(s.start > 0 && isfinite(s.start))) s.break_down();
            s.aim = fmax(s.start * epsilon, ldexp(s.aim, -2 * int(s.misses)));
            if (blockIdx.x == 0) small.columns[0].inverse_length = 1;
            s.rest = s.norm = s.start, s.shrink = 1 / s.start, s.is_pending = 0;
            return true;
        }, [](Element at, State& s, auto& loaded) {
            at.put(BASIS, with_applied(loaded[0], loaded[1]) * s.shrink), at.keep_best(s);
        }, first_totals);
    case project:  // the newest vector's inner products with every other and with itself
        for (int first = BASIS; first <= newest; first += group) {
            const bool scales = jacobi && first == BASIS && other != second;  // the first pass applies Jacobi's M
            int ids[group + 2] = {newest};
            ids[group + 1] = scales ? diagonal : absent;
#pragma unroll
            for (int each = 0; each < group; each++) ids[each + 1] = first + each <= newest ? first + each : absent;
            sweep.backwards().pass<group>(ids, [&] {
                if (first == BASIS) return sweep.settle(rotate, 1);
                __syncthreads();
                return is_active[system];
            }, [=](Element at, State&, auto& loaded) {
                const double u = scales ? at.put(newest, loaded[0] * loaded[group + 1]) : loaded[0];
#pragma unroll
                for (int each = 0; each < group; each++) at.add(each, u * (scales && BASIS + each == newest ? u : loaded[each + 1]));
            }, sweep.sums(1) + (first - BASIS) * systems, min(group, newest + 1 - first));
        }
        return;
    case subtract:
        return sweep.pass<1>({newest}, [&] {
            for (int place = threadIdx.x; place < (index + 1) * systems; place += block_size) {
                const Column column = small.columns[place / systems];
                factors[place] = column.inverse_length, cosines[place] = column.cosine, sines[place] = column.sine;
            }
            return sweep.settle([&](State& s, Totals t) {
                if (!s.is_running()) return false;
                const double length = sqrt(t[index + 1]);
                if (!(isfinite(length) && (length > 0 || other == second))) return s.cut_short();
                const double unit = other == second ? s.growth : factors[index * systems + system];
                s.shrink = length ? 1 / length : 0, s.growth = length * unit, s.is_pending = other != first_of_two;
                if (other != second) s.least_pivot = epsilon * s.growth;
                if (blockIdx.x == 0) s.pivot = small.add_column(index, other, unit, t, system);
                return true;
            }, index + 2);
        }, [=](Element at, State& s, auto& loaded) {
            const auto weight = [](int place) { return totals[place] * factors[place] * factors[place]; };
            const double u = at.put(newest, (loaded[0] - combination(at, index + 1, weight)) * s.shrink);
            at.add(0, u * u);
        }, sweep.sums(1));
    case look:
        return void(sweep.settle(rotate, 1));
    case solve:
        return void(sweep.settle([&](State& s, Totals t) {
            if (rotate(s, t)) s.status = resting;
            if (s.status == resting && blockIdx.x == 0) small.solve(s, factors + system);
            return false;
        }, 1));
    case combine:
        return sweep.pass<0>({X}, [&] {
            for (int place = threadIdx.x; place < capacity * systems; place += block_size)
                factors[place] = small.columns[place / systems].weight;
            return sweep.settle([](State& s, Totals) { return s.status == resting; }, 0);
        }, [](Element at, State& s, auto& loaded) {
            at.put(X, loaded[0] + combination(at, s.age, [](int place) { return factors[place]; }) / s.scale);
        }, nullptr);
    default:
        sweep.run_shared(stage, index, other);
    }
}
