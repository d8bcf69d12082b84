"""How to search. These are fields of the campaign file."""

from typing import Literal

from pydantic import PositiveInt

from autotune_lib.specs.documents import Strict

Strategy = Literal[
    "brute_force", "hierarchical", "random_sample", "genetic_algorithm", "greedy_ils", "simulated_annealing", "pso"
]


class Settings(Strict):
    backend: Literal["cupy", "pycuda"] = "cupy"
    strategy: Strategy = "brute_force"
    max_evaluations: PositiveInt = 40  # for each kernel, or with hierarchical for all; brute_force ignores it
    energy: Literal["none", "winner", "finalists", "all"] = "winner"
