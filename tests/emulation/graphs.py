"""What stands in for CUDA graphs in `at.graphed`. A replay runs the step's Python again, so all else is tested."""

from types import SimpleNamespace


class Rerun:
    def __init__(self, run, pool, **_):
        self._run = run
        pool.captures += 1

    def __call__(self):
        return self._run()


def install(patch=setattr):
    from autotune_lib.integrations.graphed import lines, step

    patch(step, "Replay", Rerun)
    patch(step, "Pool", lambda place: SimpleNamespace(place=place, captures=0))
    patch(lines, "_PACKAGES", (*lines._PACKAGES, "tests.emulation.", "tests.conftest.", "tests.pytorch.conftest."))
