"""The kernels that store symmetric values once, or blocks, and how a matrix is found to suit them."""

import numpy as np
import pytest
import scipy.sparse

import autotune_lib as at
from autotune_lib.matrix.csr import to_host
from autotune_lib.matrix.formats.stored import Unsuitable
from autotune_lib.ops.sparse import Request
from autotune_lib.programs.candidate import Candidate
from autotune_lib.selection import estimate, probe
from autotune_lib.specs.registry import catalogue
from autotune_lib.specs.spec import load_spec
from autotune_lib.specs.table import legal
from tests.kernels.configurations import STRUCTURED, problem_of
from tests.kernels.spmv_runner import Runner
from tests.matrices import csr, signed


def mesh(unknowns, nodes=70, offsets=(1, 7), values="distinct", is_symmetric=True, holes=0):
    """A SciPy matrix of dense blocks, of which the last row and column are empty."""
    pattern = sum(np.eye(nodes, k=each) for each in (0, *offsets))
    pattern[-1], pattern[:, -1] = 0, 0
    dense = np.kron(pattern + pattern.T > 0, np.ones((unknowns, unknowns)))
    numbers = signed(dense.size).reshape(dense.shape)
    numbers = {"distinct": numbers, "floats": numbers.astype("float32"), "few": np.ceil(3 * abs(numbers))}[values]
    numbers = numbers * (np.arange(dense.size).reshape(dense.shape) % 23 >= holes)
    numbers = np.triu(numbers) + np.triu(numbers, 1).T if is_symmetric else numbers
    return scipy.sparse.csr_array(dense * numbers)


def as_csr(matrix):
    return csr(matrix.indptr, matrix.indices, matrix.data, matrix.shape)


def problem(device, matrix, dtype="float64"):
    with device.setup():
        return problem_of(device, matrix, "spmv", Request(dtype))


def runner(device, name, matrix, dtype="float64", **given):
    configuration = problem(device, matrix, dtype).space(catalogue()[name]).default(given)
    return Runner(device, Candidate(name, configuration), matrix, dtype)


