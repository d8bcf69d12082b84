"""`autotune db`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="List, merge, export and prune databases.")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Database = Annotated[Path, typer.Argument(help="A tuned.sqlite.")]


@app.callback(invoke_without_command=True)
def _without_a_command(context: typer.Context, as_json: AsJson = False) -> None:
    if not context.invoked_subcommand:
        list_all(None, as_json)


@app.command("list")
def list_all(database: Annotated[Path | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """Show a database's winners. Without one, the databases in use and each stored decision."""
    from autotune_lib.cli.db_listing import show, show_cases

    show_cases(database, as_json) if database else show(as_json)


@app.command()
def merge(
    databases: Annotated[list[Path], typer.Argument(help="The databases to read.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The one to write. What it holds is merged too.")],
) -> None:
    """Combine databases. Where several have a case, the newest measurement stays."""
    from autotune_lib.database import store

    records = store.merge_into(output, *map(store.read_all, databases))
    print(f"{output} has {len(records)} records")


@app.command()
def export(
    database: Database,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Without it, standard output.")] = None,
    kind: Annotated[
        str | None, typer.Option("--format", help="jsonl, csv, t4 or header. Without it, as the output ends.")
    ] = None,
    objective: Annotated[str, typer.Option(help="What a header picks the least of: time, energy or edp.")] = "time",
) -> None:
    """Write every record as JSON Lines, CSV or T4, or the winners of kernels on plain arrays as a C header."""
    from autotune_lib.database import exports, store
    from autotune_lib.database.header import write_header
    from autotune_lib.files import replacing

    writers: dict[str, Callable[..., None]] = {
        "jsonl": exports.write_jsonl,
        "csv": exports.write_csv,
        "t4": exports.write_t4,
        "header": partial(write_header, objective=objective),
    }
    ending = output.suffix[1:].lower() if output else "jsonl"
    if (kind := (kind or ("header" if ending == "h" else ending)).lower()) not in writers:
        raise ValueError(f"the format is `{kind}`: pass --format with one of {', '.join(writers)}")
    if objective != "time" and kind != "header":
        raise ValueError(f"--objective is for --format header, since {kind} has every record")
    if output and output.resolve() == database.resolve():
        raise ValueError(f"{output} is the database itself: name another output")
    records = store.read_all(database)
    if not output:
        writers[kind](records, sys.stdout)
        return
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writers[kind](records, file)


@app.command()
def prune(
    database: Database, dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only count them.")] = False
) -> None:
    """Remove the records of kernels that have been edited since, and the cases that such a record won."""
    from autotune_lib.database import store
    from autotune_lib.selection.staleness import pruned, staleness

    kept = pruned(records := store.read_all(database), is_stale := staleness())
    if len(kept) < len(records) and not dry_run:
        store.update(database, lambda now: pruned(now, is_stale))
    print(f"{'Would remove' if dry_run else 'Removed'} {len(records) - len(kept)} of {len(records)} records")
