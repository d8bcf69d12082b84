"""Tuning problems in the T1 format."""

import json
import re

import numpy as np
import pytest

import autotune_lib as at
from autotune_lib.specs.array_spec import load_array_spec, t1_behind

SOURCE = """__constant__ float weights[4];
__global__ void blur(float* out, const float* in, const float* unread, float gain, int width) {
    for (int t = 0; t < tile; t++) {
        const int x = (blockIdx.x * tile + t) * block_size_x + threadIdx.x, y = blockIdx.y;
        float sum = 0;
        for (int tap = 0; tap < taps && x < width; tap++) sum += weights[tap] * in[y * (width + taps - 1) + x + tap];
        if (x < width - (tile == 4)) out[y * width + x] = gain * sum;
    }
}"""


def vector(name, size, **fields):
    return {"Name": name, "Type": "float", "MemoryType": "Vector", "Size": size, "FillType": "Random"} | fields


def problem():
    parameters = [
        {"Name": "block_size_x", "Type": "int", "Values": "[16] + list(range(32, 64 + 1, 32))", "Default": [32]},
        {"Name": "tile", "Type": "int", "Values": "[2**i for i in range(3)]", "Default": 7},
        {"Name": "taps", "Type": "int", "Values": "[3]"},
        {"Name": "idle", "Type": "bool", "Values": "[true, false]"},
    ]
    arguments = [
        vector("out", "ProblemSize[0] * ProblemSize[1]", AccessType="WriteOnly", FillType="Constant", FillValue=0.0),
        vector("in", "(ProblemSize[0] + max(taps) - 1) * ProblemSize[1]", AccessType="ReadOnly"),
        vector("weights", 3, AccessType="ReadOnly", MemType="Constant"),
        {"Name": "the gain", "Type": "float", "MemoryType": "Scalar", "FillValue": 5e-1},
        {"Type": "int32", "MemoryType": "Scalar", "FillValue": 70},
    ]
    kernel = {"Language": "CUDA", "KernelName": "blur", "KernelFile": "blur.cu", "CompilerOptions": ["-std=c++11"]}
    kernel |= {"LocalSize": {"X": "block_size_x", "Y": "1"}, "GlobalSize": {"X": "1"}, "Arguments": arguments}
    kernel |= {"ProblemSize": [70, 2], "GridDivX": ["block_size_x", "tile"], "Stream": None}
    conditions = [{"Expression": "32 <= block_size_x * tile <= 128", "Parameters": ["block_size_x", "tile"]}]
    space = {"TuningParameters": parameters, "Conditions": conditions}
    return {"General": {"OutputFormat": "JSON"}, "ConfigurationSpace": space, "KernelSpecification": kernel}


@pytest.fixture
def save(project):
    def save(content, **changes):
        content["KernelSpecification"] = {
            k: v for k, v in (content["KernelSpecification"] | changes).items() if v != ()
        }
        project.write("", files={"blur.cu": SOURCE}).spec = project.folder / "blur.json"
        project.spec.write_text(json.dumps(content, indent="\t"), "utf-8-sig", newline="\r\n")
        return project

    return save


def test_a_file_of_kernel_tuner_s_is_tuned_and_called(save, put):
    output = (project := save(problem())).tune()
    assert "7 (2 failed)" in output and "wrong result: out[69]" in output and "uses idle" in output
    assert "no reference" in output and "the default, block_size_x=32, tile=1" in output
    arrays = [put(each, "float32") for each in (np.zeros(140), np.ones(144), [1, 2, 3])]
    assert at.kernel(project.spec).explain(*arrays).basis == "record"
    assert at.kernel(project.spec)(*arrays).get().tolist() == [3] * 140
    with pytest.raises(ValueError, match="no Python reference"):
        at.kernel(project.spec)(*(each.get() for each in arrays))
    assert project.compiled_for_hopper()


