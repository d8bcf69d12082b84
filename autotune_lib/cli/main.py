"""The commands. Each imports what it needs, so that `--help` and mistakes answer at once."""

import io
import json
import math
import shlex
import shutil
import statistics
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune_lib.cli import db
from autotune_lib.gpu.driver import GpuError

app = typer.Typer(
    help="Tune sparse GPU kernels for your own matrices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(db.app, name="db")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CampaignFile = Annotated[Path | None, typer.Argument(help="A campaign file. Without one, a few generated matrices.")]
Matrices = Annotated[list[Path] | None, typer.Option(help="A matrix file or a folder of them, in place of the file's.")]
Folder = Annotated[Path | None, typer.Argument(help="A campaign's results folder. Without it, results/local.")]
Results = Annotated[Path | None, typer.Option(help="The results folder. Without it, the file's or results/local.")]
Defines = Annotated[
    list[str] | None, typer.Option("--define", "-D", help="For a C file: a macro, as NAME or NAME=VALUE.")
]
Includes = Annotated[list[str] | None, typer.Option("--include", "-I", help="For a C file: a folder of headers.")]


def _preprocessing(defines: list[str] | None, includes: list[str] | None) -> dict[str, Any]:
    parts = (each.partition("=") for each in defines or ())
    return {"defines": {name: value if equals else 1 for name, equals, value in parts}, "includes": includes or []}


def _config(file: Path | None, matrices: list[Path] | None, results: Path | None) -> dict[str, Any]:
    given = {
        "campaign": file and str(file),
        "matrices": list(map(str, matrices or [])),
        "results": results and str(results),
    }
    return {name: value for name, value in given.items() if value}


@app.command()
def campaign(
    file: CampaignFile = None,
    matrices: Matrices = None,
    results: Results = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Only count the jobs and estimate the time.")
    ] = False,
) -> None:
    """Tune every matrix on every GPU model and write the database. Without a GPU, replay published measurements."""
    from autotune_lib.campaign.forecast import forecast
    from autotune_lib.campaign.jobs import replay_gaps
    from autotune_lib.campaign.launch import Stopped, run_snakemake
    from autotune_lib.campaign.outcome import merge_results
    from autotune_lib.campaign.summary import SHORT_TABLE, summarise
    from autotune_lib.campaign.workflow import Workflow

    config = _config(file, matrices, results)
    workflow = Workflow(config)
    if gaps := replay_gaps(workflow.jobs.values()):
        print(gaps)
    if dry_run:
        print(forecast(workflow))
        return
    folder, database = workflow.campaign.results, workflow.campaign.database
    is_live = any(job.gpu for job in workflow.jobs.values()) or not workflow.campaign.matrices
    action = "Tuning" if is_live else "No GPU is visible: nothing is measured. Replaying published measurements"
    with workflow.claim_results():
        print(f"{action}: {len(workflow.jobs)} jobs in {folder}", flush=True)
        try:
            succeeded = run_snakemake(workflow, config, log := folder / "snakemake.log")
        except Stopped as stop:
            if finished := workflow.outcome().results:
                merge_results(folder, finished)
            print(f"Stopped by {stop.signal.name}, with all its jobs. Run this again to resume.", file=sys.stderr)
            raise typer.Exit(128 + stop.signal) from None

    finished, problems = workflow.outcome()
    print(summarise(finished, SHORT_TABLE))
    if any(job.cases for job in finished) and (folder / "report.html").exists():
        print(f"Report: {folder / 'report.html'}")
    if problems or not succeeded:
        if shutil.disk_usage(folder).free < 1e6:
            problems.append(f"the disk of {folder} is full: make room, and run this again")
        lines = log.read_text("utf-8").splitlines()
        logged = (line.removeprefix("error: ") for line in lines if line.startswith("error: "))
        raise ValueError("\n".join(problems or logged) or f"the workflow failed: see {log}")
    _announce(database)


