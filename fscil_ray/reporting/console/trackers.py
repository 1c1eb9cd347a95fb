"""The tools that show one model's curves: TensorBoard's files, MLflow, and Weights & Biases."""

import os
import re
import tempfile
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from fscil_ray.common.locations import Location, RemotePath
from fscil_ray.errors import UserError
from fscil_ray.storage.out_folder import CURVES

Values = dict[str, float]
FlatSettings = dict[str, bool | int | float | str]

PROJECT = "fscil-ray"


class Tracker(Protocol):
    def __init__(self, out: Location, title: str, settings: FlatSettings) -> None:
        """Starts the curves of one model of the run or sweep in `out`."""

    def add(self, epoch: int, values: Values) -> None: ...

    def close(self, scores: Values | None) -> None:
        """`scores` is None if the model did not finish."""


def curves_folder(out: Location, title: str) -> Location:
    return out / CURVES / re.sub(r"\W+", "-", title)


class TensorBoard:
    """Writes each event at once. A `SummaryWriter`'s thread would hang on a full disk."""

    def __init__(self, out: Location, title: str, settings: FlatSettings) -> None:
        from tensorboardX import summary
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        self.folder, self.settings, self.epoch = curves_folder(out, title), settings, 0
        self.staging = tempfile.TemporaryDirectory()  # for a folder that is not on this machine
        local = self.folder if isinstance(self.folder, Path) else Path(self.staging.name)
        local.mkdir(parents=True, exist_ok=True)
        self.writer = EventsWriter(str(local / "events"))
        # This hides what an interrupted command wrote, as all its epochs are written again.
        self._write(session_log=SessionLog(status=SessionLog.START))
        lines = (f"    {key}: {value}" for key, value in settings.items())  # as a code block
        self._write(summary=summary.text("settings", "\n".join(lines)))

    def add(self, epoch: int, values: Values) -> None:
        from tensorboardX import summary

        self.epoch = epoch
        for name, value in values.items():
            self._write(summary=summary.scalar(name, value))
        self.writer.flush()

    def close(self, scores: Values | None) -> None:
        from tensorboardX import summary

        if scores:
            for part in summary.hparams(self.settings, scores):
                self._write(summary=part)
            self.add(self.epoch, scores)
        self.writer.close()
        with self.staging as staged:
            if isinstance(self.folder, RemotePath):
                self.folder.upload(Path(staged))

    def _write(self, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self.writer.write_event(Event(wall_time=time.time(), step=self.epoch, **content))


class Mlflow:
    """Logs to the store of MLFLOW_TRACKING_URI, in an experiment named after the folder."""

    def __init__(self, out: Location, title: str, settings: FlatSettings) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow
        from mlflow.entities import Param

        self.client = mlflow.MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", out.name)
        known = self.client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else self.client.create_experiment(name)
        self.run = self.client.create_run(experiment, run_name=title).info.run_id
        self.client.log_batch(self.run, params=[Param(k, str(v)) for k, v in settings.items()])
        self.epoch = 0

    def add(self, epoch: int, values: Values) -> None:
        from mlflow.entities import Metric

        self.epoch, now = epoch, round(1000 * time.time())
        self.client.log_batch(self.run, [Metric(k, v, now, epoch) for k, v in values.items()])

    def close(self, scores: Values | None) -> None:
        self.add(self.epoch, scores or {})
        self.client.set_terminated(self.run, "KILLED" if scores is None else "FINISHED")


class Wandb:
    """Logs as the WANDB_ variables say, in a group named after the folder."""

    def __init__(self, out: Location, title: str, settings: FlatSettings) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            group=out.name,
            name=title,
            config=settings,
            reinit="create_new",  # several models train at once
            settings=wandb.Settings(silent=True, console="off"),
        )

    def add(self, epoch: int, values: Values) -> None:
        self.run.log(values, step=epoch, commit=True)

    def close(self, scores: Values | None) -> None:
        self.run.summary.update(scores or {})
        self.run.finish(exit_code=1 if scores is None else 0)


ON_REQUEST: dict[str, type[Tracker]] = {"mlflow": Mlflow, "wandb": Wandb}


def trackers_named(given: str | Sequence[str]) -> list[type[Tracker]]:
    """Returns TensorBoard and the named ones. Refuses one that is unknown or not installed."""
    names = [given] if isinstance(given, str) else given
    for name in names:
        if name not in ON_REQUEST:
            raise UserError(
                f"--log {name}: choose {' or '.join(ON_REQUEST)}. TensorBoard's files are always "
                "written."
            )
        if not find_spec(name):
            raise UserError(f"--log {name} needs a package that is missing: pip install {name}")
    return [TensorBoard, *(ON_REQUEST[name] for name in dict.fromkeys(names))]
