"""The files in cluster/, checked without a cluster: stand-ins take the place of SLURM and Ray."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
ADDRESS = "head.invalid:41234"
MIB = 2**20

STAND_IN = """
import json, os, signal, sys, time
from pathlib import Path

name, arguments, env = Path(sys.argv[0]).name, sys.argv[1:], os.environ
options = dict(a.split("=", 1) for a in arguments if a.startswith("--") and "=" in a)

def record(name):
    call = {"name": name, "arguments": arguments, "env": dict(env), "pid": os.getpid()}
    with open(env["CALLS"], "a") as file:
        file.write(json.dumps(call) + "\\n")

def shut_down(*_):
    time.sleep(0.3)
    record("fscil shut down")
    sys.exit(143)

if name == "fscil":
    signal.signal(signal.SIGTERM, shut_down)
record(name)
if name == "scontrol":
    print(arguments[-1].replace(",", "\\n"))
elif name == "python":
    sys.exit(1) if "NO_GRPC" in env else print(45678)
elif name == "srun":
    node = env["SLURMD_NODENAME"] = options["--nodelist"]
    if node in json.loads(env["GPUS"]):
        env["SLURM_GPUS_ON_NODE"] = str(json.loads(env["GPUS"])[node])
    while arguments[0].startswith("--"):
        arguments.pop(0)
    os.execvp(arguments[0], arguments)
elif name == "ray":
    if env["SLURMD_NODENAME"] == env.get("BROKEN_NODE"):
        sys.exit(1)
    if env["SLURMD_NODENAME"] == env.get("SLOW_NODE"):
        time.sleep(0.5)
    record("joined")
    Path(options["--temp-dir"], "ray_current_cluster").write_text(env["HEAD_ADDRESS"])
    time.sleep(60)
elif name == "fscil":
    time.sleep(float(env.get("FSCIL_SECONDS", 0)))
    sys.exit(int(env.get("FSCIL_STATUS", 0)))
