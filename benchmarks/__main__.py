import typer

from benchmarks import (
    classifier,
    default,
    loop,
    methods,
    reports,
    reviewing,
    scale,
    starting,
    sweeps,
    training,
)
from benchmarks.search.command import search

WITHOUT_REAL_DATA = (
    training.recipe,
    training.emds7,
    loop.streaming,
    loop.inputs,
    starting.launch,
    starting.cached,
    scale.draws,
    scale.packing,
    scale.growth,
    sweeps.overhead,
    methods.steps,
    classifier.latency,
    reports.report,
)

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
ON_REVIEWING = (reviewing.unknown, reviewing.probability, reviewing.mislabelled, reviewing.review)
ON_REQUEST = (default.default, default.fitting, loop.graphs, loop.accuracy, classifier.page, search)
for benchmark in (*WITHOUT_REAL_DATA, *ON_REQUEST, *ON_REVIEWING):
    app.command()(benchmark)


@app.callback(invoke_without_command=True)
def everything(context: typer.Context) -> None:
    """With no command, runs all that need no DATA: at full size on a GPU, and reduced on a CPU."""
    for benchmark in () if context.invoked_subcommand else WITHOUT_REAL_DATA:
        benchmark()


app(prog_name="just bench")
