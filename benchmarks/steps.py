"""Runs commands one after another, each within a time limit, and keeps what each has printed."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

LIMIT_SECONDS, GRACE_SECONDS = 450, 20  # together under eight minutes
LAST_LINES = 15  # of a failed step's messages, for the page
HARDWARE = "from benchmarks.measure import hardware; print(hardware())"


@dataclass(frozen=True)
class Step:
    name: str
    title: str
    minutes: float  # expected
    command: Sequence[object]  # a module for `python -m`, and its arguments


class Record(BaseModel):
    """How a step's last attempt ended."""

    problem: str | None
    seconds: float
    printed: str
    messages: str


def run_steps(steps: list[Step], out: Path, folder: Path, minutes: float) -> list[Step]:
    """Runs, in `folder`, the unfinished steps that fit in the time. Returns those that failed."""
    out.mkdir(parents=True, exist_ok=True)
    deadline, failed = time.monotonic() + 60 * minutes, []
    for step in steps:
        earlier, left = _recorded(step, out), deadline - time.monotonic()
        if earlier and not earlier.problem:
            continue
        if 60 * step.minutes > left + GRACE_SECONDS:
            print(f"{step.name}: no time is left for it.", file=sys.stderr)
            continue
        print(f"{step.name}: running. Its messages go to {out / step.name}.log", file=sys.stderr)
        record = _run(step, out, folder, min(LIMIT_SECONDS, left + 60))
        (out / f"{step.name}.json").write_text(record.model_dump_json(indent=1))
        print(f"{step.name}: {record.problem or 'done'}, {record.seconds:.0f} s.", file=sys.stderr)
        if record.problem:
            failed.append(step)
    return failed


def _run(step: Step, out: Path, folder: Path, limit: float) -> Record:
    printed, messages = out / f"{step.name}.txt", out / f"{step.name}.log"
    command, started = [sys.executable, "-m", *map(str, step.command)], time.monotonic()
    with printed.open("w") as stdout, messages.open("w") as stderr:
        process = subprocess.Popen(
            command, cwd=folder, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        problem = f"failed with exit code {code}" if (code := process.wait(limit)) else None
    except subprocess.TimeoutExpired:
        problem = "stopped at its time limit; the same command goes on with it"
    finally:  # whatever it left running would hold the card during the next step
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return Record(
        problem=problem,
        seconds=time.monotonic() - started,
        printed=printed.read_text(),
        messages="\n".join(messages.read_text().splitlines()[-LAST_LINES:]),
    )


def _recorded(step: Step, out: Path) -> Record | None:
    file = out / f"{step.name}.json"
    return Record.model_validate_json(file.read_text()) if file.exists() else None


def page(steps: list[Step], out: Path, caution: str, aliases: Mapping[Path, str]) -> str:
    """Every step's result as Markdown, with `aliases` in place of this machine's paths."""
    hardware = subprocess.run([sys.executable, "-c", HARDWARE], capture_output=True, text=True)
    parts = ["# Measured by `./run gpu`", caution, hardware.stdout.strip()]
    for step in steps:
        command = shlex.join(["python", "-m", *map(str, step.command)])
        parts += [f"## {step.title}", f"`{command}`"]
        if (record := _recorded(step, out)) is None:
            parts.append("Not run.")
            continue
        shown = [record.printed.strip("\n"), record.messages if record.problem else ""]
        parts.append(f"After {record.seconds:.0f} s: {record.problem or 'done'}.")
        parts.append("```\n" + "\n".join(filter(None, shown)) + "\n```")
    text = "\n\n".join(filter(None, parts)) + "\n"
    for path, alias in {out: "OUT", **aliases, Path(__file__).parents[1]: "."}.items():
        text = text.replace(str(path), alias)
    return text
