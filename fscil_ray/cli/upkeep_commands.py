"""The commands that look after the data and the cache."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import fscil_ray
from fscil_ray.cli.options import DATA_HELP, AsJson, ConfigFile, Force
from fscil_ray.common.messages import counted

commands = Typer()


@commands.command(epilog="Example: fscil check photos --sheet sheet.png")
def check(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    as_json: AsJson = False,
    sheet: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw what a model sees of each class.")
    ] = None,
    image_size: Annotated[int, Option(metavar="N", help="For the sheet.")] = 224,
    resize: Annotated[
        str, Option(metavar="RULE", help="For the sheet: pad, stretch, crop or trim.")
    ] = "pad",
    config: ConfigFile = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A data setting, such as data.label=species."),
    ] = None,
    force: Force = False,
) -> None:
    """Read every image, and say what is wrong and which protocols fit."""
    from fscil_ray.config.sources import parse_assignments
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.survey_tables import survey_tables

    found = fscil_ray.check(
        data,
        sheet=sheet,
        image_size=image_size,
        resize=resize,
        config=config,
        settings=parse_assignments(assignments or []),
        force=force,
    )
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        show(survey_tables(found))
    if found.unreadable:
        files = counted(len(found.unreadable), "file")
        raise fscil_ray.UserError(f"{files} cannot be read, and must be repaired or moved out.")


@commands.command(epilog="Example: fscil fetch resnet18 resnet50")
def fetch(
    backbones: Annotated[
        list[str] | None, Argument(metavar="[BACKBONE]...", help="Default: DINOv2-S and resnet18.")
    ] = None,
) -> None:
    """Download pretrained weights now, for use without a network."""
    for file in fscil_ray.fetch(*backbones or ()):
        print(file)


@commands.command(epilog="Example: fscil cache --clear")
def cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete all that no running command needs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show or clear the cache of decoded images and models."""
    from fscil_ray.reporting.console.printing import show
    from fscil_ray.reporting.tables.cache_tables import cache_tables
    from fscil_ray.storage.cache.eviction import survey

    usage = survey(clear)
    if as_json:
        print(json.dumps(usage, indent=2))
    else:
        show(cache_tables(usage))
