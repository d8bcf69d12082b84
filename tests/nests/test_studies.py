"""The studies of PolyBench, on a folder of that shape with one small nest."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest

from autotune_lib.tuning.settings import Settings
from benchmarks.nests import against_ppcg, polybench, shortlists
from benchmarks.tables import all_of, nests

NEST = """void twice(int n, double a[n][n], double b[n][n]) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) b[i][j] = 2 * a[j][i]; }
int main() { int n = 40; }"""


@pytest.fixture
def cases(tuner, monkeypatch):
    Path("utilities").mkdir()
    Path("utilities/benchmark_list").write_text("./twice.c\n")
    Path("twice.c").write_text(NEST)
    monkeypatch.setattr(polybench, "power_log", lambda _: nullcontext(lambda start, end: 100))
    monkeypatch.setattr(polybench, "_JOULES_S", 1e-3)
    return polybench.cases(Path(), [])


@pytest.mark.parametrize("settings", [None, Settings(max_evaluations=2, energy="none")])
def test_against_a_peer_that_is_wrong_by_half(emulated, cases, monkeypatch, settings):
    def peer(arrays, repeats):
        arrays["b"][...] = 4 * arrays["a"].T
        return 0, repeats

    monkeypatch.setattr(against_ppcg, "ProcessPoolExecutor", lambda mp_context: ThreadPoolExecutor(1))
    monkeypatch.setattr(against_ppcg, "peer_of", lambda *_: Path("peer"))
    monkeypatch.setattr(against_ppcg.ppcg, "loaded", lambda *_: peer)
    (line,) = against_ppcg.measure(emulated, cases, Path(), settings)
    assert (line["difference"], line["ppcg_ms"], line["ppcg_energy_j"], line["mistakes"]) == (0.5, 1000, 100, [])
    assert all(line["checked"].values()) and "| twice | n=40 |" in all_of("polybench", [line])


def test_the_shortlist_is_shorter_than_the_search(emulated, watts, cases):
    (line,) = shortlists.measure(emulated, cases)
    assert 0 < line["shortlist_trials"] <= line["search_trials"] and "| median |" in nests.shortlists([line])