@pytest.mark.parametrize("name", STRUCTURED)
def test_configurations(device, name):
    matrix = as_csr(mesh(3))
    configurations = legal(problem(device, matrix).space(catalogue()[name])).configurations()
    for configuration in configurations[:: len(configurations) // 5 | 1]:
        Runner(device, Candidate(name, configuration), matrix, "float64").check()


@pytest.mark.parametrize(
    ("unknowns", "dtype", "values"),
    [
        (2, "float32", "distinct"),
        (3, "float64", "few"),
        (4, "float64", "floats"),
        (5, "float32", "few"),
        (6, "float64", "distinct"),
    ],
)
def test_each_size_of_block_and_of_value(device, unknowns, dtype, values):
    matrix = as_csr(mesh(unknowns, values=values, holes=1))
    assert problem(device, matrix, dtype).variables["node_unknowns"] == unknowns
    runner(device, "spmv_blocks", matrix, dtype).check()
    runner(device, "spmv_half_dia", matrix, dtype).check()
    runner(device, "spmv_blocks", as_csr(mesh(unknowns, values=values, is_symmetric=False)), dtype).check()


@pytest.mark.parametrize("reach", [31_999, 40_000])
def test_columns_on_either_side_of_16_bits(device, reach):
    graph = scipy.sparse.diags_array([1.0, 2.0, 1.0], offsets=[-reach + 1, 0, reach - 1], shape=(reach + 9, reach + 9))
    runner(device, "spmv_blocks", as_csr(scipy.sparse.kron(graph, [[1, 2], [2, 3]], "csr"))).check()


@pytest.mark.parametrize("name", STRUCTURED)
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_poison_reaches_only_the_rows_that_use_it(device, name, poison):
    matrix, x = abs(mesh(3, holes=2)), np.ones(210)
    x[[0, 100, 209]] = poison
    matrix.data[np.flatnonzero(matrix.tocoo().row == matrix.indices)[[50, 51]]] = poison
    np.testing.assert_allclose(runner(device, name, as_csr(matrix))(x), matrix @ x)


def test_one_bit_breaks_the_symmetry_and_the_order_of_columns_does_not(device):
    matrix = mesh(3)
    backwards = np.concatenate([np.arange(*each)[::-1] for each in zip(matrix.indptr, matrix.indptr[1:], strict=False)])
    runner(
        device,
        "spmv_blocks",
        csr(matrix.indptr, matrix.indices[backwards], matrix.data[backwards], matrix.shape),
        mirrored=1,
    ).check()
    matrix.data[500] = np.nextafter(matrix.data[500], 9)
    with pytest.raises(Unsuitable):
        runner(device, "spmv_half_dia", as_csr(matrix))


@pytest.mark.parametrize("name", STRUCTURED)
def test_a_repeated_entry_is_refused(device, name):
    matrix = mesh(3)
    repeated = csr(
        [0, *matrix.indptr[1:] + 1], [matrix.indices[1], *matrix.indices], [matrix.data[1], *matrix.data], matrix.shape
    )
    with pytest.raises(Unsuitable, match="repeated"):
        runner(device, name, repeated)


@pytest.fixture(params=STRUCTURED)
def winner(request, monkeypatch):
    """A kernel that the estimate picks for any symmetric matrix that it takes."""
    kernels = estimate.Estimate.kernels

    def preferring(self, *arguments, **named):
        if self._problem.variables["has_symmetric_values"]:
            default = self._problem.space(catalogue()[request.param]).default()
            yield estimate._estimated(Candidate(request.param, default), 1.0)
        yield from kernels(self, *arguments, **named)

    monkeypatch.setattr(estimate.Estimate, "kernels", preferring)
    return request.param


@pytest.mark.parametrize("M", [None, "amg"])
def test_a_solve(put, winner, M):
    springs = abs(mesh(3, nodes=500))
    matrix = (scipy.sparse.diags_array(springs.sum(1) + 0.01) - springs).tocsr()
    with at.options(mode="estimate"):
        x, info = at.linalg.cg(A := at.SparseMatrix(matrix), b := put(signed(1500)), rtol=1e-10, M=M)
        assert not info and at.explain("spmv", A, b).kernel == winner
    np.testing.assert_allclose(matrix @ to_host(x), signed(1500), atol=1e-8)


def test_new_values_need_not_be_symmetric(put, winner):
    matrix, x = mesh(3), put(signed(210))
    A, kernels = at.SparseMatrix(matrix), []
    for values in (matrix.data, signed(matrix.nnz, 7), 2 * matrix.data):
        with at.options(mode="estimate"):
            plan = at.plan("spmv", A.with_values(values), x)
        expected = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape) @ signed(210)
        np.testing.assert_allclose(to_host(plan(x)), expected)
        kernels.append(plan.explanation.kernel == winner and plan.explanation.parameters.get("mirrored", 1))
    assert kernels == [1, 0, 1]


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_a_symmetric_matrix_s_transpose_shares_its_formats(put, is_symmetric):
    matrix = mesh(3, is_symmetric=is_symmetric)
    A, X, values = at.SparseMatrix(matrix), signed(420).reshape(210, 2), signed(matrix.nnz, 7)
    np.testing.assert_allclose(to_host(A.T @ put(X[:, 0])), matrix.T @ X[:, 0])
    assert bool(A._state.ladders) == is_symmetric != bool(A.T._state.ladders)
    given = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    np.testing.assert_allclose(to_host(at.spmm(A.T, put(X), put(values))), given.T @ X)


def test_a_probe_of_symmetric_values_serves_other_values(device, put, monkeypatch):
    matrix, x = mesh(3), put(signed(210))
    space = problem(device, as_csr(matrix)).space(catalogue()["spmv_blocks"])
    both = [Candidate("spmv_blocks", space.default({"mirrored": each})) for each in (1, 0)]
    monkeypatch.setattr(probe, "contenders", lambda _: both)
    with at.options(mode="probe", probe_ms=60_000):
        assert any(each.parameters.get("mirrored") for each in at.explain("spmv", at.SparseMatrix(matrix), x).timings)
    with at.options(mode="replay"):
        found = at.explain("spmv", at.SparseMatrix(matrix).with_values(signed(matrix.nnz, 7)), x)
    assert found.basis == "probe" and not any(each.parameters.get("mirrored") for each in found.timings)


def test_a_user_s_spec_may_have_the_names_of_our_variables(device, tmp_path):
    (tmp_path / "own.cu").write_text("__global__ void own(int rows) { static_assert(node_unknowns == 7); }")
    (tmp_path / "own.yaml").write_text(
        "{version: 1, name: own, operation: spmv, source: own.cu, dtypes: [float64], parameters: {furthest_entry: [1]},"
        " terms: {node_unknowns: '7'}, constants: [node_unknowns], format: {name: ell}, arguments: [rows],"
        " launch: {threads: 32, blocks: rows}}"
    )
    space = problem(device, as_csr(mesh(3))).space(load_spec(tmp_path / "own.yaml"))
    assert space.constants(space.default())["node_unknowns"] == 7 and not space.variables["has_symmetric_values"]
