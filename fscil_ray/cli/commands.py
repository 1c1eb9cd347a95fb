"""The commands. Each imports what it needs itself, so that `--help` and `best` start at once."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import fscil_ray

app = Typer(
    help="Few-shot class-incremental learning experiments on Ray. Start with: fscil demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DATA_HELP = "A folder of class folders, or a CSV with the columns path and label."
Out = Annotated[str, Option(metavar="DIR", help="Where the results go. The same command resumes.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting, such as train.epochs=10. Repeatable."),
]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster instead of running here.")
]


@app.command(epilog="Example: fscil demo --out runs/demo")
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the results here.")] = None,
) -> None:
    """Run a small sweep on generated images, and retrain its winner."""
    from fscil_ray.workflows.demo import demo as run_demo

    with tempfile.TemporaryDirectory() as temporary:
        run_demo(out or Path(temporary))


@app.command(epilog="Example: fscil run images --out runs/a --protocol emds7 --method fgde")
def run(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    out: Out,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="frozen, cosine, savc or fgde (the default). Repeatable."),
    ] = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="emds7 or fgde. Default: derived from the data.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Any timm name, or resnet20. Default: resnet18.")
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="Trainings a method. Default: 1.")
    ] = None,
    draws: Annotated[
        int | None, Option(metavar="N", help="Sets of shots a trained model. Default: 5.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="DDP workers a model. Default: 1.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Settings as YAML.")] = None,
    assignments: Assignments = None,
    address: Address = None,
) -> None:
    """Train on the base classes, then add the others session by session."""
    from fscil_ray.config.sources import parse_assignments
    from fscil_ray.report.run_tables import run_tables
    from fscil_ray.report.tables import show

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
        config=config,
        settings=settings,
        address=address,
    )
    show(run_tables(result))


@app.command(epilog="Example: fscil sweep search_spaces/smoke.yaml --data images --out runs/s")
def sweep(
    space: Annotated[Path, Argument(help="The search space, as YAML.")],
    data: Annotated[Path, Option(help=DATA_HELP)],
    out: Out,
    trials: Annotated[int | None, Option(metavar="N", help="Default: the file's count.")] = None,
    assignments: Assignments = None,
    address: Address = None,
) -> None:
    """Search settings with Ray Tune and Optuna, ranked on validation images."""
    from fscil_ray.config.sources import parse_assignments

    settings = parse_assignments(assignments or [])
    best(
        fscil_ray.sweep(space, data, out, trials=trials, settings=settings, address=address).folder
    )


@app.command(epilog="Example: fscil best runs/s")
def best(
    folder: Annotated[Path, Argument(metavar="DIR", help="A sweep's --out.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Summarise a sweep, finished or not."""
    from fscil_ray.report.sweep_tables import retrain_hint, sweep_json, sweep_tables
    from fscil_ray.report.tables import show

    result = fscil_ray.open_sweep(folder)
    if as_json:
        print(json.dumps(sweep_json(result), indent=2))
    else:
        show([*sweep_tables(result), *retrain_hint(result)])
