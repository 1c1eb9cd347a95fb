"""The benchmark's command: it records, replays, and runs the real pair."""

import math
import statistics
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.measure import HAS_GPU, scratch
from benchmarks.search import recording as recorder
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table


def search(
    data: Annotated[Path, typer.Argument(help="Images with 41 classes, such as plankton41.")],
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the recording here, and reuse it.")
    ] = None,
    seeds: int = 50,
    real: Annotated[bool, typer.Option(help="Confirm with one real pair of searches.")] = True,
) -> None:
    """The time until a search is within a point of its grid's best, against a plain Tune script."""
    # These import Tune, which the other benchmarks are spared.
    from benchmarks.search.real import real_pair
    from benchmarks.search.replay import replay_ours, replay_plain

    with scratch() as folder:
        if not (file := (record or folder) / "recording.json").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(recorder.record(data, recorder.SPACE).model_dump_json())
        recording = recorder.Recording.model_validate_json(file.read_text())

    epochs, unit = len(recording.points[0].curve), "s" if HAS_GPU else "CPU s"
    ours = [replay_ours(recording, seed) for seed in range(seeds)]
    unpruned = [replay_ours(recording, seed, pruning=False) for seed in range(seeds)]
    plain = {
        grace: [replay_plain(recording, seed, grace) for seed in range(seeds)]
        for grace in (1, epochs // 4, epochs // 2)
    }
    times = {"ours": ours, "ours, unpruned": unpruned}
    times |= {f"plain, grace_period={grace}": seconds for grace, seconds in plain.items()}
    headers = ["search", f"median, {unit}", "quartiles", "never there", "ours over it"]
    rows = [[name, *_summary(seconds, ours)] for name, seconds in times.items()]
    show([table(f"Replayed over {seeds} seeds: {recording.hardware}", headers, rows)])

    if real:
        seed = ours.index(statistics.median_low(ours))
        grace = min(plain, key=lambda grace: statistics.median(plain[grace]))
        pair = zip(("ours", "plain"), real_pair(recording, data, seed, grace), strict=True)
        rows = [
            [name, str(watch.trials), *(f"{n:.1f}" for n in (watch.best, watch.wall, watch.cpu))]
            for name, watch in pair
        ]
        title = f"For real: seed {seed}, grace_period={grace}, grid's best {recording.best:.1f}"
        show([table(title, ["search", "trials", "best", "wall, s", "CPU s"], rows)])


def _summary(seconds: list[float], ours: list[float]) -> list[str]:
    ordered, median = sorted(seconds), statistics.median(seconds)
    low, high = ordered[len(ordered) // 4], ordered[3 * len(ordered) // 4]
    never = str(seconds.count(math.inf))
    return [
        f"{median:.0f}",
        f"{low:.0f} to {high:.0f}",
        never,
        f"{statistics.median(ours) / median:.2f}",
    ]