@app.command()
def report(
    results: Folder = None,
    output: Annotated[Path | None, typer.Option(help="Where to write. Without it, report.html in that folder.")] = None,
) -> None:
    """Write one HTML page of a campaign's speed-ups, floors, energy, searches and failures."""
    from autotune_lib import paths
    from autotune_lib.campaign.report.page import write_report

    results = results or paths.DEFAULT_RESULTS
    write_report(results, output := output or results / "report.html")
    print(f"Written to {output}")


@app.command()
def caches(
    results: Folder = None,
    output: Annotated[Path | None, typer.Option(help="The folder to write to. Without it, caches in that one.")] = None,
) -> None:
    """Write a campaign's trials as Kernel Tuner caches, one for each input, case and kernel."""
    from autotune_lib import paths
    from autotune_lib.campaign.caches import write_caches

    results = results or paths.DEFAULT_RESULTS
    print(*write_caches(results, output or results / "caches"), sep="\n")


def _announce(database: Path) -> None:
    from autotune_lib import paths

    usual = database.parent == paths.DEFAULT_RESULTS.resolve()
    print(f"Database: {database}")
    print("Programs started in this folder use it." if usual else "Point AUTOTUNE_DATABASE at it to use it.")


@app.command()
def tune(
    spec: Annotated[str, typer.Argument(help="A spec, a T1 file, a loop nest in C, or an affine kernel's name.")],
    define: Defines = None,
    include: Includes = None,
    size: Annotated[list[str] | None, typer.Option(help="In place of one of the spec's sizes: rows=1024.")] = None,
    matrices: Annotated[list[Path] | None, typer.Option(help="For a sparse kernel: a matrix file or folder.")] = None,
    width: Annotated[list[int] | None, typer.Option(help="For a sparse kernel. Without it, 32 and 128.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="Without it, all of the spec's.")] = None,
    objective: Annotated[str, typer.Option(help="time, energy or edp.")] = "time",
    max_slowdown: Annotated[float | None, typer.Option(help="1.05 allows 5% more than the best time.")] = None,
    strategy: Annotated[
        str | None,
        typer.Option(help="As in a campaign file. Without it, a T1 file's, brute_force, or with a limit hierarchical."),
    ] = None,
    max_evaluations: Annotated[
        int | None,
        typer.Option(help="The limit on trials. Without it, a T1 file's, or 40 for a strategy that samples."),
    ] = None,
    cross_check: Annotated[bool, typer.Option("--cross-check", help="Also run Kernel Tuner's NVMLObserver.")] = False,
    results: Results = None,
) -> None:
    """Tune one kernel and add it to the database. A sparse kernel races ours on the matrices that you name."""
    from autotune_lib.cli.own_kernels import fields_for, tune_here

    config = _config(None, matrices, results) | {
        **fields_for(spec, bool(matrices), size or [], dtype or [], width or [], _preprocessing(define, include)),
        **{"objective": objective, "max_slowdown": max_slowdown, "cross_check": cross_check},
        **({} if strategy is None else {"strategy": strategy}),
        **({} if max_evaluations is None else {"max_evaluations": max_evaluations}),
    }
    _announce(tune_here(config).campaign.database)


@app.command()
def generate(
    file: Annotated[Path, typer.Argument(help="A C file with a loop nest.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    define: Defines = None,
    include: Includes = None,
    results: Annotated[Path | None, typer.Option(help="The results folder to read. Without it, results/local.")] = None,
) -> None:
    """Write a loop nest's CUDA source, its spec, and a host function with the tuned parameters that nvcc compiles."""
    from autotune_lib.cli.generation import generate

    print(generate(file, output, results, **_preprocessing(define, include)))


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write. No file in it is replaced.")]) -> None:
    """Write starters for your own kernel: in CUDA, in C and a sparse one, with specs, references and a program."""
    from autotune_lib.cli.own_kernels import write_starter

    print(f"Written to {folder}: {', '.join(write_starter(folder))}\nNext:")
    names = ("smooth.yaml", "transpose.yaml", "run.py", "spmv_lanes.yaml")
    cuda, c, program, sparse = (shlex.quote(str(folder / name)) for name in names)
    print(f"  autotune tune {cuda}  # with a GPU\n  autotune tune {c}  # with none\n  python {program}")
    print(f"  autotune tune {sparse} --matrices PATH  # races our SpMV kernels, with a GPU")


@app.command()
def bench(
    file: CampaignFile = None,
    matrices: Matrices = None,
    results: Results = None,
    output: Annotated[Path | None, typer.Option(help="Where to write. Without it, in the results folder.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Keep the cases that the output already has.")] = False,
    host_cost: Annotated[bool, typer.Option("--host-cost", help="Time a call's host work, not kernels.")] = False,
) -> None:
    """Time what the public call picks against cuSPARSE's best algorithm, with the results folder's database."""
    from autotune_lib.cli.benchmark import benchmark

    benchmark(_config(file, matrices, results), output, resume, host_cost)


@app.command()
def replay(
    file: Annotated[Path, typer.Argument(help="A Kernel Tuner cache file, plain or gzipped.")],
    strategy: Annotated[str, typer.Option(help="hierarchical, opentuner, or one of Kernel Tuner's.")] = "hierarchical",
    seeds: Annotated[int, typer.Option(min=1, help="How many searches to run.")] = 30,
    objective: Annotated[str | None, typer.Option(help="The field to minimise. Without it, time.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count the trials that a search strategy needs to come within 5% of a recorded optimum. It needs no GPU."""
    from autotune_lib.search.recorded import read_cache
    from autotune_lib.search.strategies import evaluations, strategy_named

    recorded = read_cache(file, objective)
    counts = evaluations(recorded, strategy_named(recorded, strategy), seeds)
    median, size = statistics.median(counts), len(recorded.times)
    failed = sum(not math.isfinite(each) for each in recorded.times)
    if as_json:
        first, *rest = (count if math.isfinite(count) else None for count in (median, *counts))
        setting = {"strategy": strategy, "seeds": seeds, "configurations": size, "origin": "replayed"}
        print(json.dumps(setting | {"without_score": failed, "median_evaluations": first, "evaluations": rest}))
    else:
        lacking = f", of which {failed} failed or have no score" * bool(failed)
        print(f"{strategy}, replayed with {seeds} seeds on {size} configurations{lacking}")
        print(f"median_evaluations: {median:g}")


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="A matrix file.")],
    picture: Annotated[Path | None, typer.Argument(help="With --plot, a PNG, SVG or PDF file to write.")] = None,
    plot: Annotated[bool, typer.Option("--plot", help="Draw it before and after reordering, in NAME.png.")] = False,
    dtype: Annotated[str, typer.Option(help="Of the operands that kernels are predicted for.")] = "float32",
    width: Annotated[int, typer.Option(min=1, max=2**24, help="Their features.")] = 128,
    columns: Annotated[str | None, typer.Option(help="An edge list's source, target and weight: u,v,w or 0,1.")] = None,
) -> None:
    """Print a matrix's structure and the predicted kernel for each operation. It needs no GPU."""
    from autotune_lib.cli import inspection
    from autotune_lib.matrix.dtypes import DTYPES
    from autotune_lib.matrix.readers import matrix_name, read_matrix

    if dtype not in DTYPES:
        raise ValueError(f"--dtype is {dtype}: choose from {', '.join(DTYPES)}")
    if picture and not (plot and picture.suffix.lower() in (".png", ".svg", ".pdf")):
        raise ValueError(f"{picture}: give one matrix file, and only with --plot a .png, .svg or .pdf file to write")
    name = matrix_name(file)
    chosen = (
        [int(each) if each.isdecimal() else each for each in map(str.strip, columns.split(","))] if columns else None
    )
    inspection.inspect(
        read_matrix(file, columns=chosen), name, dtype, width, (picture or Path(f"{name}.png")) if plot else None
    )


@app.command()
def doctor() -> None:
    """Check the GPU, driver, compiler, energy sensor and database, and say how to mend what fails."""
    from autotune_lib.cli.doctor import report

    raise typer.Exit(0 if report() else 1)


def run(commands: typer.Typer) -> None:
    """A user's mistake ends in its message and status 1, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may hold any bytes
    try:
        commands()
    except (ValueError, OSError, GpuError, MemoryError) as error:
        sys.exit(f"error: {error}")


def main() -> None:
    run(app)
