"""The docs' tables, made from the lines of results/published. They need no GPU."""

from collections.abc import Callable

from benchmarks.tables import applications, energy, kernels, multigrid, nests, scheduling, tensor_cores, training
from benchmarks.tables.markdown import Lines

# For each file, the tables that it gives. A page names one as `file/function`.
TABLES: dict[str, list[Callable[[Lines], str]]] = {
    "bench": [
        kernels.small_tier,
        kernels.held_out,
        kernels.symmetric_tier,
        kernels.large_tier,
        kernels.reordered,
        kernels.against_tuning,
        kernels.fixed_formats,
    ],
    "symmetric_solves": [kernels.symmetric_solves],
    "host_cost": [kernels.host_cost],
    "steps": [training.step_means, training.steps, training.large_steps],
    "messages": [training.messages],
    "batches": [training.batches],
    "apps": [applications.pagerank],
    "solves": [applications.solve_means, applications.solves],
    "multigrid": [multigrid.times, multigrid.costs],
    "multigrid_steps": [multigrid.steps],
    "first_call": [scheduling.first_call],
    "cold": [scheduling.cold],
    "online": [scheduling.online],
    "search": [scheduling.search],
    "energy": [energy.selectors, energy.speeds, energy.repeatability],
    "polybench": [nests.nest_means, nests.nests],
    "shortlists": [nests.shortlists],
    "tensor_cores": [tensor_cores.paths, tensor_cores.shuffled],
    "clustering": [tensor_cores.clustering],
}


def all_of(name: str, lines: Lines) -> str:
    return "\n\n".join(make(lines) for make in TABLES[name])
