"""An experiment runner for few-shot class-incremental learning, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fscil_ray.errors import JobError, UserError
from fscil_ray.version import VERSION

if TYPE_CHECKING:
    from fscil_ray.classifier.model import Classifier
    from fscil_ray.outputs.inventory import list_runs
    from fscil_ray.outputs.run_folder import open_run
    from fscil_ray.outputs.sweep_folder import open_sweep
    from fscil_ray.reporting.report import Report
    from fscil_ray.workflows.check import check
    from fscil_ray.workflows.fetch import fetch
    from fscil_ray.workflows.fit import fit
    from fscil_ray.workflows.predict import predict
    from fscil_ray.workflows.report import report
    from fscil_ray.workflows.run import run
    from fscil_ray.workflows.saving import save_classifier
    from fscil_ray.workflows.sweep import plan_sweep, sweep

__version__ = VERSION
__all__ = [
    "Classifier",
    "JobError",
    "Report",
    "UserError",
    "check",
    "fetch",
    "fit",
    "list_runs",
    "open_run",
    "open_sweep",
    "plan_sweep",
    "predict",
    "report",
    "run",
    "save_classifier",
    "sweep",
]

_HOMES = {
    "Classifier": "classifier.model",
    "Report": "reporting.report",
    "check": "workflows.check",
    "fetch": "workflows.fetch",
    "fit": "workflows.fit",
    "predict": "workflows.predict",
    "report": "workflows.report",
    "run": "workflows.run",
    "save_classifier": "workflows.saving",
    "sweep": "workflows.sweep",
    "plan_sweep": "workflows.sweep",
    "list_runs": "outputs.inventory",
    "open_run": "outputs.run_folder",
    "open_sweep": "outputs.sweep_folder",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `fscil --help` and `fscil best` load neither torch nor Ray."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fscil_ray' has no attribute '{name}'")
    return getattr(import_module(f"fscil_ray.{_HOMES[name]}"), name)
