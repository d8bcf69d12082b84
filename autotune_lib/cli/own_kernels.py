"""`autotune init` and `autotune tune`."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

from autotune_lib import paths
from autotune_lib.campaign.jobs import JobResult
from autotune_lib.campaign.outcome import merge_results
from autotune_lib.campaign.summary import label, pick, summarise
from autotune_lib.campaign.workflow import Workflow
from autotune_lib.database.objectives import ranked
from autotune_lib.generators.nests.folders import resolved
from autotune_lib.specs.array_spec import spec_path, t1_behind
from autotune_lib.specs.hashes import OWN
from autotune_lib.specs.registry import VARIABLE, is_sparse_spec, load_own_specs
from autotune_lib.specs.spec import load_spec
from autotune_lib.tuning.settings import Strategy


def write_starter(folder: Path) -> list[str]:
    """Returns the names of the files. If any of them exists, none is written."""
    files = sorted(path for path in paths.STARTER.iterdir() if path.is_file())
    if taken := [path.name for path in files if os.path.lexists(folder / path.name)]:
        raise ValueError(f"{folder} already has {', '.join(taken)}: nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        shutil.copyfile(path, folder / path.name)
    return [path.name for path in files]


def fields_for(
    spec: str,
    has_matrices: bool,
    sizes: Sequence[str],
    dtypes: Sequence[str],
    widths: Sequence[int],
    preprocessing: Mapping[str, Any],
) -> dict[str, Any]:
    """The campaign fields that tune this spec. `preprocessing` has the `defines` and `includes` of a C file."""
    if (path := resolved(spec_path(spec), **preprocessing)).parent == paths.AFFINE_SPECS or not is_sparse_spec(path):
        if has_matrices or widths:
            raise ValueError(f"{spec} is a kernel on plain arrays, which takes --size, and no --matrices or --width")
        settings = t1.search_settings(get_args(Strategy)) if (t1 := t1_behind(path)) else {}
        return settings | {
            "kernels": {"spec": spec, "sizes": _parsed_sizes(sizes), "dtypes": dtypes or None, **preprocessing}
        }
    if sizes or not has_matrices:
        raise ValueError(f"{spec} is a sparse kernel: give it --matrices PATH, and no --size")
    file = (loaded := load_spec(path)).file
    if unknown := set(dtypes) - set(file.dtypes):
        raise ValueError(f"--dtype is {min(unknown)}: {file.name} runs only in {' and '.join(file.dtypes)}")
    fields = {"specs": [] if loaded.is_shipped else [str(path)], "dtypes": dtypes or file.dtypes}
    return fields | {"operations": [file.operation]} | ({"widths": widths} if widths else {})


def _parsed_sizes(texts: Sequence[str]) -> dict[str, str]:
    pairs = [part.partition("=") for text in texts for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("--size takes a name and a number, such as --size rows=1024")
    return {name.strip(): size for name, _, size in pairs}


def _details(results: Sequence[JobResult], own_names: Collection[str]) -> Iterator[str]:
    """Our best parameters for each case, why configurations failed, and why any of the user's kernels was left out."""
    for job in results:
        for case in job.cases:
            ours = (record for record in case.records if not record.candidate.is_vendors)
            if own := ranked((each for each in case.records if each.source_hash.startswith(OWN)), job.objective):
                winner = pick(job, case)
                if winner in own:
                    best, verdict = winner, f"it wins: name its folder in {VARIABLE} to run it"
                else:
                    best, verdict = own[0], f"{winner.kernel} wins, in {winner.time_us:.1f} us"
                mine = f"{best.kernel} with {best.candidate.listed()}, in {best.time_us:.1f} us"
                yield f"{job.matrix}, {label(case.case)}: {mine}; {verdict}"
            elif best_first := ranked(ours, job.objective, job.max_slowdown):
                best = best_first[0]
                gain = f", {best.default_us / best.time_us:.2f}x the default" if best.default_us else ""
                yield f"{label(case.case)}: {best.candidate.listed()}, in {best.time_us:.1f} us{gain}"
            yield from (f"  left out {note}" for note in case.skipped if note.partition(":")[0] in own_names)
            yield from (f"  {count} failed: {cause}" for cause, count in case.failure_counts().most_common(3))


def tune_here(config: Mapping[str, Any]) -> Workflow:
    """Runs a campaign's jobs one after another, with no Snakemake."""
    workflow = Workflow(config)
    if not find_spec("kernel_tuner"):
        raise ValueError("tuning needs Kernel Tuner: install autotune_lib[tune]")
    from autotune_lib.campaign.supervisor import supervise

    folder = workflow.campaign.results
    with workflow.claim_results():
        for output, job in workflow.jobs.items():
            supervise(job, folder / output)
        results, problems = workflow.outcome()
        if any(job.records for job in results):
            merge_results(folder, results)
            own_names = load_own_specs(workflow.campaign.specs).keys()
            print(summarise(results), *_details(results, own_names), sep="\n")
    if problems:
        raise ValueError("\n".join(problems))
    return workflow
