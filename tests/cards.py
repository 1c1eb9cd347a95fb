"""Cards for the tests: a real one where there is one, and simulated ones."""

import os
from contextlib import contextmanager
from unittest import mock

import torch

from fscil_ray.common.progress import ProgressBoard, RunningTasks
from fscil_ray.pipeline.base_model import train_base_model, training_history
from fscil_ray.training.hardware import find_cards, open_card
from fscil_ray.training.worker import Worker
from tests.helpers import CPU, weights_of
from tests.simulated import VARIABLE, Machine
from tests.simulated.driver import Driver

HAS_REAL_CARD = VARIABLE not in os.environ and bool(find_cards().ids)
ON_A_CARD = {"device": "cuda", "precision": "auto"}


@contextmanager
def simulated(**facts):
    """Gives this process the cards of a `Machine`, and yields their driver."""
    machine = Machine(**facts)
    with mock.patch.dict(os.environ, CC=machine.environment()["CC"]), Driver(machine) as driver:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        yield driver


@contextmanager
def any_card():
    if HAS_REAL_CARD:
        yield open_card(number=find_cards().first)
        torch.cuda.synchronize()
    else:
        with simulated():
            yield open_card()


class Listener(RunningTasks):
    def __init__(self):
        super().__init__()
        self.messages = []

    def say(self, message):
        self.messages.append(message)


def trained(job, device=CPU):
    """The weights, each epoch's loss, and what the user was told."""
    job.cache.remove(job.model_name)
    train_base_model(job, Worker(device), ProgressBoard(listener := Listener()))
    return weights_of(job), [epoch["loss"] for epoch in training_history(job)], listener.messages
