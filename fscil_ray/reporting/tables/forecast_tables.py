"""What `fscil sweep --dry-run` prints."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType

from fscil_ray.common.messages import counted
from fscil_ray.reporting.tables.sweep_tables import setting_cells, setting_headers
from fscil_ray.reporting.tables.table import table
from fscil_ray.storage.planned_trials import Forecast


def forecast_tables(forecast: Forecast) -> Iterator[RenderableType]:
    """Yields the planned trials, and what they need."""
    searched, planned = forecast.searched, forecast.trials
    if planned:
        yield table(
            "Trials to run",
            ["trial", *setting_headers(searched), "models\nto train"],
            (
                [p.trial.number, *setting_cells(p.trial, searched), p.models_to_train]
                for p in planned
            ),
        )
    ended = f", besides the {forecast.ended} that have ended" if forecast.ended else ""
    trials, models = counted(len(planned), "trial"), counted(forecast.models_to_train, "base model")
    yield f"{trials}{ended}: {models} to train, and {forecast.models_cached} in the cache."
    if forecast.undecided:
        yield (
            f"TPE chooses up to {forecast.undecided:,} more from the results, with at most "
            f"{counted(forecast.undecided * forecast.seeds, 'base model')} to train."
        )
    if forecast.retrained_to_test:
        yield "Selection is strict, so the tested trials train once more, on the real protocol."
    yield f"Available: {forecast.nodes}."
    for resources, count in Counter(p.resources for p in planned).items():
        yield f"{counted(count, 'trial')}: {resources.rstrip('.')}."
