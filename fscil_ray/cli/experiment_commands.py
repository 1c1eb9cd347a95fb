"""The commands that run experiments, and read their results."""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

import fscil_ray
from fscil_ray.cli.options import (
    DATA_HELP,
    OUT_HELP,
    Address,
    AsJson,
    Assignments,
    BackboneName,
    ConfigFile,
    Force,
    Preset,
    Trackers,
    UseCache,
    Wait,
)

commands = Typer()


@commands.command(epilog="Example: fscil demo --out runs/demo")
def demo(
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write the results. Default: a new temporary folder."),
    ] = None,
) -> None:
    """Run a small sweep on generated images, retrain its winner, and write a report."""
    from fscil_ray.api.demo import demo as run_demo

    run_demo(out or Path(tempfile.mkdtemp(prefix="fscil-demo-")))


@commands.command(epilog="Example: fscil run images --out runs/a --protocol emds7 --method fgde")
def run(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    out: Annotated[str, Option(metavar="DIR", help=OUT_HELP)],
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A method to run, or 'all'. Repeat it to compare several; "
            "'fscil methods' lists them. Default: calibrated.",
        ),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="How to divide the classes into sessions: emds7, fgde, cub200, cifar100, "
            "miniimagenet or imagenetr.",
        ),
    ] = None,
    backbone: BackboneName = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="How many times to train each method. Default: 1.")
    ] = None,
    draws: Annotated[
        int | None,
        Option(metavar="N", help="How many random sets of shots to try per model. Default: 5."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="How many workers train each model together. Default: 1."),
    ] = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    address: Address = None,
    wait: Wait = None,
    cache: UseCache = True,
    log: Trackers = None,
    debug: Annotated[
        bool,
        Option("--debug", help="Run in this process, without Ray, so that a debugger can stop it."),
    ] = False,
) -> None:
    """Train on the base classes, then add the others in sessions."""
    from fscil_ray.config.sources import parse_assignments
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.run_tables import run_tables

    settings = parse_assignments(assignments or [])
    result = fscil_ray.run(
        data,
        out,
        method=method or None,
        protocol=protocol,
        backbone=backbone,
        seeds=seeds,
        draws=draws,
        workers=workers,
        preset=preset,
        config=config,
        settings=settings,
        address=address,
        wait=wait,
        cache=cache,
        log=log or (),
        debug=debug,
    )
    show(run_tables(result))


@commands.command(epilog="Example: fscil sweep smoke --data images --out runs/s")
def sweep(
    space: Annotated[
        Path,
        Argument(help="What to search: a YAML file, or the name of a shipped one, such as smoke."),
    ],
    data: Annotated[Path, Option(help=DATA_HELP)],
    out: Annotated[str | None, Option(metavar="DIR", help=OUT_HELP)] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="How many trials to run. Default: the file's count.")
    ] = None,
    time_budget: Annotated[
        str | None, Option(metavar="TIME", help="Start no trial after this long, such as 36h.")
    ] = None,
    assignments: Assignments = None,
    address: Address = None,
    wait: Wait = None,
    cache: UseCache = True,
    log: Trackers = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the trials and what they need, and run nothing.")
    ] = False,
) -> None:
    """Search for the best settings with Ray Tune, judging them on validation images."""
    from fscil_ray.config.sources import parse_assignments
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.forecast_tables import forecast_tables
    from fscil_ray.reporting.tables.sweep_tables import retrain_hint, sweep_tables

    options: dict[str, Any] = {"trials": trials, "time_budget": time_budget, "address": address}
    options["cache"] = cache
    options["settings"] = parse_assignments(assignments or [])
    if dry_run:
        show(forecast_tables(fscil_ray.plan_sweep(space, data, out, **options)))
    elif out is None:
        raise fscil_ray.UserError("Give --out DIR for the results, or --dry-run.")
    else:
        result = fscil_ray.sweep(space, data, out, wait=wait, log=log or (), **options)
        show([*sweep_tables(result), *retrain_hint(result)])


@commands.command(epilog="Example: fscil best runs/s --save winner.yaml")
def best(
    folder: Annotated[str, Argument(metavar="DIR", help="The folder that a sweep wrote.")],
    as_json: AsJson = False,
    top: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="How many configs to list. Default: 10, or all in an ablation."
        ),
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Copy the winner here, for 'fscil run --config'.")
    ] = None,
    force: Force = False,
) -> None:
    """Show a sweep's best configs and each setting's effect, also while it runs."""
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.console.sweep_json import sweep_json
    from fscil_ray.reporting.tables.sweep_tables import retrain_hint, sweep_tables

    result = fscil_ray.open_sweep(folder)
    if save:
        result.save_winner(save, force=force)
    if as_json:
        print(json.dumps(sweep_json(result), indent=2))
    else:
        show([*sweep_tables(result, top), *retrain_hint(result, save)])


@commands.command(epilog="Example: fscil report runs/a runs/b --method fgde --method savc")
def report(
    folders: Annotated[
        list[str], Argument(metavar="DIR...", help="The folders that runs or sweeps wrote.")
    ],
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where to write the report. Default: the first DIR.")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A method to show in detail. Repeat it for several. Default: the best four.",
        ),
    ] = None,
    data: Annotated[
        Path | None, Option(help="Where the images are now, if they have moved.")
    ] = None,
    models: Annotated[
        bool, Option(help="Draw activation maps and embedding plots, which take longest.")
    ] = True,
    names: Annotated[
        Path | None, Option(metavar="FILE", help="Display names, order and citations, as YAML.")
    ] = None,
    spread: Annotated[
        Literal["draws", "seeds"],
        Option(help="Take ± over the draws of all seeds, or over the seeds' means alone."),
    ] = "draws",
    force: Force = False,
    cache: UseCache = True,
) -> None:
    """Write report.html, with a paper's figures and tables as files."""
    from fscil_ray.common.locations import locate
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.writing import FOLDER, PAGE

    result = fscil_ray.report(
        *folders,
        out=out,
        methods=method or (),
        data=data,
        models=models,
        names=names,
        spread=spread,
        force=force,
        cache=cache,
    )
    show(result.headlines())
    for line in result.missing:
        print(f"Missing: {line}", file=sys.stderr)
    place = locate(out or folders[0])
    show([f"Wrote {place / PAGE}, and its figures and tables in {place / FOLDER}."])


@commands.command(epilog="Example: fscil runs runs --json")
def runs(
    folder: Annotated[str, Argument(metavar="[DIR]", help="Where to look.")] = ".",
    as_json: AsJson = False,
) -> None:
    """List past runs and sweeps, with their data, methods, state and result."""
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.past_runs import past_runs_table

    found = fscil_ray.list_runs(folder)
    if as_json:
        print(json.dumps([asdict(past) for past in found], indent=2))
    else:
        show(past_runs_table(found, folder))


@commands.command(epilog="Example: fscil methods --json")
def methods(as_json: AsJson = False) -> None:
    """List the methods, with their sources and what they store."""
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.method_tables import method_facts, method_table

    if as_json:
        print(json.dumps(method_facts(), indent=2))
    else:
        show(method_table())
