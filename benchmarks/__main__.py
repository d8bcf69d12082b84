"""The commands behind the figures in the docs. Run them in a checkout, as `python -m benchmarks COMMAND`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from autotune_lib import paths
from autotune_lib.campaign.config import Campaign, load_campaign
from autotune_lib.campaign.jobs import recordings
from autotune_lib.cli.main import run
from autotune_lib.files import write_lines
from autotune_lib.gpu.device import open_device
from benchmarks.card import first_gpu
from benchmarks.left_out import Line, left_out
from benchmarks.provenance import stamped
from benchmarks.tables import all_of, nests

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
_PolyBench = Annotated[Path, typer.Argument(help="PolyBench/C 4.2.1.")]
_Systems = Annotated[list[str] | None, typer.Option(help="Only this system. It may be repeated.")]
_Nests = Annotated[list[str] | None, typer.Option(help="Without it, all 30.")]


@app.command()
def figures(parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Tune the shipped database and measure every published figure, or only some parts. It resumes."""
    from benchmarks import figures

    figures.run(parts or [])


@app.command()
def search(
    caches: Annotated[list[Path] | None, typer.Argument()] = None,
    held_out: Annotated[Path | None, typer.Option(help="A folder of caches that the search never saw.")] = None,
    output: Path = paths.PUBLISHED / "search.jsonl",
    only: list[str] | None = None,
) -> None:
    """Replay every strategy on the published recordings and on Kernel Tuner caches. Adds what the output lacks."""
    from benchmarks import search

    groups = {search.PUBLIC: caches or [], search.HELD_OUT: sorted(held_out.glob("*.json*")) if held_out else []}
    print(all_of("search", search.run_study(groups, output, only or [])))


@app.command()
def suite(files: list[Path], output: Path = paths.PUBLISHED / "bench.jsonl") -> None:
    """Time what a user gets with each matrix left out of the database, beside the tuned winner and cuSPARSE."""
    from benchmarks import suite

    lines = _on_gpu(files, output, lambda gpu, campaign: suite.measure(left_out(open_device(gpu), campaign)))
    print(all_of("bench", lines))


@app.command()
def held_out(files: list[Path], output: Path = paths.PUBLISHED / "bench.jsonl") -> None:
    """Like `suite`, for matrices that have no published records. They are tuned only for comparison."""
    from benchmarks import suite

    lines = _on_gpu(files, output, lambda gpu, each: suite.measure(left_out(open_device(gpu), each), "held_out", each))
    print(all_of("bench", lines))


@app.command()
def symmetric(files: list[Path], output: Path = paths.PUBLISHED / "bench.jsonl") -> None:
    """Like `held-out`, for symmetric systems on these stencils and meshes."""
    from benchmarks import suite
    from benchmarks.symmetric import systems_of

    def measure(gpu: int, campaign: Campaign) -> Iterable[Line]:
        return suite.measure(left_out(open_device(gpu), campaign, systems_of(campaign)), "symmetric", campaign)

    print(all_of("bench", _on_gpu(files, output, measure)))


@app.command()
def symmetric_solves(files: list[Path], output: Path = paths.PUBLISHED / "symmetric_solves.jsonl") -> None:
    """Time CG on those systems, beside CuPy's."""
    from benchmarks import symmetric

    print(all_of("symmetric_solves", _on_gpu(files, output, symmetric.solves)))


@app.command()
def online(files: list[Path], output: Path = paths.PUBLISHED / "online.jsonl") -> None:
    """Add up the GPU's work for 1,000 calls in online mode. It needs torch."""
    from benchmarks import online

    lines = _on_gpu(files, output, lambda gpu, campaign: online.measure(left_out(open_device(gpu), campaign)))
    print(all_of("online", lines))


@app.command()
def first_call(files: list[Path], output: Path = paths.PUBLISHED / "first_call.jsonl") -> None:
    """Time first calls, from a CuPy CSR matrix to the result."""
    from benchmarks import first_call

    print(all_of("first_call", _on_gpu(files, output, first_call.measure)))


@app.command()
def cold(files: list[Path], output: Path = paths.PUBLISHED / "cold.jsonl") -> None:
    """Time a program's first call and its longest later one, from empty caches. It needs torch."""
    from benchmarks import cold

    print(all_of("cold", _on_gpu(files, output, cold.measure)))


@app.command()
def polybench(
    folder: _PolyBench,
    ppcg: Annotated[Path, typer.Argument(help="The folder with the CUDA files that PPCG has written.")],
    kernel: _Nests = None,
    max_evaluations: Annotated[int, typer.Option(help="The trials for each generated kernel. 0 skips tuning.")] = 0,
    output: Path = paths.PUBLISHED / "polybench.jsonl",
) -> None:
    """Check PolyBench's loop nests, and time them against PPCG's CUDA. It needs nvcc."""
    from autotune_lib.tuning.settings import Settings
    from benchmarks.nests import against_ppcg
    from benchmarks.nests.polybench import cases

    settings = Settings(max_evaluations=max_evaluations, energy="none") if max_evaluations else None
    chosen = cases(folder, kernel or ())
    lines = _on_gpu([None], output, lambda index, _: against_ppcg.measure(open_device(index), chosen, ppcg, settings))
    print(all_of("polybench", lines))


@app.command()
def shortlists(folder: _PolyBench, kernel: _Nests = None, output: Path = paths.PUBLISHED / "shortlists.jsonl") -> None:
    """Tune PolyBench's loop nests for energy, by the tile model's shortlist and by a wider search."""
    from benchmarks.nests import shortlists
    from benchmarks.nests.polybench import cases

    chosen = cases(folder, kernel or ())
    print(nests.shortlists(_on_gpu([None], output, lambda index, _: shortlists.measure(open_device(index), chosen))))


