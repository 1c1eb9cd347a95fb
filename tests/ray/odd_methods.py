"""Methods that die or fail at a known point, so that no test has to race a process."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from fscil_ray.methods.cosine import Cosine, CosineObjective
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import Method


def die(marker, always=False):
    """SIGKILL for this process, which first leaves its title in the marker file."""
    if marker and (always or not Path(marker).exists()):
        Path(marker).write_text(" ".join(psutil.Process().cmdline()))
        os.kill(os.getpid(), signal.SIGKILL)


class Fragile(Cosine):
    """Its process dies at the end of an epoch: once, or `always`."""

    name = "fragile"
    marker: str = ""
    always: bool = False

    def objective(self, backbone, task):
        return FragileObjective(backbone, self, task.classes)


class FragileObjective(CosineObjective):
    def end_epoch(self):
        die(self.method.marker, self.method.always)


class Forgetful(Method):
    """Its head's process dies once, when it already holds the first later session."""

    name = "forgetful"
    marker: str = ""

    def own_head(self):
        return ForgetfulHead(marker=self.marker)


@dataclass
class ForgetfulHead(PrototypeHead):
    marker: str = ""

    def learn(self, embeddings, labels):
        if self.classes > 4:
            die(self.marker)
        return super().learn(embeddings, labels)


class Blind(Cosine):
    """With `blind`, all images have the same features, and so it scores as chance does."""

    name = "blind"
    blind: bool = False

    def features(self, backbone, images):
        features = super().features(backbone, images)
        return torch.ones_like(features) if self.blind else features
