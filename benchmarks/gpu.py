"""All that a GPU should be asked, most valuable first, with one page of results."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.steps import Step, page, run_steps
from fscil_ray.config.sources import Settings
from fscil_ray.training.hardware import find_cards

ROOT = Path(__file__).parents[1]
PLANKTON: Settings = {"protocol.name": "emds7", "protocol.resize": "pad"}
PLANKTON |= {"protocol.test_samples": 20}
SHRUNK: Settings = {"image_size": 32, "protocol.base_samples": 4, "protocol.test_samples": 4}
SHRUNK |= {"train.epochs": 1, "train.batch_size": 16, "draws": 2, "method.episodes": 1}
SHRUNK |= {"method.session_epochs": 1, "method.row_steps": 10, "method.neck_steps": 3}
REHEARSAL = (
    "**A rehearsal: everything is shrunk, and the card is simulated on a CPU.** It shows that the "
    "commands run. Its figures say nothing about speed or accuracy."
)


def steps(data: Path, out: Path, shrunk: bool) -> list[Step]:
    """The minutes are estimates for an H100. The first eight steps make 25."""

    def flags(settings: Settings) -> list[str]:
        given = settings | SHRUNK if shrunk else settings
        return [word for key, value in given.items() for word in ("--set", f"{key}={value}")]

    def accuracy(name: str, minutes: float, methods: str, settings: Settings = PLANKTON) -> Step:
        named = [word for method in methods.split() for word in ("--method", method)]
        command = ["fscil_ray", "run", data, "--out", out / name, *named, *flags(settings)]
        return Step(name, f"Accuracy under emds7: {methods}", minutes, command)

    space = "fgde_reduced" if shrunk else ROOT / "benchmarks/fgde_full_size.yaml"
    search = ["fscil_ray", "sweep", space, "--data", data, "--out", out / "sweep", *flags({})]
    winner = [
        "fscil_ray",
        "run",
        data,
        "--out",
        out / "winner",
        "--config",
        out / "sweep/best.yaml",
    ]
    tests = ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/unit/test_on_a_card.py"]
    savc = ["benchmarks", "recipe", "--row", "baseline", "--row", "CLI"]
    return [
        Step("tests", "The tests of the GPU path", 3, tests),
        Step("savc-speed", "SAVC's CUB-200 recipe against the baseline", 4.5, savc),
        Step("cifar-speed", "Small networks as CUDA graphs", 1.5, ["benchmarks", "graphs"]),
        Step("fgde-speed", "FGDE's rate", 3, ["benchmarks", "recipe", "--row", "fgde"]),
        Step("sweep", "A search of FGDE's four settings", 6, search),
        Step("winner", "Its winner, trained again", 2.5, winner),
        accuracy("untrained", 1, "calibrated frozen ranpac fecam"),
        accuracy("papers", 3.5, "cosine savc fgde"),
        Step("seeds-speed", "Five seeds against the baseline", 7, ["benchmarks", "emds7"]),
        accuracy("one-stage", 4, "fact teen closer adbs comp pfr wang2024"),
        accuracy("two-stages", 5, "cec limit cfscil"),
        accuracy("sessions", 6, "finetune icarl lucir topic fsll bidist joint metafscil"),
        accuracy("targets", 5, "ncfscil orco"),
        accuracy("prompts", 5, "asp", PLANKTON | {"backbone": "vit_small_patch14_dinov2.lvd142m"}),
    ]


def gpu(
    data: Annotated[Path, typer.Argument(exists=True, help="41 classes, as plankton41 has.")],
    out: Annotated[Path | None, typer.Option(help="Default: runs/gpu, or runs/rehearsal.")] = None,
    minutes: Annotated[float, typer.Option(help="Start only the steps that fit in this.")] = 25,
    only: Annotated[list[str] | None, typer.Option(help="A step's name. Repeatable.")] = None,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Shrink it all, and simulate the card.")
    ] = False,
) -> None:
    """Runs the GPU tests, the speed rows, a sweep and full-size accuracy rows.

    Each step keeps its result, so the same command goes on with those that are left.
    """
    if not rehearse and not (cards := find_cards()).ids:
        raise typer.BadParameter(f"There is no GPU to use. {cards.problem} Try --rehearse.")
    out = (out or ROOT / "runs" / ("rehearsal" if rehearse else "gpu")).absolute()
    everything = steps(data.absolute(), out, shrunk=rehearse)
    names = [step.name for step in everything]
    if not set(only or ()) <= set(names):
        raise typer.BadParameter(f"The steps are {', '.join(names)}.", param_hint="--only")

    # So that the checkout runs without being installed, in Ray's workers too.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, sys.path[1:])])
    if rehearse:
        from tests.simulated import Machine

        os.environ.update(Machine().environment(), FSCIL_BENCH_SHRUNK="1")
    chosen = [step for step in everything if step.name in (only or names)]
    failed = run_steps(chosen, out, ROOT, float("inf") if rehearse else minutes)
    text = page(everything, out, REHEARSAL if rehearse else "", {data.absolute(): "DATA"})
    (out / "results.md").write_text(text)
    print(text)
    print(f"This page is {out / 'results.md'}.", file=sys.stderr)
    raise typer.Exit(1 if failed else 0)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(gpu)
    app(prog_name="./run gpu")
