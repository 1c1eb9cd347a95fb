"""Real Ray on local nodes with simulated cards: two on one, one on another, and an old driver."""

import json
import os
import uuid
from functools import partial

import pytest
import ray
import torch
from ray.cluster_utils import Cluster

import fscil_ray
from fscil_ray.common.temporary import environment
from fscil_ray.distributed.runtime import QUIET, local_environment
from fscil_ray.training.hardware import open_card
from tests.helpers import BRIEF, TINY, as_arguments, space, wait_for
from tests.ray.commands import Command
from tests.simulated import Machine, uses_of_cards

NODE = {"object_store_memory": 100 * 2**20}
FATAL_ROWS = 14  # savc has two transforms, and so passes that many rows with a batch of 7
SETTINGS = TINY | BRIEF | {"device": "auto", "precision": "auto", "draws": 1}
SETTINGS |= {"protocol.classes": 6, "protocol.test_samples": 2}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The cluster's address, and the folder in which its processes note their use of the cards."""
    ledger = tmp_path_factory.mktemp("ledger")
    with local_environment() as home:
        common = QUIET | {"HOME": str(home), "RAY_TMPDIR": str(home), "OMP_NUM_THREADS": "1"}
        common["FSCIL_CACHE"] = str(tmp_path_factory.mktemp("nodes"))
        with environment(common):
            head = NODE | {"num_cpus": 0, "num_gpus": 0, "include_dashboard": False}
            cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            for name, cards, cpus in (("a", [90, 90], 2), ("b", [80], 1), ("old", [90], 1)):
                facts = {"ledger": str(ledger), "fatal_rows": FATAL_ROWS, "name": name}
                machine = Machine(cards, old_driver=name == "old", **facts)
                with environment(common | machine.environment()):
                    cluster.add_node(num_cpus=cpus, num_gpus=len(cards), **NODE)
            yield cluster.address, ledger
        finally:
            cluster.shutdown()


@pytest.fixture
def fscil(lab, tmp_path):
    """Runs a command there, and returns it with the uses of cards that it made."""
    address, ledger = lab

    def command(*arguments, code=0):
        before = len(uses_of_cards(ledger))
        done = Command(tmp_path, *arguments, "--out", "out", "--address", address).watch()
        done.assert_ended_cleanly(code)
        assert_each_kept_to_its_card(uses := uses_of_cards(ledger)[before:])
        return done, uses

    return command


def assert_each_kept_to_its_card(uses):
    assert uses
    for use in uses:
        assert use["given"] == [use["card"]], "a process used a card that it was not given"
        assert sum(use["shares_in_use"]) <= 1, "a card is oversubscribed"


def titles(uses):
    return {use["title"].removeprefix("ray::").partition(".")[0].strip() for use in uses}


def cards(uses):
    return {(use["machine"], use["card"]) for use in uses}


def test_in_a_run_each_worker_task_and_store_has_its_card_and_a_cuda_error_costs_one_model(
    fscil, images, tmp_path
):
    methods = ["savc", "cosine", "cec", "finetune", "frozen"]
    settings = SETTINGS | {"method.name": json.dumps(methods), "train.batch_size": 7}
    done, uses = fscil("run", images, *as_arguments(settings), code=1)

    assert "1 of 5 models failed:\n  - savc, seed 0: RuntimeError: CUDA error" in done.stderr
    assert done.stderr.count("so it runs again") == 1 and "driver is too old" in done.stderr
    assert fscil_ray.open_run(tmp_path / "out").summary["method"].to_pylist() == methods[1:]
    assert titles(uses) == {"RayTrainWorker", "StoreActor"}
    assert cards(uses) == {("a", 0), ("a", 1), ("b", 0)}


def test_two_workers_on_one_node_take_a_card_each(fscil, images):
    _, uses = fscil("run", images, *as_arguments(SETTINGS | {"workers": 2}))
    assert len(cards(use for use in uses if "RayTrainWorker" in use["title"])) == 2


def test_trials_share_a_card_and_one_that_a_graph_kills_runs_again_without(images, tmp_path):
    """Locally, where Ray must also be kept off the machine's first card, which is too old."""
    (ledger := tmp_path / "ledger").mkdir()
    machine = Machine([61, 90], broken_graphs="fatal", ledger=str(ledger))
    config = SETTINGS | {"method.name": "cec", "train.batch_size": 24}
    config = {key: value for key, value in config.items() if key != "train.epochs"}
    content = space({"train.epochs": [1, 2, 100]}, config=config, sampler="grid", tested=1)
    (tmp_path / "space.yaml").write_text(json.dumps(content))
    arguments = ["sweep", "space.yaml", "--data", images, "--out", "out"]
    done = Command(tmp_path, *arguments, environment=machine.environment()).watch()
    done.assert_ended_cleanly()

    assert done.stderr.count("without compiling or CUDA graphs") == 1
    assert [trial.status for trial in fscil_ray.open_sweep(tmp_path / "out").trials] == [
        "finished"
    ] * 3
    assert_each_kept_to_its_card(uses := uses_of_cards(ledger))
    assert cards(uses) == {("machine", 1)} and any(".train" in use["title"] for use in uses)
    assert max(len(use["shares_in_use"]) for use in uses) == min(2, len(os.sched_getaffinity(0)))


def test_the_checks_notice_a_card_that_was_not_given_and_a_share_that_is_overstepped(lab):
    address, ledger = lab

    class Holder:
        def use(self, share):
            torch.ones(1, device=open_card(share))

    def uses_by(*calls):
        before = len(uses_of_cards(ledger))
        ray.get([call() for call in calls])
        return uses_of_cards(ledger)[before:]

    ray.init(address, namespace=uuid.uuid4().hex)
    try:
        usable = [node for node in ray.nodes() if node["Resources"].get("GPU") == 2]
        there = {"ray.io/node-id": usable[0]["NodeID"]}
        half, none = (
            ray.remote(num_cpus=0, num_gpus=n, label_selector=there)(Holder) for n in (0.5, 0)
        )
        wait_for(lambda: ray.available_resources().get("GPU") == 4)
        first, second, uninvited = half.remote(), half.remote(), none.remote()
        assert_each_kept_to_its_card(
            uses_by(*(partial(a.use.remote, 0.5) for a in (first, second)))
        )
        with pytest.raises(AssertionError, match="oversubscribed"):
            assert_each_kept_to_its_card(uses_by(partial(first.use.remote, 1)))
        with pytest.raises(AssertionError, match="not given"):
            assert_each_kept_to_its_card(uses_by(partial(uninvited.use.remote, 0.1)))
    finally:
        ray.shutdown()
