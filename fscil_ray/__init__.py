"""An experiment runner for few-shot class-incremental learning, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fscil_ray.errors import JobError, UserError
from fscil_ray.version import VERSION

if TYPE_CHECKING:
    from fscil_ray.api.check import check
    from fscil_ray.api.fetch import fetch
    from fscil_ray.api.fit import fit
    from fscil_ray.api.predict import predict
    from fscil_ray.api.report import report
    from fscil_ray.api.run import run
    from fscil_ray.api.saving import save_classifier
    from fscil_ray.api.sweep import plan_sweep, sweep
    from fscil_ray.classifier.model import Classifier
    from fscil_ray.reporting.document import Report
    from fscil_ray.storage.inventory import list_runs
    from fscil_ray.storage.run_folder import open_run
    from fscil_ray.storage.sweep_folder import open_sweep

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
    "Report": "reporting.document",
    "check": "api.check",
    "fetch": "api.fetch",
    "fit": "api.fit",
    "predict": "api.predict",
    "report": "api.report",
    "run": "api.run",
    "save_classifier": "api.saving",
    "sweep": "api.sweep",
    "plan_sweep": "api.sweep",
    "list_runs": "storage.inventory",
    "open_run": "storage.run_folder",
    "open_sweep": "storage.sweep_folder",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `fscil --help` and `fscil best` load neither torch nor Ray."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fscil_ray' has no attribute '{name}'")
    return getattr(import_module(f"fscil_ray.{_HOMES[name]}"), name)
