"""OpenTuner's default ensemble on a recorded space. OpenTuner is needed for nothing else."""

import contextlib
import logging
import math
import random
import tempfile
import warnings

import numpy as np
import opentuner
from opentuner.api import TuningRunManager
from opentuner.measurement.interface import DefaultMeasurementInterface
from opentuner.resultsdb.models import Result
from opentuner.search.manipulator import ConfigurationManipulator, EnumParameter, IntegerParameter

from autotune_lib.search.recorded import TrialCounter
from autotune_lib.search.tree import Tree

_IDLE_PROPOSALS = 300


def run_opentuner(tree: Tree, counter: TrialCounter, seed: int) -> None:
    """Runs OpenTuner with separate parameters for each kernel. An unrecorded proposal maps to the nearest point."""
    random.seed(seed)
    np.random.seed(seed)
    parameters = [EnumParameter("family", list(range(len(tree.families))))] * (len(tree.families) > 1)
    for number, family in enumerate(tree.families):
        for name, ranks in family.axes.items():
            label, top = f"{number}.{name}", int(ranks.max())
            nominal = name in family.nominal
            parameters.append(EnumParameter(label, range(top + 1)) if nominal else IntegerParameter(label, 0, top))

    def nearest(proposal: dict[str, int]) -> int:
        number = proposal.get("family", 0)
        distances = [abs(ranks - proposal[f"{number}.{name}"]) for name, ranks in tree.families[number].axes.items()]
        return int(tree.starts[number] + np.argmin(sum(distances)))

    if not parameters:
        counter(0)
        return
    # OpenTuner writes a log into the working directory.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), warnings.catch_warnings(action="ignore"):
        arguments = opentuner.default_argparser().parse_args(["--database", "sqlite://", "--no-dups", "--quiet"])
        interface = DefaultMeasurementInterface(args=arguments, manipulator=ConfigurationManipulator(parameters))
        manager = TuningRunManager(interface, arguments)
        logging.getLogger("opentuner").setLevel(logging.ERROR)
        idle = 0
        while idle < _IDLE_PROPOSALS:
            before = len(counter.tried)
            if (wanted := manager.get_next_desired_result()) is not None:
                time = counter(nearest(wanted.configuration.data))
                manager.report_result(wanted, Result(time=time, state="OK" if math.isfinite(time) else "ERROR"))
            idle = 0 if len(counter.tried) > before else idle + 1
