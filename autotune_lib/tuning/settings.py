"""How to search. These are fields of the campaign file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from autotune_lib.database.objectives import Objective, Slowdown
from autotune_lib.specs.documents import Strict

Strategy = Literal[
    "brute_force",
    "hierarchical",
    "eatss",
    "random_sample",
    "genetic_algorithm",
    "greedy_ils",
    "simulated_annealing",
    "pso",
    "bayes_opt",
]
Scope = Literal["none", "winner", "finalists", "all"]


class Settings(Strict):
    backend: Literal["cupy", "pycuda"] = "cupy"
    strategy: Strategy = "brute_force"
    max_evaluations: PositiveInt = 40  # for each kernel, or with hierarchical for all; brute_force ignores it
    energy: Scope = "winner"
    objective: Objective = "time"
    max_slowdown: Slowdown | None = None
    cross_check: bool = False
    timeout_s: Annotated[float, Field(gt=0, le=86_400)] = 60  # for one trial

    @model_validator(mode="before")
    @classmethod
    def _a_budget_means_a_search(cls, fields: Any) -> Any:
        has_budget = isinstance(fields, dict) and "max_evaluations" in fields
        return {"strategy": "hierarchical"} | fields if has_budget else fields

    @model_validator(mode="after")
    def _can_measure(self) -> Self:
        if self.energy == "none" and self.needs_sensor:
            raise ValueError("energy: none contradicts an energy objective and cross_check")
        return self

    @property
    def needs_sensor(self) -> bool:
        return self.objective != "time" or self.cross_check

    @property
    def energy_scope(self) -> Scope:
        """`energy`, widened to what the other settings need."""
        if self.cross_check or (self.objective != "time" and self.strategy == "eatss"):
            return "all"
        return "finalists" if self.objective != "time" and self.energy != "all" else self.energy

    @property
    def trial_objective(self) -> Objective:
        """What a strategy minimises. It is the time, unless every trial's energy is measured."""
        return self.objective if self.energy_scope == "all" else "time"