@app.command()
def steps(files: list[Path], output: Path = paths.PUBLISHED / "steps.jsonl") -> None:
    """Time training steps of PyTorch Geometric's models on whole graphs, on our kernels and on PyG's, in each mode."""
    from benchmarks.training import steps

    print(all_of("steps", _on_gpu(files, output, steps.measure)))


@app.command()
def messages(files: list[Path], output: Path = paths.PUBLISHED / "messages.jsonl") -> None:
    """Time training steps of layers that run on generated kernels, beside PyG's, eagerly and as CUDA graphs."""
    from benchmarks.training import steps

    print(all_of("messages", _on_gpu(files, output, partial(steps.measure, models=steps.GENERATED))))


@app.command()
def batches(files: list[Path], output: Path = paths.PUBLISHED / "batches.jsonl") -> None:
    """Time training on mini-batches with `at.graphed`, beside eager PyG and PyG that is padded by hand."""
    from benchmarks.training import batches

    print(all_of("batches", _on_gpu(files, output, batches.measure)))


@app.command()
def solves(files: list[Path], output: Path = paths.PUBLISHED / "solves.jsonl") -> None:
    """Time whole linear solves beside CuPy's, and beside a CUDA graph of cuSPARSE and cuBLAS."""
    from benchmarks import solves

    print(all_of("solves", _on_gpu(files, output, solves.measure)))


@app.command()
def multigrid(folder: Path, system: _Systems = None, output: Path = paths.PUBLISHED / "multigrid.jsonl") -> None:
    """Time CG with multigrid beside CG with Jacobi. The folder has the Matrix Market files."""
    from benchmarks.multigrid.against_jacobi import measure

    print(all_of("multigrid", _on_gpu([None], output, lambda gpu, _: measure(open_device(gpu), folder, system or ()))))


@app.command()
def multigrid_steps(
    folder: Path, system: _Systems = None, output: Path = paths.PUBLISHED / "multigrid_steps.jsonl"
) -> None:
    """Count the steps of CG with our multigrid and with PyAMG's. It needs no GPU."""
    from benchmarks.multigrid.against_pyamg import measure

    _write("multigrid_steps", output, measure(folder, system or ()))


@app.command()
def energy(file: Path, output: Path = paths.PUBLISHED / "energy.jsonl") -> None:
    """Measure a campaign file's kernels for energy. Adds what the output lacks, which needs a GPU."""
    from benchmarks import energy_run

    print(all_of("energy", energy_run.run_study(load_campaign(file, {}), output)))


@app.command()
def clustering(file: Path, output: Path = paths.PUBLISHED / "clustering.jsonl") -> None:
    """Compare the fast row clustering with the greedy rule, on a campaign file's matrices."""
    from benchmarks import clustering

    _write("clustering", output, clustering.measure(load_campaign(file, {})))


@app.command()
def tensor_cores(files: list[Path], output: Path = paths.PUBLISHED / "tensor_cores.jsonl") -> None:
    """Race the best trial of each path, from the published recordings of these files' cases."""
    from benchmarks import tensor_cores

    results = list(recordings())
    lines = _on_gpu(files, output, lambda gpu, campaign: tensor_cores.measure(open_device(gpu), campaign, results))
    print(all_of("tensor_cores", lines))


@app.command()
def pagerank(files: list[Path], output: Path = paths.PUBLISHED / "apps.jsonl") -> None:
    """Time PageRank with its set-up, beside the same loop on CuPy's own matrix."""
    from benchmarks import pagerank

    print(all_of("apps", _on_gpu(files, output, pagerank.measure)))


@app.command()
def furthest(files: list[Path], count: int = 10) -> None:
    """For a profiler, launch once each of the published tuned cases that are furthest from their floors."""
    from benchmarks import furthest

    campaigns = [load_campaign(file, {}) for file in files]
    with first_gpu(campaigns[0]) as gpu:
        for launched in furthest.launch(open_device(gpu.index), campaigns, count):
            print(launched, flush=True)


@app.command()
def pages() -> None:
    """Write the docs' tables, their reference pages and the README's chart."""
    from benchmarks.pages import as_they_should_be

    for path, text in as_they_should_be().items():
        path.write_text(text, "utf-8")


@app.command()
def tune(
    file: Path,
    unknowns: Annotated[list[int] | None, typer.Option(help="Tune symmetric systems with so many for a node.")] = None,
) -> None:
    """Tune the cases of a campaign file that results/published lacks for today's kernels, and add them there."""
    from benchmarks import publish
    from benchmarks.symmetric import systems_of

    with first_gpu(campaign := load_campaign(file, {})) as gpu:
        sources = systems_of(campaign, unknowns) if unknowns else []
        for name, results in publish.tune(open_device(gpu.index), campaign, sources):
            print(f"{name}: {len(results)} cases, {sum(each.new_trials for each in results)} new trials", flush=True)


@app.command()
def prune() -> None:
    """Drop the published cases that are of edited kernels, or that shared the GPU."""
    from benchmarks import publish

    publish.prune()


def _write(name: str, output: Path, measured: Iterable[Line]) -> None:
    write_lines(output, lines := list(map(stamped, measured)))
    print(all_of(name, lines))


def _on_gpu(
    files: Sequence[Path | None], output: Path, measure: Callable[[int, Campaign], Iterable[Line]]
) -> list[Line]:
    lines = []
    for campaign in (load_campaign(file, {}) for file in files):
        with first_gpu(campaign) as gpu:
            for line in measure(gpu.index, campaign):
                lines.append(stamped(line))
                write_lines(output, lines)
    return lines


if __name__ == "__main__":
    run(app)
