from pathlib import Path

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.generators.nests.folders import resolved
from autotune_lib.programs.problem import Problem
from autotune_lib.specs.array_spec import load_array_spec
from autotune_lib.specs.steps import in_order
from tests.affine.conftest import tuner  # noqa: F401

pytest.importorskip("islpy")


class CNest:
    """A function in a C file, which is run on the device and as gcc compiles it."""

    may_use_cublas = False

    def __init__(self, text, device, put, name="nest.c", **preprocessing):
        self.path, self._device, self._put, self._preprocessing = Path(name), device, put, preprocessing
        self.path.write_text(text)
        self.spec = load_array_spec(resolved(self.path.resolve(), **{"defines": {}, "includes": []} | preprocessing))

    def inputs(self, sizes, dtype=None):
        file, made = self.spec.file, self.spec.make_inputs(**sizes, rng=np.random.default_rng(0))
        return {
            name: np.asarray(made[name], each.dtype or dtype or file.dtypes[0]) for name, each in file.operands.items()
        }

    def on_device(self, sizes, inputs):
        given = {name: self._put(each, each.dtype) if each.ndim else each.item() for name, each in inputs.items()}
        with at.options(deterministic=not self.may_use_cublas):
            at.kernel(self.path, **self._preprocessing)(**sizes, **given)
        return {name: each.get() for name, each in given.items() if name in self.spec.file.arrays}

    def check(self, dtype=None, change=None, **sizes):
        inputs = self.inputs(sizes, dtype)
        if change:
            change(**inputs)
        results, written = self.spec.reference(**sizes, **inputs), self.spec.file.written
        expected = inputs | dict(zip(written, results if written[1:] else [results], strict=True))
        for name, found in self.on_device(sizes, inputs).items():
            if found.dtype.kind != "f":
                np.testing.assert_array_equal(found, expected[name], err_msg=name)
                continue
            tolerance = 2000 * np.finfo(found.dtype).eps
            largest = np.abs(expected[name][np.isfinite(expected[name])]).max(initial=0)
            np.testing.assert_allclose(found, expected[name], 0, tolerance * largest, err_msg=name)

    def space(self, **sizes):
        problem = Problem.of_arrays(self._device, self.spec, self.spec.file.dtypes[0], self.spec.file.sizes | sizes)
        return problem.space(self.spec)

    def launches(self, **sizes):
        return len(list(in_order(space := self.space(**sizes), space.default())))


@pytest.fixture
def nest(device, put):
    return lambda text, **preprocessing: CNest(text, device, put, **preprocessing)