@pytest.mark.parametrize(("kind", "x"), [("CUDA", "ceil(70 / (block_size_x * tile))"), ("OpenCL", "ceil(70 / tile)")])
def test_a_file_of_ktt_s_with_expected_numbers(save, tmp_path, kind, x):
    content = problem()
    out, given, weights, *_ = content["KernelSpecification"]["Arguments"]
    out["Size"] = 140
    given |= {"Size": 144, "FillType": "BinaryRaw", "DataSource": "in.bin"}
    weights |= {"FillType": "Generator", "DataSource": "i == 0", "MemoryType": "Symbol"}
    content["KernelSpecification"]["Arguments"].insert(2, vector("", 1, Type="float4", AccessType="ReadOnly"))
    np.arange(144, dtype="float32").tofile(tmp_path / "in.bin")
    expected = {"Name": "e", "TargetName": "out", "FillType": "Generator", "DataSource": "(i + 2 * (i // 70)) / 2"}
    changes = {"ProblemSize": (), "GlobalSizeType": kind, "GlobalSize": {"X": x, "Y": "2"}}
    output = save(content, **changes, ReferenceArguments=[expected]).tune()
    assert "7 (2 failed)" in output and "no reference" not in output
    np.ones(144, "float32").tofile(tmp_path / "in.bin")
    assert "7 of 7: wrong result" in save(content).tune(fails=True)


def test_its_search_and_budget_hold_unless_the_command_gives_others(save):
    budget = [{"Type": "ConfigurationCount", "BudgetValue": 3}]
    project = save(problem() | {"Search": {"Name": "MCMC"}, "Budget": budget})
    project.tune()
    assert len(project.trials()) == 3
    project.tune("--strategy", "brute_force")
    assert len(project.trials()) == 7


@pytest.mark.parametrize("default", ["64", "[64]", ["64"], 64.0])
def test_a_default_as_text_and_a_budget_that_is_no_list(save, default):
    content = problem() | {"Budget": {"Type": "ConfigurationCount", "BudgetValue": 3}}
    content["ConfigurationSpace"]["TuningParameters"][0]["Default"] = default
    path = save(content).spec
    assert int(load_array_spec(path).file.parameters["block_size_x"].default) == 64
    assert t1_behind(path).search_settings([]) == {"max_evaluations": 3}


def test_a_campaign_takes_it(save, autotune, tmp_path):
    source = "void blur(float* out) { for (int i = 0; i < 140; i++) out[i] = block_size_x * tile > 64; out[0] = 1; }"
    project = save(problem(), Language="C", KernelFile="blur.c", Arguments=[vector("out", 140)])
    (project.folder / "blur.c").write_text(source)
    (project.folder / "campaign.yaml").write_text("kernels: blur.json")
    assert "there is no reference" in autotune("campaign", project.folder / "campaign.yaml")
    assert "there is no reference" in next(tmp_path.rglob("report.html")).read_text()


def test_a_spec_mends_one_and_gives_it_a_reference(save):
    project = save(problem(), Language="OpenCL", KernelFile="absent.cl")
    (project.folder / "mended").mkdir()
    (project.folder / "mended" / "blur.py").write_text("def blur(out): return out + 1")
    project.spec = project.folder / "mended" / "blur.yaml"
    project.spec.write_text("{extends: ../blur.json, source: ../blur.cu, reference: blur.py}")
    assert "7 of 7: wrong result" in project.tune(fails=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"CUDA"', '"OpenCL"', "Language is OpenCL"),
        ('"blur.cu"', '"absent.cu"', "there is no file absent.cu"),
        ('"KernelName"', '"Kernelname"', r"KernelSpecification\.KernelName: Field required"),
        ('"[3]"', "\"[open('ran', 'w')]\"", "the Values of taps: .* may use only"),
        ('"[3]"', '"range(10**9)"', "the limit of 10,000 values"),
        ('"[3]"', '"[9**9**9]"', "the limit of 1e"),
        ('"32 <= ', "\"open('ran', 'w') and 32 <= ", "restrictions: .* may use only"),
        ("max(taps)", "open('ran', 'w')", "may use only"),
        ('"FillType": "Random"', '"FillType": "Script"', "the FillType Script is not read"),
        ('"Type": "int32"', '"Type": "custom"', "the Type custom"),
        ('"ProblemSize": [', '"Other": [', "give ProblemSize, or GlobalSize with a GlobalSizeType"),
        ('"Name": "taps"', '"Name": "tile"', "tile is given twice"),
        ('"Name": "idle"', '"Name": "nvml_gr_clock"', "never set"),
        ('"General"', "General", "line 2: not valid JSON"),
    ],
    ids=range(14),
)
def test_a_mistake_is_named_and_nothing_is_run(save, tmp_path, old, new, message):
    path = save(problem()).spec
    text = path.read_text("utf-8-sig")
    assert old in text
    path.write_text(text.replace(old, new))
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{message}"):
        load_array_spec(path)
    assert not list(tmp_path.rglob("ran"))