"""


def load(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def options(call):
    return dict(a.partition("=")[::2] for a in call["arguments"] if a.startswith("--"))


@pytest.mark.parametrize("name", ["aws.yaml", "lab.yaml"])
def test_autoscaler_files_fit_rays_schema(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(load(name))
    validate_config(config)
    assert config["auth_mode"] == "token"
    head = config["head_start_ray_commands"][-1].split()
    assert {"--dashboard-host=127.0.0.1", "--disable-usage-stats"} <= set(head)
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


def test_every_file_names_the_same_ray():
    cluster = load("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    for name in ["aws.yaml", "lab.yaml", "Dockerfile"]:
        pins = re.findall(r"(?:ray==|RAY_VERSION=)([\d.]+)", (CLUSTER / name).read_text())
        assert pins == [cluster["rayVersion"]], name


def test_the_image_copies_all_that_a_wheel_needs_before_it_installs(tmp_path):
    before_install = (CLUSTER / "Dockerfile").read_text().partition("pip install")[0]
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*)", before_install, re.MULTILINE):
        *sources, target = line.split()
        for source in sources:
            assert f"!{source}" in allowed
            place = tmp_path / target.lstrip("/")
            place.mkdir(parents=True, exist_ok=True)
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, place, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / source, place)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=tmp_path / "src", check=True, capture_output=True)
    assert list(tmp_path.glob("src/dist/*.whl")) and " gcc " in before_install


def test_only_one_module_uses_rays_private_names_and_its_release_is_pinned():
    private = re.compile(r"\bray\._|from ray\S* import _|__internal_|\b_temp_dir\b")
    users = [
        file.name for file in ROOT.glob("fscil_ray/**/*.py") if private.search(file.read_text())
    ]
    assert users == ["ray_internals.py"]
    major, minor, _ = load("rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"].split(".")
    assert f">={major}.{minor},<{major}.{int(minor) + 1}" in (ROOT / "pyproject.toml").read_text()


class Job:
    """slurm.sbatch in a grant of three nodes, named a, b and c."""

    def __init__(self, folder):
        folder.mkdir()
        for name in ["srun", "scontrol", "ray", "fscil", "python"]:
            (folder / name).write_text(f"#!{sys.executable} -IS\n{STAND_IN}")
            (folder / name).chmod(0o755)
        self.record = folder / "calls"
        self.record.touch()
        self.process = None
        self.env = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "CALLS": str(self.record),
            "HEAD_ADDRESS": ADDRESS,
            "GPUS": '{"a": 2, "b": 1}',
            "SLURM_JOB_NODELIST": "a,b,c",
            "SLURM_JOB_CPUS_PER_NODE": "6(x2),3",
            "SLURMD_NODENAME": "a",
        }

    def start(self, *arguments, **env):
        self.process = subprocess.Popen(
            ["bash", CLUSTER / "slurm.sbatch", *arguments],
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def wait(self):
        self.log, _ = self.process.communicate(timeout=50)
        return self.process.returncode

    def run(self, *arguments, **env):
        self.start(*arguments, **env)
        return self.wait()

    def calls(self, *names):
        lines = self.record.read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if not names or call["name"] in names]

    def nodes(self):
        return {call["env"]["SLURMD_NODENAME"]: options(call) for call in self.calls("ray")}

    def ray_is_running(self):
        return any(psutil.pid_exists(call["pid"]) for call in self.calls("ray"))

    def close(self):
        if self.process and not self.process.stdout.closed:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.wait()
        for call in self.calls("ray"):
            shutil.rmtree(options(call)["--temp-dir"], ignore_errors=True)


@pytest.fixture
def job(tmp_path):
    if sys.platform != "linux":
        pytest.skip("SLURM runs on Linux")
    with contextlib.closing(Job(tmp_path / "job")) as job:
        yield job


def test_slurm_offers_only_the_granted_cores_and_gpus(job):
    assert job.run("run") == 0, job.log
    offered = {name: (o["--num-cpus"], o["--num-gpus"]) for name, o in job.nodes().items()}
    assert offered == {"a": ("6", "2"), "b": ("6", "1"), "c": ("3", "0")}
    steps = [options(call) for call in job.calls("srun") if "bash" in call["arguments"]]
    assert {o["--nodelist"]: o["--cpus-per-task"] for o in steps} == {"a": "6", "b": "6", "c": "3"}


@pytest.mark.parametrize(
    ("grant", "expected"),
    [
        ({"SLURM_MEM_PER_NODE": "4096"}, [4096, 4096, 4096]),
        ({"SLURM_MEM_PER_CPU": "1000"}, [6000, 6000, 3000]),
        ({"SLURM_MEM_PER_GPU": "2000"}, [4000, 2000, 0]),
        ({"SLURM_MEM_PER_NODE": "0"}, [0, 0, 0]),  # the whole node, which Ray measures itself
    ],
)
def test_slurm_offers_only_the_granted_memory(job, grant, expected):
    assert job.run("run", **grant) == 0, job.log
    offered = [
        int(o.get("--memory", 0)) + int(o.get("--object-store-memory", 0))
        for _, o in sorted(job.nodes().items())
    ]
    assert offered == [mib * MIB for mib in expected]


def test_slurm_runs_fscil_beside_the_head_once_every_node_has_joined(job):
    arguments = ["run", "my images", "--out", "it's $HOME/*", ""]
    assert job.run(*arguments, SLURMD_NODENAME="b", SLOW_NODE="c") == 0, job.log
    calls = job.calls("joined", "fscil")
    assert [call["name"] for call in calls] == ["joined", "joined", "joined", "fscil"]
    assert calls[-1]["arguments"] == [*arguments, "--address", ADDRESS]
    nodes = job.nodes()
    assert "--head" in nodes["b"]
    assert nodes["a"]["--address"] == nodes["c"]["--address"] == ADDRESS


def test_slurm_gives_each_job_a_private_token(job):
    tokens = []
    for _ in range(2):
        job.record.write_text("")
        assert job.run("run", SHELLOPTS="xtrace", RAY_AUTH_MODE="disabled") == 0, job.log
        environments = [call["env"] for call in job.calls("ray", "fscil")]
        (token,) = {env["RAY_AUTH_TOKEN"] for env in environments}
        assert re.fullmatch("[0-9a-f]{64}", token)
        assert {env["RAY_AUTH_MODE"] for env in environments} == {"token"}
        assert {env["RAY_USAGE_STATS_ENABLED"] for env in environments} == {"0"}
        assert token not in job.log + str([call["arguments"] for call in job.calls()])
        tokens.append(token)
    assert tokens[0] != tokens[1]


@pytest.mark.parametrize(("env", "client_port"), [({}, "45678"), ({"NO_GRPC": "1"}, None)])
def test_slurm_takes_no_fixed_port(job, env, client_port):
    assert job.run("run", **env) == 0, job.log
    nodes = job.nodes()
    assert nodes["a"]["--port"] == nodes["a"]["--dashboard-port"] == "0"
    assert nodes["a"]["--include-dashboard"] == "false"
    assert nodes["a"].get("--ray-client-server-port") == client_port
    for node in nodes.values():
        for port in ["min-worker", "max-worker", "dashboard-agent-listen"]:
            assert node[f"--{port}-port"] == "0"


@pytest.mark.parametrize("status", [0, 3])
def test_slurm_ends_its_ray_and_exits_as_fscil_did(job, tmp_path, status):
    assert job.run("run", FSCIL_STATUS=str(status), TMPDIR=str(tmp_path)) == status, job.log
    assert not job.ray_is_running()
    assert {call["arguments"][0] for call in job.calls("ray")} == {"start"}
    for node in job.nodes().values():
        assert len(node["--temp-dir"]) < 40
        assert Path(node["--temp-dir"]).exists() == (status != 0)


@pytest.mark.parametrize("node", ["a", "c"])
def test_slurm_stops_when_a_node_does_not_start(job, node):
    assert job.run("run", BROKEN_NODE=node) == 1
    assert f"Ray did not start on {node}." in job.log
    assert not job.calls("fscil")
    assert not job.ray_is_running()


def test_slurm_lets_fscil_shut_down_when_preempted(job):
    job.start("run", FSCIL_SECONDS="60")
    while not job.calls("fscil"):
        assert job.process.poll() is None
        time.sleep(0.05)
    os.killpg(job.process.pid, signal.SIGTERM)
    job.process.wait(timeout=50)
    assert job.calls("fscil shut down")
    assert job.wait() == 143


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ([], {}, "Give fscil's arguments"),
        (["run"], {"SLURM_JOB_NODELIST": ""}, "with sbatch"),
        (["run"], {"SLURM_JOB_CPUS_PER_NODE": "4"}, "3 nodes, but cores for 1"),
    ],
)
def test_slurm_refuses_before_it_starts_anything(job, arguments, env, message):
    assert job.run(*arguments, **env) == 1
    assert message in job.log
    assert not job.calls("srun")
