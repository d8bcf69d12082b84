import re
from dataclasses import replace

import pytest

from autotune_lib import paths
from autotune_lib.gpu.compiler import compiled
from autotune_lib.matrix.formats import FORMATS
from autotune_lib.specs import table
from autotune_lib.specs.array_spec import shipped
from autotune_lib.specs.documents import read_fields
from autotune_lib.specs.expressions import evaluate
from autotune_lib.specs.hashes import OWN, normalised_source
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.spec import load_spec, read_spec_fields
from autotune_lib.specs.steps import units_of
from tests.kernels.configurations import BASIC, space_of

DIA = (paths.SPECS / "spmv" / "spmv_dia.yaml").read_text().partition("untuned:")[0]  # which a user's may not have
DIA_SOURCE = (paths.KERNELS / "spmv" / "spmv_dia.cu").read_text()


def hash_of_dia():
    """The one that a user's copy must have."""
    return OWN + catalogue()["spmv_dia"].source_hash


def written(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    return load_spec(tmp_path / "spec.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("worth_trying:", "worth_tryng:", "worth_tryng: unknown field"),
        ("version: 1", "version: 2", "version"),
        ("version: 1", "version: 1\nversion: 1", "line 2.*`version` is given twice"),
        ("source: spmv_dia.cu", "source: absent.cu", r"absent\.cu is neither"),
        ("name: spmv_dia", "name: other", "has no kernel called other"),
        ("special_loads: {", "nvml_pwr_limit: {", "observed, never set"),
        ("block_size: {values: [", "block_size: {values: [[1], ", r"parameters\.block_size\.values\.0"),
        ("special_loads: {", "cuda_sm_percentage: {", "observed, never set"),
        ("ceil(rows /", "ceil(rowz /", "launch: `rowz` is unknown"),
        ("threads: block_size", "threads: {x: 1}", r": launch\.threads: [\w ]+ string; launch\.threads: [\w ]+ list$"),
        ("ceil(rows /", "open(rows /", "launch: .* may use only"),
        ("arguments: [rows", "arguments: [rws", "arguments: `rws` is unknown"),
        ("version: 1", "version: 1\nconstants: [nnz]", "constants: `nnz` is unknown"),
        ("  name: dia", "  name: diag", "`diag` is not a format"),
        ("fixed: {block_size: 256", "fixed: {block_size: 257", "fixed: it must give"),
        ("version: 1", "version: 1\nuntuned: {rank: 1}", "untuned: your kernel runs only where"),
        ("source: spmv_dia.cu", "source: spmv_dia.c", "source: write spmv_dia in CUDA"),
        ("  name: dia", "\tname: dia", "line .*not valid YAML"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_names_the_file_and_the_field(tmp_path, old, new, message):
    assert old in DIA
    with pytest.raises(ValueError, match=rf"spec\.yaml.*{message}"):
        written(tmp_path, DIA.replace(old, new))


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(tmp_path):
    (tmp_path / "spmv_dia.cu").write_text("\ufeff" + DIA_SOURCE.replace("\n", "\r\n"))
    spec = written(tmp_path, "\ufeff" + DIA.replace("\n", "\r\n"))
    assert spec.file.model_dump() == catalogue()["spmv_dia"].file.model_dump() | {"untuned": None}
    assert spec.source_hash == hash_of_dia()


def test_the_hash_follows_headers_and_geometry_but_not_the_values(tmp_path):
    original = hash_of_dia()
    assert (
        written(tmp_path, DIA.replace("block_size: {values: [", "block_size: {values: [96, ")).source_hash == original
    )
    assert written(tmp_path, DIA.replace("blocks: ", "blocks: 1 + ")).source_hash != original
    (tmp_path / "spmv_dia.cu").write_text(DIA_SOURCE)
    (tmp_path / "warp.cuh").write_text((paths.HEADERS / "warp.cuh").read_text() + "constexpr int edited = 1;\n")
    assert written(tmp_path, DIA).source_hash != original


def test_the_hash_ignores_comments_and_spacing(tmp_path):
    source = re.sub("//.*", "", DIA_SOURCE).replace(", ", " ,/* a\nnote */").replace(";\n", ";  // it's\n\n")
    (tmp_path / "spmv_dia.cu").write_text(source.replace("    ", "\t").replace(" = ", "="))
    assert written(tmp_path, DIA.replace("rows /", "rows/")).source_hash == hash_of_dia()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a = b + +c;", "a = b ++c;"),
        ("long long a;", "longlong a;"),
        ("#define F(x) y", "#define F (x) y"),
        ("#define A 1\n+ 2", "#define A 1 + 2"),
        ('asm("a  b");', 'asm("a b");'),
        ('f("// x");', 'f("// y");'),
        ("f('\"'); g(1); // \"", "f('\"'); g(2); // \""),
        ("// a \\\nb();", "// a\nb();"),
    ],
)
def test_spacing_that_has_a_meaning_counts(one, other):
    assert normalised_source(one) != normalised_source(other)


def test_the_hash_follows_the_format_s_revision_and_not_its_code(tmp_path, monkeypatch):
    hashes = []
    for changes in ({"build": print}, {"revision": 2}, {"revision": 3}):
        monkeypatch.setitem(FORMATS, "dia", replace(FORMATS["dia"], **changes))
        hashes.append(written(tmp_path, DIA).source_hash)
    monkeypatch.undo()
    assert hashes[0] == hash_of_dia() and len(set(hashes)) == 3


def test_our_own_specs_read_the_same_as_a_user_s():
    for path in paths.SPECS.rglob("*.yaml"):
        assert read_spec_fields(path) == read_fields(path) and read_fields(path)["name"] == path.stem


def test_each_of_our_specs_is_found_and_has_its_source_in_the_folder_of_the_same_name():
    found = [*(spec.path for spec in catalogue().values()), *shipped().values()]
    assert sorted(found) == sorted(paths.SPECS.rglob("*.yaml"))
    assert [path for path in found if not (paths.KERNELS / path.parent.name / f"{path.stem}.cu").is_file()] == []


def test_a_user_s_kernel_includes_our_headers_by_their_bare_names(tmp_path):
    """Ours still find each other, although the user has a header with the name of one."""
    (tmp_path / "numbers.cuh").write_text("#error not ours\n")
    (tmp_path / "k.cu").write_text(
        '#include "add_up.cuh"\n#include "affine/last_block.cuh"\nextern "C" __global__ void k(int rows) {}'
    )
    (tmp_path / "k.yaml").write_text(
        "{version: 1, name: k, operation: spmv, source: k.cu, dtypes: [float32], parameters: {block_size: [32]}, "
        "format: {name: csr}, arguments: [rows], launch: {threads: block_size, blocks: rows}}"
    )
    space = space_of(load_spec(tmp_path / "k.yaml"), "float32", True)
    ((source, name, build),) = units_of(space, space.default())
    assert compiled(source, name, "sm_90", build=build)[0] and "not ours" not in space.spec.source


def test_our_source_in_a_user_s_spec_keeps_our_headers(tmp_path):
    (tmp_path / "warp.cuh").write_text("#error not ours\n")
    (tmp_path / "k.yaml").write_text("{version: 1, operation: spmv, extends: spmv_dia, compiler_options: -I.}")
    space = space_of(load_spec(tmp_path / "k.yaml"), "float32", True)
    ((source, name, build),) = units_of(space, space.default())
    assert compiled(source, name, "sm_90", build=build)[0] and "not ours" not in space.spec.source


@pytest.mark.parametrize("text", ["().__class__", "__import__('os')", "1 in 2", "[1] * 5", "lambda: 1", "'a'"])
def test_an_expression_is_only_arithmetic(text):
    with pytest.raises(ValueError, match="may use only"):
        evaluate(text, {})


def test_an_inactive_parameter_has_one_value():
    legal = table.legal(space_of(catalogue()["spmv_dia"], "float32", True)).configurations()
    assert {c["prefetch_type"] for c in legal if c["prefetch_factor"] == 0} == {0}
    assert {c["prefetch_type"] for c in legal if c["prefetch_factor"] > 0} == {0, 1}


@pytest.mark.parametrize("name", BASIC)
@pytest.mark.parametrize("row_mean", [0, 0.5, 3, 40, 700, 10**6])
def test_the_default_is_always_legal(name, row_mean):
    for rows in (1, 1000, 10**7):
        variables = {"rows": rows, "cols": rows, "nnz": rows * row_mean, "row_mean": row_mean, "row_max": 3 * row_mean}
        for dtype in catalogue()[name].file.dtypes:
            least = 4 if name == "spmm_panels" else 1
            for width in (1, 2, 7, 16, 100, 602, 4096) if catalogue()[name].file.untuned else (least,):
                space = space_of(catalogue()[name], dtype, True, width, **variables)
                assert space.is_legal(space.default())


def test_a_spec_extends_one_of_ours(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        """{version: 1, operation: gmres, extends: gmres, restrictions: block_size > 128,
        parameters: {block_size: {values: [256, 512]}}}"""
    )
    mine, ours = load_spec(path).file, catalogue()["gmres"].file
    assert mine.restrictions == [*ours.restrictions, "block_size > 128"] and len(ours.restrictions) == 2
    assert mine.parameters["block_size"] == ours.parameters["block_size"].model_copy(update={"values": [256, 512]})
    assert (mine.launch, mine.untuned) == (ours.launch, None)
    path.write_text("{version: 1, operation: cg, extends: ../cg}")
    with pytest.raises(ValueError, match="is none of our kernels: choose from attend"):
        load_spec(path)


@pytest.mark.parametrize(("row_max", "is_out"), [(8, True), (5000, False)])
def test_an_input_alone_can_rule_a_kernel_out(row_max, is_out):
    space = space_of(catalogue()["spmv_teams"], "float32", True, row_mean=8, row_max=row_max, nnz=10_000)
    assert table.is_ruled_out(space) == is_out == (len(table.worth_trying(space)) == 0)
