"""The `fscil` command: a thin layer over the Python verbs.

Each command imports what it needs itself, so that `--help` and `best` start at once.
"""

import gc
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer
from typer.core import TyperGroup

from fscil_ray.cli import experiment_commands, model_commands, upkeep_commands
from fscil_ray.cli.stopping import stop_in_time
from fscil_ray.errors import JobError, UserError
from fscil_ray.plugins.loading import load_plugin

PLUGIN_HELP = (
    "Load your own methods, backbones and augmentations from this file. "
    "It may stand anywhere on the command line."
)


class PluginsAnywhere(TyperGroup):
    """Moves each `--plugin` in front of the command's name, where the parser expects it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        plugins, others, words = list[str](), list[str](), iter(args)
        for word in words:
            if word == "--":  # all that follows is a name
                others += [word, *words]
            elif word == "--plugin":
                plugins += [word, next(words, "")]
            else:
                (plugins if word.startswith("--plugin=") else others).append(word)
        return super().parse_args(ctx, plugins + others)


app = Typer(
    cls=PluginsAnywhere,
    help="Few-shot class-incremental learning: experiments on Ray, and a classifier to keep.",
    epilog="Example: fscil demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (experiment_commands, model_commands, upkeep_commands):
    app.add_typer(group.commands)


@app.callback()
def options(
    plugin: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE.py",
            envvar="FSCIL_PLUGINS",
            help=PLUGIN_HELP,
        ),
    ] = None,
) -> None:
    for file in plugin or []:
        load_plugin(file)


def main() -> None:
    """Runs the command line, and turns expected errors into a message and an exit code."""
    signal.signal(signal.SIGTERM, stop_in_time)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="fscil")
    except (UserError, JobError, OSError) as error:
        if "--debug" in sys.argv and not isinstance(error, UserError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    finally:
        gc.freeze()  # or the exit would search all of torch's objects for garbage, several times
