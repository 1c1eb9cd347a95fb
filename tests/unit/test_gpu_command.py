"""`./run gpu`: how it goes through its steps, and that each step's command is a valid one."""

from pathlib import Path

import psutil
import pytest
import typer

from benchmarks import gpu
from benchmarks.steps import Step, page, run_steps
from fscil_ray.cli import app
from fscil_ray.config.sources import parse_assignments
from fscil_ray.methods.registry import BUILT_IN, checked_config
from fscil_ray.search.space import find_space, read_space

SCRIPT = """
import os, pathlib, subprocess, sys, time
with open("calls", "a") as calls:
    print(sys.argv[1], file=calls)
print("a table from", os.getcwd(), flush=True)
if sys.argv[1] == "hang":
    pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    time.sleep(600)
sys.exit("it broke" if sys.argv[1] == "fail" else 0)
"""


def test_a_failed_or_hanging_step_stops_no_other_and_only_those_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.steps.LIMIT_SECONDS", 3)
    monkeypatch.setattr("benchmarks.steps.HARDWARE", "print('a card')")
    (tmp_path / "script.py").write_text(SCRIPT)
    minutes = {"fail": 1, "hang": 1, "long": 99, "fine": 1}
    steps = [Step(name, name.title(), time, ["script", name]) for name, time in minutes.items()]
    out = tmp_path / "out"
    assert run_steps(steps, out, tmp_path, minutes=25) == steps[:2]
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"

    text = page(steps, out, "", {tmp_path: "HERE"})
    assert all(part in text for part in ("it broke", "time limit", "Not run", "a table from HERE"))
    run_steps([steps[0], steps[3]], out, tmp_path, minutes=25)
    assert (tmp_path / "calls").read_text().split() == ["fail", "hang", "fine", "fail"]


@pytest.mark.parametrize("shrunk", [False, True])
def test_its_commands_are_valid_and_cover_every_method(shrunk):
    steps, methods = gpu.steps(Path("data"), Path("out"), shrunk), []
    for module, verb, *words in (map(str, step.command) for step in steps):
        if module != "fscil_ray":
            continue
        given = typer.main.get_command(app).commands[verb].make_context(verb, words).params
        settings = parse_assignments(given["assignments"] or [])
        if verb == "sweep":
            assert len(read_space(find_space(Path(given["space"])), settings).dimensions.names) == 4
        else:
            methods += given["method"] or []
            checked_config(settings)
    assert sorted(methods) == sorted(BUILT_IN)
    assert sum(step.minutes for step in steps[:8]) <= 25
