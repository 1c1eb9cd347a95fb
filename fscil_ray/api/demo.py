"""`demo`: the main job in small, on generated images and with no download."""

import shlex
from pathlib import Path

from fscil_ray.api.report import report
from fscil_ray.api.run import run
from fscil_ray.api.sweep import sweep
from fscil_ray.data.generated import GENERATOR_VERSION, generate_microorganisms
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.distributed.runtime import ray_runtime
from fscil_ray.reporting.console.live import stderr_console
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.run_tables import run_tables
from fscil_ray.reporting.tables.sweep_tables import sweep_tables
from fscil_ray.reporting.writing import PAGE
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.run_folder import CONFIG

CLASSES, IMAGES_PER_CLASS = 8, 40
SPACE = {
    "trials": 4,
    "config": {
        "method": "fgde",
        "method.local_crops": 2,
        "method.least_area": 0.5,
        "pretrained": False,
        "device": "cpu",
        "image_size": 24,
        "protocol": {"base_samples": 16, "ways": 2, "shots": 3},
        "train": {"epochs": 4, "batch_size": 16, "lr": 0.02},
    },
    "search": {
        "method.crop_size": [12, 16],
        "method.tau": {"low": 0.06, "high": 0.5, "log": True},
        "protocol.base_classes": [4, 6],
        "backbone": ["resnet20", "resnet10t"],
    },
}


def demo(out: Path) -> None:
    """Sweeps, retrains the winner on two Ray Train workers, and reports on both."""
    say = stderr_console().print
    images = Cache.open().root / f"generated-microorganisms-{GENERATOR_VERSION}"
    generate_microorganisms(images, CLASSES, IMAGES_PER_CLASS)
    say(f"The images are generated drawings, not real microorganisms: {images}")
    with ray_runtime():
        say("\nStep 1 of 3: search FGDE's settings with Ray Tune.", style="bold")
        result = sweep(SPACE, images, out / "sweep")
        show(sweep_tables(result))
        say("\nStep 2 of 3: retrain the winner with Ray Train.", style="bold")
        workers = min(2, granted_cpus())
        winner = run(images, out / "winner", config=result.best_config, workers=workers)
        show(run_tables(winner))
    say("\nStep 3 of 3: draw the report.", style="bold")
    report(winner.folder, result.folder, out=out, models=False)
    next_command = ["fscil", "run", images, "--config", winner.folder / CONFIG]
    next_command += ["--method", "fgde", "--method", "savc", "--out", out.resolve() / "compare"]
    show(
        [
            "These figures are from generated images, and say nothing about real ones.",
            f"The report is {out.resolve() / PAGE}",
            "Next, compare the winner with another method:",
            f"  {shlex.join(map(str, next_command))}",
        ]
    )
